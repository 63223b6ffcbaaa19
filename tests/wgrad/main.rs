//! Tests of the library as users see it. Most run one body on every backend.

mod attention;
mod autograd;
mod checker;
mod common;
mod cpu;
mod data;
mod dropout;
mod errors;
mod exact;
mod large;
mod laziness;
mod memory;
mod modules;
mod networks;
mod onnx;
mod printing;
mod products;
mod programs;
mod random;
mod regularizers;
mod runs;
mod shapes;
mod steps;
mod training;
