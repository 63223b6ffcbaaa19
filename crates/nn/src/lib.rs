//! The modules, layers, losses and optimizers of wgrad.
//!
//! This crate is not public API. Depend on `wgrad`.

#![warn(missing_debug_implementations)]

// The derive names its trait as users see it.
extern crate self as wgrad;

mod attention;
pub mod init;
mod layers;
mod linalg;
mod loss;
mod module;
mod norm;
pub mod optim;
mod prune;
mod resnet;
mod variables;

/// What the other crates of wgrad need.
pub mod internal {
    pub use crate::layers::default_init::initial;
    pub use crate::loss::divisors::with_divisors;
    pub use crate::module::distinct_parameters;
    pub use crate::optim::max_norm::{expect_limit, shrinkage};
    pub use crate::optim::shared::{Resumption, add_scaled, unless_skipped};
    pub use crate::prune::share_pruner;
    pub use crate::variables::Variables;

    /// The parts of methods that move all parameters as one vector.
    pub mod full_batch {
        pub use crate::optim::full_batch::*;
    }
}

/// Modules, layers and losses.
pub mod nn {
    pub use wgrad_derive::Module;

    pub use crate::attention::{AttentionOptions, scaled_dot_product_attention};
    pub use crate::init;
    pub use crate::layers::*;
    pub use crate::loss::*;
    pub use crate::module::copy::Copier;
    #[doc(hidden)]
    pub use crate::module::copy::skipped as __skipped;
    pub use crate::module::state_dict::{Mismatch, StateDict, StateValue, Stateful};
    pub use crate::module::summary::Summary;
    pub use crate::module::{Evaluating, Layer, Mode, Module, Part, Visitor};
    pub use crate::norm::{
        NormOptions, batch_norm, batch_norm_eval, cosine_similarity, group_norm, layer_norm,
        normalize,
    };
    pub use crate::prune::Pruner;
    pub use crate::resnet::{ResNet, ResNet9};
}
