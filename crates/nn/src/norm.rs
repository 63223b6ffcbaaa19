//! Normalisation as functions.

use wgrad_core::composite::{
    Action, AxisSet, Deviations, Operation, Reads, Record, is_taping, untaped,
};
use wgrad_core::internal::TensorInternals;
use wgrad_core::{Int, Tensor, keepdim};

/// The least length that [`normalize`] divides by: PyTorch's default.
const NORMALIZE_EPS: f32 = 1e-12;
/// The same for [`cosine_similarity`].
const COSINE_EPS: f32 = 1e-8;

/// The optional settings of a normalisation, with PyTorch's defaults.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct NormOptions {
    eps: f32,
}

impl Default for NormOptions {
    fn default() -> Self {
        Self { eps: 1e-5 }
    }
}

impl NormOptions {
    /// Added to the variance. Default: 1e-5.
    pub fn eps(self, eps: f32) -> Self {
        Self { eps }
    }
}

/// Of `[x, scale, mean, 1/σ, scale/σ]`, where all but `x` are constant along the axes in the
/// settings. The last three are off the tape: the rule accounts for them.
static STANDARDIZE: Operation<AxisSet> =
    Operation::<AxisSet>::composite("normalize", |c| (&c.inputs[0] - &c.inputs[2]) * &c.inputs[4])
        .gradient(Reads::Inputs, |b, input| {
            let x = &b.inputs[0];
            let axes = || b.settings.keepdim();
            let centred = x - &b.inputs[2];
            let (centred, inverse, gain) = if is_taping() {
                // A higher derivative must see how the statistics depend on `x`.
                let centred = &centred - centred.mean(axes());
                let inverse = (centred.square().mean(axes()) + b.float(0)).rsqrt();
                (centred, inverse.clone(), inverse * &b.inputs[1])
            } else {
                (centred, b.inputs[3].clone(), b.inputs[4].clone())
            };
            let along = (b.grad * &centred).sum(axes()) * &inverse;
            if input == 1 {
                return along;
            }
            let count = b.size(x.numel() / along.numel().max(1));
            (b.grad - b.grad.sum(axes()) / &count - centred * (along * inverse / count)) * gain
        })
        .action(Action::Standardize);

/// The mean and biased variance along some axes, off the tape.
pub(crate) struct Statistics {
    pub mean: Tensor,
    pub variance: Tensor,
    axes: AxisSet,
    eps: f32,
}

impl Statistics {
    #[track_caller]
    fn new(x: &Tensor, axes: AxisSet, options: NormOptions) -> Self {
        let _scope = untaped();
        let along = axes.keepdim();
        let count: usize = axes.iter().map(|axis| x.size(axis)).product();
        let count = Tensor::scalar(count as f32, x.device());
        // A plain sum, which the product that makes `x` can take over.
        let estimate = x.mean(along.clone());
        let Deviations { correction, squares } = Deviations::new(x, &estimate, along, &count);
        Self { mean: estimate + correction, variance: squares / count, axes, eps: options.eps }
    }

    #[track_caller]
    pub fn standardize(&self, x: &Tensor, scale: &Tensor) -> Tensor {
        let inverse = (&self.variance + self.eps).rsqrt();
        let inputs = [x, scale, &self.mean, &inverse, &(&inverse * scale.detach())];
        Record::with(&STANDARDIZE, self.axes, x.shape()).scalars([self.eps]).of(&inputs)
    }
}

#[track_caller]
pub(crate) fn batch_statistics(x: &Tensor, options: NormOptions) -> Statistics {
    assert!(
        x.numel() > x.size(1),
        "batch_norm: shape {:?} has fewer than two values for each channel, which training needs",
        x.shape()
    );
    assert!(
        options.eps > 0.0,
        "batch_norm: eps is {}, but must be above 0 in training",
        options.eps
    );
    Statistics::new(x, (0..x.ndim()).filter(|&axis| axis != 1).collect(), options)
}

/// `values`, shaped to broadcast along axis 1 of `x`.
#[track_caller]
pub(crate) fn per_channel(operation: &str, x: &Tensor, values: &Tensor) -> Tensor {
    x.expect_float(operation);
    let fits = x.ndim() >= 2 && values.shape() == [x.size(1)];
    assert!(
        fits,
        "{operation}: an input of shape {:?} does not fit parameters of shape {:?}: its second extent must be theirs",
        x.shape(),
        values.shape()
    );
    values.reshape([values.shape(), &vec![1; x.ndim() - 2]].concat())
}

/// Standardises each channel (axis 1) by the statistics of this batch, then scales and shifts it.
///
/// The [`BatchNorm`](crate::nn::BatchNorm) layer also keeps running statistics for evaluation.
#[track_caller]
pub fn batch_norm(x: &Tensor, weight: &Tensor, bias: &Tensor, options: NormOptions) -> Tensor {
    let weight = per_channel("batch_norm", x, weight);
    let bias = per_channel("batch_norm", x, bias);
    batch_statistics(x, options).standardize(x, &weight) + bias
}

/// [`batch_norm`] with a given `[mean, variance]` of each channel, as in evaluation.
#[track_caller]
pub fn batch_norm_eval(
    x: &Tensor,
    [mean, variance]: [&Tensor; 2],
    weight: &Tensor,
    bias: &Tensor,
    options: NormOptions,
) -> Tensor {
    assert!(options.eps >= 0.0, "batch_norm: eps is {}, but must be at least 0", options.eps);
    let gain = (per_channel("batch_norm", x, variance) + options.eps).rsqrt()
        * per_channel("batch_norm", x, weight);
    (x - per_channel("batch_norm", x, mean)) * gain + per_channel("batch_norm", x, bias)
}

#[track_caller]
fn standardized(x: &Tensor, first_axis: usize, options: NormOptions) -> Tensor {
    Statistics::new(x, (first_axis..x.ndim()).collect(), options)
        .standardize(x, &Tensor::ones([], x.device()))
}

/// Standardises over the last axes, which are those of `weight`, then scales and shifts.
#[track_caller]
pub fn layer_norm(x: &Tensor, weight: &Tensor, bias: &Tensor, options: NormOptions) -> Tensor {
    x.expect_float("layer_norm");
    assert!(weight.ndim() > 0, "layer_norm: the weight has shape [], but must have an axis");
    let fits = x.shape().ends_with(weight.shape()) && bias.shape() == weight.shape();
    assert!(
        fits,
        "layer_norm: shape {:?} must end in that of the weight, {:?}, and of the bias, {:?}",
        x.shape(),
        weight.shape(),
        bias.shape()
    );
    standardized(x, x.ndim() - weight.ndim(), options) * weight + bias
}

/// Standardises each sample within `groups` groups of channels, then scales and shifts each channel.
#[track_caller]
pub fn group_norm(
    x: &Tensor,
    groups: usize,
    weight: &Tensor,
    bias: &Tensor,
    options: NormOptions,
) -> Tensor {
    let weight = per_channel("group_norm", x, weight);
    let bias = per_channel("group_norm", x, bias);
    let shape = x.shape();
    assert!(
        groups > 0 && shape[1].is_multiple_of(groups),
        "group_norm: {groups} groups do not divide the channels of shape {shape:?}"
    );
    let grouped = x.reshape([&[shape[0], groups, shape[1] / groups], &shape[2..]].concat());
    standardized(&grouped, 2, options).reshape(shape) * weight + bias
}

/// Scales each vector along `axis` to a Euclidean length of 1. Zeros stay zeros.
#[track_caller]
pub fn normalize(x: &Tensor, axis: impl Int) -> Tensor {
    x / x.norm(2.0, keepdim([axis])).clamp_min(NORMALIZE_EPS)
}

/// The cosine of the angle between the vectors along `axis` of two tensors that broadcast.
#[track_caller]
pub fn cosine_similarity(a: &Tensor, b: &Tensor, axis: impl Int) -> Tensor {
    let both = a * b;
    // First, so that a wrong axis is blamed on the caller and not on the closure.
    let products = both.sum([axis]);
    let [a, b] = [a, b].map(|x| x.expand(both.shape()).norm(2.0, [axis]).clamp_min(COSINE_EPS));
    products / (a * b)
}
