//! The layers. Optional settings are methods that take and return the layer.

mod batch_norm;
mod containers;
mod conv;
mod embedding;
mod lambda;
mod linear;
mod multihead;
mod sample_norm;
mod stateless;

pub use batch_norm::{BatchNorm, BatchNorm1d, BatchNorm2d};
pub use containers::{Residual, Sequential};
pub use conv::{Conv1d, Conv2d, ConvTranspose2d};
pub use embedding::Embedding;
pub use lambda::Lambda;
pub use linear::Linear;
pub use multihead::{AttentionMasks, MultiheadAttention};
pub use sample_norm::{GroupNorm, LayerNorm};
pub use stateless::*;
use wgrad_core::{Device, Tensor};

/// PyTorch's default: uniform within `±1 / √fan_in`.
#[track_caller]
fn initial(shape: &[usize], fan_in: usize, device: &Device) -> Tensor {
    let bound = if fan_in == 0 { 0.0 } else { 1.0 / (fan_in as f32).sqrt() };
    Tensor::uniform(shape, -bound, bound, device)
}
