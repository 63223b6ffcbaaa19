//! Normalisation of each sample by itself. It is the same in training and in evaluation.

use wgrad_core::{Device, Param, Tensor, keepdim};

use crate::nn::{Layer, Module, NormOptions, group_norm, layer_norm};

/// Standardises over the last axes, then scales and shifts each element.
#[derive(Debug, Module)]
pub struct LayerNorm {
    /// The scale, which starts at 1.
    pub weight: Param,
    /// The shift, which starts at 0.
    pub bias: Option<Param>,
    #[module(skip)]
    options: NormOptions,
}

impl LayerNorm {
    /// A layer for inputs whose shape ends in `shape`.
    #[track_caller]
    pub fn new(shape: impl AsRef<[usize]>, device: &Device) -> Self {
        Self {
            weight: Param::new(&Tensor::ones(&shape, device)),
            bias: Some(Param::new(&Tensor::zeros(&shape, device))),
            options: NormOptions::default(),
        }
    }

    /// See [`NormOptions::eps`].
    pub fn eps(self, eps: f32) -> Self {
        Self { options: self.options.eps(eps), ..self }
    }

    /// Drops the bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }
}

impl Layer for LayerNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let weight = self.weight.value();
        let bias = match &self.bias {
            Some(bias) => bias.value(),
            None => weight.zeros_like(),
        };
        layer_norm(x, &weight, &bias, self.options)
    }
}

/// Standardises within groups of channels (axis 1), then scales and shifts each channel.
#[derive(Debug, Module)]
pub struct GroupNorm {
    /// The scale, which starts at 1.
    pub weight: Param,
    /// The shift, which starts at 0.
    pub bias: Param,
    groups: usize,
    #[module(skip)]
    options: NormOptions,
}

impl GroupNorm {
    /// A layer for `channels` channels in `groups` equal groups.
    #[track_caller]
    pub fn new(groups: usize, channels: usize, device: &Device) -> Self {
        assert!(
            groups > 0 && channels.is_multiple_of(groups),
            "GroupNorm: {groups} groups do not divide {channels} channels"
        );
        Self {
            weight: Param::new(&Tensor::ones([channels], device)),
            bias: Param::new(&Tensor::zeros([channels], device)),
            groups,
            options: NormOptions::default(),
        }
    }

    /// See [`NormOptions::eps`].
    pub fn eps(self, eps: f32) -> Self {
        Self { options: self.options.eps(eps), ..self }
    }
}

impl Layer for GroupNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        group_norm(x, self.groups, &self.weight.value(), &self.bias.value(), self.options)
    }
}

/// Divides by the root of the mean square over the last axes, then scales each element.
#[derive(Debug, Module)]
pub struct RMSNorm {
    /// The scale, which starts at 1.
    pub weight: Param,
    eps: f32,
}

impl RMSNorm {
    /// A layer for inputs whose shape ends in `shape`.
    #[track_caller]
    pub fn new(shape: impl AsRef<[usize]>, device: &Device) -> Self {
        Self { weight: Param::new(&Tensor::ones(shape, device)), eps: f32::EPSILON }
    }

    /// Added to the mean square. Default: `f32::EPSILON`.
    pub fn eps(self, eps: f32) -> Self {
        Self { eps, ..self }
    }
}

impl Layer for RMSNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let weight = self.weight.value();
        let shape = x.shape();
        let last = weight.shape();
        assert!(
            shape.ends_with(last),
            "RMSNorm: shape {shape:?} must end in that of the weight, {last:?}"
        );
        let axes: Vec<_> = (shape.len() - last.len()..shape.len()).collect();
        x * (x.square().mean(keepdim(&axes[..])) + self.eps).rsqrt() * weight
    }
}
