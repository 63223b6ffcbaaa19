//! The engine of wgrad: tensors, the tape, the planner and the backend interface.
//!
//! This crate is not public API. Depend on `wgrad`.

mod autograd;
mod context;
mod custom;
mod device;
mod display;
mod dtype;
mod error;
mod generator;
mod host_memory;
pub mod internal;
mod node;
mod operation;
mod ops;
pub mod plan;
mod runtime;
mod shape;
mod spare;
mod state;
mod tensor;
#[cfg(test)]
mod testing;
pub mod trace;

pub use autograd::{Gradients, Leaf, checkpoint, grad, grad_or_zeros, hvp, jacobian, jvp, vjp};
pub use context::no_grad;
pub use custom::Kernel;
pub use device::Device;
pub use dtype::{DType, Element};
pub use error::{Error, Origin, Result};
pub use generator::Generator;
pub use ops::{ConvOptions, Operand, PoolOptions, RandomSource, SampleOptions};
pub use runtime::{KernelTime, Profile, Stats};
pub use shape::{Axes, Extents, Int, Pair, keepdim};
pub use state::{Buffer, Param};
pub use tensor::{Tensor, realize};

/// What a backend needs.
pub mod backend {
    pub use crate::custom::CustomKernel;
    pub use crate::device::open;
    pub use crate::dtype::Kind;
    pub use crate::runtime::backend::*;
}

/// What a composite operation needs.
pub mod composite {
    pub use crate::context::{is_taping, untaped};
    pub use crate::node::Record;
    pub use crate::operation::{
        Action, Backward, Call, Encoded, Field, Operation, Reads, Settings, Word,
    };
    pub use crate::ops::{Deviations, checked_index};
    pub use crate::settings;
    pub use crate::shape::AxisSet;
}
