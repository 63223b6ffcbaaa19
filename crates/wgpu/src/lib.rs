//! The GPU backend of wgrad: plans become WGSL, and run on wgpu.
//!
//! This crate is not public API. Depend on `wgrad`.

mod adapters;
mod backend;
mod context;
mod download;
mod kernels;
mod program;
mod queue;
mod receipts;
mod shader;
mod step;
mod tiles;
mod tune;

pub use adapters::{Adapter, AdapterKind, adapters};
pub use backend::{Gpu, Options};
pub use tiles::{Choice, Tile};
pub use tune::{Trial, Tuned, Tuner};
