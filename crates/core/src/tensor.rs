//! `Tensor`: a shared handle to a node of the graph.

use std::sync::{Arc, Weak};

use crate::device::Device;
use crate::dtype::DType;
use crate::node::{LeafId, Node, spare};
use crate::operation::AnyOperation;
use crate::origin::Origin;
use crate::shape::{self, Int};
use crate::storage::Storage;

/// An immutable array with a shape, an element type and a device. Cloning it is cheap.
///
/// Operations only record work. It runs, fused, when a value is read or an optimizer steps.
/// Misuse such as a wrong shape panics at the caller's line; reads return errors from the device.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let x = Tensor::from_slice(&[1f32, 2.0, 3.0, 4.0], [2, 2], &device);
/// let y = (&x * 2 + 1).matmul(&x.t()).sum(1);
/// assert_eq!(y.to_vec::<f32>()?, [42.0, 82.0]);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor(Arc<Node>);

impl Tensor {
    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.description.shape()
    }

    /// The extent of one axis.
    #[track_caller]
    pub fn size(&self, axis: impl Int) -> usize {
        self.shape()[self.axis("size", axis)]
    }

    /// The number of axes.
    pub fn ndim(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        shape::count(self.shape())
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.0.description.dtype()
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Whether it is on the tape: whether it descends from a trainable `Param` or `requires_grad`.
    pub fn is_taped(&self) -> bool {
        self.0.tape.is_taped()
    }

    #[inline(always)]
    pub(crate) fn new(node: Node) -> Self {
        Self(spare::allocate(node))
    }

    pub(crate) fn node(&self) -> &Node {
        &self.0
    }

    pub(crate) fn operation(&self) -> &'static AnyOperation {
        self.0.description.operation()
    }

    pub(crate) fn origin(&self) -> Origin {
        self.0.origin
    }

    pub(crate) fn leaf(&self) -> Option<LeafId> {
        self.0.tape.leaf()
    }

    /// The device's clock when it was recorded.
    pub(crate) fn recorded_at(&self) -> u64 {
        self.0.schedule.recorded_at()
    }

    /// Its value, once it has run.
    pub(crate) fn storage(&self) -> Option<&Storage> {
        self.0.storage()
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.0.is_stored()
    }

    /// The handles to its node, this one included.
    pub(crate) fn references(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    pub(crate) fn downgrade(&self) -> WeakTensor {
        WeakTensor(Arc::downgrade(&self.0))
    }

    /// Its node, if this is the last handle.
    pub(crate) fn into_node(self) -> Option<Node> {
        Arc::into_inner(self.0)
    }

    /// Drops it, and keeps the memory of its node for a new one if this is the last handle.
    pub(crate) fn recycle(self) {
        spare::release(self.0);
    }

    pub(crate) fn address(&self) -> *const Node {
        Arc::as_ptr(&self.0)
    }

    #[track_caller]
    pub(crate) fn axis(&self, operation: &str, axis: impl Int) -> usize {
        shape::resolve_axis(operation, self.shape(), axis)
    }
}

/// A tensor that is not kept alive, and so does not count as held.
#[derive(Clone)]
pub(crate) struct WeakTensor(Weak<Node>);

impl WeakTensor {
    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub fn upgrade(&self) -> Option<Tensor> {
        self.0.upgrade().map(Tensor)
    }
}
