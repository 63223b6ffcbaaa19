//! The two kinds of mutable state: parameters and buffers.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::autograd::LeafId;
use crate::dtype::{DType, Kind};
use crate::internal::TensorInternals;
use crate::node::{Record, Storage};
use crate::operation::{Operation, Step};
use crate::plan::builder::{Array, Builder};
use crate::plan::{Pattern, Primitive};
use crate::shape::{self, Shape};
use crate::tensor::Tensor;

/// Of `[new, old]`: `new`, unless a fault is waiting to be reported. The settings are as in [`lay_out`].
static GUARD: Operation = Operation::primitive("update", |builder, step| {
    let faulted = builder.add(Primitive::Faulted, &[], &[], Kind::Int);
    let operands = [faulted, step.inputs[1].clone(), step.inputs[0].clone()];
    let chosen = builder.map(Primitive::Select, &operands, step.shape, step.kind);
    in_order(builder, &chosen, step.settings)
});

/// Of `[new, old]`: `new`. It has the old value only to fall back on.
static SET: Operation = Operation::primitive("set", lay_out);

static LAY_OUT: Operation = Operation::primitive("set", lay_out);

/// The first input, with its axes in memory in the order of the settings. None means row-major.
fn lay_out(builder: &mut Builder, step: &Step) -> Array {
    let x = &step.inputs[0];
    // A constant has no layout until it is stored.
    let x = if step.settings.is_empty() { x.clone() } else { builder.pinned(x) };
    in_order(builder, &x, step.settings)
}

fn in_order(builder: &mut Builder, x: &Array, order: &[usize]) -> Array {
    if order.is_empty() {
        return builder.dense(x);
    }
    let ordered = builder.permute(x, order);
    let stored = builder.dense(&ordered);
    builder.permute(&stored, &shape::inverse(order))
}

/// If `tensor` is a pending write, gives it the value that it was to replace.
pub(crate) fn call_off_write(tensor: &Tensor) -> bool {
    let (node, mut inputs) = (&tensor.0, tensor.0.inputs.lock());
    let is_write = [&GUARD, &SET].iter().any(|&write| std::ptr::eq(write, node.operation));
    let old = inputs.get(1).filter(|_| is_write).and_then(|old| old.0.storage.get());
    let called_off = old.is_some_and(|old| node.storage.set(old.clone()).is_ok());
    if called_off {
        inputs.clear();
    }
    called_off
}

/// A shared tensor whose shape, type, device and layout never change.
///
/// The layout decides the order of sums, so a loaded value must take it to give the same bits.
struct Cell {
    value: Mutex<Tensor>,
    /// The axes from the slowest to the fastest in memory. Empty if they are row-major.
    order: Shape,
    layout: Arc<Pattern>,
}

impl Cell {
    /// Stores `value` now, so that the first step is the same plan as every other.
    fn new(value: Tensor) -> Self {
        value.start();
        let stored = value.0.storage.get().filter(|_| value.numel() > 0);
        let order = stored.and_then(|storage| storage.layout.axis_order(value.shape()));
        let order = order.filter(|order| !order.is_sorted()).unwrap_or_default();
        let layout = if order.is_empty() {
            Pattern::identity(value.numel())
        } else {
            let ordered: Shape = order.iter().map(|&axis| value.shape()[axis]).collect();
            Pattern::permutation(&ordered, &shape::inverse(&order))
        };
        let cell = Self { value: Mutex::new(value.clone()), order, layout: layout.into() };
        if stored.is_some() && cell.fitting_storage(&value).is_none() {
            // Its layout splits an axis, which no later write would keep.
            cell.write(&SET, &value, value.0.leaf).start();
        }
        cell
    }

    fn get(&self) -> Tensor {
        self.value.lock().clone()
    }

    fn record(&self, operation: &'static Operation, value: &Tensor) -> Record {
        Record::new(operation, value.shape()).settings(self.order.iter().copied())
    }

    /// The storage of `value`, if the cell can take it as it is.
    fn fitting_storage(&self, value: &Tensor) -> Option<Storage> {
        let fits = |storage: &&Storage| storage.layout == self.layout || value.numel() == 0;
        value.0.storage.get().filter(fits).cloned()
    }

    #[track_caller]
    fn conform(&self, value: &Tensor) -> Tensor {
        let _scope = crate::context::untaped();
        let value = value.to(self.get().device());
        self.record(&LAY_OUT, &value).finish(
            value.device(),
            &[&value],
            self.fitting_storage(&value),
        )
    }

    #[track_caller]
    fn zeros(&self) -> Tensor {
        let like = self.get();
        let zeros = match crate::host_memory::try_vec_with_room(like.numel()) {
            Ok(mut zeros) => {
                zeros.resize(like.numel(), 0f32);
                Tensor::from_slice(&zeros, like.shape(), like.device())
            }
            // The device may have room where the host has none. If not, the step says so.
            Err(_) => like.zeros_like(),
        };
        let storage = zeros.0.storage.get().cloned();
        let storage = storage.map(|storage| Storage { layout: self.layout.clone(), ..storage });
        self.record(&LAY_OUT, &zeros).finish(like.device(), &[&zeros], storage)
    }

    /// Records a [`GUARD`] or a [`SET`] of `value`, and returns the new contents.
    #[track_caller]
    fn write(&self, operation: &'static Operation, value: &Tensor, leaf: Option<LeafId>) -> Tensor {
        let (_scope, mut old) = (crate::context::untaped(), self.value.lock());
        let describe = |x: &Tensor| format!("{:?} of {} on {}", x.shape(), x.dtype(), x.device());
        let same = (old.shape(), old.dtype(), old.device())
            == (value.shape(), value.dtype(), value.device());
        assert!(
            same,
            "set: {} cannot replace {}: shape, type and device must stay",
            describe(value),
            describe(&old)
        );
        let storage =
            if std::ptr::eq(operation, &SET) { self.fitting_storage(value) } else { None };
        let record = self.record(operation, value).leaf(leaf);
        let new = record.finish(value.device(), &[value, &old], storage);
        *old = new.clone();
        new
    }
}

struct ParamCell {
    id: LeafId,
    cell: Cell,
    frozen: AtomicBool,
}

/// A trainable tensor. Clones share it, which is how weights are tied.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let weight = Param::new(&Tensor::scalar(3.0, &device));
/// SGD::new(&weight, 0.25).step(weight.value().square().backward())?;
/// assert_eq!(weight.value().item()?, 1.5);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Param(Arc<ParamCell>);

impl Param {
    /// A parameter that starts at `value`.
    #[track_caller]
    pub fn new(value: &Tensor) -> Self {
        assert!(
            value.dtype() == DType::F32,
            "Param::new: a parameter holds f32, not {}",
            value.dtype()
        );
        let id = LeafId::fresh();
        Self(Arc::new(ParamCell {
            id,
            cell: Cell::new(value.relabelled(Some(id))),
            frozen: AtomicBool::new(false),
        }))
    }

    /// The current value, on the tape unless the parameter is frozen. Later writes do not change it.
    #[track_caller]
    pub fn value(&self) -> Tensor {
        if self.is_frozen() { self.0.cell.get().detach() } else { self.0.cell.get() }
    }

    /// Replaces the value. The write is detached.
    #[track_caller]
    pub fn set(&self, value: &Tensor) {
        self.0.cell.write(&SET, value, Some(self.0.id)).join_next_run();
    }

    /// Whether it is left off the tape and out of optimizer steps.
    pub fn is_frozen(&self) -> bool {
        self.0.frozen.load(Relaxed)
    }

    /// Freezes or thaws it.
    pub fn set_frozen(&self, frozen: bool) {
        self.0.frozen.store(frozen, Relaxed);
    }

    /// A number that its clones share, and no other parameter has.
    pub fn id(&self) -> u64 {
        self.0.id.0
    }

    pub(crate) fn leaf(&self) -> LeafId {
        self.0.id
    }
}

/// State that is not trained, such as running statistics. Clones share it.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let calls = Buffer::new(&Tensor::scalar(0, &device));
/// calls.set(&(calls.value() + 1));
/// assert_eq!(calls.value().item()?, 1.0);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Buffer(Arc<Cell>);

impl Buffer {
    /// A buffer that starts at `value`.
    #[track_caller]
    pub fn new(value: &Tensor) -> Self {
        Self(Arc::new(Cell::new(value.detach())))
    }

    /// The current value. Later writes do not change it.
    pub fn value(&self) -> Tensor {
        self.0.get()
    }

    /// Replaces the value. The write is detached, and joins the device's next run.
    #[track_caller]
    pub fn set(&self, value: &Tensor) {
        self.0.write(&SET, value, None).join_next_run();
    }

    /// A number that its clones share, and no other live buffer has.
    pub fn id(&self) -> u64 {
        Arc::as_ptr(&self.0).addr() as u64
    }
}

/// What optimizers and loaders need of a [`Param`] or a [`Buffer`].
pub trait StateInternals {
    /// An optimizer's write, which a waiting fault cancels. The caller realizes the result.
    #[track_caller]
    fn update(&self, value: &Tensor) -> Tensor;

    /// `value` on this one's device and in its layout. Once it is stored, `set` cannot fail.
    #[track_caller]
    fn conform(&self, value: &Tensor) -> Tensor;

    /// f32 zeros in this one's layout, stored without a run: the start of an optimizer's state.
    #[track_caller]
    fn stored_zeros(&self) -> Tensor;
}

impl StateInternals for Param {
    fn update(&self, value: &Tensor) -> Tensor {
        self.0.cell.write(&GUARD, value, Some(self.0.id))
    }

    fn conform(&self, value: &Tensor) -> Tensor {
        self.0.cell.conform(value)
    }

    fn stored_zeros(&self) -> Tensor {
        self.0.cell.zeros()
    }
}

impl StateInternals for Buffer {
    fn update(&self, value: &Tensor) -> Tensor {
        self.0.write(&GUARD, value, None)
    }

    fn conform(&self, value: &Tensor) -> Tensor {
        self.0.conform(value)
    }

    fn stored_zeros(&self) -> Tensor {
        self.0.zeros()
    }
}

/// The shape and the device. It reads nothing.
impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (x, frozen) = (self.0.cell.get(), if self.is_frozen() { ", frozen" } else { "" });
        write!(f, "Param({:?} on {}{frozen})", x.shape(), x.device())
    }
}

/// The shape, the type and the device. It reads nothing.
impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let x = self.value();
        write!(f, "Buffer({:?} of {} on {})", x.shape(), x.dtype(), x.device())
    }
}
