//! A backend that computes nothing, for the unit tests of recording, planning and running.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::*;
use crate::plan::{Code, FastKernels, Limits, Plan};
use crate::{Device, Result, Tensor};

/// What a test tells the backend to do.
#[derive(Default)]
pub struct Script {
    /// Plans with a kernel of this many elements do not compile.
    pub refused_size: Option<usize>,
    /// The next run with traps fails the one with this number.
    pub failing_trap: Option<usize>,
    /// The runs after which a fault is seen without a wait.
    pub delay: u64,
    faults: Vec<Fault>,
    unseen_for: u64,
}

pub const LIMITS: Limits = Limits {
    bindings: 8,
    scalars: 16,
    buffer_bytes: 1 << 30,
    mixed_precision: false,
    winograd: None,
    lanes: 0,
    fast_kernels: FastKernels::WhereTheyFit,
};

struct Idle(Arc<Mutex<Script>>, Limits);

impl Backend for Idle {
    fn name(&self) -> String {
        "idle".into()
    }

    fn description(&self) -> String {
        self.name()
    }

    fn limits(&self) -> Limits {
        self.1
    }

    fn allocate(&mut self, _: usize) -> Result<Box<Memory>> {
        Ok(Box::new(()))
    }

    fn write(&mut self, _: &Memory, _: Kind, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn read(&mut self, _: &Memory, _: Kind, count: usize) -> Result<Vec<u32>> {
        self.synchronize().map(|()| vec![0; count])
    }

    fn compile(&mut self, plan: &Arc<Plan>) -> Result<Compiled> {
        let refused = self.0.lock().refused_size;
        if plan.values.iter().any(|value| Some(value.count) == refused) {
            return Err(failure("refused".into()));
        }
        Ok(Compiled { program: Box::new(()), scratch_bytes: 0, dispatches: plan.kernels.len() })
    }

    fn run(&mut self, _: &mut dyn Any, launch: &Launch) -> Result<Vec<f64>> {
        let mut script = self.0.lock();
        script.unseen_for = script.unseen_for.saturating_sub(1);
        let instructions = launch.plan.kernels.iter().flat_map(|kernel| &kernel.program);
        let mut traps = instructions.filter_map(|instruction| match instruction.code {
            Code::Trap(scalar, ..) => Some(launch.scalars[scalar]),
            _ => None,
        });
        if let Some(site) = script.failing_trap.and_then(|number| traps.nth(number)) {
            script.failing_trap = None;
            script.faults.push(Fault { site, value: 99 });
            script.unseen_for = script.delay;
        }
        Ok(Vec::new())
    }

    fn synchronize(&mut self) -> Result<()> {
        self.0.lock().unseen_for = 0;
        Ok(())
    }

    fn take_faults(&mut self) -> Result<Vec<Fault>> {
        let mut script = self.0.lock();
        Ok(if script.unseen_for == 0 { std::mem::take(&mut script.faults) } else { Vec::new() })
    }

    fn fault_delay(&self) -> u64 {
        self.0.lock().delay
    }

    fn counters(&self) -> Counters {
        Counters::default()
    }
}

pub fn scripted() -> (Device, Arc<Mutex<Script>>) {
    let script = Arc::<Mutex<Script>>::default();
    (open(Box::new(Idle(script.clone(), LIMITS))), script)
}

pub fn idle() -> Device {
    scripted().0
}

pub fn idle_with(limits: Limits) -> Device {
    open(Box::new(Idle(Arc::default(), limits)))
}

pub fn stored(shape: &[usize], device: &Device) -> Tensor {
    Tensor::from_slice(&vec![0f32; shape.iter().product()], shape, device)
}

/// An element of a table, by an index that is checked on the device.
pub fn looked_up(device: &Device) -> Tensor {
    stored(&[4], device).index_select(0, &Tensor::from_slice(&[0], [1], device))
}

/// Whether reading `x` starts no run.
pub fn has_run(x: &Tensor) -> bool {
    let runs = x.device().stats().runs;
    x.realize().is_ok() && x.device().stats().runs == runs
}

pub fn plan_of(results: &[&Tensor]) -> Plan {
    crate::realize(results).unwrap();
    Plan::clone(results[0].device().engine().last_plan.as_ref().unwrap())
}
