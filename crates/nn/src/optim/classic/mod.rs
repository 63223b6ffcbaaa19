//! Classic optimisation: conjugate gradients, finite differences, and searches among models.

mod conjugate;
mod differences;
mod search;

pub use conjugate::ConjugateGradient;
pub use differences::FiniteDifference;
pub use search::{best_of_restarts, grow_while_improving};
