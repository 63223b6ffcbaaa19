//! Whole models: the classic ones, and those that are described as data.

mod dropout_regression;
mod rbm;
mod spec;
mod zip;

pub use dropout_regression::DropoutRegression;
pub use rbm::RBM;
pub use spec::{LayerSpec, ModelSpec};
