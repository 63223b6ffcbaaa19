//! Variances, by the corrected two-pass algorithm.

use super::reduce::{length, reduced, unreduced};
use crate::operation::{Call, Operation, Reads};
use crate::record::Record;
use crate::record::TensorInternals;
use crate::shape::{Axes, AxisSet, keepdim};
use crate::tensor::Tensor;

/// What one pass learns from the distances between values and an estimate of their mean.
///
/// A mean from a plain sum is some roundings off, and far from zero that can be more than the
/// values differ by. The distances are exact there, so their own mean corrects it.
pub struct Deviations {
    /// What the estimate lacks of the mean.
    pub correction: Tensor,
    /// The sum of the squared distances from the corrected mean.
    pub squares: Tensor,
}

impl Deviations {
    /// Along `axes`, which remain with extent 1. Each row has `count` values.
    #[track_caller]
    pub fn new(x: &Tensor, estimate: &Tensor, axes: Axes, count: &Tensor) -> Self {
        let axes = keepdim(axes);
        let distances = x - estimate;
        let total = distances.sum(axes.clone());
        let correction = &total / count;
        // Squares that overflow must stay infinite, and not become NaN.
        let excess = (total * &correction).clamp_max(f32::MAX);
        Self { squares: (distances.square().sum(axes) - excess).clamp_min(0), correction }
    }
}

struct Variance {
    axes: AxisSet,
    correction: usize,
}
crate::settings!(Variance { axes, correction });

fn axes(c: &Call<Variance>) -> Axes {
    c.settings.axes.keepdim()
}

fn count(c: &Call<Variance>) -> usize {
    length(c.inputs[0].shape(), c.settings.axes)
}

fn degrees_of_freedom(c: &Call<Variance>) -> Tensor {
    c.size(count(c).saturating_sub(c.settings.correction))
}

/// The mean, kept among the values. That of equal ones is then exact, even if their sum overflows.
fn estimate_mean(c: &Call<Variance>) -> Tensor {
    let x = c.inputs[0].detach();
    let mean = x.mean(axes(c));
    if x.numel() == 0 { mean } else { mean.clamp(x.amin(axes(c)), x.amax(axes(c))) }
}

static VAR: Operation<Variance> = Operation::composite("var", |c| {
    let deviations = Deviations::new(&c.inputs[0], &estimate_mean(c), axes(c), &c.size(count(c)));
    (deviations.squares / degrees_of_freedom(c)).reshape(c.shape)
})
.gradient(Reads::Inputs, |b, _| {
    let distances = &b.inputs[0] - estimate_mean(b);
    let centred = &distances - distances.mean(axes(b));
    let slope = b.grad * 2.0 / degrees_of_freedom(b);
    centred * unreduced(&slope, &b.inputs[0], b.settings.axes)
});

impl Tensor {
    /// The unbiased variance.
    #[track_caller]
    pub fn var(&self, axes: impl Into<Axes>) -> Self {
        self.var_with_correction(axes, 1)
    }

    /// The sum of squared deviations from the mean, over their number less `correction`.
    ///
    /// That of equal values is exactly zero, and a large mean does it no harm.
    #[track_caller]
    pub fn var_with_correction(&self, axes: impl Into<Axes>, correction: usize) -> Self {
        self.expect_float("var");
        let given = axes.into();
        let axes = given.resolve("var", self.shape());
        let shape = reduced(self.shape(), axes, given.keepdim);
        Record::with(&VAR, Variance { axes, correction }, &shape).of(&[self])
    }

    /// The square root of [`Self::var`]. Where it is zero, so is its gradient.
    #[track_caller]
    pub fn std(&self, axes: impl Into<Axes>) -> Self {
        self.expect_float("std");
        self.var(axes).power_or_zero(0.5)
    }
}
