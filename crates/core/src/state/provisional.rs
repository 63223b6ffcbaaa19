//! A buffer's write in a forward pass is provisional: the step that uses the pass can undo it.
//!
//! The means to undo it hangs on the next taped operation of the thread, where `backward` finds
//! it. So if the pass is dropped, that is dropped too, and the write stands.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::cell::{Cell, Contents};
use super::lineage::Lineage;
use crate::record::hooks;
use crate::tensor::Tensor;

/// How to take back one or more writes in a row to a buffer. It serves once.
pub(crate) struct Undo {
    cell: Weak<Cell>,
    before: Mutex<Option<Tensor>>,
}

/// Writes that a step may undo.
#[derive(Clone)]
pub(crate) struct Provisional {
    undo: Arc<Undo>,
    /// The device's clock after the last of them.
    pub(super) written_at: u64,
    kind: Kind,
}

/// The more a write looks like a layer's, the less its place in the program has to show it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Kind {
    /// A new value, which owes nothing to the old one.
    Assignment,
    /// A function of the old value.
    Update,
    /// An update of a model's buffer, with the tape on.
    OfLayer,
}

thread_local! {
    static UNCLAIMED: RefCell<Vec<Weak<Cell>>> = const { RefCell::new(Vec::new()) };
    /// Those that hung on a written value's own operations, which no loss may ever reach.
    static PASSED_ON: RefCell<Vec<(Weak<Undo>, u64, Kind)>> = const { RefCell::new(Vec::new()) };
}

impl Provisional {
    /// For a write that is about to replace `before`.
    pub(super) fn new(cell: &Arc<Cell>, before: &Tensor, kind: Kind) -> Self {
        let undo = Undo { cell: Arc::downgrade(cell), before: Mutex::new(Some(before.clone())) };
        Self { undo: Arc::new(undo), written_at: cell.device.clock(), kind }
    }

    pub(super) fn is_of(&self, cell: &Arc<Cell>) -> bool {
        self.undo.cell.as_ptr() == Arc::as_ptr(cell)
    }

    /// Whether it was made within a pass whose first taped operation was recorded at `first`.
    pub(crate) fn lies_after(&self, first: u64) -> bool {
        self.kind == Kind::OfLayer || self.written_at > first
    }

    pub(super) fn cell(&self) -> Option<Arc<Cell>> {
        self.undo.cell.upgrade()
    }

    /// What the buffer held before, unless a step has settled it already.
    pub(super) fn take_before(&self) -> Option<Tensor> {
        self.undo.before.lock().take()
    }
}

/// Notes that the buffer in `contents` is about to be written.
pub(super) fn note(cell: &Arc<Cell>, contents: &mut Contents, kind: Kind) {
    contents.untaped = None;
    match &mut contents.unclaimed {
        // What came before a layer's write may lie outside the pass, and must then stand.
        Some(earlier) if kind != Kind::OfLayer || earlier.kind == kind => {
            earlier.written_at = cell.device.clock();
            earlier.kind = kind;
        }
        Some(earlier) => *earlier = Provisional::new(cell, &contents.value, kind),
        None => {
            contents.unclaimed = Some(Provisional::new(cell, &contents.value, kind));
            UNCLAIMED.with_borrow_mut(|cells| {
                if cells.len() == cells.capacity() {
                    cells.retain(|cell| cell.strong_count() > 0);
                }
                cells.push(Arc::downgrade(cell));
            });
            claim_on_next_taped();
        }
    }
}

/// Notes that this write updates a model's buffer under `no_grad`. It is a layer's if the next taped
/// operation works on the same batch, and not if, say, it ends an evaluation or averages weights.
pub(super) fn note_untaped(cell: &Arc<Cell>, contents: &mut Contents, lineage: &Lineage) {
    let write = Provisional::new(cell, &contents.value, Kind::OfLayer);
    contents.untaped = Some((write, lineage.clone()));
}

/// Hangs on the next taped operation, too, whatever hangs on `tensor`.
///
/// What was written after `pass_start` is known to be part of a forward pass.
pub(crate) fn pass_on(tensor: &Tensor, pass_start: u64) {
    for write in hanging_on(tensor) {
        let kind = if write.lies_after(pass_start) { Kind::OfLayer } else { write.kind };
        let passed = (Arc::downgrade(&write.undo), write.written_at, kind);
        PASSED_ON.with_borrow_mut(|all| {
            all.retain(|(undo, ..)| undo.strong_count() > 0 && !undo.ptr_eq(&passed.0));
            all.push(passed);
        });
        claim_on_next_taped();
    }
}

/// The writes to buffers that came just before the taped operation of `tensor`.
pub(crate) fn hanging_on(tensor: &Tensor) -> &[Provisional] {
    tensor.node().tape.attachment::<Vec<Provisional>>().map_or(&[], Vec::as_slice)
}

fn claim_on_next_taped() {
    hooks::on_next_taped(|inputs| Box::new(claim(inputs)));
}

/// The writes since this thread's last taped operation, for the one that is being recorded on `inputs`.
fn claim(inputs: &[&Tensor]) -> Vec<Provisional> {
    let passed_on = PASSED_ON.take().into_iter().filter_map(|(undo, written_at, kind)| {
        Some(Provisional { undo: undo.upgrade()?, written_at, kind })
    });
    let mut writes: Vec<_> = passed_on.collect();
    for cell in UNCLAIMED.take().iter().filter_map(Weak::upgrade) {
        let mut contents = cell.contents.lock();
        let untaped = contents.untaped.take();
        let Some(unclaimed) = contents.unclaimed.take() else { continue };
        writes.push(unclaimed);
        if let Some((write, lineage)) = untaped
            && lineage.shares_data_with(&Lineage::of(inputs))
        {
            writes.push(write);
        }
    }
    writes
}

/// The updates since the loss was computed, which end its pass.
pub(crate) fn claim_updates() -> impl Iterator<Item = Provisional> {
    claim(&[]).into_iter().filter(|write| write.kind != Kind::Assignment)
}
