//! Conjugate gradients, finite differences, the choice among models, and SGD as a random process.

mod conjugate;
mod differences;
mod diffusion;
mod max_total_norm;
mod selection;

pub use conjugate::ConjugateGradient;
pub use differences::FiniteDifference;
pub use diffusion::SGDDiffusion;
pub use max_total_norm::MaxTotalNorm;
pub use selection::{best_of_restarts, grow_while_improving};
