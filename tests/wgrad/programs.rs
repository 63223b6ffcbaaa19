//! Random programs, on every backend and on the reference.
//!
//! `WGRAD_CPU_PROGRAMS` and `WGRAD_GPU_PROGRAMS` set how many, and `WGRAD_FIRST_PROGRAM` the first seed.

use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use wgrad::grad_or_zeros;
use wgrad::prelude::*;

use crate::common::*;

const MAX_ELEMENTS: usize = 12_000;

/// A tensor, and whether all devices have the same bits for it, and so agree at kinks.
#[derive(Clone)]
struct Value(Tensor, bool);

struct Program<'a> {
    device: &'a Device,
    /// Decides the operations and their shapes.
    structure: Random,
    /// Decides scalars, offsets and data, which a cached plan must take.
    data: Random,
    params: Vec<Param>,
    live: Vec<Value>,
    reads: Vec<Vec<f32>>,
}

impl Program<'_> {
    fn below(&mut self, limit: usize) -> usize {
        self.structure.random_range(0..limit)
    }

    fn leaf(&mut self, shape: &[usize]) -> Tensor {
        let values: Vec<f32> = (0..shape.iter().product())
            .map(|_| self.data.random_range(-64..=64) as f32 / 32.0)
            .collect();
        self.params.push(Param::new(&Tensor::from_slice(&values, shape, self.device)));
        self.params[self.params.len() - 1].value()
    }

    fn indices(&mut self, shape: &[usize], limit: usize) -> Tensor {
        let values: Vec<_> =
            (0..shape.iter().product()).map(|_| self.data.random_range(0..limit as i32)).collect();
        Tensor::from_slice(&values, shape, self.device)
    }

    fn start(&mut self) -> Value {
        let mut shape = Vec::new();
        for _ in 0..1 + self.below(4) {
            let extent = [1, 2, 3, 4, 5, 6, 8, 12, 16, 33, 70, 516, 4100][self.below(13)];
            shape.push(if extent * shape.iter().product::<usize>() > MAX_ELEMENTS / 2 {
                1 + self.below(2)
            } else {
                extent
            });
        }
        Value(self.leaf(&shape), true)
    }

    fn view(&mut self, x: &Tensor, axis: usize) -> Tensor {
        let (extent, shape) = (x.size(axis), x.shape());
        match self.below(11) {
            0 => {
                let mut order: Vec<_> = (0..x.ndim()).collect();
                order.shuffle(&mut self.structure);
                x.permute(order)
            }
            1 => x.reshape([extent as i64, -1]),
            2 if extent % 2 == 0 => {
                x.reshape([&shape[..axis], &[2, extent / 2], &shape[axis + 1..]].concat())
            }
            2 | 3 => {
                let length = 1 + self.below(extent);
                x.narrow(axis, self.data.random_range(0..=extent - length), length)
            }
            4 => x.slice_step(axis, self.below(extent.min(2)).., 1 + self.below(3)),
            5 => x.flip(axis),
            6 => x
                .unsqueeze(axis)
                .expand([&shape[..axis], &[1 + self.below(4)], &shape[axis..]].concat()),
            7 => x
                .transpose(axis, -1)
                .pad(&[[self.below(3), self.below(3)]], self.data.random_range(0..4) as f32),
            8 => Tensor::cat(&[x, &x.flip(axis).narrow(axis, 0, 1)], axis),
            9 => x.unfold(axis, 1 + self.below(extent.min(3)), 1 + self.below(3)),
            _ => {
                let count = 1 + self.below(6);
                x.index_select(axis, &self.indices(&[count], extent))
            }
        }
    }

    fn partner(&mut self, x: &Tensor) -> Tensor {
        let same: Vec<_> = self
            .live
            .iter()
            .filter(|other| other.0.shape() == x.shape())
            .map(|other| other.0.clone())
            .collect();
        if self.below(2) == 0 && !same.is_empty() {
            return same[self.below(same.len())].clone();
        }
        let shape: Vec<_> = x.shape()[self.below(x.ndim() + 1)..]
            .iter()
            .map(|&extent| if self.below(3) == 0 { 1 } else { extent })
            .collect();
        self.leaf(&shape)
    }

    fn window(&mut self, x: &Tensor, exact: bool) -> Tensor {
        let (kernel, stride) = (1 + self.below(x.size(2).min(x.size(3)).min(3)), 1 + self.below(2));
        let pool = PoolOptions::new(kernel).stride(stride).padding(self.below(kernel / 2 + 1));
        match self.below(3) {
            0 if exact => x.max_pool2d(pool),
            0 | 1 => x.avg_pool2d(pool),
            _ => {
                let (filters, padding) = (1 + self.below(8), self.below(3));
                let weight = self.leaf(&[filters, x.size(1), kernel, kernel])
                    / ((x.size(1) * kernel * kernel) as f32);
                x.conv2d(&weight, ConvOptions::default().stride(stride).padding(padding))
            }
        }
    }

    /// Results stay near 1 in size, so that one tolerance fits all.
    fn grow(&mut self, Value(x, exact): Value) -> Value {
        let (axis, scalar) = (self.below(x.ndim()), self.data.random_range(-1.0f32..1.0));
        let (extent, kinked) = (x.size(axis), if exact { x.clone() } else { x.detach() });
        let result = match self.below(20) {
            0..=5 => return Value(self.view(&x, axis), exact),
            6 => [Tensor::tanh, Tensor::sigmoid, Tensor::sin, Tensor::gelu, Tensor::softplus]
                [self.below(5)](&x),
            7 => &x * scalar + kinked.relu() * 0.5,
            8 | 9 => (&x + self.partner(&x)) * 0.5,
            10 => x.tanh() * self.partner(&x),
            11 => x.mean(if self.below(2) == 0 { keepdim(axis) } else { axis.into() }),
            12 => {
                (&x - kinked.amax(keepdim(axis))
                    + x.mean(keepdim([0, -1][..x.ndim().min(2)].as_ref())))
                    * 0.5
            }
            13 => x.softmax(axis) + (&x - x.logsumexp(keepdim(axis))) * 0.1,
            14 if exact => x.gt(scalar).if_else(x.cos(), x.sort(axis).0),
            14 => x.dropout(0.25) * 0.75,
            15 => x.cumsum(axis) / extent as f32,
            16 if x.ndim() == 4 && x.size(1) < 100 => self.window(&x, exact),
            16 | 17 => {
                let columns = [1, 3, 4, 16, 21][self.below(5)];
                x.transpose(axis, -1).matmul(&self.leaf(&[extent, columns])) / extent as f32
            }
            18 => x.scatter_add(axis, &self.indices(x.shape(), extent), &x.sin()) * 0.3,
            _ => grad_or_zeros(&x.sin().mean(..), &[&self.params[0].value()]).remove(0).tanh(),
        };
        Value(result, false)
    }

    fn run(mut self) -> Vec<Vec<f32>> {
        let first = self.start();
        self.live.push(first);
        for _ in 0..3 + self.below(12) {
            let chosen =
                if self.below(3) == 0 { self.below(self.live.len()) } else { self.live.len() - 1 };
            let next = self.grow(self.live[chosen].clone());
            if next.0.ndim() > 0 && next.0.ndim() < 7 && next.0.numel() <= MAX_ELEMENTS {
                self.live.push(next);
            }
            let other = self.below(self.live.len());
            match self.below(8) {
                0 => self.reads.push(values(&self.live[other].0)),
                1..=5 if other + 1 < self.live.len() => drop(self.live.remove(other)),
                _ => {}
            }
        }
        // A step overwrites the leaves, under whatever is still pending.
        if let Some(last) = self.live.last().filter(|last| last.0.is_taped())
            && self.structure.random_bool(0.7)
        {
            let gradients = last.0.sin().mean(..).backward();
            let rate = (last.0.numel() as f32).sqrt();
            SGD::new(&self.params, rate)
                .momentum(0.5)
                .missing_gradients(MissingGradient::Zero)
                .step(gradients)
                .unwrap();
        }
        let last = self
            .live
            .iter()
            .map(|value| value.0.clone())
            .chain(self.params.iter().map(Param::value));
        self.reads.extend(last.map(|x| values(&x)));
        self.reads
    }
}

fn reads(device: &Device, seed: u64, data_seed: u64) -> Vec<Vec<f32>> {
    device.seed(data_seed);
    let (structure, data) =
        (Random::seed_from_u64(seed), Random::seed_from_u64(!(2 * seed + data_seed)));
    Program { device, structure, data, params: Vec::new(), live: Vec::new(), reads: Vec::new() }
        .run()
}

/// Each device takes its turn with a program, twice: the second time on its cached plans.
fn compare(devices: &[Device], variable: &str, default: u64) {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let (first, reference) = (number("WGRAD_FIRST_PROGRAM").unwrap_or(0), reference());
    for seed in first..first + number(variable).unwrap_or(default) {
        let device = &devices[seed as usize % devices.len()];
        let plans = [0, 1].map(|data_seed| {
            for (read, (actual, expected)) in reads(device, seed, data_seed)
                .iter()
                .zip(reads(&reference, seed, data_seed))
                .enumerate()
            {
                let tolerance = 1e-4 * expected.iter().fold(1.0, |most: f32, x| most.max(x.abs()));
                let wrong = actual
                    .iter()
                    .zip(&expected)
                    .position(|(a, e)| (a - e).abs() > tolerance || a.is_nan());
                assert_eq!(
                    wrong.map(|i| (i, actual[i], expected[i])),
                    None,
                    "read {read} of program {seed} on {device}"
                );
            }
            device.stats().plans_built
        });
        assert_eq!(plans[0], plans[1], "other scalars took a new plan in program {seed}");
    }
}

#[test]
fn on_the_cpu() {
    compare(&[cpu(), cpu_with(3, true)], "WGRAD_CPU_PROGRAMS", 1000);
}

#[test]
fn on_the_gpu_with_its_own_limits_and_with_the_smallest() {
    let minimal = gpu_with(wgrad_wgpu::Options { minimal: true, ..Default::default() });
    if let Some(devices) = gpu().zip(minimal) {
        compare(&[devices.0, devices.1], "WGRAD_GPU_PROGRAMS", 40);
    }
}
