//! The dropout family, max-norm and the restricted Boltzmann machine.

pub(crate) mod eigen;
mod layers;
mod max_norm;
mod monte_carlo;
mod rbm;
mod regression;

pub use layers::{Dropout, GaussianDropout};
pub use max_norm::MaxTotalNorm;
pub use monte_carlo::{MonteCarloPrediction, monte_carlo_dropout};
pub use rbm::RBM;
pub use regression::DropoutRegression;
