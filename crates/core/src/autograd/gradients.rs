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
pub struct Gradients {
    by_leaf: FxHashMap<LeafId, Tensor>,
    /// A boolean that tells the optimizer, on the device, to leave everything as it is.
    #[doc(hidden)]
    pub skip_if: Option<Tensor>,
}

impl Gradients {
    /// The gradient of `leaf`, if the loss depends on it.
    pub fn get(&self, leaf: &impl Leaf) -> Option<&Tensor> {
        self.by_leaf.get(&leaf.leaf_id()?)
    }

    /// Takes out the gradient of `leaf`.
    pub fn remove(&mut self, leaf: &impl Leaf) -> Option<Tensor> {
        self.by_leaf.remove(&leaf.leaf_id()?)
    }

    /// Replaces each gradient by `f` of it, in the order in which their leaves were made.
    pub fn map(mut self, mut f: impl FnMut(&Tensor) -> Tensor) -> Self {
        let mut all: Vec<_> = self.by_leaf.iter_mut().collect();
        all.sort_by_key(|(leaf, _)| leaf.0);
        all.into_iter().for_each(|(_, gradient)| *gradient = f(gradient));
        self
    }

    /// Sets the gradient of `param`, which must have its shape.
    #[track_caller]
    pub fn insert(&mut self, param: &Param, gradient: &Tensor) {
        let (value, shape) = (param.value(), gradient.shape());
        assert!(
            value.shape() == shape,
            "insert: a gradient of shape {shape:?} does not fit a parameter of shape {:?}",
            value.shape()
        );
        self.by_leaf.insert(param.leaf(), gradient.detach());
    }
}

impl Tensor {
    /// The gradients of this scalar. It frees the tape, so a second `backward` through it panics.
    ///
    /// Like every operation it only records: the work runs with the optimizer's step.
    #[track_caller]
    pub fn backward(&self) -> Gradients {
        assert!(
            self.numel() == 1,
            "backward: the loss has shape {:?}, but must be one number",
            self.shape()
        );
        let tape = Tape::behind(self, |tensor| tensor.0.leaf.is_some(), |_| false);
        assert!(
            !tape.links.is_empty(),
            "backward: the loss is not on the tape: it depends on no trainable `Param` or `requires_grad` tensor, or was computed under `no_grad`"
        );
        self.join_next_run();
        let mut gradients = FxHashMap::with_capacity_and_hasher(16, Default::default());
        tape.propagate(self.ones_like(), Some(Location::caller()), |leaf, gradient| {
            let Some(id) = leaf.0.leaf else { return };
            // A parameter has one leaf for each of its values that the loss used.
            let sum = gradients
                .remove(&id)
                .map_or_else(|| gradient.clone(), |earlier| earlier + &gradient);
            gradients.insert(id, sum);
        });
        Gradients { by_leaf: gradients, skip_if: None }
    }
}
