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
#[cfg(test)]
mod layers;
mod node;
mod operation;
mod ops;
mod origin;
pub mod plan;
mod record;
mod runtime;
mod shape;
mod state;
mod storage;
mod tensor;
#[cfg(test)]
mod testing;
pub mod trace;

pub use autograd::{Gradients, Leaf, checkpoint, grad, grad_or_zeros, hvp, jacobian, jvp, vjp};
pub use context::no_grad;
pub use custom::Kernel;
pub use device::Device;
pub use dtype::{DType, Element};
pub use error::{Error, Result};
pub use generator::Generator;
pub use ops::{ConvOptions, Operand, PoolOptions, RandomSource, SampleOptions};
pub use origin::Origin;
pub use record::realize;
pub use runtime::{KernelTime, Profile};
pub use shape::{Axes, Extents, Int, Pair, keepdim};
pub use state::{Buffer, Param};
pub use storage::Stats;
pub use tensor::Tensor;

/// What a backend needs.
pub mod backend {
    pub use crate::device::open;
    pub use crate::dtype::Kind;
    pub use crate::error::failure;
    pub use crate::plan::{CHECKS_PER_RUN, CustomKernel};
    pub use crate::storage::backend::*;
}

/// What a composite operation needs.
pub mod composite {
    pub use crate::context::{is_taping, untaped};
    pub use crate::operation::{
        Action, Backward, Call, Encoded, Field, InputGradients, Operation, Reads, Settings,
    };
    pub use crate::ops::{Deviations, attention, checked_index};
    pub use crate::plan::ScalarArg;
    pub use crate::record::Record;
    pub use crate::settings;
    pub use crate::shape::AxisSet;
}
