//! The layers. Optional settings are methods that take and return the layer.

mod batch_norm;
mod containers;
mod conv;
pub(crate) mod default_init;
mod dropout;
mod embedding;
mod grow;
mod lambda;
mod linear;
mod multihead;
mod recurrent;
mod sample_norm;
mod stateless;
mod unflatten;

pub use batch_norm::{BatchNorm, BatchNorm1d, BatchNorm2d};
pub use containers::{Residual, Sequential};
pub use conv::{Conv1d, Conv2d, ConvTranspose2d};
use default_init::initial;
pub use dropout::Dropout;
pub use embedding::{Embedding, embedding};
pub use lambda::Lambda;
pub use linear::Linear;
pub use multihead::{AttentionMasks, MultiheadAttention};
pub use recurrent::{GRU, LSTM};
pub use sample_norm::{GroupNorm, LayerNorm, RMSNorm};
pub use stateless::*;
pub use unflatten::Unflatten;
