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
        Action::Named("unfold") => Some(unfold(step)),
        Action::Named(name) if !has_operator(name, step) => step.expansion(),
        _ => None,
    }
}

/// Whether this use of a composite is better off whole.
fn has_operator(name: &str, step: &Step<Tensor>) -> bool {
    match name {
        "sigmoid" | "softplus" | "reciprocal" | "rsqrt" | "sum" | "mean" | "cumsum" => true,
        "pad" | "cat" | "index_select" | "smallest" | "largest" => true,
        "conv2d" | "conv_transpose2d" => true,
        // The gradient of `relu` has its name and two inputs.
        "relu" | "ceil" => step.dtype() == DType::F32 && step.inputs.len() == 1,
        "softmax" | "log_softmax" | "argmax" => step.inputs[0].ndim() > 0,
        "max_pool" | "avg_pool" => Pool::new(step, step.inputs[0].shape()).has_operator(),
        "normalize" => {
            let rank = step.shape().len();
            let last_axes = rank - step.settings.len()..rank;
            let is_unscaled = step.inputs[1].ndim() == 0;
            is_unscaled && !last_axes.is_empty() && last_axes.eq(step.settings.iter().copied())
        }
        _ => false,
    }
}

/// This form loses no digits near 0.
fn expm1(x: &Tensor) -> Tensor {
    (x * 0.5).tanh() * (x.exp() + 1)
}

/// Near 0, where `1 + x` would lose digits, three terms of the series are exact to f32.
fn log1p(x: &Tensor) -> Tensor {
    let series = x * (1 - x * (0.5 - x / 3));
    x.abs().lt(0.005).if_else(series, (x + 1).log())
}

fn unfold(step: &Step<Tensor>) -> Tensor {
    let (x, axis, stride) = (&step.inputs[0], step.settings[0], step.settings[1]);
    let (windows, size) = (step.result.size(axis), step.result.size(-1));
    let starts = Tensor::arange(windows, x.device()).unsqueeze(1) * stride as i32;
    let positions = (starts + Tensor::arange(size, x.device())).flatten(0);
    let split = [&x.shape()[..axis], &[windows, size], &x.shape()[axis + 1..]].concat();
    let window_last: Vec<_> =
        (0..split.len()).filter(|&other| other != axis + 1).chain([axis + 1]).collect();
    x.index_select(axis, &positions).reshape(split).permute(window_last)
}
