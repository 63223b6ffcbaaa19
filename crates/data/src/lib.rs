//! The data sets and file readers of wgrad.
//!
//! This crate is not public API. Depend on `wgrad`.

mod dataset;
mod digits;
mod idx;

pub use dataset::{Batches, Standardization, TensorDataset};
pub use digits::digits;
pub use idx::idx_folder;
