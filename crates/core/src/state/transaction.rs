//! A step's writes, which all happen or are all called off.

use std::sync::Arc;

use smallvec::SmallVec;

use super::StateInternals;
use super::cell::{Cell, expect_fit};
use super::provisional::Provisional;
use super::write;
use crate::context::untaped;
use crate::device::Device;
use crate::error::Result;
use crate::operation::Write;
use crate::runtime::Outcome;
use crate::tensor::Tensor;

/// State that moves once in each step, however many micro-batches that has: a loss scale.
pub trait StepHook: Send + Sync {
    /// Adds its writes to the step.
    fn join(&self, step: &mut Transaction);
}

/// What a step must see to beside its own writes. Gradients carry this to it.
#[derive(Clone, Default)]
pub(crate) struct Obligations {
    /// A bool scalar. If it is true, the step changes nothing.
    pub skip: Option<Tensor>,
    pub provisional: Vec<Provisional>,
    pub hooks: Vec<Arc<dyn StepHook>>,
}

impl Obligations {
    pub fn add_hook(&mut self, hook: Arc<dyn StepHook>) {
        if !self.hooks.iter().any(|known| Arc::ptr_eq(known, &hook)) {
            self.hooks.push(hook);
        }
    }
}

/// A buffer that the step's forward passes have written.
struct Written {
    cell: Arc<Cell>,
    before: Tensor,
    last_written_at: u64,
}

/// A step that is being recorded. If it is dropped before [`Self::commit`], it is called off.
pub struct Transaction {
    outcome: Outcome,
    /// The cells with their next contents, which they do not hold yet.
    writes: Vec<(Arc<Cell>, Tensor)>,
    written: Vec<Written>,
    hooks: Vec<Arc<dyn StepHook>>,
    devices: SmallVec<[Device; 1]>,
}

impl Transaction {
    pub(crate) fn new(obligations: Obligations) -> Self {
        let Obligations { skip, provisional, hooks } = obligations;
        Self {
            outcome: Outcome::new(skip),
            writes: Vec::new(),
            written: by_buffer(provisional),
            hooks,
            devices: SmallVec::new(),
        }
    }

    /// A step of nothing but the writes that are added to it.
    pub fn empty() -> Self {
        Self::new(Obligations::default())
    }

    /// The bool scalar that has the step skipped, if it can be.
    pub fn skip_condition(&self) -> Option<&Tensor> {
        self.outcome.skip_condition()
    }

    /// Makes `value` the next value of `state`, unless the step is skipped or called off.
    #[track_caller]
    pub fn write(&mut self, state: &impl StateInternals, value: &Tensor) {
        self.write_cell(state.cell(), value, true);
    }

    /// The same for what counts skipped steps, or learns from them.
    #[track_caller]
    pub fn write_even_if_skipped(&mut self, state: &impl StateInternals, value: &Tensor) {
        self.write_cell(state.cell(), value, false);
    }

    #[track_caller]
    pub(super) fn write_cell(&mut self, cell: &Arc<Cell>, value: &Tensor, is_skippable: bool) {
        let old = cell.get();
        expect_fit(value, &old);
        self.add(cell, value, &old, is_skippable);
    }

    #[track_caller]
    fn add(&mut self, cell: &Arc<Cell>, value: &Tensor, old: &Tensor, is_skippable: bool) {
        let _scope = untaped();
        let skip = self.skip_condition().filter(|_| is_skippable);
        let chosen = skip.map(|skip| skip.to(&cell.device).if_else(old, value));
        let next = cell.guarded(Write::OfStep, chosen.as_ref().unwrap_or(value), old);
        self.writes.push((cell.clone(), next));
    }

    /// Writes each provisional value again, as part of the step.
    #[track_caller]
    pub(super) fn meet_obligations(&mut self) {
        for Written { cell, before, .. } in std::mem::take(&mut self.written) {
            let now = cell.get();
            cell.contents.lock().unclaimed = None;
            // Without the forward pass's own write in between, the buffer is written once.
            let value = write::pending(&now, Write::Single).map_or(now, |[value, _]| value);
            self.add(&cell, &value, &before, true);
        }
        for hook in std::mem::take(&mut self.hooks) {
            hook.join(self);
        }
    }

    /// Puts the writes so far into their cells.
    pub(super) fn publish(&mut self) {
        // The devices hear of them first, so that a reader on another thread runs all or none.
        for writes in self.writes.chunk_by(|(a, _), (b, _)| a.device == b.device) {
            let device = &writes[0].0.device;
            device.engine().join_step(writes.iter().map(|(_, next)| next), &self.outcome);
            if !self.devices.contains(device) {
                self.devices.push(device.clone());
            }
        }
        for (cell, next) in self.writes.drain(..) {
            let mut contents = cell.contents.lock();
            contents.value = next;
            contents.last_step = Some(self.outcome.clone());
        }
    }

    /// Starts the step. It does not wait, so the outcome may not be known yet.
    #[track_caller]
    pub fn commit(mut self) -> Result<Outcome> {
        self.meet_obligations();
        self.publish();
        let mut result = Ok(self.outcome.clone());
        for device in &self.devices {
            let mut engine = device.engine();
            if result.is_ok() {
                engine.run_joiners();
                result = engine.report().and(result);
            } else {
                engine.call_off_pending_writes();
            }
        }
        result
    }

    /// [`Self::commit`] for a caller that cannot fail: the next read or step has the error.
    pub fn start(mut self) {
        self.meet_obligations();
        self.publish();
        for device in &self.devices {
            let mut engine = device.engine();
            if std::thread::panicking() {
                engine.call_off_pending_writes();
            } else {
                engine.run_joiners();
            }
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        for Written { cell, before, .. } in self.written.drain(..) {
            cell.contents.lock().value = before;
        }
        if !self.hooks.is_empty() {
            let mut called_off = Self::empty();
            for hook in &self.hooks {
                hook.join(&mut called_off);
            }
        }
    }
}

/// Each buffer once, with what it held before the first of these writes.
fn by_buffer(provisional: Vec<Provisional>) -> Vec<Written> {
    let mut written: Vec<Written> = Vec::new();
    let mut places = rustc_hash::FxHashMap::default();
    for write in &provisional {
        let Some(cell) = write.cell() else { continue };
        let Some(before) = write.take_before() else { continue };
        let place = *places.entry(Arc::as_ptr(&cell)).or_insert(written.len());
        let Some(known) = written.get_mut(place) else {
            written.push(Written { cell, before, last_written_at: write.written_at });
            continue;
        };
        known.last_written_at = known.last_written_at.max(write.written_at);
        if before.recorded_at() < known.before.recorded_at() {
            known.before = before;
        }
    }
    // What was assigned since, say by loading, owes nothing to these passes.
    written.retain(|buffer| buffer.cell.contents.lock().assigned_at <= buffer.last_written_at);
    written
}
