//! Train neural networks on any GPU. You write a plain PyTorch-style loop, and it runs as fused
//! WGSL kernels on wgpu, or as SIMD on the CPU.
//!
//! ```
//! use wgrad::prelude::*;
//!
//! let device = wgrad::device("auto")?;
//! let (train, test) = datasets::digits(&device)?;
//! let net = Sequential::new().append(Flatten).append(Linear::new(64, 10, &device));
//! let mut adam = Adam::new(&net, 1e-2);
//! for _ in 0..5 {
//!     for (x, y) in train.shuffled_batches(64) {
//!         adam.step(cross_entropy(&net.forward(&x), &y).backward())?;
//!     }
//! }
//! assert!(evaluate(&net, &test)?.accuracy > 0.9);
//! # Ok::<(), wgrad::Error>(())
//! ```
//!
//! | For | Start at |
//! |---|---|
//! | choosing and checking a device | [`device()`], [`Device`] |
//! | arrays and their operations | [`Tensor`] |
//! | derivatives | [`Tensor::backward`], [`grad`], [`gradcheck()`], [`Kernel`] |
//! | models | [`nn::Module`](trait@nn::Module), [`nn::Layer`], [`Param`] |
//! | optimizers and schedules | [`optim::Optimizer`], [`optim::Scheduler`] |
//! | data | [`datasets`] |
//! | a ready-made loop, checkpoints and export | [`train`] |
//!
//! Operations only record work; a read or an optimizer's step runs it. Misuse that the code alone
//! decides, such as a wrong shape, panics at your line. Everything else is an [`Error`].
//!
//! The features `readers`, `reports`, `onnx` and `mpi` add file readers, TensorBoard events and
//! charts, ONNX export, and training in several processes. The manual is in the package's `docs`.

mod device;
mod gradcheck;
pub mod prelude;

pub use device::{device, tune};
pub use gradcheck::gradcheck;
pub use wgrad_core::{
    Axes, Buffer, ConvOptions, DType, Device, Element, Error, Extents, Generator, Gradients, Int,
    Kernel, KernelTime, Leaf, Operand, Origin, Pair, Param, PoolOptions, Profile, RandomSource,
    Result, SampleOptions, Stats, Tensor, checkpoint, grad, grad_or_zeros, hvp, jacobian, jvp,
    keepdim, no_grad, realize, vjp,
};
pub use wgrad_wgpu::{Adapter, AdapterKind, Trial, Tuned, adapters};

/// Modules, layers and losses.
pub mod nn {
    pub use wgrad_classic::nn::*;
    pub use wgrad_nn::nn::*;
}

/// Optimizers. A step is one run: the forward pass, the backward pass and the update, fused.
pub mod optim {
    pub use wgrad_classic::optim::*;
    pub use wgrad_nn::optim::*;
}

/// Data sets on the device, and the readers that make them.
pub mod datasets {
    pub use wgrad_data::datasets::*;
}

/// The ready-made loop and its parts: scores, checkpoints, logs, weight files and export.
pub mod train {
    #[cfg(feature = "onnx")]
    pub use wgrad_interop::export_onnx;
    pub use wgrad_train::train::*;
}

/// The manual's programs are tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    struct Readme;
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
    #[doc = include_str!("../../../docs/numerics.md")]
    struct Numerics;
    #[doc = include_str!("../../../docs/tensors.md")]
    struct Tensors;
    #[doc = include_str!("../../../docs/training.md")]
    struct Training;
}
