//! The table of learnt vectors.

use wgrad_core::internal::{TensorInternals, named};
use wgrad_core::{Device, Param, Tensor};

use crate::nn::{Layer, Module, init};

/// Turns each integer of its input into a vector, on a new last axis.
#[derive(Debug, Module)]
pub struct Embedding {
    /// Of shape `[count, width]`.
    pub weight: Param,
    padding_idx: Option<i32>,
}

impl Embedding {
    /// A table of `count` standard normal vectors.
    #[track_caller]
    pub fn new(count: usize, width: usize, device: &Device) -> Self {
        let _name = named("the weight of Embedding");
        Self { weight: Param::new(&Tensor::randn([count, width], device)), padding_idx: None }
    }

    /// Makes the vector at `index` zero, and gives it no gradient.
    #[track_caller]
    pub fn padding_idx(self, index: usize) -> Self {
        let weight = self.weight.value().detach();
        let count = weight.size(0);
        assert!(
            index < count,
            "Embedding: the padding index {index} is out of range for {count} vectors"
        );
        let is_padding = Tensor::arange(count, weight.device()).eq(index as i32).unsqueeze(1);
        init::fill(&self.weight, &is_padding.if_else(0.0, weight));
        Self { padding_idx: Some(index as i32), ..self }
    }
}

impl Layer for Embedding {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let y = embedding(x, &self.weight.value());
        match self.padding_idx {
            Some(index) => x.eq(index).unsqueeze(-1).if_else(y.detach(), y),
            None => y,
        }
    }
}

/// The row of the `[count, width]` matrix `weight` for each of `indices`, as a new last axis.
#[track_caller]
pub fn embedding(indices: &Tensor, weight: &Tensor) -> Tensor {
    assert!(
        weight.ndim() == 2,
        "embedding: the weight has shape {:?}, but must be a matrix",
        weight.shape()
    );
    indices.expect_index("embedding");
    weight
        .index_select(0, &indices.flatten(0))
        .reshape([indices.shape(), &[weight.size(1)]].concat())
}
