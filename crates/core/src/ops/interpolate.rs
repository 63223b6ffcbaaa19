//! Linear interpolation. Both forms are of `[start, end, weight]`.

use super::elementwise::{Operand, broadcast};
use crate::dtype::DType;
use crate::operation::{Call, Operation, Reads};
use crate::tensor::Tensor;

/// From the nearer end, so that both ends are exact however far apart they are.
fn from_nearer_end(c: &Call) -> Tensor {
    let start = &c.inputs[0];
    let end = &c.inputs[1];
    // Spread out first, or what follows from a broadcast weight would be stored beside it.
    let weight = &c.inputs[2].expand(c.shape);
    let is_near_start = weight.abs().lt(0.5);
    is_near_start.if_else(start, end) + is_near_start.if_else(weight, weight - 1) * (end - start)
}

static LERP: Operation =
    Operation::composite("lerp", from_nearer_end).gradient(Reads::Inputs, |b, input| match input {
        0 => b.grad * (1 - &b.inputs[2]),
        1 => b.grad * &b.inputs[2],
        _ => b.grad * (&b.inputs[1] - &b.inputs[0]),
    });

/// The same, except that an infinite end keeps its sign, as it does in a weighted sum.
static WEIGHTED_MEAN: Operation = Operation::composite("lerp", |c| {
    let start = &c.inputs[0];
    let end = &c.inputs[1];
    let weight = &c.inputs[2];
    let weighted_sum = start * (1 - weight) + end * weight;
    (end - start).isfinite().if_else(from_nearer_end(c), weighted_sum)
})
.form_of(&LERP);

impl Tensor {
    /// `self + weight * (end - self)`. Weights of 0 and 1 give the ends exactly, if their
    /// difference is finite.
    #[track_caller]
    pub fn lerp(&self, end: impl Operand, weight: impl Operand) -> Self {
        let dtype = self.dtype().max(end.own_dtype()).max(weight.own_dtype()).max(DType::I32);
        let start = self.cast(dtype);
        let end = end.as_tensor(dtype, self.device());
        let weight = weight.as_tensor(dtype, self.device());
        broadcast(&LERP, &[&start, &end, &weight], dtype)
    }

    /// [`Self::lerp`] between f32 pixels, which may be infinite.
    #[track_caller]
    pub(super) fn weighted_mean(&self, end: &Self, weight: &Self) -> Self {
        broadcast(&WEIGHTED_MEAN, &[self, end, weight], DType::F32)
    }
}
