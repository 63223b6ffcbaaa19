//! Tests of the library as users see it. Most run one body on every backend.

mod autograd;
mod checker;
mod common;
mod cpu;
mod data;
mod errors;
mod laziness;
mod memory;
mod modules;
mod onnx;
mod printing;
mod products;
mod programs;
mod random;
mod training;
