//! Batch normalisation with running statistics.

use wgrad_core::composite::{Operation, Record, untaped};
use wgrad_core::internal::StateInternals;
use wgrad_core::{Buffer, Device, Param, Tensor};

use crate::nn::{Layer, Mode, Module, NormOptions};
use crate::norm::{batch_norm_eval, batch_statistics, per_channel};

/// Of `[running, batch, the batch's variance]`. Scalars: the weights of the first two, and the
/// correction for bias. The variance is finite only if the mean is too.
static RUNNING_AVERAGE: Operation = Operation::composite("batch_norm", |c| {
    let next = &c.inputs[0] * c.float(0) + &c.inputs[1] * c.float(1);
    (&c.inputs[2] * c.float(2)).isfinite().if_else(next, &c.inputs[0])
});

/// Standardises each channel (axis 1) over the batch and all other axes, then scales and shifts it.
///
/// In evaluation it uses running statistics, which training keeps with an unbiased variance. A
/// channel keeps its old ones if a batch's are not finite.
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
        let weight = self.weight.value();
        let bias = self.bias.value();
        if !self.mode.is_training() {
            return batch_norm_eval(
                x,
                [&self.running_mean.value(), &self.running_var.value()],
                &weight,
                &bias,
                self.options,
            );
        }
        let weight = per_channel("batch_norm", x, &weight);
        let bias = per_channel("batch_norm", x, &bias);
        let statistics = batch_statistics(x, self.options);
        let count = (x.numel() / x.size(1).max(1)) as f32;
        let correction = count / (count - 1.0);
        let scope = untaped();
        let variance = statistics.variance.flatten(0);
        let average = |factor: f32| {
            let scalars = [1.0 - self.momentum, self.momentum * factor, correction];
            Record::new(&RUNNING_AVERAGE, variance.shape()).scalars(scalars)
        };
        let mean = statistics.mean.flatten(0);
        let next_mean = average(1.0).of(&[&self.running_mean.value(), &mean, &variance]);
        let next_variance =
            average(correction).of(&[&self.running_var.value(), &variance, &variance]);
        drop(scope);
        // Before the result is recorded, which is how they come to belong to its pass.
        self.running_mean.update_in_pass(&next_mean);
        self.running_var.update_in_pass(&next_variance);
        statistics.standardize(x, &weight) + bias
    }
}
