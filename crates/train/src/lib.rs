//! The ready-made training loop of wgrad, with evaluation and weight files.
//!
//! This crate is not public API. Depend on `wgrad`.

mod atomic;
#[cfg(feature = "reports")]
mod chart;
mod evaluate;
#[cfg(feature = "onnx")]
mod onnx;
mod tensor_file;
mod trainer;
mod weights;

#[cfg(feature = "reports")]
pub use chart::Chart;
pub use evaluate::{Evaluation, evaluate};
#[cfg(feature = "onnx")]
pub use onnx::export_onnx;
pub use trainer::{Epoch, Event, Trainer};
pub use weights::{load_weights, read_weights, save_weights};
