//! The ready-made training loop of wgrad, with evaluation and weight files.
//!
//! This crate is not public API. Depend on `wgrad`.

mod evaluate;
mod trainer;
mod weights;

pub use evaluate::{Evaluation, evaluate};
pub use trainer::{Epoch, Event, Trainer};
pub use weights::{load_weights, save_weights};
