//! The CPU side of wgrad: the fast backend, the plain f64 reference, and the checker built on it.
//!
//! This crate is not public API. Depend on `wgrad`.

mod fast;
mod reference;

pub use fast::{Cpu, Options};
pub use reference::{Checked, Reference};
