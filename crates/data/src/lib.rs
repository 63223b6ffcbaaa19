//! The data sets and file readers of wgrad.
//!
//! This crate is not public API. Depend on `wgrad`.

#![warn(missing_debug_implementations)]

mod array;
mod augment;
mod batches;
mod dataset;
mod digits;
mod file_kind;
mod files;
mod idx;
mod lazy;
mod loader;
mod one_hot;
#[cfg(feature = "readers")]
mod readers;

pub use array::tensor_from_safetensors;
pub use batches::Shares;
pub use datasets::*;
pub use file_kind::FileKind;

/// What `wgrad::datasets` holds.
pub mod datasets {
    pub use crate::array::Array;
    pub use crate::augment::Augmentation;
    pub use crate::batches::{BatchSource, Batches, EpochBatches};
    pub use crate::dataset::{Standardization, TensorDataset};
    pub use crate::digits::digits;
    pub use crate::idx::idx_folder;
    pub use crate::lazy::{Dataset, Example, Subset};
    pub use crate::loader::DataLoader;
    #[cfg(feature = "readers")]
    pub use crate::readers::{
        ImageFolder, LoadOptions, Loaded, Preparation, Prepared, PreparedBatches, Task, load,
        load_digits, read_array, read_arrays,
    };
}
