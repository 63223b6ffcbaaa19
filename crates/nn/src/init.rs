//! Initialisation with PyTorch's formulas. Each function draws new values for a parameter.
//!
//! A weight has its outputs on the first axis and its inputs on the second. Further axes are a kernel.

use wgrad_core::internal::TensorInternals;
use wgrad_core::{Param, Result, Tensor};

use crate::linalg::orthonormalize;

/// The gain for the non-linearity that follows a layer, as in `torch.nn.init.calculate_gain`.
pub mod gain {
    /// For none, and for a sigmoid.
    pub const LINEAR: f32 = 1.0;
    /// For a ReLU. It is PyTorch's default for Kaiming initialisation.
    pub const RELU: f32 = std::f32::consts::SQRT_2;
    /// For a tanh.
    pub const TANH: f32 = 5.0 / 3.0;

    /// For a leaky ReLU with this slope.
    pub fn leaky_relu(negative_slope: f32) -> f32 {
        (2.0 / (1.0 + negative_slope * negative_slope)).sqrt()
    }
}

/// Which pass Kaiming initialisation keeps the variance of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fan {
    /// The forward pass. It is PyTorch's default.
    In,
    /// The backward pass.
    Out,
}

#[track_caller]
fn fan(weight: &Param, side: Fan) -> usize {
    let value = weight.value();
    let [outputs, inputs, ref kernel @ ..] = *value.shape() else {
        panic!("init: the weight has shape {:?}, but must have at least two axes", value.shape());
    };
    let channels = if side == Fan::In { inputs } else { outputs };
    (channels * kernel.iter().product::<usize>()).max(1)
}

/// Stores the values now, so that the first step is the same plan as every other.
#[track_caller]
pub(crate) fn fill(param: &Param, values: &Tensor) {
    param.set(values);
    param.value().start();
}

/// Every element is `value`.
#[track_caller]
pub fn constant(param: &Param, value: f32) {
    let like = param.value();
    fill(param, &Tensor::full(like.shape(), value, like.device()));
}

/// Uniform from `low` to `high`.
#[track_caller]
pub fn uniform(param: &Param, low: f32, high: f32) {
    let like = param.value();
    fill(param, &Tensor::uniform(like.shape(), low, high, like.device()));
}

/// Normal, with this mean and standard deviation.
#[track_caller]
pub fn normal(param: &Param, mean: f32, std: f32) {
    assert!(std >= 0.0, "normal: the standard deviation is {std}, but must be at least 0");
    let like = param.value();
    fill(param, &(Tensor::randn(like.shape(), like.device()) * std + mean));
}

#[track_caller]
fn uniform_with_std(param: &Param, std: f32) {
    let bound = 3f32.sqrt() * std;
    uniform(param, -bound, bound);
}

#[track_caller]
fn xavier_std(weight: &Param, gain: f32) -> f32 {
    gain * (2.0 / (fan(weight, Fan::In) + fan(weight, Fan::Out)) as f32).sqrt()
}

/// Uniform within `±gain · √(6 / (fan_in + fan_out))`.
#[track_caller]
pub fn xavier_uniform(weight: &Param, gain: f32) {
    uniform_with_std(weight, xavier_std(weight, gain));
}

/// Normal, with a standard deviation of `gain · √(2 / (fan_in + fan_out))`.
#[track_caller]
pub fn xavier_normal(weight: &Param, gain: f32) {
    normal(weight, 0.0, xavier_std(weight, gain));
}

/// Uniform within `±gain · √(3 / fan)`.
#[track_caller]
pub fn kaiming_uniform(weight: &Param, side: Fan, gain: f32) {
    uniform_with_std(weight, gain / (fan(weight, side) as f32).sqrt());
}

/// Normal, with a standard deviation of `gain / √fan`.
#[track_caller]
pub fn kaiming_normal(weight: &Param, side: Fan, gain: f32) {
    normal(weight, 0.0, gain / (fan(weight, side) as f32).sqrt());
}

/// A uniformly drawn matrix with orthonormal rows (or columns, if they are fewer), times `gain`.
///
/// All axes but the first count as columns. The host does the work, so this waits for the device.
#[track_caller]
pub fn orthogonal(weight: &Param, gain: f32) -> Result<()> {
    let like = weight.value();
    let columns = fan(weight, Fan::In);
    let rows = like.size(0);
    if like.numel() == 0 {
        return Ok(());
    }
    let shape = [rows.min(columns), rows.max(columns)];
    let drawn = Tensor::randn(shape, like.device()).to_vec::<f32>()?;
    let mut vectors: Vec<f64> = drawn.into_iter().map(f64::from).collect();
    orthonormalize(&mut vectors, shape[1]);
    let scaled: Vec<f32> = vectors.into_iter().map(|x| x as f32 * gain).collect();
    let wide = Tensor::from_slice(&scaled, shape, like.device());
    fill(weight, &if rows > columns { wide.t() } else { wide }.reshape(like.shape()));
    Ok(())
}
