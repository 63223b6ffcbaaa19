//! What a parameter and a buffer both are: a shared tensor that can be replaced.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use super::lineage::Lineage;
use super::provisional::Provisional;
use super::write::{self, LAY_OUT, SET, UPDATE};
use crate::context::untaped;
use crate::device::Device;
use crate::node::LeafId;
use crate::operation::{Operation, Write};
use crate::plan::Pattern;
use crate::record::Record;
use crate::record::TensorInternals;
use crate::runtime::Outcome;
use crate::shape::{self, Shape};
use crate::storage::Storage;
use crate::tensor::Tensor;

/// A shared tensor whose shape, type, device and layout never change.
///
/// The layout decides the order of sums, so a loaded value must take it to give the same bits.
pub struct Cell {
    pub(super) contents: Mutex<Contents>,
    /// Set for a parameter.
    pub(super) leaf: Option<LeafId>,
    pub(super) frozen: AtomicBool,
    /// Whether it is a buffer that was found among a module's parameters.
    pub(super) in_model: AtomicBool,
    pub(super) device: Device,
    /// The axes from the slowest to the fastest in memory. Empty if they are row-major.
    order: Shape,
    layout: Arc<Pattern>,
}

pub(super) struct Contents {
    pub value: Tensor,
    /// The step that wrote the value.
    pub last_step: Option<Outcome>,
    /// The device's clock at the last write that owed nothing to the value before it.
    pub assigned_at: u64,
    /// The writes since this thread's last taped operation.
    pub unclaimed: Option<Provisional>,
    /// The last of them by itself, with what it was computed from, if it may be a first layer's
    /// under `no_grad`.
    pub untaped: Option<(Provisional, Lineage)>,
}

impl Cell {
    /// Stores `value` now, so that the first step is the same plan as every other.
    pub(super) fn new(value: Tensor) -> Arc<Self> {
        value.start();
        if value.storage().is_some_and(|storage| storage.doubt.is_some()) {
            // Writes fall back on it, so it must be known to be sound. A lost device fails later.
            let _ = value.wait_for_checks();
        }
        let stored = value.storage().filter(|_| value.numel() > 0);
        let order = stored.and_then(|storage| storage.layout.axis_order(value.shape()));
        let order = order.filter(|order| !order.is_sorted()).unwrap_or_default();
        let layout = if order.is_empty() {
            Pattern::identity(value.numel())
        } else {
            let ordered: Shape = order.iter().map(|&axis| value.shape()[axis]).collect();
            Pattern::permutation(&ordered, &shape::inverse(&order))
        };
        let contents = Contents {
            value: value.clone(),
            last_step: None,
            assigned_at: 0,
            unclaimed: None,
            untaped: None,
        };
        let mut cell = Self {
            contents: Mutex::new(contents),
            leaf: value.leaf(),
            frozen: AtomicBool::new(false),
            in_model: AtomicBool::new(false),
            device: value.device().clone(),
            order,
            layout: layout.into(),
        };
        if stored.is_some() && cell.fitting_storage(&value).is_none() {
            // Its layout splits an axis, which no later write would keep.
            let laid_out = cell.unguarded(&value);
            laid_out.start();
            cell.contents.get_mut().value = laid_out;
        }
        Arc::new(cell)
    }

    pub(super) fn get(&self) -> Tensor {
        self.contents.lock().value.clone()
    }

    fn record(&self, operation: &'static Operation<Shape>, value: &Tensor) -> Record {
        Record::with(operation, self.order.clone(), value.shape())
    }

    /// The storage of `value`, if the cell can take it as it is.
    fn fitting_storage(&self, value: &Tensor) -> Option<Storage> {
        let fits = |storage: &&Storage| storage.layout == self.layout || value.numel() == 0;
        value.storage().filter(fits).cloned()
    }

    /// `value` on this cell's device and in its layout.
    #[track_caller]
    pub(super) fn conform(&self, value: &Tensor) -> Tensor {
        let _scope = untaped();
        let value = value.to(&self.device);
        self.record(&LAY_OUT, &value).finish(&self.device, &[&value], self.fitting_storage(&value))
    }

    #[track_caller]
    pub(super) fn zeros(&self) -> Tensor {
        let _scope = untaped();
        let like = self.get();
        let zeros = match crate::host_memory::try_vec_with_room(like.numel()) {
            Ok(mut zeros) => {
                zeros.resize(like.numel(), 0f32);
                Tensor::from_slice(&zeros, like.shape(), like.device())
            }
            // The device may have room where the host has none. If not, the step says so.
            Err(_) => like.zeros_like(),
        };
        let storage = zeros.storage().cloned();
        let storage = storage.map(|storage| Storage { layout: self.layout.clone(), ..storage });
        self.record(&LAY_OUT, &zeros).finish(like.device(), &[&zeros], storage)
    }

    /// The contents after a write of `value` that nothing can call off.
    #[track_caller]
    pub(super) fn unguarded(&self, value: &Tensor) -> Tensor {
        let _scope = untaped();
        let record = self.record(&LAY_OUT, value).leaf(self.leaf);
        record.finish(&self.device, &[value], self.fitting_storage(value))
    }

    /// The contents after a write of `value`, which are `old` again if it is called off.
    #[track_caller]
    pub(super) fn guarded(&self, kind: Write, value: &Tensor, old: &Tensor) -> Tensor {
        // A step that writes a cell twice falls back on what the cell held before the step.
        let earlier = write::pending(old, Write::OfStep).map(|[_, fallback]| fallback);
        let fallback = earlier.as_ref().unwrap_or(old);
        let _scope = untaped();
        let operation = if kind == Write::Single { &SET } else { &UPDATE };
        self.record(operation, value).leaf(self.leaf).finish(&self.device, &[value, fallback], None)
    }

    /// A write that is no part of a step. It joins this thread's next run.
    #[track_caller]
    pub(super) fn write_single(&self, value: &Tensor) {
        let mut contents = self.contents.lock();
        let is_ready = self.fitting_storage(value).is_some_and(|stored| stored.error().is_none());
        // A first value that could not be computed is nothing to fall back on.
        let has_fallback = match contents.value.storage() {
            Some(storage) => storage.error().is_none(),
            None => contents.value.operation().write.is_some(),
        };
        if !has_fallback || (is_ready && self.device.engine().is_settled()) {
            contents.value = self.unguarded(value);
            return;
        }
        let new = self.guarded(Write::Single, value, &contents.value);
        new.join_next_run();
        contents.value = new;
    }
}

/// Panics unless `value` can replace `old`.
#[track_caller]
pub(super) fn expect_fit(value: &Tensor, old: &Tensor) {
    let describe = |x: &Tensor| format!("{:?} of {} on {}", x.shape(), x.dtype(), x.device());
    assert!(
        (old.shape(), old.dtype(), old.device()) == (value.shape(), value.dtype(), value.device()),
        "set: {} cannot replace {}: shape, type and device must stay",
        describe(value),
        describe(old)
    );
}
