//! `backward`, and what it returns.

use std::panic::Location;

use rustc_hash::FxHashMap;

use super::LeafId;
use super::tape::Tape;
use crate::state::Param;
use crate::tensor::Tensor;

/// What a gradient belongs to: a [`Param`], or a tensor that [`Tensor::requires_grad`] returned.
pub trait Leaf {
    #[doc(hidden)]
    fn leaf_id(&self) -> Option<LeafId>;
}

impl Leaf for Param {
    fn leaf_id(&self) -> Option<LeafId> {
        Some(self.leaf())
    }
}

impl Leaf for Tensor {
    fn leaf_id(&self) -> Option<LeafId> {
        self.0.leaf
    }
}

/// The gradient of a loss for each leaf that it depends on. They are plain tensors, off the tape.
#[derive(Clone, Default)]
#[must_use = "gradients do nothing until an optimizer steps with them"]
pub struct Gradients(FxHashMap<LeafId, Tensor>);

impl Gradients {
    /// The gradient of `leaf`, if the loss depends on it.
    pub fn get(&self, leaf: &impl Leaf) -> Option<&Tensor> {
        self.0.get(&leaf.leaf_id()?)
    }

    /// Takes out the gradient of `leaf`.
    pub fn remove(&mut self, leaf: &impl Leaf) -> Option<Tensor> {
        self.0.remove(&leaf.leaf_id()?)
    }

    /// Sets the gradient of `param`, which must have its shape.
    #[track_caller]
    pub fn insert(&mut self, param: &Param, gradient: &Tensor) {
        let (value, shape) = (param.value(), gradient.shape());
        assert!(value.shape() == shape, "insert: a gradient of shape {shape:?} does not fit a parameter of shape {:?}", value.shape());
        self.0.insert(param.leaf(), gradient.detach());
    }
}

impl Tensor {
    /// The gradients of this scalar. It frees the tape, so a second `backward` through it panics.
    ///
    /// Like every operation it only records: the work runs with the optimizer's step.
    #[track_caller]
    pub fn backward(&self) -> Gradients {
        assert!(self.numel() == 1, "backward: the loss has shape {:?}, but must be one number", self.shape());
        let tape = Tape::behind(self, |tensor| tensor.0.leaf.is_some(), |_| false);
        assert!(!tape.links.is_empty(), "backward: the loss is not on the tape: it depends on no trainable `Param` or `requires_grad` tensor, or was computed under `no_grad`");
        self.device().engine().join_next_run(self);
        let mut gradients = FxHashMap::with_capacity_and_hasher(16, Default::default());
        tape.propagate(self.ones_like(), Some(Location::caller()), |leaf, gradient| {
            let Some(id) = leaf.0.leaf else { return };
            // A parameter has one leaf for each of its values that the loss used.
            let sum = gradients.remove(&id).map_or_else(|| gradient.clone(), |earlier| earlier + &gradient);
            gradients.insert(id, sum);
        });
        Gradients(gradients)
    }
}
