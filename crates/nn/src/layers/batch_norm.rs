//! Batch normalisation with running statistics.

use wgrad_core::composite::untaped;
use wgrad_core::{Buffer, Device, Param, Tensor};

use crate::nn::{Layer, Mode, Module, NormOptions};
use crate::norm::{batch_norm_eval, batch_statistics, per_channel};
use crate::optim::blend;

/// Standardises each channel (axis 1) over the batch and all other axes, then scales and shifts it.
///
/// In evaluation it uses running statistics, which training keeps with an unbiased variance.
#[derive(Debug, Module)]
pub struct BatchNorm {
    /// The scale, which starts at 1.
    pub weight: Param,
    /// The shift, which starts at 0.
    pub bias: Param,
    /// The mean used in evaluation.
    pub running_mean: Buffer,
    /// The variance used in evaluation.
    pub running_var: Buffer,
    mode: Mode,
    momentum: f32,
    #[module(skip)]
    options: NormOptions,
}

/// PyTorch's name for [`BatchNorm`] after a dense layer.
pub type BatchNorm1d = BatchNorm;
/// PyTorch's name for [`BatchNorm`] on images.
pub type BatchNorm2d = BatchNorm;

impl BatchNorm {
    /// A layer for this many channels.
    #[track_caller]
    pub fn new(channels: usize, device: &Device) -> Self {
        Self {
            weight: Param::new(&Tensor::ones([channels], device)),
            bias: Param::new(&Tensor::zeros([channels], device)),
            running_mean: Buffer::new(&Tensor::zeros([channels], device)),
            running_var: Buffer::new(&Tensor::ones([channels], device)),
            mode: Mode::default(),
            momentum: 0.1,
            options: NormOptions::default(),
        }
    }

    /// The share of each batch in the running statistics. Default: 0.1.
    pub fn momentum(self, momentum: f32) -> Self {
        Self { momentum, ..self }
    }

    /// See [`NormOptions::eps`].
    pub fn eps(self, eps: f32) -> Self {
        Self { options: self.options.eps(eps), ..self }
    }
}

impl Layer for BatchNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let (weight, bias) = (self.weight.value(), self.bias.value());
        if !self.mode.is_training() {
            return batch_norm_eval(
                x,
                [&self.running_mean.value(), &self.running_var.value()],
                &weight,
                &bias,
                self.options,
            );
        }
        let (weight, bias) =
            (per_channel("batch_norm", x, &weight), per_channel("batch_norm", x, &bias));
        let statistics = batch_statistics(x, self.options);
        let y = statistics.standardize(x, &weight) + bias;
        let (_scope, count, kept) =
            (untaped(), (x.numel() / x.size(1).max(1)) as f32, 1.0 - self.momentum);
        let updates = [
            (&self.running_mean, &statistics.mean, 1.0),
            (&self.running_var, &statistics.variance, count / (count - 1.0)),
        ];
        for (running, batch, correction) in updates {
            running.set(&blend(
                &running.value(),
                kept,
                &batch.flatten(0),
                self.momentum * correction,
            ));
        }
        y
    }
}
