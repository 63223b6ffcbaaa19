//! The average of several models.

use wgrad_core::Tensor;
use wgrad_nn::nn::{Layer, Module};

/// Models whose outputs are averaged. For classifiers those are logits, so the softmax of the
/// average is the normalised geometric mean of the members' probabilities.
#[derive(Debug, Module)]
pub struct Ensemble<L: Module> {
    members: Vec<L>,
}

impl<L: Layer> Ensemble<L> {
    /// Train the members apart: from other starts, or on resampled rows or other features.
    #[track_caller]
    pub fn new(members: impl IntoIterator<Item = L>) -> Self {
        let members: Vec<_> = members.into_iter().collect();
        assert!(!members.is_empty(), "Ensemble: there must be at least one member");
        Self { members }
    }

    /// The members, in order.
    pub fn members(&self) -> &[L] {
        &self.members
    }

    /// Each member's output along a new first axis, for their spread or for another kind of vote.
    #[track_caller]
    pub fn outputs(&self, x: &Tensor) -> Tensor {
        let mut outputs = Vec::with_capacity(self.members.len());
        for member in &self.members {
            outputs.push(member.forward_for_caller(x));
        }
        Tensor::stack(&outputs, 0)
    }
}

impl<L: Layer> Layer for Ensemble<L> {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.outputs(x).mean(0)
    }
}
