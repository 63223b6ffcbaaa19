//! One run: its plan, its memory, its launch, and the storing of its results.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use smallvec::SmallVec;

use super::backend::{Launch, Memory};
use super::cache::Cached;
use super::doubt::{self, Doubt, Verdict};
use super::engine::Engine;
use super::pending::{BYTES_PER_TICK, NOTHING_PENDING};
use super::pool::{Allocation, Request};
use super::stream::{Unsettled, site_word};
use super::walk::Walk;
use crate::dtype::Kind;
use crate::error::Result;
use crate::node::Storage;
use crate::plan::{Output, Plan, Slot};

impl Engine {
    /// Starts the work in `walk`. After an error, all of it is still pending.
    pub(super) fn execute(&mut self, walk: &mut Walk) -> Result<()> {
        let start = self.profile.is_some().then(Instant::now);
        let inherited = doubt::inherit(walk)?;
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
                self.cache.insert(
                    &walk.key,
                    Cached { plan, compiled, bytes_moved, used_at: 0, shortages: 0 },
                )
            }
        };
        let run = self.stats.runs;
        cached.used_at = run;
        let plan = cached.plan.clone();
        let scratch_bytes = cached.compiled.scratch_bytes;
        walk.words.extend(&plan.own_words);
        for (number, site) in plan.sites.iter().enumerate() {
            walk.words[site.word] = site_word(run, number);
        }

        let origin = |number: usize| walk.entries[number].tensor.0.origin;
        let given =
            |slot: &Slot| walk.entries[slot.input?].tensor.0.storage.get()?.allocation.as_ref();
        let scratch = Slot { bytes: scratch_bytes, input: None, is_kept: false };
        let slots = || plan.slots.iter().chain((scratch_bytes > 0).then_some(&scratch));
        let new_slots = || slots().enumerate().filter(|(_, slot)| given(slot).is_none());
        let requests: SmallVec<[_; 32]> = new_slots()
            .map(|(_, slot)| Request { bytes: slot.bytes, is_temporary: !slot.is_kept })
            .collect();
        let taken = self.pool.take(&mut *self.backend, &requests, &mut cached.shortages);
        let mut taken = taken.map_err(|(failed, error)| {
            let slot = new_slots().nth(failed).map_or(0, |(slot, _)| slot);
            error.needed_by(origin(plan.owner_of(slot)))
        })?;
        let allocations: SmallVec<[_; 64]> = slots()
            .filter_map(|slot| match given(slot) {
                Some(own) => Some(Cow::Borrowed(own)),
                None => taken.next().map(|new| Cow::Owned(Arc::new(new))),
            })
            .collect();
        drop(taken);
        let buffers: SmallVec<[&Memory; 64]> =
            allocations.iter().map(|allocation| allocation.memory()).collect();
        let launch = Launch {
            plan: &plan,
            kernels: 0..plan.kernels.len(),
            buffers: &buffers,
            words: &walk.words,
            origin: &origin,
            timed: start.is_some(),
        };
        let seconds = self.backend.run(&mut *cached.compiled.program, &launch)?;
        if let Some((profile, start)) = self.profile.as_mut().zip(start) {
            profile.add_run(start, walk, &launch, &seconds);
        }
        self.stats.runs += 1;
        self.stats.dispatches += cached.compiled.dispatches as u64;
        self.stats.bytes_moved += cached.bytes_moved as u64;
        self.stats.peak_bytes =
            scratch_bytes + plan.slots.iter().map(|slot| slot.bytes).sum::<usize>();

        let verdict = self.await_checks(run, &plan, walk)?;
        for output in &plan.outputs {
            let is_write = walk.entries[output.node].tensor.0.operation.write.is_some();
            let own = verdict.as_ref().filter(|_| output.checks != 0);
            let own = own.map(|verdict| Doubt::new(verdict, output.checks));
            let inherited = inherited.get(output.node).filter(|_| !is_write);
            let doubt = Doubt::join(own, inherited.and_then(Option::as_ref));
            store(walk, &plan, output, &allocations, doubt);
        }
        for entry in &walk.entries {
            entry.tensor.0.pending_since.store(NOTHING_PENDING, Relaxed);
        }
        self.last_plan = Some(plan);
        Ok(())
    }

    /// Settles what the backend knows by now. Returns this run's verdict, unless it has passed.
    fn await_checks(&mut self, run: u64, plan: &Plan, walk: &Walk) -> Result<Option<Arc<Verdict>>> {
        let faults = self.backend.take_faults()?;
        let delay = self.backend.fault_delay();
        let stream = &mut self.streams.current;
        let steps = if plan.has_step { std::mem::take(&mut stream.steps) } else { SmallVec::new() };
        let is_sure = delay == 0 || (plan.sites.is_empty() && stream.unsettled.is_empty());
        if is_sure && faults.is_empty() {
            steps.iter().for_each(|step| step.report(false));
            return Ok(None);
        }
        let sites = plan.sites.iter().map(|x| (walk.entries[x.origin].tensor.0.origin, x.check));
        let verdict = Arc::new(Verdict::new());
        stream.unsettled.push_back(Unsettled {
            run,
            sites: sites.collect(),
            verdict: verdict.clone(),
            guards: plan.guards,
            steps,
        });
        if !faults.is_empty() {
            stream.fail(&faults);
        } else if let Some(last) = run.checked_sub(delay) {
            stream.pass(last);
        }
        Ok(Some(verdict))
    }
}

fn store(
    walk: &Walk,
    plan: &Plan,
    output: &Output,
    allocations: &[Cow<Arc<Allocation>>],
    doubt: Option<Doubt>,
) {
    let tensor = &walk.entries[output.node].tensor;
    let slot = output.value.map(|value| plan.slot_of[value]);
    let allocation = slot.map(|slot| Arc::clone(&allocations[slot]));
    let kind = output.value.map_or(Kind::of(tensor.dtype()), |value| plan.values[value].kind);
    let new_slot = slot.map(|slot| plan.slots[slot]).filter(|slot| slot.input.is_none());
    // What the tape keeps goes with the step.
    let outlasts_step = !tensor.is_taped() || tensor.0.leaf.is_some();
    if let Some(ticks @ 1..) =
        new_slot.filter(|_| outlasts_step).map(|slot| slot.bytes / BYTES_PER_TICK)
    {
        tensor.device().tick(ticks as u64);
    }
    let layout = output.layout.clone();
    let _ = tensor.0.storage.set(Storage { allocation, kind, layout, doubt });
    // Under the lock, so that a `backward` on another thread sees the node stored or not.
    let mut inputs = tensor.0.inputs.lock();
    if !tensor.is_taped() || tensor.0.leaf.is_some() {
        inputs.clear();
    }
}
