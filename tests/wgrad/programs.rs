//! Random programs, on every backend and on the reference. Each takes several steps, and its sizes
//! change between them.
//!
//! `WGRAD_CPU_PROGRAMS` and `WGRAD_GPU_PROGRAMS` set how many, and `WGRAD_FIRST_PROGRAM` the first seed.

use std::cell::LazyCell;

use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use wgrad::grad_or_zeros;
use wgrad::prelude::*;

use crate::common::*;

const MAX_ELEMENTS: usize = 12_000;
/// The error allowed in a tensor, as a share of its largest element.
const TOLERANCE: f32 = 1e-4;
/// Where terms cancel, a tensor is no measure of their rounding. The reference then finds how far
/// it moves when each term is off by up to this share: 16 roundings, as `tanh` and `exp` may be.
const NOISE: f32 = 16.0 * f32::EPSILON;
/// One sample of that noise may happen to move nothing.
const NOISE_SAMPLES: u64 = 8;
/// The sizes of each step, by number. Every program comes back to earlier ones.
const SCHEDULES: [&[u64]; 3] = [&[0, 1, 0], &[0, 0, 1], &[0, 1, 2, 1]];

/// One run of a program.
#[derive(Clone, Copy, Debug)]
struct Step {
    program: u64,
    /// Numbers the sizes of the first tensor. The others follow from it.
    sizes: u64,
    data: u64,
    noise: Option<u64>,
}

/// A tensor, and whether all devices have the same bits for it, and so agree at kinks.
#[derive(Clone)]
struct Value(Tensor, bool);

struct Program<'a> {
    device: &'a Device,
    /// Decides the operations and their shapes.
    structure: Random,
    /// Decides scalars, offsets and data, which a cached plan must take.
    data: Random,
    noise: Option<Random>,
    params: Vec<Param>,
    live: Vec<Value>,
    reads: Vec<Vec<f32>>,
}

impl Program<'_> {
    /// One draw whatever the limit, so that other sizes meet the same choices afterwards.
    fn below(&mut self, limit: usize) -> usize {
        self.structure.random::<u32>() as usize % limit
    }

    /// `value` as one term of a result. With noise, it and its gradient are slightly off, except
    /// that an exact value keeps its bits, and so its side of a kink.
    fn term(&mut self, Value(x, exact): &Value) -> Tensor {
        let Some(noise) = &mut self.noise else { return x.clone() };
        let mut shares = || {
            let mut draw = || noise.random_range(-NOISE..NOISE) / 2.0;
            // One rounding, as of a divisor, may be in every element.
            let common = draw();
            let shares: Vec<f32> = (0..x.numel()).map(|_| common + draw()).collect();
            Tensor::from_slice(&shares, x.shape(), self.device)
        };
        let with_noisy_gradient = x + (x - x.detach()) * shares();
        if *exact { with_noisy_gradient } else { with_noisy_gradient + x.detach() * shares() }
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

    /// The first tensor. Under other `sizes`, its batch and some of its lengths are others.
    fn start(&mut self, sizes: u64) -> Value {
        let mut resizing = Random::seed_from_u64(self.structure.random::<u64>() ^ sizes);
        let mut shape = Vec::new();
        for axis in 0..1 + self.below(4) {
            let mut extent = [1, 2, 3, 4, 5, 6, 8, 12, 16, 33, 70, 516, 4100][self.below(13)];
            if sizes > 0 && (axis == 0 || resizing.random()) {
                extent = resizing.random_range(extent / 2..=extent + extent / 4 + 2).max(1);
            }
            let small = 1 + self.below(2);
            let fits = extent * shape.iter().product::<usize>() <= MAX_ELEMENTS / 2;
            shape.push(if fits { extent } else { small });
        }
        Value(self.leaf(&shape), true)
    }

    fn view(&mut self, x: &Tensor, axis: usize) -> Tensor {
        let extent = x.size(axis);
        let shape = x.shape();
        match self.below(11) {
            0 => {
                let mut order: Vec<_> = (0..x.ndim()).collect();
                order.shuffle(&mut self.structure);
                x.permute(order)
            }
            1 => x.reshape([extent as i64, -1]),
            2 if extent.is_multiple_of(2) => {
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
        let same: Vec<_> =
            self.live.iter().filter(|other| other.0.shape() == x.shape()).cloned().collect();
        if self.below(2) == 0 && !same.is_empty() {
            let chosen = self.below(same.len());
            return self.term(&same[chosen]);
        }
        let shape: Vec<_> = x.shape()[self.below(x.ndim() + 1)..]
            .iter()
            .map(|&extent| if self.below(3) == 0 { 1 } else { extent })
            .collect();
        self.leaf(&shape)
    }

    fn window(&mut self, x: &Tensor, exact: bool) -> Tensor {
        let kernel = 1 + self.below(x.size(2).min(x.size(3)).min(3));
        let stride = 1 + self.below(2);
        let pool = PoolOptions::new(kernel).stride(stride).padding(self.below(kernel / 2 + 1));
        match self.below(3) {
            0 if exact => x.max_pool2d(pool),
            0 | 1 => x.avg_pool2d(pool),
            _ => {
                let filters = 1 + self.below(8);
                let padding = self.below(3);
                let weight = self.leaf(&[filters, x.size(1), kernel, kernel])
                    / ((x.size(1) * kernel * kernel) as f32);
                x.conv2d(&weight, ConvOptions::default().stride(stride).padding(padding))
            }
        }
    }

    /// Results stay near 1 in size, where no activation is flat.
    fn grow(&mut self, value: &Value) -> Value {
        let exact = value.1;
        let [x, second, third] = [(); 3].map(|()| self.term(value));
        let axis = self.below(x.ndim());
        let extent = x.size(axis);
        let scalar = self.data.random_range(-1.0f32..1.0);
        let kinked = if exact { second.clone() } else { second.detach() };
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
                    + third.mean(keepdim([0, -1][..x.ndim().min(2)].as_ref())))
                    * 0.5
            }
            13 => x.softmax(axis) + (&second - third.logsumexp(keepdim(axis))) * 0.1,
            14 if exact => x.gt(scalar).if_else(x.cos(), second.sort(axis).0),
            14 => x.dropout(0.25) * 0.75,
            15 => x.cumsum(axis) / extent as f32,
            16 if x.ndim() == 4 && x.size(1) < 100 => self.window(&x, exact),
            16 | 17 => {
                let columns = [1, 3, 4, 16, 21][self.below(5)];
                x.transpose(axis, -1).matmul(&self.leaf(&[extent, columns])) / extent as f32
            }
            18 => x.scatter_add(axis, &self.indices(x.shape(), extent), &second.sin()) * 0.3,
            _ => grad_or_zeros(&x.sin().mean(..), &[&self.params[0].value()]).remove(0).tanh(),
        };
        Value(result, false)
    }

    fn run(mut self, sizes: u64) -> Vec<Vec<f32>> {
        let first = self.start(sizes);
        self.live.push(first);
        // Each operation has a seed of its own, so that one that other sizes change leaves the rest.
        let mut seeds = self.structure.clone();
        for _ in 0..seeds.random_range(3..15) {
            self.structure = Random::seed_from_u64(seeds.random());
            let chosen =
                if self.below(3) == 0 { self.below(self.live.len()) } else { self.live.len() - 1 };
            let next = self.grow(&self.live[chosen].clone());
            if next.0.ndim() > 0 && next.0.ndim() < 7 && next.0.numel() <= MAX_ELEMENTS {
                self.live.push(next);
            }
            self.structure = Random::seed_from_u64(seeds.random());
            let other = self.below(self.live.len());
            match self.below(8) {
                0 => self.reads.push(values(&self.live[other].0)),
                1..=5 if other + 1 < self.live.len() => drop(self.live.remove(other)),
                _ => {}
            }
        }
        let gradients = if seeds.random_bool(0.7) { self.descend() } else { Vec::new() };
        let live = self.live.iter().map(|value| value.0.clone());
        let last = live.chain(gradients).chain(self.params.iter().map(Param::value));
        self.reads.extend(last.map(|x| values(&x)));
        self.reads
    }

    /// Overwrites the leaves, under whatever is still pending. Returns their gradients, which a first
    /// step leaves as its momentum: so they fuse into it, and still are compared at their own size.
    fn descend(&mut self) -> Vec<Tensor> {
        let Some(last) = self.live.last().filter(|last| last.0.is_taped()).cloned() else {
            return Vec::new();
        };
        let gradients = self.term(&last).sin().mean(..).backward();
        let rate = (last.0.numel() as f32).sqrt();
        drop(last);
        let mut sgd =
            SGD::new(&self.params, rate).momentum(0.5).missing_gradients(MissingGradient::Zero);
        sgd.step(gradients).unwrap();
        let state = sgd.state_dict();
        let momenta = state.iter().filter(|(name, _)| name.contains("momentum_buffer"));
        let momenta: Vec<_> =
            momenta.map(|(name, _)| state.tensor(name).unwrap().clone()).collect();
        assert_eq!(momenta.len(), self.params.len());
        momenta
    }
}

impl Step {
    fn reads(self, device: &Device) -> Vec<Vec<f32>> {
        device.seed(self.data);
        let program = Program {
            device,
            structure: Random::seed_from_u64(self.program),
            data: Random::seed_from_u64(!(self.program << 8 | self.data)),
            noise: self.noise.map(Random::seed_from_u64),
            params: Vec::new(),
            live: Vec::new(),
            reads: Vec::new(),
        };
        program.run(self.sizes)
    }

    /// Returns what `device` read, once that agrees with the reference.
    fn check(self, device: &Device, reference: &Device) -> Vec<Vec<f32>> {
        let actual = self.reads(device);
        let expected = self.reads(reference);
        assert_eq!(actual.len(), expected.len());
        let noisy = LazyCell::new(|| {
            let sample = |noise| Self { noise: Some(noise), ..self }.reads(reference);
            (0..NOISE_SAMPLES).map(sample).collect::<Vec<_>>()
        });
        for (read, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            let size = largest(expected.iter().copied());
            let error = distance(actual, expected);
            if error <= TOLERANCE * size {
                continue;
            }
            let rounding = largest(noisy.iter().map(|reads| distance(&reads[read], expected)));
            // Where nothing but rounding is left, two kernels may each round a term their own way,
            // and then it cancels no further. No term is much above 1.
            let allowed = if size < rounding { rounding.max(f32::EPSILON) } else { rounding };
            assert!(
                error <= allowed,
                "read {read} of {self:?} on {device} is off by {error:e}, where its size is {size:e} \
                 and rounding explains {allowed:e}"
            );
        }
        actual
    }
}

/// The largest magnitude, or NaN if there is one.
fn largest(values: impl Iterator<Item = f32>) -> f32 {
    values.map(f32::abs).max_by(f32::total_cmp).unwrap_or(0.0)
}

fn distance(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    largest(a.iter().zip(b).map(|(a, b)| a - b))
}

fn check_program(program: u64, device: &Device, reference: &Device) {
    let schedule = SCHEDULES[program as usize % SCHEDULES.len()];
    let step = |at: usize| Step { program, sizes: schedule[at], data: at as u64, noise: None };
    let first = step(0).check(device, reference);
    for at in 1..schedule.len() {
        let plans = device.stats().plans_built;
        step(at).check(device, reference);
        if schedule[..at].contains(&schedule[at]) {
            assert_eq!(device.stats().plans_built, plans, "{:?} took a new plan", step(at));
        }
    }
    assert!(step(0).reads(device) == first, "{:?} depends on the steps before it", step(0));
}

/// The devices take turns with the programs.
fn compare(devices: &[Device], variable: &str, default: u64) {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("WGRAD_FIRST_PROGRAM").unwrap_or(0);
    let reference = reference();
    for program in first..first + number(variable).unwrap_or(default) {
        check_program(program, &devices[program as usize % devices.len()], &reference);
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
