//! The layers of the first convolutional networks, and Gaussian dropout.

mod gaussian_dropout;
mod local;
mod maps;

pub use gaussian_dropout::GaussianDropout;
pub(crate) use gaussian_dropout::mask_variance;
pub use local::LocallyConnected2d;
pub use maps::{Subsampling2d, UnitBias};
