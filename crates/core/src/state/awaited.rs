//! The step that some gradients wait for.
//!
//! A built-in optimizer takes it as a [`Transaction`]. One of the user's own has only `set`, so its
//! step begins with the first parameter that it moves after a look at the gradients, and ends when
//! they are dropped.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

use super::cell::Cell;
use super::lineage::Lineage;
use super::provisional::{Kind, Provisional};
use super::transaction::{Obligations, Transaction};
use crate::record::hooks;
use crate::tensor::Tensor;

#[derive(Default)]
pub(crate) struct Awaited {
    pub obligations: Obligations,
    /// Buffers written since `backward`: the state of the user's optimizer, if its step begins.
    early: Vec<Provisional>,
    looked_at: bool,
    /// Whether the skip condition was asked for. An optimizer that heeds it may write nothing.
    heeded: bool,
    /// Whether a read has failed. An optimizer that reads may then return before it writes.
    has_failed: bool,
    begun: Option<Transaction>,
}

/// A handle to the step of one set of gradients.
#[derive(Default)]
pub(crate) struct AwaitedStep(Arc<Mutex<Awaited>>);

thread_local! {
    /// That of the gradients which this thread made or looked at last.
    static CURRENT: RefCell<Weak<Mutex<Awaited>>> = const { RefCell::new(Weak::new()) };
}

pub(super) fn current() -> Option<AwaitedStep> {
    CURRENT.with_borrow(Weak::upgrade).map(AwaitedStep)
}

/// Whether this thread is within the step of an optimizer of the user's own.
pub(super) fn is_stepping() -> bool {
    current().is_some_and(|step| step.lock().begun.is_some())
}

/// Notes that this thread has been given an error.
fn note_failure() {
    // It is locked if the read is the step's own, of a skip condition on another device.
    if let Some(step) = current()
        && let Some(mut awaited) = step.0.try_lock()
    {
        awaited.has_failed = true;
    }
}

impl AwaitedStep {
    /// The step for the gradients of a `backward`, which ends any step before it.
    pub fn after_backward(provisional: Vec<Provisional>) -> Self {
        if let Some(last) = current() {
            last.lock().end();
        }
        let step = Self::default();
        step.lock().obligations.provisional = provisional;
        step.set_current();
        step
    }

    pub fn lock(&self) -> MutexGuard<'_, Awaited> {
        self.0.lock()
    }

    /// Another step with the same obligations, which the first of them to be taken meets.
    pub fn fork(&self) -> Self {
        let step = Self::default();
        step.lock().obligations = self.lock().obligations.clone();
        step
    }

    /// Adds the obligations of another micro-batch.
    pub fn merge(&self, other: Self) {
        self.make_current();
        let Obligations { provisional, hooks, .. } = std::mem::take(&mut other.lock().obligations);
        let obligations = &mut self.lock().obligations;
        obligations.provisional.extend(provisional);
        for hook in hooks {
            obligations.add_hook(hook);
        }
    }

    pub fn make_current(&self) {
        if CURRENT.with_borrow(|current| current.as_ptr() == Arc::as_ptr(&self.0)) {
            return;
        }
        if let Some(last) = current() {
            let early = std::mem::take(&mut last.lock().early);
            last.lock().end();
            self.lock().early = early;
        }
        self.set_current();
    }

    fn set_current(&self) {
        CURRENT.set(Arc::downgrade(&self.0));
        hooks::on_failure(note_failure);
    }

    /// Notes that the user has asked for a gradient.
    pub fn look(&self) {
        self.make_current();
        self.lock().looked_at = true;
    }

    /// Notes that the user has asked for the skip condition.
    pub fn heed(&self) {
        self.look();
        self.lock().heeded = true;
    }

    /// The step, for an optimizer that commits it itself.
    pub fn take(&self) -> Transaction {
        if let Some(last) = current().filter(|last| !Arc::ptr_eq(&last.0, &self.0)) {
            last.lock().end();
        }
        CURRENT.set(Weak::new());
        let mut awaited = self.lock();
        if awaited.looked_at {
            // The state of an optimizer that wraps this one.
            awaited.adopt_early();
        }
        awaited.end();
        Transaction::new(std::mem::take(&mut awaited.obligations))
    }
}

impl Awaited {
    /// Makes a write part of the step if it is, and says so. The library's own has no `lineage`.
    #[track_caller]
    pub(super) fn write(
        &mut self,
        cell: &Arc<Cell>,
        value: &Tensor,
        lineage: Option<&Lineage>,
    ) -> bool {
        let skip = self.obligations.skip.as_ref();
        let heeds = lineage.zip(skip).is_some_and(|(lineage, skip)| lineage.contains(skip));
        let is_param = cell.leaf.is_some();
        let is_moved =
            is_param && lineage.is_some_and(|lineage| heeds || self.moves(&cell.get(), lineage));
        // `map` and `norm` hand out gradients too.
        self.looked_at =
            self.looked_at || lineage.is_some_and(|x| x.uses_gradient_after(&cell.get()));
        let is_skippable = lineage.is_some() && !heeds && (is_moved || !is_param);
        if self.begun.is_none() && self.looked_at && is_moved {
            self.adopt_early();
            self.begin();
        }
        if let Some(step) = &mut self.begun {
            step.write_cell(cell, value, is_skippable);
            step.publish();
        } else if is_skippable && !is_param {
            match self.early.iter_mut().find(|write| write.is_of(cell)) {
                Some(write) => write.written_at = cell.device.clock(),
                None => self.early.push(Provisional::new(cell, &cell.get(), Kind::Update)),
            }
        }
        self.begun.is_some()
    }

    /// Whether a parameter's next value is an update of `old`, and not a fresh start.
    fn moves(&self, old: &Tensor, next: &Lineage) -> bool {
        // One who has read the skip condition knows what to write if it is true.
        let decides_itself = self.heeded && self.obligations.skip.is_some();
        next.reads(old)
            || next.uses_gradient_after(old)
            || next.uses_pending_buffer()
            || (!decides_itself && next.uses_result_after(old))
    }

    fn adopt_early(&mut self) {
        self.obligations.provisional.append(&mut self.early);
    }

    #[track_caller]
    fn begin(&mut self) {
        let skip = self.obligations.skip.clone();
        let rest = Obligations { skip, ..Obligations::default() };
        let mut step = Transaction::new(std::mem::replace(&mut self.obligations, rest));
        step.meet_obligations();
        step.publish();
        self.begun = Some(step);
    }

    fn end(&mut self) {
        self.early.clear();
        self.looked_at = false;
        if let Some(step) = self.begun.take() {
            step.start();
        }
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        if self.has_failed && self.begun.is_none() {
            self.adopt_early();
            // Dropped, it is called off.
            drop(Transaction::new(std::mem::take(&mut self.obligations)));
        } else if self.heeded && self.begun.is_none() && self.obligations.skip.is_some() {
            self.begin();
        }
        self.obligations = Obligations::default();
        self.end();
    }
}
