//! Running pending work: find it, look up its plan, give it memory, and hand it to the backend.

mod cache;
pub(crate) mod engine;
mod launch;
mod lower;
mod outcome;
pub(crate) mod pending;
mod profile;
mod stream;
#[cfg(test)]
mod tests;
pub(crate) mod walk;

pub use outcome::Outcome;
pub use profile::{KernelTime, Profile};
