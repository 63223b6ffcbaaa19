//! The convolutional layer.

use wgrad_core::{ConvOptions, Device, Pair, Param, Tensor};

use super::initial;
use crate::nn::{Layer, Module};

/// A convolution over `[images, channels, height, width]`.
#[derive(Module)]
pub struct Conv2d {
    /// Of shape `[out_channels, in_channels / groups, kernel_height, kernel_width]`.
    pub weight: Param,
    /// Of shape `[out_channels]`.
    pub bias: Option<Param>,
    #[module(skip)]
    options: ConvOptions,
    in_channels: usize,
}

impl Conv2d {
    /// A layer with a bias, stride 1 and no padding, initialised as PyTorch's is.
    #[track_caller]
    pub fn new(
        in_channels: usize,
        out_channels: usize,
        kernel: impl Pair,
        device: &Device,
    ) -> Self {
        let ([height, width], options) = (kernel.pair(), ConvOptions::default());
        let fan_in = in_channels.saturating_mul(height).saturating_mul(width);
        // Channels-last, as the kernels read it and its gradient arrives.
        let weight = Param::new(
            &initial(&[out_channels, height, width, in_channels], fan_in, device)
                .permute([0, 3, 1, 2]),
        );
        Self {
            weight,
            bias: Some(Param::new(&initial(&[out_channels], fan_in, device))),
            options,
            in_channels,
        }
    }

    /// See [`ConvOptions::stride`].
    pub fn stride(self, stride: impl Pair) -> Self {
        Self { options: self.options.stride(stride), ..self }
    }

    /// See [`ConvOptions::padding`].
    pub fn padding(self, padding: impl Pair) -> Self {
        Self { options: self.options.padding(padding), ..self }
    }

    /// See [`ConvOptions::dilation`].
    pub fn dilation(self, dilation: impl Pair) -> Self {
        Self { options: self.options.dilation(dilation), ..self }
    }

    /// See [`ConvOptions::groups`]. The parameters are drawn again, since the weight shrinks.
    #[track_caller]
    pub fn groups(self, groups: usize) -> Self {
        let (weight, in_channels) = (self.weight.value(), self.in_channels);
        let (out_channels, kernel) = (weight.size(0), [weight.size(2), weight.size(3)]);
        let divides = groups > 0 && in_channels % groups == 0 && out_channels % groups == 0;
        assert!(
            divides,
            "Conv2d: {groups} groups do not divide {in_channels} input and {out_channels} output channels"
        );
        let fresh = Self::new(in_channels / groups, out_channels, kernel, weight.device());
        Self {
            weight: fresh.weight,
            bias: self.bias.and(fresh.bias),
            options: self.options.groups(groups),
            in_channels,
        }
    }

    /// Drops the bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }
}

impl Layer for Conv2d {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let y = x.conv2d(&self.weight.value(), self.options);
        match &self.bias {
            Some(bias) => y + bias.value().reshape([-1, 1, 1]),
            None => y,
        }
    }
}
