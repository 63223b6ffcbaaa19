//! The values that layers' parameters start with.

use wgrad_core::{Device, Tensor};

/// PyTorch's default: uniform within `±1 / √fan_in`.
#[track_caller]
pub fn initial(shape: &[usize], fan_in: usize, device: &Device) -> Tensor {
    let bound = if fan_in == 0 { 0.0 } else { 1.0 / (fan_in as f32).sqrt() };
    Tensor::uniform(shape, -bound, bound, device)
}
