//! What the other crates of wgrad need, and its users do not. `wgrad` exports none of it.

pub use crate::autograd::{GradientsInternals, cut};
pub use crate::context::{attributed, called_from, named};
pub use crate::host_memory::{large_vec, try_large_vec, try_vec_with_room, vec_with_room};
pub use crate::origin::{ForeignLocation, SourceLocation};
pub use crate::plan::MAX_ELEMENTS;
pub use crate::record::TensorInternals;
pub use crate::runtime::Outcome;
pub use crate::shape::{MAX_RANK, count};
pub use crate::state::{StateInternals, StepHook, Transaction};
