//! A device's mutable half. One thread at a time runs plans through it.
//!
//! These hold when a run fails, and `tests.rs` has a test for each:
//!
//! - A run that cannot start leaves its work pending, to be tried again. It takes no write with it
//!   that could have run alone.
//! - A write that cannot run is called off, since otherwise the state would be as unreadable as the
//!   step. A step's writes are called off together, and their thread hears of it once.
//! - A fault that is seen late calls off its own step and all that its thread has made since, and
//!   none before.
//! - A fault spoils the values that rest on its check, for good, and no others.

use std::sync::Arc;
use std::time::Instant;

use super::cache::PlanCache;
use super::stream::{Streams, call_off};
use super::walk::Walk;
use super::{Outcome, Profile};
use crate::context;
use crate::dtype::Kind;
use crate::error::{Error, Result};
use crate::operation::Write;
use crate::plan::{Limits, Plan};
use crate::storage::backend::Backend;
use crate::storage::pool::{Allocation, Pool, Request};
use crate::storage::{Stats, Storage};
use crate::tensor::Tensor;

pub(crate) struct Engine {
    pub(super) backend: Box<dyn Backend>,
    pub(super) limits: Limits,
    pub pool: Pool,
    pub(super) cache: PlanCache,
    walk: Walk,
    pub(super) streams: Streams,
    pub(super) stats: Stats,
    pub trap_nan: bool,
    pub last_plan: Option<Arc<Plan>>,
    pub profile: Option<Profile>,
}

impl Engine {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        let limits = backend.limits();
        Self {
            limits,
            backend,
            pool: Pool::new(limits.buffer_bytes),
            cache: PlanCache::default(),
            walk: Walk::default(),
            streams: Streams::default(),
            stats: Stats::default(),
            trap_nan: false,
            last_plan: None,
            profile: None,
        }
    }

    pub fn stats(&self) -> Stats {
        let counters = self.backend.counters();
        let mut stats = Stats {
            shaders_compiled: counters.shaders_compiled,
            device_time: counters.device_time,
            ..self.stats
        };
        self.pool.report(&mut stats);
        stats
    }

    pub fn join_next_run(&mut self, tensor: &Tensor) {
        self.streams.enter();
        self.streams.current.join(tensor);
    }

    /// Has a step's writes join this thread's next run, and reports on them to `outcome`.
    pub fn join_step<'a>(&mut self, writes: impl Iterator<Item = &'a Tensor>, outcome: &Outcome) {
        self.streams.enter();
        let stream = &mut self.streams.current;
        writes.for_each(|write| stream.join(write));
        if !stream.steps.last().is_some_and(|step| step.is_of(outcome)) {
            stream.steps.push(outcome.reporter());
        }
    }

    #[track_caller]
    pub fn upload(&mut self, kind: Kind, bytes: &[u8]) -> Result<Option<Arc<Allocation>>> {
        let origin = context::current().origin_of("upload");
        let limit = self.limits.buffer_bytes;
        if bytes.len() > limit {
            return Err(Error::TooLarge { origin, bytes: bytes.len(), limit });
        }
        if bytes.is_empty() {
            return Ok(None);
        }
        let request = Request { bytes: bytes.len(), is_temporary: false };
        let taken = self.pool.take(&mut *self.backend, &[request], &mut 0);
        let allocation = taken.map_err(|(_, error)| error.needed_by(origin))?.next();
        let allocation = allocation.expect("each request gets a buffer");
        self.backend.write(allocation.memory(), kind, bytes)?;
        Ok(Some(Arc::new(allocation)))
    }

    /// Waits, and returns the bits of each element in `storage`, whether or not they mean anything.
    pub fn read(&mut self, storage: &Storage, count: usize) -> Result<Vec<u32>> {
        let Some(allocation) = &storage.allocation else { return self.wait().map(|()| Vec::new()) };
        let start = Instant::now();
        let words = self.backend.read(allocation.memory(), storage.kind, count)?;
        self.settle(start).map(|()| words)
    }

    /// Waits for all started work.
    fn wait(&mut self) -> Result<()> {
        let start = Instant::now();
        self.backend.synchronize()?;
        self.settle(start)
    }

    /// Settles every check, after a wait that began at `start`.
    fn settle(&mut self, start: Instant) -> Result<()> {
        if let Some(profile) = &mut self.profile {
            profile.add_wait(start);
        }
        let faults = self.backend.take_faults()?;
        let stream = self.streams.busy();
        if faults.is_empty() {
            stream.pass(u64::MAX)
        } else {
            stream.fail(&faults)
        }
        Ok(())
    }

    /// Waits, if that is what it takes to know the result of every check.
    pub fn wait_for_checks(&mut self) -> Result<()> {
        if self.streams.busy().unsettled.is_empty() { Ok(()) } else { self.wait() }
    }

    pub fn synchronize(&mut self) -> Result<()> {
        self.wait()?;
        self.report()?;
        self.streams.current.unheard.take().map_or(Ok(()), Err)
    }

    /// Whether nothing that this thread has started can call off a write that it makes now.
    pub fn is_settled(&mut self) -> bool {
        self.streams.enter();
        self.streams.current.halted.is_none() && self.streams.busy().unsettled.is_empty()
    }

    /// Tells this thread of an error that has called off its writes. Later ones take effect again.
    pub fn report(&mut self) -> Result<()> {
        self.streams.enter();
        let stream = &mut self.streams.current;
        let Some(error) = stream.halted.take() else { return Ok(()) };
        stream.call_off_pending_writes();
        stream.unheard = None;
        Err(error)
    }

    /// [`Self::report`], and then the error of any of these stored values that means nothing.
    pub fn report_on(&mut self, tensors: &[&Tensor]) -> Result<()> {
        self.report()?;
        let Some(error) = tensors.iter().find_map(|x| x.storage()?.error()) else {
            return Ok(());
        };
        self.streams.current.unheard = None;
        Err(error.clone())
    }

    pub fn call_off_pending_writes(&mut self) {
        self.streams.enter();
        self.streams.current.call_off_pending_writes();
    }

    /// Starts the work that stores `roots`, along with this thread's joiners.
    pub fn run(&mut self, roots: &[&Tensor]) -> Result<()> {
        if roots.iter().all(|root| root.is_stored()) {
            return Ok(());
        }
        self.enter(roots);
        self.run_stream(roots)
    }

    /// [`Self::run`] for callers that cannot fail. The error comes again when the value is used.
    pub fn start(&mut self, roots: &[&Tensor]) {
        let _ = self.run(roots);
    }

    /// Starts this thread's joiners. If a write among them fails, [`Self::report`] says so.
    pub fn run_joiners(&mut self) {
        self.enter(&[]);
        let _ = self.run_stream(&[]);
    }

    /// Turns to this thread. Another's writes that it needs run first, as that thread's own work.
    fn enter(&mut self, roots: &[&Tensor]) {
        self.streams.enter();
        for other in 0..self.streams.others.len() {
            for root in roots {
                self.walk.add(root);
            }
            for joiner in self.streams.current.joiners() {
                self.walk.add(&joiner);
            }
            let is_needed = self.streams.others[other]
                .joiners()
                .any(|joiner| joiner.operation().write.is_some() && self.walk.contains(&joiner));
            self.walk.clear();
            if is_needed {
                std::mem::swap(&mut self.streams.current, &mut self.streams.others[other]);
                let _ = self.run_stream(&[]);
                std::mem::swap(&mut self.streams.current, &mut self.streams.others[other]);
            }
        }
    }

    fn run_stream(&mut self, roots: &[&Tensor]) -> Result<()> {
        if self.streams.current.halted.is_some() {
            self.streams.current.call_off_pending_writes();
        }
        let joiners = self.streams.current.take_joiners();
        let together = self.attempt(roots.iter().copied().chain(&joiners));
        let result = if together.is_ok() || joiners.is_empty() {
            together
        } else {
            // Neither side may take the other down with it.
            self.run_apart(&joiners);
            self.attempt(roots.iter().copied())
        };
        // A step that is left has written nothing that is still alive.
        self.streams.current.steps.drain(..).for_each(|step| step.report(false));
        result
    }

    /// Runs each joiner by itself, except that a step's writes stay together.
    fn run_apart(&mut self, joiners: &[Tensor]) {
        let is_of_step = |joiner: &Tensor| joiner.operation().write == Some(Write::OfStep);
        let step_start = joiners.iter().position(is_of_step).unwrap_or(joiners.len());
        let (single, step) = joiners.split_at(step_start);
        for group in single.chunks(1).chain([step]) {
            let has_write = group.iter().any(|joiner| joiner.operation().write.is_some());
            if self.streams.current.halted.is_none()
                && let Err(error) = self.attempt(group.iter())
                && has_write
            {
                self.streams.current.halted = Some(error);
            }
            if self.streams.current.halted.is_some() {
                group.iter().for_each(call_off);
                self.streams.current.call_off_pending_writes();
            }
        }
    }

    fn attempt<'a>(&mut self, roots: impl Iterator<Item = &'a Tensor>) -> Result<()> {
        // The device has one fault record, so another thread's checks must be known first.
        if self.streams.others.iter().any(|stream| !stream.unsettled.is_empty()) {
            self.wait()?;
        }
        let mut walk = std::mem::take(&mut self.walk);
        roots.filter(|root| !root.is_stored()).for_each(|root| walk.add(root));
        let mut result = Ok(());
        if !walk.entries.is_empty() {
            walk.decide();
            walk.spell_key();
            walk.key.push(usize::from(self.trap_nan));
            result = self.execute(&mut walk);
        }
        walk.clear();
        self.walk = walk;
        result
    }
}
