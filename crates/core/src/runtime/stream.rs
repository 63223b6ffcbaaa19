//! One thread's work on a device: its pending writes, its unsettled checks and its errors.
//!
//! - A failed check calls off every write from there on, until the thread has been told.
//! - An error that called off a write goes to the thread's next read or step, once.
//! - Any other error stays with the values that it spoilt, and goes to `synchronize`.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::outcome::Reporter;
use crate::error::Error;
use crate::origin::Origin;
use crate::plan::{CHECKS_PER_RUN, Check, CheckSet, check_set};
use crate::storage::backend::{FAULT_DELAY, FAULT_SLOTS, Fault};
use crate::storage::doubt::Verdict;
use crate::tensor::{Tensor, WeakTensor};

pub(super) type Steps = SmallVec<[Reporter; 1]>;

/// A run in which a check may yet turn out to have failed, or that follows such a run.
pub(super) struct Unsettled {
    pub run: u64,
    pub sites: SmallVec<[(Origin, Check); 2]>,
    pub verdict: Arc<Verdict>,
    /// If it has writes, those of its checks that come before one.
    pub guards: Option<CheckSet>,
    pub steps: Steps,
}

/// The code that a trap records: its site's number from 1, above its slot in the fault record.
///
/// Each of the runs that can be unsettled at once has slots of its own.
pub(super) fn site_code(run: u64, site: usize) -> u32 {
    let slot = first_slot(run) + site.min(CHECKS_PER_RUN - 1);
    ((site + 1) * FAULT_SLOTS + slot) as u32
}

fn first_slot(run: u64) -> usize {
    (run % (FAULT_DELAY + 1)) as usize * CHECKS_PER_RUN
}

impl Unsettled {
    fn failures(&self, faults: &[Fault]) -> Vec<(CheckSet, Error)> {
        let mut own = Vec::new();
        for fault in faults {
            let site = (fault.site as usize / FAULT_SLOTS).wrapping_sub(1);
            if let Some(&(origin, check)) = self.sites.get(site)
                && site_code(self.run, site) == fault.site
            {
                own.push((check_set(site), check.error(origin, fault.value)));
            }
        }
        own.sort_by_key(|(checks, _)| *checks);
        own
    }
}

#[derive(Default)]
pub(super) struct Stream {
    /// Lives as long as the thread does.
    thread: Weak<()>,
    /// Values that the next run stores if they are still alive, though nothing in it needs them.
    joiners: Vec<WeakTensor>,
    /// The steps whose writes are among them.
    pub steps: Steps,
    pub unsettled: VecDeque<Unsettled>,
    /// An error that has called off a write, and that the thread has not heard of.
    pub halted: Option<Error>,
    /// Any other failed check that it has not heard of.
    pub unheard: Option<Error>,
}

impl Stream {
    pub fn join(&mut self, tensor: &Tensor) {
        if self.joiners.len() == self.joiners.capacity() {
            self.joiners.retain(WeakTensor::is_alive);
        }
        self.joiners.push(tensor.downgrade());
    }

    /// Those that are alive and pending, in the order of their recording.
    pub fn joiners(&self) -> impl Iterator<Item = Tensor> {
        let alive = self.joiners.iter().filter_map(WeakTensor::upgrade);
        alive.filter(|joiner| !joiner.is_stored())
    }

    pub fn take_joiners(&mut self) -> SmallVec<[Tensor; 32]> {
        let joiners = self.joiners().collect();
        self.joiners.clear();
        joiners
    }

    pub fn call_off_pending_writes(&mut self) {
        self.joiners().for_each(|joiner| call_off(&joiner));
        self.steps.drain(..).for_each(|step| step.report(true));
    }

    /// Takes it that all checks up to the run of this number have passed.
    pub fn pass(&mut self, last: u64) {
        while let Some(run) =
            self.unsettled.pop_front_if(|run| run.run <= last || run.sites.is_empty())
        {
            run.verdict.get_or_init(Vec::new);
            run.steps.iter().for_each(|step| step.report(false));
        }
    }

    /// Settles every run, given all the faults in them.
    pub fn fail(&mut self, faults: &[Fault]) {
        let mut first: Option<Error> = None;
        for run in self.unsettled.drain(..) {
            let failures = run.verdict.get_or_init(|| run.failures(faults));
            let stopper = run.guards.and_then(|guards| {
                let own = failures.iter().find(|(failed, _)| failed & guards != 0);
                first.as_ref().or(own.map(|(_, error)| error))
            });
            run.steps.iter().for_each(|step| step.report(stopper.is_some()));
            self.halted = self.halted.take().or(stopper.cloned());
            first = first.or(failures.first().map(|(_, error)| error.clone()));
        }
        self.unheard = self.unheard.take().or(first);
    }

    fn is_idle(&self) -> bool {
        !self.joiners.iter().any(WeakTensor::is_alive)
            && self.unsettled.is_empty()
            && self.halted.is_none()
            && self.unheard.is_none()
    }

    fn adopt(&mut self, mut ended: Self) {
        self.joiners.splice(..0, ended.joiners);
        self.steps.append(&mut ended.steps);
        self.unsettled.append(&mut ended.unsettled);
        self.halted = self.halted.take().or(ended.halted);
        self.unheard = self.unheard.take().or(ended.unheard);
    }
}

/// If `tensor` is a pending write, gives it its fallback.
pub(super) fn call_off(tensor: &Tensor) {
    if tensor.operation().write.is_some()
        && let [_, fallback] = &tensor.node().inputs()[..]
        && let Some(storage) = fallback.storage()
    {
        tensor.node().store(storage.clone());
    }
}

/// The streams of all threads. At most one of them has unsettled runs.
#[derive(Default)]
pub(super) struct Streams {
    pub current: Stream,
    pub others: Vec<Stream>,
}

impl Streams {
    /// Makes the calling thread's stream the current one. It takes over those of ended threads.
    pub fn enter(&mut self) {
        thread_local!(static THREAD: Arc<()> = Arc::new(()));
        let is_current = THREAD.try_with(|own| Arc::as_ptr(own) == self.current.thread.as_ptr());
        if is_current == Ok(true) && self.others.is_empty() {
            return;
        }
        let thread = THREAD.try_with(Arc::downgrade).unwrap_or_default();
        self.others.push(std::mem::take(&mut self.current));
        for stream in std::mem::take(&mut self.others) {
            if stream.thread.ptr_eq(&thread) || stream.thread.strong_count() == 0 {
                self.current.adopt(stream);
            } else if !stream.is_idle() {
                self.others.push(stream);
            }
        }
        self.current.thread = thread;
    }

    /// The stream that has unsettled runs, or else the current one.
    pub fn busy(&mut self) -> &mut Stream {
        let other = self.others.iter_mut().find(|stream| !stream.unsettled.is_empty());
        other.unwrap_or(&mut self.current)
    }
}
