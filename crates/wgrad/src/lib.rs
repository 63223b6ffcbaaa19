#![doc = include_str!("../../../README.md")]

mod device;
mod gradcheck;

pub use device::{device, tune};
pub use gradcheck::gradcheck;
pub use wgrad_core::{
    Axes, Buffer, ConvOptions, DType, Device, Element, Error, Generator, Gradients, Int, Kernel,
    KernelTime, Leaf, Operand, Origin, Pair, Param, PoolOptions, Profile, RandomSource, Result,
    SampleOptions, Stats, Tensor, checkpoint, grad, grad_or_zeros, hvp, jacobian, jvp, keepdim,
    no_grad, realize, vjp,
};
pub use wgrad_nn::{nn, optim};
pub use wgrad_wgpu::{Adapter, AdapterKind, Trial, Tuned, adapters};

/// Data sets on the device, and the readers that make them.
pub mod datasets {
    pub use wgrad_data::datasets::*;
}

/// The ready-made loop and its parts: scores, checkpoints, logs, weight files and export.
pub mod train {
    pub use wgrad_train::train::*;
}

/// What most programs need: `use wgrad::prelude::*`.
pub mod prelude {
    pub use crate::datasets::{self, BatchSource, DataLoader, Dataset, TensorDataset};
    pub use crate::nn::*;
    pub use crate::optim::*;
    pub use crate::train::{Trainer, evaluate, load_weights, save_weights};
    pub use crate::{
        Buffer, ConvOptions, DType, Device, Gradients, Param, PoolOptions, SampleOptions, Tensor,
        grad, keepdim, no_grad,
    };
}

/// The manual's programs are tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../docs/autodiff.md")]
    struct Autodiff;
    #[doc = include_str!("../../../docs/data.md")]
    struct Data;
    #[doc = include_str!("../../../docs/distributed.md")]
    struct Distributed;
    #[doc = include_str!("../../../docs/interop.md")]
    struct Interop;
    #[doc = include_str!("../../../docs/methods.md")]
    struct Methods;
    #[doc = include_str!("../../../docs/modules.md")]
    struct Modules;
    #[doc = include_str!("../../../docs/training.md")]
    struct Training;
}
