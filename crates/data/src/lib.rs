//! The data sets and file readers of wgrad.
//!
//! This crate is not public API. Depend on `wgrad`.

mod array;
mod dataset;
mod digits;
mod idx;

pub use array::tensor_from_safetensors;
pub use datasets::*;

/// What `wgrad::datasets` holds.
pub mod datasets {
    pub use crate::dataset::{Batches, Standardization, TensorDataset};
    pub use crate::digits::digits;
    pub use crate::idx::idx_folder;
}
