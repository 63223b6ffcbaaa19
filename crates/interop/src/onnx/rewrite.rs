//! Which operations are exported as they are, and which through simpler ones.

use wgrad_core::plan::Unary;
use wgrad_core::trace::{Action, Step};
use wgrad_core::{DType, Tensor};

use super::layers::Pool;

/// What to export in the place of `step`, if ONNX has no operator for it.
pub fn rewrite(step: &Step<Tensor>) -> Option<Tensor> {
    match step.action {
        Action::Unary(Unary::Expm1) => Some(expm1(&step.inputs[0])),
        Action::Unary(Unary::Log1p) => Some(log1p(&step.inputs[0])),
        Action::Unfold { axis, step: stride } => Some(unfold(step, axis, stride)),
        _ if has_operator(step) => None,
        _ => step.expansion(),
    }
}

/// Whether an ONNX operator takes this use of the operation.
fn has_operator(step: &Step<Tensor>) -> bool {
    match step.action {
        Action::Other => false,
        Action::Relu | Action::Ceil => step.dtype() == DType::F32,
        Action::Softmax(axes) | Action::LogSoftmax(axes) | Action::Argmax(axes) => !axes.is_empty(),
        Action::MaxPool2d(pooling) | Action::AvgPool2d(pooling) => {
            Pool::new(pooling, step, step.inputs[0].shape()).has_operator()
        }
        Action::Standardize(axes) => {
            let rank = step.shape().len();
            let is_unscaled = step.inputs[1].ndim() == 0;
            is_unscaled && !axes.is_empty() && axes.iter().eq(rank - axes.len()..rank)
        }
        _ => true,
    }
}

/// This form loses no digits near 0.
fn expm1(x: &Tensor) -> Tensor {
    (x * 0.5).tanh() * (x.exp() + 1)
}

/// Below this, three terms of the series of `log1p` are exact to f32.
const SERIES_LIMIT: f32 = 0.005;

/// Near 0, where `1 + x` would lose digits, this takes the series.
fn log1p(x: &Tensor) -> Tensor {
    let series = x * (1 - x * (0.5 - x / 3));
    x.abs().lt(SERIES_LIMIT).if_else(series, (x + 1).log())
}

fn unfold(step: &Step<Tensor>, axis: usize, stride: usize) -> Tensor {
    let x = &step.inputs[0];
    let windows = step.result.size(axis);
    let size = step.result.size(-1);
    let starts = Tensor::arange(windows, x.device()).unsqueeze(1) * stride as i32;
    let positions = (starts + Tensor::arange(size, x.device())).flatten(0);
    let split = [&x.shape()[..axis], &[windows, size], &x.shape()[axis + 1..]].concat();
    let window_last: Vec<_> =
        (0..split.len()).filter(|&other| other != axis + 1).chain([axis + 1]).collect();
    x.index_select(axis, &positions).reshape(split).permute(window_last)
}
