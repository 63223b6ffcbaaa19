//! Penalties, invariance, curvature for pruning, and ensembles.

mod ensemble;
mod hessian;
mod invariance;
mod monte_carlo;
mod penalties;

pub use ensemble::Ensemble;
pub use hessian::{gauss_newton_diagonal, hessian_diagonal};
pub use invariance::{ImageTangents, fourier_magnitudes, tangent_penalty};
pub use monte_carlo::{MonteCarloPrediction, monte_carlo_dropout};
pub use penalties::{SoftWeightSharing, weight_decay_penalty, weight_elimination_penalty};
