//! `checked:DEVICE`: runs each kernel on the device, and again on the reference.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use wgrad_core::backend::{Backend, Compiled, Counters, Fault, Kind, Launch, Memory};
use wgrad_core::internal::try_large_vec;
use wgrad_core::plan::{FastKernels, Id, Kernel, Limits, Plan, Primitive};
use wgrad_core::{Error, Result};

use super::evaluate::{Evaluator, decode};
use super::rounding::{Bounded, bounded};
use super::schedule::Schedule;

/// A backend whose every stored value is compared with the reference.
pub struct Checked {
    inner: Box<dyn Backend>,
    /// The faults as the reference sees them.
    faults: Vec<Fault>,
    /// The first difference. After it nothing on the device can be trusted.
    failure: Option<Error>,
}

/// Each stored value, as it was when it was made.
type Snapshots = HashMap<Id, Bounded>;

impl Checked {
    /// Checks `inner`.
    pub fn new(inner: Box<dyn Backend>) -> Self {
        Self { inner, faults: Vec::new(), failure: None }
    }

    fn trusted(&mut self) -> Result<&mut dyn Backend> {
        self.failure.clone().map_or(Ok(&mut *self.inner), Err)
    }

    fn snapshot(&mut self, launch: &Launch, id: Id) -> Result<Bounded> {
        let value = &launch.plan.values[id];
        let words =
            self.inner.read(launch.buffers[launch.plan.slot_of[id]], value.kind, value.count)?;
        Bounded::exact(try_large_vec(words.into_iter().map(|word| decode(word, value.kind)))?)
    }

    fn check_plan(&mut self, program: &mut dyn Any, launch: &Launch) -> Result<()> {
        let plan = launch.plan;
        let schedule = Schedule::of(plan);
        let mut snapshots = Snapshots::new();
        for &id in schedule.last_read.keys() {
            if let Primitive::Input(_) = plan.values[id].primitive {
                snapshots.insert(id, self.snapshot(launch, id)?);
            }
        }
        for (number, kernel) in plan.kernels.iter().enumerate() {
            self.inner.run(
                program,
                &Launch { kernels: number..number + 1, timed: false, ..launch.clone() },
            )?;
            let mut evaluator =
                Evaluator { plan, scalars: launch.scalars, faults: &mut self.faults };
            let mut expected = Snapshots::new();
            for &id in &schedule.computed[number] {
                let known = |id: &Id| expected.get(id).unwrap_or_else(|| &snapshots[id]);
                let value = match schedule.expansions.get(&id) {
                    Some(plain) => known(plain).try_clone()?,
                    None => {
                        let inputs: Vec<_> = plan.values[id].inputs.iter().map(known).collect();
                        bounded(&mut evaluator, id, &inputs)?
                    }
                };
                expected.insert(id, value);
            }
            for id in kernel.stores.iter().map(|store| store.value) {
                let actual = self.snapshot(launch, id)?;
                if let Some(difference) = difference(&actual.values, &expected[&id]) {
                    return Err(self.report(launch, kernel, id, &difference));
                }
                snapshots.insert(id, actual);
            }
            snapshots.retain(|id, _| schedule.last_read.get(id).is_some_and(|&last| last > number));
        }
        Ok(())
    }

    fn report(&self, launch: &Launch, kernel: &Kernel, wrong: Id, difference: &str) -> Error {
        let origin = |id: Id| (launch.origin)(launch.plan.values[id].origin).to_string();
        let computes = |&id: &Id| {
            !matches!(launch.plan.values[id].primitive, Primitive::Fill(_) | Primitive::View(_))
        };
        let mut operations: Vec<_> =
            launch.plan.members(kernel).into_iter().filter(computes).map(origin).collect();
        operations.dedup();
        let device = self.inner.description();
        let work = &kernel.work;
        let report = format!(
            "{} disagrees with the reference on {}: {difference}. The kernel, {work}, computes {}. The device is {device}",
            self.inner.name(),
            origin(wrong),
            operations.join("; ")
        );
        Error::CheckFailed { report }
    }
}

fn difference(actual: &[f64], expected: &Bounded) -> Option<String> {
    let mut wrong = (0..actual.len()).filter(|&i| !expected.allows(i, actual[i]));
    let first = wrong.next()?;
    let value = actual[first] as f32;
    let right = expected.values[first] as f32;
    let slack = expected.errors[first];
    Some(format!(
        "stored element {first} is {value}, not {right} ± {slack:.1e} ({} of {} differ)",
        1 + wrong.count(),
        actual.len()
    ))
}

impl Backend for Checked {
    fn name(&self) -> String {
        format!("checked:{}", self.inner.name())
    }

    fn description(&self) -> String {
        format!("{}, checked against the reference", self.inner.description())
    }

    fn limits(&self) -> Limits {
        let mut limits = self.inner.limits();
        if limits.fast_kernels == FastKernels::WhereTheyFit {
            limits.fast_kernels = FastKernels::BesideExpansions;
        }
        limits
    }

    fn allocate(&mut self, bytes: usize) -> Result<Box<Memory>> {
        self.inner.allocate(bytes)
    }

    fn free(&mut self, memory: Box<Memory>) {
        self.inner.free(memory);
    }

    fn write(&mut self, memory: &Memory, kind: Kind, bytes: &[u8]) -> Result<()> {
        self.trusted()?.write(memory, kind, bytes)
    }

    fn read(&mut self, memory: &Memory, kind: Kind, count: usize) -> Result<Vec<u32>> {
        self.trusted()?.read(memory, kind, count)
    }

    fn compile(&mut self, plan: &Arc<Plan>) -> Result<Compiled> {
        self.inner.compile(plan)
    }

    fn run(&mut self, program: &mut dyn Any, launch: &Launch) -> Result<Vec<f64>> {
        self.trusted()?;
        self.failure = self.check_plan(program, launch).err();
        self.trusted().map(|_| Vec::new())
    }

    fn synchronize(&mut self) -> Result<()> {
        self.trusted()?.synchronize()
    }

    fn take_faults(&mut self) -> Result<Vec<Fault>> {
        self.faults.clear();
        let inner = self.trusted()?;
        inner.synchronize()?;
        inner.take_faults()
    }

    fn counters(&self) -> Counters {
        self.inner.counters()
    }
}
