//! What a backend provides.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::dtype::Kind;
use crate::error::Result;
use crate::origin::Origin;
use crate::plan::{CHECKS_PER_RUN, Limits, Plan};

/// A backend's buffer.
pub type Memory = dyn Any + Send + Sync;

/// A plan, made ready by a backend.
pub struct Compiled {
    /// The backend's own form of it.
    pub program: Box<dyn Any + Send>,
    /// The size of one extra buffer that the kernels use in turn.
    pub scratch_bytes: usize,
    /// Launches in one run.
    pub dispatches: usize,
}

/// One run of a plan.
#[derive(Clone)]
pub struct Launch<'a> {
    /// The plan.
    pub plan: &'a Plan,
    /// The kernels to run: all, except when each is being checked.
    pub kernels: Range<usize>,
    /// A buffer for each slot, and then the scratch buffer if one was asked for.
    pub buffers: &'a [&'a Memory],
    /// The scalar arguments.
    pub scalars: &'a [u32],
    /// Where each recorded operation came from.
    pub origin: &'a dyn Fn(usize) -> Origin,
    /// Whether to wait, and return the seconds that each kernel took.
    pub timed: bool,
}

/// The most runs after its own that a fault may go unseen.
pub const FAULT_DELAY: u64 = 3;
/// The slots of a backend's fault record.
pub const FAULT_SLOTS: usize = CHECKS_PER_RUN * (FAULT_DELAY as usize + 1);

/// The first trap that fired among those of one slot, which is its code modulo [`FAULT_SLOTS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The trap's code, which is never 0.
    pub site: u32,
    /// The bits of the value that it refused.
    pub value: u32,
}

impl Fault {
    /// Adds it to a record on the host, unless its slot is taken.
    pub fn record(self, record: &mut Vec<Self>) {
        let slot = |fault: &Self| fault.site as usize % FAULT_SLOTS;
        if record.iter().all(|earlier| slot(earlier) != slot(&self)) {
            record.push(self);
        }
    }
}

/// A backend's own counters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// See [`Stats::shaders_compiled`](super::Stats::shaders_compiled).
    pub shaders_compiled: u64,
    /// See [`Stats::device_time`](super::Stats::device_time).
    pub device_time: Duration,
}

/// Stores buffers and runs plans. Calls take effect in order, though not always at once.
pub trait Backend: Send {
    /// The name that opens this device.
    fn name(&self) -> String;

    /// The hardware and driver.
    fn description(&self) -> String;

    /// What the planner must keep within.
    fn limits(&self) -> Limits;

    /// A buffer with any contents. `bytes` is a multiple of 256.
    fn allocate(&mut self, bytes: usize) -> Result<Box<Memory>>;

    /// Frees a buffer once earlier work is done with it.
    fn free(&mut self, _memory: Box<Memory>) {}

    /// Fills the start of `memory` with elements of `kind`.
    fn write(&mut self, memory: &Memory, kind: Kind, bytes: &[u8]) -> Result<()>;

    /// Waits, and returns the first `count` elements, each widened to a word.
    fn read(&mut self, memory: &Memory, kind: Kind, count: usize) -> Result<Vec<u32>>;

    /// Prepares `plan` for any number of runs.
    fn compile(&mut self, plan: &Arc<Plan>) -> Result<Compiled>;

    /// Starts a run of what [`Self::compile`] made. An error must leave inputs as they were, or
    /// else recur on every later read.
    fn run(&mut self, program: &mut dyn Any, launch: &Launch) -> Result<Vec<f64>>;

    /// Waits for all started work.
    fn synchronize(&mut self) -> Result<()> {
        Ok(())
    }

    /// Once a fault has been seen: waits for all work, clears the record, and returns all its faults.
    ///
    /// A fault is seen after a read or a wait, and at the latest [`Self::fault_delay`] runs after its own.
    fn take_faults(&mut self) -> Result<Vec<Fault>>;

    /// At most [`FAULT_DELAY`], and 0 if a run has ended when [`Self::run`] returns.
    fn fault_delay(&self) -> u64 {
        0
    }

    /// Its counters.
    fn counters(&self) -> Counters;
}
