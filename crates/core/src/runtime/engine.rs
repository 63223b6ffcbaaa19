//! A device's mutable half. One thread at a time runs plans through it.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Instant;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::backend::{Backend, Launch, Memory, failure};
use super::cache::{Cached, PlanCache};
use super::pending::{BYTES_PER_TICK, NOTHING_PENDING};
use super::pool::{Allocation, Pool};
use super::walk::Walk;
use super::{Profile, Stats};
use crate::dtype::Kind;
use crate::error::{Error, Origin, Result};
use crate::node::{Node, Storage};
use crate::plan::{Check, Limits, Plan, Slot};
use crate::state::call_off_write;
use crate::tensor::Tensor;

pub(crate) struct Engine {
    backend: Box<dyn Backend>,
    limits: Limits,
    pub pool: Pool,
    cache: PlanCache,
    walk: Walk,
    /// Values that the next run stores if they are still alive, though nothing in it needs them.
    joiners: Vec<Weak<Node>>,
    /// The number that stands for each trap in a fault.
    sites: FxHashMap<(Origin, Check), u32>,
    writes_called_off: usize,
    unreported: Option<Error>,
    stats: Stats,
    pub trap_nan: bool,
    pub last_plan: Option<Arc<Plan>>,
    pub profile: Option<Profile>,
}

impl Engine {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        Self {
            limits: backend.limits(),
            backend,
            pool: Pool::default(),
            cache: PlanCache::default(),
            walk: Walk::default(),
            joiners: Vec::new(),
            sites: FxHashMap::default(),
            writes_called_off: 0,
            unreported: None,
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
        if self.joiners.len() == self.joiners.capacity() {
            self.joiners.retain(|node| node.strong_count() > 0);
        }
        self.joiners.push(Arc::downgrade(&tensor.0));
    }

    #[track_caller]
    pub fn upload(&mut self, kind: Kind, bytes: &[u8]) -> Result<Option<Arc<Allocation>>> {
        let limit = self.limits.buffer_bytes;
        if bytes.len() > limit {
            let origin = Origin {
                operation: "upload",
                location: std::panic::Location::caller(),
                backward: false,
            };
            return Err(Error::TooLarge { origin, bytes: bytes.len(), limit });
        }
        if bytes.is_empty() {
            return Ok(None);
        }
        let allocation = self.pool.take(&mut *self.backend, bytes.len(), limit)?;
        self.backend.write(allocation.memory(), kind, bytes)?;
        Ok(Some(Arc::new(allocation)))
    }

    pub fn read(&mut self, storage: &Storage, count: usize) -> Result<Vec<u32>> {
        let start = Instant::now();
        let words = match &storage.allocation {
            Some(allocation) => self.backend.read(allocation.memory(), storage.kind, count)?,
            None => self.backend.synchronize().map(|()| Vec::new())?,
        };
        self.profile.iter_mut().for_each(|profile| profile.add_wait(start));
        Ok(words)
    }

    pub fn synchronize(&mut self) -> Result<()> {
        let start = Instant::now();
        self.backend.synchronize()?;
        self.profile.iter_mut().for_each(|profile| profile.add_wait(start));
        self.report_fault()
    }

    pub fn report_fault(&mut self) -> Result<()> {
        self.unreported.take().map_or(Ok(()), Err)?;
        let Some(fault) = self.backend.take_fault()? else { return Ok(()) };
        Err(match self.sites.iter().find(|(_, site)| **site == fault.site) {
            Some((&(origin, Check::IndexBelow(size)), _)) => {
                Error::IndexOutOfRange { origin, index: fault.value.cast_signed(), size }
            }
            Some((&(origin, Check::Nan), _)) => Error::NotANumber { origin },
            Some((&(origin, Check::Overflow), _)) => Error::Overflow { origin },
            None => failure(format!("the device reported an unknown fault, {fault:?}")),
        })
    }

    /// Starts the work that stores `roots`.
    ///
    /// After an error that work is still pending, except that writes to parameters and buffers
    /// among it are called off: otherwise the state would be as unreadable as the step.
    pub fn run(&mut self, roots: &[&Tensor]) -> Result<()> {
        if roots.iter().all(|root| root.0.storage.get().is_some()) {
            return Ok(());
        }
        let joiners: SmallVec<[_; 4]> =
            self.joiners.drain(..).filter_map(|node| node.upgrade().map(Tensor)).collect();
        if !joiners.is_empty() && self.attempt(roots.iter().copied().chain(&joiners), false).is_ok()
        {
            return Ok(());
        }
        // Neither side may take the other down with it.
        let own = self.attempt(roots.iter().copied(), true);
        joiners
            .iter()
            .for_each(|joiner| self.unheard(|engine| engine.attempt([joiner].into_iter(), true)));
        if own.is_err() {
            self.unreported = None;
        }
        own
    }

    /// [`Self::run`] for callers that cannot fail. The error comes again when the value is used.
    pub fn start(&mut self, roots: &[&Tensor]) {
        self.unheard(|engine| engine.run(roots));
    }

    /// A write that was called off leaves no value to fail again, so its error is kept instead.
    fn unheard(&mut self, run: impl FnOnce(&mut Self) -> Result<()>) {
        let before = self.writes_called_off;
        if let Err(error) = run(self)
            && self.writes_called_off > before
        {
            self.unreported = Some(error);
        }
    }

    fn attempt<'a>(
        &mut self,
        roots: impl Iterator<Item = &'a Tensor>,
        is_last_try: bool,
    ) -> Result<()> {
        let mut walk = std::mem::take(&mut self.walk);
        roots.filter(|root| root.0.storage.get().is_none()).for_each(|root| walk.add(root));
        let mut result = Ok(());
        if !walk.entries.is_empty() {
            walk.decide();
            walk.spell_key();
            walk.key.push(usize::from(self.trap_nan));
            result = self.execute(&mut walk);
        }
        if result.is_err() && is_last_try {
            self.writes_called_off +=
                walk.entries.iter().filter(|entry| call_off_write(&entry.tensor)).count();
        }
        walk.clear();
        self.walk = walk;
        result
    }

    fn execute(&mut self, walk: &mut Walk) -> Result<()> {
        let start = self.profile.is_some().then(Instant::now);
        let cached = match self.cache.get(&walk.key) {
            Some(cached) => cached,
            None => {
                if let Some(profile) = &mut self.profile {
                    profile.misses.push(walk.explain_miss(self.cache.longest_match(&walk.key)));
                }
                let plan = Arc::new(Plan::new(walk, &self.limits, self.trap_nan)?);
                let compiled = self.backend.compile(&plan)?;
                let bytes_moved = plan.kernels.iter().map(|kernel| plan.bytes_moved(kernel)).sum();
                self.stats.plans_built += 1;
                self.cache.insert(&walk.key, Cached { plan, compiled, bytes_moved, used_at: 0 })
            }
        };
        cached.used_at = self.stats.runs;
        let (plan, scratch_bytes) = (&*cached.plan, cached.compiled.scratch_bytes);
        walk.words.extend(&plan.own_words);
        for site in &plan.sites {
            let next = self.sites.len() as u32 + 1;
            walk.words[site.word] = *self
                .sites
                .entry((walk.entries[site.origin].tensor.0.origin, site.check))
                .or_insert(next);
        }

        let given =
            |slot: &Slot| walk.entries[slot.input?].tensor.0.storage.get()?.allocation.as_ref();
        let mut take = |bytes| {
            let taken = self.pool.take(&mut *self.backend, bytes, self.limits.buffer_bytes);
            taken.map(|allocation| Cow::Owned(Arc::new(allocation)))
        };
        let mut allocations = SmallVec::<[_; 64]>::with_capacity(plan.slots.len() + 1);
        for slot in &plan.slots {
            allocations
                .push(given(slot).map_or_else(|| take(slot.bytes), |own| Ok(Cow::Borrowed(own)))?);
        }
        if scratch_bytes > 0 {
            allocations.push(take(scratch_bytes)?);
        }
        let buffers: SmallVec<[&Memory; 64]> =
            allocations.iter().map(|allocation| allocation.memory()).collect();
        let origin = |number: usize| walk.entries[number].tensor.0.origin;
        let kernels = 0..plan.kernels.len();
        let launch = Launch {
            plan,
            kernels,
            buffers: &buffers,
            words: &walk.words,
            origin: &origin,
            timed: start.is_some(),
        };
        let seconds = self.backend.run(&mut *cached.compiled.program, &launch)?;
        if let Some((profile, start)) = self.profile.as_mut().zip(start) {
            profile.add_run(start, &launch, &seconds);
        }

        for output in &plan.outputs {
            let tensor = &walk.entries[output.node].tensor;
            let allocation =
                output.value.map(|value| Arc::clone(&allocations[plan.slot_of[value]]));
            let kind =
                output.value.map_or(Kind::of(tensor.dtype()), |value| plan.values[value].kind);
            let new_slot = output
                .value
                .map(|value| plan.slots[plan.slot_of[value]])
                .filter(|slot| slot.input.is_none());
            // What the tape keeps goes with the step.
            let outlasts_step = !tensor.is_taped() || tensor.0.leaf.is_some();
            if let Some(ticks @ 1..) =
                new_slot.filter(|_| outlasts_step).map(|slot| slot.bytes / BYTES_PER_TICK)
            {
                tensor.device().tick(ticks as u64);
            }
            let _ =
                tensor.0.storage.set(Storage { allocation, kind, layout: output.layout.clone() });
            // Under the lock, so that a `backward` on another thread sees the node stored or not.
            let mut inputs = tensor.0.inputs.lock();
            if !tensor.is_taped() || tensor.0.leaf.is_some() {
                inputs.clear();
            }
        }
        walk.entries
            .iter()
            .for_each(|entry| entry.tensor.0.pending_since.store(NOTHING_PENDING, Relaxed));
        self.stats.runs += 1;
        self.stats.dispatches += cached.compiled.dispatches as u64;
        self.stats.bytes_moved += cached.bytes_moved as u64;
        self.stats.peak_bytes =
            scratch_bytes + plan.slots.iter().map(|slot| slot.bytes).sum::<usize>();
        self.last_plan = Some(cached.plan.clone());
        Ok(())
    }
}
