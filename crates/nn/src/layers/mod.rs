//! The layers. Optional settings are methods that take and return the layer.

mod batch_norm;
mod containers;
mod conv;
mod dropout;
mod embedding;
mod lambda;
mod linear;
mod local;
mod maps;
mod multihead;
mod recurrent;
mod sample_norm;
mod stateless;

pub use batch_norm::{BatchNorm, BatchNorm1d, BatchNorm2d};
pub use containers::{Residual, Sequential};
pub use conv::{Conv1d, Conv2d, ConvTranspose2d};
pub(crate) use dropout::mask_variance;
pub use dropout::{Dropout, GaussianDropout};
pub use embedding::{Embedding, embedding};
pub use lambda::Lambda;
pub use linear::Linear;
pub use local::LocallyConnected2d;
pub use maps::{Subsampling2d, Unflatten, UnitBias};
pub use multihead::{AttentionMasks, MultiheadAttention};
pub use recurrent::{GRU, LSTM};
pub use sample_norm::{GroupNorm, LayerNorm, RMSNorm};
pub use stateless::*;
use wgrad_core::{Device, Tensor};

/// PyTorch's default: uniform within `±1 / √fan_in`.
#[track_caller]
fn initial(shape: &[usize], fan_in: usize, device: &Device) -> Tensor {
    let bound = if fan_in == 0 { 0.0 } else { 1.0 / (fan_in as f32).sqrt() };
    Tensor::uniform(shape, -bound, bound, device)
}
