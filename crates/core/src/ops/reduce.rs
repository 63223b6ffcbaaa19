//! Reductions over any set of axes.

use super::overflow::checked_sums;
use crate::dtype::DType;
use crate::operation::{Action, Backward, Call, Operation, Reads, Step};
use crate::plan::Binary;
use crate::plan::builder::{Array, Builder, UNROLLED_LENGTH};
use crate::record::Record;
use crate::shape::{Axes, AxisSet, Int, Shape, keepdim};
use crate::tensor::Tensor;

/// `shape` without `axes`, or with those at extent 1.
pub(super) fn reduced(shape: &[usize], axes: AxisSet, keepdim: bool) -> Shape {
    let extents = shape.iter().enumerate();
    extents
        .filter_map(|(axis, &n)| if axes.contains(axis) { keepdim.then_some(1) } else { Some(n) })
        .collect()
}

/// The number of elements behind each result.
pub(super) fn length(shape: &[usize], axes: AxisSet) -> usize {
    axes.iter().map(|axis| shape[axis]).fold(1, usize::saturating_mul)
}

/// `x`, which has the shape of a reduction of `input` over `axes`, made to broadcast with `input`.
pub(super) fn unreduced(x: &Tensor, input: &Tensor, axes: AxisSet) -> Tensor {
    if x.ndim() == 0 { x.clone() } else { x.reshape(reduced(input.shape(), axes, true)) }
}

fn axes(c: &Call<AxisSet>) -> Axes {
    c.settings.keepdim()
}

fn spread(b: &Backward<AxisSet>, x: &Tensor) -> Tensor {
    unreduced(x, &b.inputs[0], b.settings)
}

fn fold(op: Binary, builder: &mut Builder, step: &Step<AxisSet>) -> Array {
    builder.reduce(op, &step.inputs[0], step.settings).reshape(step.shape)
}

/// Ties share the gradient.
fn extreme_gradient(b: &Backward<AxisSet>, _: usize) -> Tensor {
    let is_extreme = b.inputs[0].eq(spread(b, b.output));
    is_extreme.float() / is_extreme.sum(axes(b)) * spread(b, b.grad)
}

static SUM: Operation<AxisSet> =
    Operation::primitive("sum", |builder, step| fold(Binary::Add, builder, step))
        .gradient(Reads::Nothing, |b, _| spread(b, b.grad))
        .action(Action::Sum);
static INTEGER_SUM: Operation<AxisSet> = Operation::composite("sum", |c| {
    let x = &c.inputs[0];
    checked_sums(x, length(x.shape(), c.settings), |terms| terms.sum_to(c.settings, c.shape))
})
.action(Action::Sum);
static AMAX: Operation<AxisSet> =
    Operation::primitive("amax", |builder, step| fold(Binary::Max, builder, step))
        .gradient(Reads::Both, extreme_gradient)
        .action(Action::Amax);
static AMIN: Operation<AxisSet> =
    Operation::primitive("amin", |builder, step| fold(Binary::Min, builder, step))
        .gradient(Reads::Both, extreme_gradient)
        .action(Action::Amin);
static PIN: Operation =
    Operation::primitive("pin", |builder, step| builder.pinned(&step.inputs[0]))
        .gradient(Reads::Nothing, |b, _| b.grad.clone())
        .action(|()| Action::Unchanged);

fn size(c: &Call<AxisSet>) -> Tensor {
    c.size(length(c.inputs[0].shape(), c.settings))
}

static MEAN: Operation<AxisSet> =
    Operation::composite("mean", |c| (c.inputs[0].sum(axes(c)) / size(c)).reshape(c.shape))
        .gradient(Reads::Nothing, |b, _| spread(b, &(b.grad / size(b))))
        .action(Action::Mean);

static LOGSUMEXP: Operation<AxisSet> = Operation::composite("logsumexp", |c| {
    let x = &c.inputs[0];
    let largest = if x.numel() == 0 { Tensor::zeros([], c.device) } else { x.amax(axes(c)) };
    let shift = largest.isfinite().if_else(&largest, 0);
    ((x - &shift).exp().sum(axes(c)).log() + shift).reshape(c.shape)
})
.gradient(Reads::Both, |b, _| spread(b, b.grad) * (&b.inputs[0] - spread(b, b.output)).exp());

static ARGMAX: Operation<AxisSet> = Operation::<AxisSet>::composite("argmax", |c| {
    let x = &c.inputs[0];
    let Some(axis) = c.settings.iter().next() else { return Tensor::scalar(0, c.device) };
    let length = x.shape()[axis];
    let position = if length <= UNROLLED_LENGTH {
        // A chain of comparisons fuses with the maximum itself, as in pooling.
        let mut best = x.narrow(axis, 0, 1);
        let mut position = Tensor::full(reduced(x.shape(), c.settings, true), 0, c.device);
        for next in 1..length {
            let rival = x.narrow(axis, next, 1);
            position = rival.le(&best).logical_or(best.isnan()).if_else(position, next as i32);
            best = best.maximum(rival);
        }
        position
    } else {
        let x = x.pinned();
        let is_best = x.eq(x.amax(axes(c))).logical_or(x.isnan());
        is_best.if_else(Tensor::coordinate(x.shape(), axis, c.device), i32::MAX).amin(axes(c))
    };
    position.reshape(c.shape)
})
.action(Action::Argmax);

impl Tensor {
    #[track_caller]
    fn reduction(&self, operation: &'static Operation<AxisSet>, axes: &Axes) -> Record {
        let set = axes.resolve(operation.name, self.shape());
        Record::with(operation, set, &reduced(self.shape(), set, axes.keepdim))
    }

    #[track_caller]
    fn nonempty_reduction(&self, operation: &'static Operation<AxisSet>, axes: &Axes) -> Record {
        let name = operation.name;
        let shape = self.shape();
        assert!(
            length(shape, axes.resolve(name, shape)) > 0,
            "{name}: shape {shape:?} has no elements along the reduced axes"
        );
        self.reduction(operation, axes)
    }

    /// The same values, as stored bits that a later test for equality can rely on.
    #[track_caller]
    pub(crate) fn pinned(&self) -> Self {
        Record::new(&PIN, self.shape()).of(&[self])
    }

    /// Sums over `axes`, and gives the result `shape`.
    #[track_caller]
    pub(crate) fn sum_to(&self, axes: AxisSet, shape: &[usize]) -> Self {
        Record::with(&SUM, axes, shape).dtype(self.dtype().max(DType::I32)).of(&[self])
    }

    /// Undoes broadcasting: sums the axes that `shape` lacks, and expands to those that it has.
    pub(crate) fn fitted_to(self, shape: &[usize]) -> Self {
        if self.shape() == shape {
            return self;
        }
        let full = crate::shape::broadcast(self.shape(), shape)
            .expect("gradients broadcast with their inputs");
        let grad = if self.shape() == &full[..] { self } else { self.expand(&full) };
        let added = full.len() - shape.len();
        let is_repeated = |&axis: &usize| axis < added || shape[axis - added] != full[axis];
        let repeated: AxisSet = (0..full.len()).filter(is_repeated).collect();
        if repeated.is_empty() { grad } else { grad.sum_to(repeated, shape) }
    }

    /// The sum over `axes`: one (`1`), several (`[0, 2]`), all (`..`), or any of these in [`keepdim`].
    ///
    /// Booleans and bytes sum to i32. An integer sum that does not fit one is an error from the next
    /// read or step: take [`Self::float`] first to add up larger numbers.
    ///
    /// ```
    /// # use wgrad::prelude::*;
    /// # let device = wgrad::device("cpu")?;
    /// let x = Tensor::ones([2, 3, 4], &device);
    /// assert_eq!(x.sum(..).item()?, 24.0);
    /// assert_eq!(x.sum([0, -1]).shape(), [3]);
    /// assert_eq!(x.sum(keepdim(1)).shape(), [2, 1, 4]);
    /// # Ok::<(), wgrad::Error>(())
    /// ```
    #[track_caller]
    pub fn sum(&self, axes: impl Into<Axes>) -> Self {
        let sum = if self.dtype() == DType::F32 { &SUM } else { &INTEGER_SUM };
        self.reduction(sum, &axes.into()).dtype(self.dtype().max(DType::I32)).of(&[self])
    }

    /// The mean, as f32.
    #[track_caller]
    pub fn mean(&self, axes: impl Into<Axes>) -> Self {
        self.reduction(&MEAN, &axes.into()).of(&[&self.float()])
    }

    /// The largest element, or NaN if there is one. Ties share the gradient.
    #[track_caller]
    pub fn amax(&self, axes: impl Into<Axes>) -> Self {
        let x = if self.is_taped() { self.pinned() } else { self.clone() };
        self.nonempty_reduction(&AMAX, &axes.into()).of(&[&x])
    }

    /// The smallest element, or NaN if there is one. Ties share the gradient.
    #[track_caller]
    pub fn amin(&self, axes: impl Into<Axes>) -> Self {
        let x = if self.is_taped() { self.pinned() } else { self.clone() };
        self.nonempty_reduction(&AMIN, &axes.into()).of(&[&x])
    }

    /// The i32 position of the first largest element: along one axis, or with `..` in the flattened
    /// tensor. NaN counts as largest.
    #[track_caller]
    pub fn argmax(&self, axis: impl Into<Axes>) -> Self {
        let axes = axis.into();
        let shape = self.shape();
        let set = axes.resolve("argmax", shape);
        if set.len() == shape.len().min(1) {
            return self.nonempty_reduction(&ARGMAX, &axes).dtype(DType::I32).of(&[self]);
        }
        assert!(set.len() == shape.len(), "argmax: it takes one axis of shape {shape:?}, or all");
        self.flatten(0).argmax(0).reshape(reduced(shape, set, axes.keepdim))
    }

    /// As [`Self::argmax`], for the first smallest element. NaN counts as smallest.
    #[track_caller]
    pub fn argmin(&self, axis: impl Into<Axes>) -> Self {
        self.reversed_order().argmax(axis)
    }

    /// The largest element along `axis`, and its [`Self::argmax`]. That one takes the whole gradient.
    #[track_caller]
    pub fn max(&self, axis: impl Int) -> (Self, Self) {
        let positions = self.argmax(keepdim(axis.signed()));
        (self.gather(axis, &positions).squeeze(axis), positions.squeeze(axis))
    }

    /// As [`Self::max`], for the smallest element.
    #[track_caller]
    pub fn min(&self, axis: impl Int) -> (Self, Self) {
        let positions = self.argmin(keepdim(axis.signed()));
        (self.gather(axis, &positions).squeeze(axis), positions.squeeze(axis))
    }

    /// Values that are ordered the other way round. For integers, `-x` would overflow.
    #[track_caller]
    pub(crate) fn reversed_order(&self) -> Self {
        if self.dtype() == DType::F32 { -self } else { -1 - self }
    }

    /// `log(sum(exp(x)))`, without overflow.
    #[track_caller]
    pub fn logsumexp(&self, axes: impl Into<Axes>) -> Self {
        self.reduction(&LOGSUMEXP, &axes.into()).of(&[&self.float()])
    }

    /// The vector `p`-norm, for a positive or infinite `p`. The gradient of a zero vector is zero.
    #[track_caller]
    pub fn norm(&self, p: f32, axes: impl Into<Axes>) -> Self {
        assert!(p > 0.0, "norm: p is {p}, but must be positive");
        let x = self.float();
        if p == 1.0 {
            return x.abs().sum(axes);
        } else if p == f32::INFINITY {
            return x.abs().amax(axes);
        }
        let terms = if p == 2.0 { x.square() } else { x.abs().power_or_zero(p) };
        terms.sum(axes).power_or_zero(1.0 / p)
    }

    /// A positive power, whose slope at zero is taken as zero where it would be infinite.
    #[track_caller]
    pub(super) fn power_or_zero(&self, power: f32) -> Self {
        let safe = self.eq(0).if_else(1, self);
        self.eq(0).if_else(0, if power == 0.5 { safe.sqrt() } else { safe.pow(power) })
    }

    /// Whether any element is true or nonzero.
    #[track_caller]
    pub fn any(&self, axes: impl Into<Axes>) -> Self {
        self.cast(DType::Bool).sum(axes).gt(0)
    }

    /// Whether every element is true or nonzero.
    #[track_caller]
    pub fn all(&self, axes: impl Into<Axes>) -> Self {
        self.logical_not().sum(axes).eq(0)
    }
}
