//! The dense layer.

use wgrad_core::internal::named;
use wgrad_core::{Device, Param, Tensor};

use super::initial;
use crate::nn::{Layer, Module};

/// `x Wᵀ + b`, over the last axis.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let layer = Linear::new(4, 2, &device).without_bias();
/// assert_eq!(layer.forward(&Tensor::randn([8, 5, 4], &device)).shape(), [8, 5, 2]);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct Linear {
    /// Of shape `[outputs, inputs]`.
    pub weight: Param,
    /// Of shape `[outputs]`.
    pub bias: Option<Param>,
}

impl Linear {
    /// A layer with a bias, initialised as PyTorch's is.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize, device: &Device) -> Self {
        let _name = named("the weight of Linear");
        let weight = Param::new(&initial(&[outputs, inputs], inputs, device));
        Self { weight, bias: Some(Param::new(&initial(&[outputs], inputs, device))) }
    }

    /// Drops the bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }
}

impl Layer for Linear {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let y = x.linear(&self.weight.value());
        match &self.bias {
            Some(bias) => y + bias.value(),
            None => y,
        }
    }
}
