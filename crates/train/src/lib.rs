//! The ready-made training loop of wgrad, and its parts: scores, checkpoints and logs.
//!
//! This crate is not public API. Depend on `wgrad`.

#![warn(missing_debug_implementations)]

mod atomic;
#[cfg(feature = "reports")]
mod chart;
mod checkpoint;
mod checksum;
mod confusion;
mod early_stopping;
mod evaluate;
#[cfg(feature = "reports")]
mod events;
mod finite;
mod fit;
mod interrupt;
mod lock;
mod mean_loss;
mod metrics;
mod progress;
mod tensor_file;
mod trainer;
mod weights;
mod world;

pub use world::Launch;

/// What other crates of wgrad need to write tensors to files. `wgrad` exports none of it.
pub mod internal {
    pub use crate::tensor_file::{byte_count, bytes_of, check_savable};
}

/// What `wgrad::train` holds.
pub mod train {
    pub use crate::atomic::save_file;
    #[cfg(feature = "reports")]
    pub use crate::chart::Chart;
    pub use crate::checkpoint::{load_checkpoint, read_checkpoint, save_checkpoint};
    pub use crate::confusion::{ConfusionMatrix, confusion_matrix};
    pub use crate::early_stopping::EarlyStopping;
    pub use crate::evaluate::{Evaluation, evaluate, mean_score};
    pub use crate::interrupt::Interrupt;
    pub use crate::lock::FolderLock;
    pub use crate::metrics::{Metrics, MetricsLog};
    pub use crate::progress::Progress;
    pub use crate::trainer::{Epoch, Event, Fitted, Trainer};
    pub use crate::weights::{load_weights, read_weights, save_weights};
    pub use crate::world::World;
}
