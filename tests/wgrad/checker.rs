//! `checked:DEVICE` catches planted faults, and nothing else.

use std::any::Any;
use std::sync::Arc;

use wgrad::prelude::*;
use wgrad::{Kernel, Result};
use wgrad_core::backend::{Backend, Compiled, Counters, Fault, Kind, Launch, Memory, open};
use wgrad_core::plan::{Binary, Code, Limits, Plan, Primitive, Unary};
use wgrad_cpu::{Checked, Cpu};

use crate::common::*;

/// Damages each plan on its way to the checked backend, as a fault in the planner would.
struct Saboteur {
    inner: Checked,
    damage: fn(&mut Plan),
}

impl Backend for Saboteur {
    fn compile(&mut self, plan: &Arc<Plan>) -> Result<Compiled> {
        let mut damaged = Plan::clone(plan);
        (self.damage)(&mut damaged);
        let (damaged, compiled) =
            (Arc::new(damaged.clone()), self.inner.compile(&Arc::new(damaged))?);
        Ok(Compiled { program: Box::new((damaged, compiled.program)), ..compiled })
    }

    fn run(&mut self, program: &mut dyn Any, launch: &Launch) -> Result<Vec<f64>> {
        let (plan, program) = program.downcast_mut::<(Arc<Plan>, Box<dyn Any + Send>)>().unwrap();
        self.inner.run(&mut **program, &Launch { plan, ..launch.clone() })
    }

    fn name(&self) -> String {
        self.inner.name()
    }

    fn description(&self) -> String {
        self.inner.description()
    }

    fn limits(&self) -> Limits {
        self.inner.limits()
    }

    fn allocate(&mut self, bytes: usize) -> Result<Box<Memory>> {
        self.inner.allocate(bytes)
    }

    fn write(&mut self, memory: &Memory, kind: Kind, bytes: &[u8]) -> Result<()> {
        self.inner.write(memory, kind, bytes)
    }

    fn read(&mut self, memory: &Memory, kind: Kind, count: usize) -> Result<Vec<u32>> {
        self.inner.read(memory, kind, count)
    }

    fn take_faults(&mut self) -> Result<Vec<Fault>> {
        self.inner.take_faults()
    }

    fn counters(&self) -> Counters {
        self.inner.counters()
    }
}

fn checked_backends() -> Vec<Checked> {
    let cpu: Box<dyn Backend> = Box::new(Cpu::open(Default::default()).unwrap());
    [cpu]
        .into_iter()
        .chain(gpu_backend(Default::default()).map(|gpu| Box::new(gpu) as _))
        .map(Checked::new)
        .collect()
}

fn sabotaged(damage: fn(&mut Plan)) -> impl Iterator<Item = Device> {
    checked_backends().into_iter().map(move |inner| open(Box::new(Saboteur { inner, damage })))
}

fn matrix(device: &Device) -> Tensor {
    Tensor::from_slice(&(0..64).map(|i| (i as f32).sin()).collect::<Vec<_>>(), [8, 8], device)
}

#[test]
fn a_wrong_kernel_is_named_with_the_users_line() {
    // On these small arguments the two differ by less than a thousandth.
    let sine_for_tanh = |plan: &mut Plan| {
        for step in plan.kernels.iter_mut().flat_map(|kernel| &mut kernel.program) {
            if let Code::Unary(op @ Unary::Tanh, _) = &mut step.code {
                *op = Unary::Sin;
            }
        }
    };
    for device in sabotaged(sine_for_tanh) {
        let x = matrix(&device);
        assert!(x.matmul(&x).exp().realize().is_ok());
        let hidden = (x.matmul(&x) * 0.02).tanh();
        let line = here(1);
        assert_mentions(
            hidden.matmul(&x).realize().unwrap_err(),
            &[&format!("reference on tanh at {line}"), "matmul 8×(8)×8", "differ"],
        );
        assert!(x.to_vec::<f32>().is_err(), "nothing is trusted afterwards");
    }
}

#[test]
fn a_fast_kernel_is_held_to_its_operations_expansion() {
    // The kernel does what its primitives say, but those pick the wrong part.
    let off_by_one = |plan: &mut Plan| {
        for value in &mut plan.values {
            if value.primitive == Primitive::Binary(Binary::Lt) {
                value.primitive = Primitive::Binary(Binary::Le);
            }
        }
        for step in plan.kernels.iter_mut().flat_map(|kernel| &mut kernel.program) {
            if let Code::Binary(op @ Binary::Lt, ..) = &mut step.code {
                *op = Binary::Le;
            }
        }
    };
    let joined = |device: &Device| {
        let x = matrix(device).t();
        Tensor::cat(&[x.exp(), x.matmul(&x).t()], 1).sum([0])
    };
    for device in sabotaged(|_| ()) {
        joined(&device).realize().unwrap();
    }
    for device in sabotaged(off_by_one) {
        assert_mentions(joined(&device).realize().unwrap_err(), &["disagrees", "cat at"]);
    }
}

#[test]
fn a_buffer_reused_too_early_is_named_with_the_users_line() {
    let second_over_first = |plan: &mut Plan| {
        let [first, second] = [0, 1].map(|kernel| plan.kernels[kernel].stores[0].value);
        plan.slot_of[second] = plan.slot_of[first];
    };
    for device in sabotaged(second_over_first) {
        let x = matrix(&device);
        let (early, late) = (x.matmul(&x), x.matmul(&x.t()));
        let product = early.matmul(&late);
        let line = here(1);
        drop((early, late));
        assert_mentions(
            product.realize().unwrap_err(),
            &[&format!("reference on matmul at {line}")],
        );
    }
}

#[test]
fn a_users_kernel_is_checked_against_its_twin() {
    let Some(device) = checked_backends().into_iter().nth(1).map(|gpu| open(Box::new(gpu))) else {
        return;
    };
    let doubling = |factor: &str| {
        let source = format!("fn element(i: u32) -> f32 {{ return in0[i] * {factor}; }}");
        Kernel::new("double", &source)
            .cpu(|x, _, y| y.iter_mut().zip(x[0]).for_each(|(y, x)| *y = x * 2.0))
    };
    doubling("2.0").apply(&[&matrix(&device)]).realize().unwrap();
    let wrong = doubling("2.01").apply(&[&matrix(&device)]);
    assert_mentions(wrong.realize().unwrap_err(), &["kernel double", &here(1)]);
}

#[test]
fn training_raises_no_false_alarm() {
    let all = ["mlp-tiny", "lenet", "mlp-small", "mlp-dropout", "convnet", "resnet9-slim"];
    let (names, steps) = if is_full() { (&all[..], 20) } else { (&all[..2], 3) };
    for device in checked_backends().into_iter().map(|backend| open(Box::new(backend))) {
        for name in names {
            let mut run = Run::new(name, 4, &device);
            (0..steps)
                .try_for_each(|_| run.step().map(drop))
                .unwrap_or_else(|error| panic!("{name}: {error}"));
        }
    }
}
