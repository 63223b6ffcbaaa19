//! Whole models: ready-made ones, and those that are described as data.

mod dropout_regression;
mod rbm;
mod resnet;
mod spec;
mod zip;

pub use dropout_regression::DropoutRegression;
pub use rbm::RBM;
pub use resnet::{ResNet, ResNet9};
pub use spec::{LayerSpec, ModelSpec};
