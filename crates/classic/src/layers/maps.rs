//! The small layers around feature maps: a bias for each unit, and sub-sampling.

use wgrad_core::{Device, Pair, Param, Tensor};
use wgrad_nn::nn::{Layer, Module, init};

/// Adds a bias of its own to each unit of an example.
///
/// After `Conv2d::new(…).without_bias()`, the units of a map share their kernel but not their bias.
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct UnitBias {
    /// Of the shape of one example.
    pub bias: Param,
}

impl UnitBias {
    /// Zeros, for examples of this shape.
    #[track_caller]
    pub fn new(shape: impl AsRef<[usize]>, device: &Device) -> Self {
        Self { bias: Param::new(&Tensor::zeros(shape, device)) }
    }
}

impl Layer for UnitBias {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let bias = self.bias.value();
        assert!(
            x.shape().get(1..) == Some(bias.shape()),
            "UnitBias: the input has shape {:?}, but must be a batch of {:?}",
            x.shape(),
            bias.shape()
        );
        x + bias
    }
}

/// LeNet's trained pooling: `bias + weight · F` for each channel, where `F` is the sum or the
/// maximum of each of the windows that lie side by side.
#[derive(Debug, Module)]
pub struct Subsampling2d {
    /// Of shape `[channels]`.
    pub weight: Param,
    /// Of shape `[channels]`.
    pub bias: Param,
    window: [usize; 2],
    takes_maximum: bool,
}

impl Subsampling2d {
    /// A layer of sums, which starts as average pooling.
    #[track_caller]
    pub fn new(channels: usize, window: impl Pair, device: &Device) -> Self {
        let window = window.pair();
        assert!(!window.contains(&0), "Subsampling2d: the window {window:?} must not be empty");
        let weight = Tensor::full([channels], 1.0 / (window[0] * window[1]) as f32, device);
        let bias = Param::new(&weight.zeros_like());
        Self { weight: Param::new(&weight), bias, window, takes_maximum: false }
    }

    /// Takes maxima, and starts as max pooling.
    #[track_caller]
    pub fn maximum(self) -> Self {
        init::constant(&self.weight, 1.0);
        Self { takes_maximum: true, ..self }
    }
}

impl Layer for Subsampling2d {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let shape = x.shape();
        let weight = self.weight.value();
        assert!(
            matches!(*shape, [_, channels, _, _] if channels == weight.numel()),
            "Subsampling2d: the input has shape {shape:?}, but must be [images, {}, height, width]",
            weight.numel()
        );
        let pooled = if self.takes_maximum {
            x.max_pool2d(self.window)
        } else {
            x.avg_pool2d(self.window) * (self.window[0] * self.window[1]) as f32
        };
        pooled * weight.reshape([-1, 1, 1]) + self.bias.value().reshape([-1, 1, 1])
    }
}
