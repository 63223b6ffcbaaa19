//! A closure as a layer.

use std::sync::Arc;

use wgrad_core::Tensor;

use crate::nn::{Layer, Module};

/// Any function of a tensor as a layer. It is no place for parameters, since nothing can list them.
#[derive(Clone, Module)]
pub struct Lambda(#[module(skip)] Arc<dyn Fn(&Tensor) -> Tensor + Send + Sync>);

impl Lambda {
    /// A layer that applies `function`.
    pub fn new(function: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static) -> Self {
        Self(Arc::new(function))
    }
}

impl Layer for Lambda {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.0(x)
    }
}
