//! The two kinds of mutable state: parameters and buffers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::autograd::LeafId;
use crate::dtype::{DType, Kind};
use crate::node::Record;
use crate::operation::Operation;
use crate::plan::Primitive;
use crate::tensor::Tensor;

/// Of `[new, old]`: `new`, unless a fault is waiting to be reported.
static GUARD: Operation = Operation::primitive("update", |builder, step| {
    let faulted = builder.add(Primitive::Faulted, &[], &[], Kind::Int);
    let operands = [faulted, step.inputs[1].clone(), step.inputs[0].clone()];
    builder.map(Primitive::Select, &operands, step.shape, step.kind)
});

/// Of `[new, old]`: `new`. It has the old value only to fall back on.
static SET: Operation = Operation::primitive("set", |_, step| step.inputs[0].clone());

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

/// A shared tensor whose shape, type and device never change.
struct Cell(Mutex<Tensor>);

impl Cell {
    /// Stores `value` now, so that the first step is the same plan as every other.
    fn new(value: Tensor) -> Self {
        value.start();
        Self(Mutex::new(value))
    }

    fn get(&self) -> Tensor {
        self.0.lock().clone()
    }

    /// Records a [`GUARD`] or a [`SET`] of `value`, and returns the new contents.
    #[track_caller]
    fn write(&self, operation: &'static Operation, value: &Tensor, leaf: Option<LeafId>) -> Tensor {
        let (_scope, old) = (crate::context::untaped(), self.get());
        let describe = |x: &Tensor| format!("{:?} of {} on {}", x.shape(), x.dtype(), x.device());
        let same = (old.shape(), old.dtype(), old.device())
            == (value.shape(), value.dtype(), value.device());
        assert!(
            same,
            "set: {} cannot replace {}: shape, type and device must stay",
            describe(value),
            describe(&old)
        );
        let storage = value.0.storage.get().filter(|_| std::ptr::eq(operation, &SET)).cloned();
        let new = Record::new(operation, value.shape()).leaf(leaf).finish(
            value.device(),
            &[value, &old],
            storage,
        );
        *self.0.lock() = new.clone();
        new
    }
}

struct ParamCell {
    id: LeafId,
    cell: Cell,
    frozen: AtomicBool,
}

/// A trainable tensor. Clones share it, which is how weights are tied.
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

    /// An optimizer's write, which a waiting fault cancels. The caller realizes the result.
    #[doc(hidden)]
    #[track_caller]
    pub fn update(&self, value: &Tensor) -> Tensor {
        self.0.cell.write(&GUARD, value, Some(self.0.id))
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

    /// As [`Param::update`].
    #[doc(hidden)]
    #[track_caller]
    pub fn update(&self, value: &Tensor) -> Tensor {
        self.0.write(&GUARD, value, None)
    }
}
