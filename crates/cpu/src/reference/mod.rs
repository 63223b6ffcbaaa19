//! The reference: plain f64 loops over the unfused graph. It shares no arithmetic with the others.

mod checked;
mod evaluate;
mod rounding;
mod schedule;

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use checked::Checked;
use evaluate::{Evaluator, decode, encode};
use parking_lot::Mutex;
use wgrad_core::Result;
use wgrad_core::backend::{Backend, Compiled, Counters, Fault, Kind, Launch, Memory};
use wgrad_core::internal::try_large_vec;
use wgrad_core::plan::{Limits, Plan, Primitive};

/// Stored values stay in f64 until they are read.
type Cells = Mutex<Arc<Vec<f64>>>;

fn cells(memory: &Memory) -> &Cells {
    memory.downcast_ref().expect("a device only meets its own buffers")
}

/// The `reference` device.
#[derive(Default)]
pub struct Reference {
    faults: Vec<Fault>,
    time: Duration,
}

impl Backend for Reference {
    fn name(&self) -> String {
        "reference".into()
    }

    fn description(&self) -> String {
        "plain f64 loops on one thread".into()
    }

    fn limits(&self) -> Limits {
        crate::LIMITS
    }

    fn allocate(&mut self, _: usize) -> Result<Box<Memory>> {
        Ok(Box::new(Cells::default()))
    }

    fn write(&mut self, memory: &Memory, kind: Kind, bytes: &[u8]) -> Result<()> {
        let element = |bytes: &[u8]| {
            bytes.try_into().map_or(bytes[0].into(), |word| decode(u32::from_ne_bytes(word), kind))
        };
        *cells(memory).lock() = Arc::new(try_large_vec(bytes.chunks(kind.size()).map(element))?);
        Ok(())
    }

    fn read(&mut self, memory: &Memory, kind: Kind, count: usize) -> Result<Vec<u32>> {
        try_large_vec(cells(memory).lock()[..count].iter().map(|&x| encode(x, kind)))
    }

    fn compile(&mut self, plan: &Arc<Plan>) -> Result<Compiled> {
        crate::require_twins(plan)?;
        Ok(Compiled { program: Box::new(()), scratch_bytes: 0, dispatches: plan.kernels.len() })
    }

    fn run(&mut self, _: &mut dyn Any, launch: &Launch) -> Result<Vec<f64>> {
        let plan = launch.plan;
        let start = Instant::now();
        let outputs = || plan.outputs.iter().filter_map(|output| output.value);
        let mut last_use = vec![None; plan.values.len()];
        outputs().for_each(|id| last_use[id] = Some(usize::MAX));
        for (id, value) in plan.values.iter().enumerate().rev() {
            if last_use[id].is_some() {
                value.inputs.iter().for_each(|&input| _ = last_use[input].get_or_insert(id));
            }
        }
        let mut evaluator = Evaluator { plan, scalars: launch.scalars, faults: &mut self.faults };
        let mut known = vec![Arc::default(); plan.values.len()];
        for (id, value) in plan.values.iter().enumerate().filter(|(id, _)| last_use[*id].is_some())
        {
            known[id] = match value.primitive {
                Primitive::Input(_) => cells(launch.buffers[plan.slot_of[id]]).lock().clone(),
                _ => Arc::new(evaluator.evaluate(
                    id,
                    &value.inputs.iter().map(|&x| &known[x][..]).collect::<Vec<_>>(),
                )?),
            };
            value
                .inputs
                .iter()
                .filter(|&&x| last_use[x] == Some(id))
                .for_each(|&x| known[x] = Arc::default());
        }
        outputs()
            .for_each(|id| *cells(launch.buffers[plan.slot_of[id]]).lock() = known[id].clone());
        self.time += start.elapsed();
        Ok(Vec::new())
    }

    fn take_faults(&mut self) -> Result<Vec<Fault>> {
        Ok(std::mem::take(&mut self.faults))
    }

    fn counters(&self) -> Counters {
        Counters { device_time: self.time, ..Counters::default() }
    }
}
