//! One run: its plan, its memory, its launch, and the storing of its results.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::cache::Cached;
use super::engine::Engine;
use super::lower;
use super::pending::count_new_memory;
use super::stream::{Unsettled, site_code};
use super::walk::Walk;
use crate::dtype::Kind;
use crate::error::Result;
use crate::operation::Write;
use crate::plan::{Output, Plan, Slot};
use crate::storage::Storage;
use crate::storage::backend::{Launch, Memory};
use crate::storage::doubt::{Doubt, Verdict};
use crate::storage::pool::{Allocation, Request};

impl Engine {
    /// Starts the work in `walk`. After an error, all of it is still pending.
    pub(super) fn execute(&mut self, walk: &mut Walk) -> Result<()> {
        let start = self.profile.is_some().then(Instant::now);
        let inherited = inherited_doubts(walk)?;
        let cached = match self.cache.get(&walk.key) {
            Some(cached) => cached,
            None => {
                if let Some(profile) = &mut self.profile {
                    profile.misses.push(walk.explain_miss(self.cache.longest_match(&walk.key)));
                }
                let plan = Arc::new(lower::plan(walk, &self.limits, self.trap_nan)?);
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
        walk.scalars.extend(&plan.own_scalars);
        for (number, site) in plan.sites.iter().enumerate() {
            walk.scalars[site.scalar] = site_code(run, number);
        }

        let origin = |number: usize| walk.entries[number].tensor.origin();
        let given = |slot: &Slot| walk.entries[slot.input?].tensor.storage()?.allocation.as_ref();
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
            scalars: &walk.scalars,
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
            let is_write = walk.entries[output.node].tensor.operation().write.is_some();
            let own = verdict.as_ref().filter(|_| output.checks != 0);
            let own = own.map(|verdict| Doubt::new(verdict, output.checks));
            let inherited = inherited.get(output.node).filter(|_| !is_write);
            let doubt = Doubt::join(own, inherited.and_then(Option::as_ref));
            store(walk, &plan, output, &allocations, doubt);
        }
        for entry in &walk.entries {
            entry.tensor.node().schedule.clear_pending();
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
        let sites = plan.sites.iter().map(|x| (walk.entries[x.origin].tensor.origin(), x.check));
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
    if let Some(slot) = new_slot.filter(|_| !tensor.node().tape.has_rule_to_run()) {
        count_new_memory(tensor.device(), slot.bytes);
    }
    tensor.node().store(Storage { allocation, kind, layout: output.layout.clone(), doubt });
}

/// The doubt that each node of a run takes over from its inputs. Empty if there is none at all.
///
/// It is an error if an input is known to mean nothing.
fn inherited_doubts(walk: &Walk) -> Result<Vec<Option<Doubt>>> {
    let mut doubts = Vec::new();
    for (number, entry) in walk.entries.iter().enumerate() {
        let stored = entry.tensor.storage().and_then(|storage| storage.doubt.as_ref());
        if let Some(doubt) = stored.filter(|doubt| !doubt.is_cleared()) {
            if let Some(error) = doubt.error() {
                return Err(error.clone());
            }
            doubts.resize(number, None);
            doubts.push(Some(doubt.clone()));
        } else if !doubts.is_empty() {
            // A write gives its fallback if a check fails. See `Write` for what a step's gives.
            let inputs = walk
                .inputs(entry)
                .iter()
                .skip(usize::from(entry.tensor.operation().write == Some(Write::Single)));
            let joined = inputs.fold(None, |all, &input| Doubt::join(all, doubts[input].as_ref()));
            doubts.push(joined);
        }
    }
    Ok(doubts)
}
