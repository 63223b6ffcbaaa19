//! The GPU backend of wgrad: plans become WGSL, and run on wgpu.
//!
//! This crate is not public API. Depend on `wgrad`.

mod adapters;
mod address;
mod backend;
mod choice;
mod context;
mod cost;
mod download;
mod kernels;
mod program;
mod queue;
mod receipts;
mod shader;
mod sizes;
mod step;
mod templates;
mod tiles;
mod tune;

pub use adapters::{Adapter, AdapterKind, adapters};
pub use backend::{Gpu, Options};
pub use choice::Choice;
pub use tiles::Tile;
pub use tune::{Trial, Tuned, Tuner};
