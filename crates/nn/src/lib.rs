//! The modules, layers, losses and optimizers of wgrad.
//!
//! This crate is not public API. Depend on `wgrad`.

#![warn(missing_debug_implementations)]

// The derive names its trait as users see it.
extern crate self as wgrad;

mod attention;
mod density;
pub mod init;
mod layers;
mod linalg;
mod loss;
mod models;
mod module;
mod network;
mod norm;
pub mod optim;
mod regularize;
mod variables;

/// What the other crates of wgrad need.
pub mod internal {
    pub use crate::loss::divisors::with_divisors;
}

/// Modules, layers and losses.
pub mod nn {
    pub use wgrad_derive::Module;

    pub use crate::attention::{AttentionOptions, scaled_dot_product_attention};
    pub use crate::density::*;
    pub use crate::init;
    pub use crate::layers::*;
    pub use crate::loss::*;
    pub use crate::models::*;
    pub use crate::module::copy::Copier;
    #[doc(hidden)]
    pub use crate::module::copy::skipped as __skipped;
    pub use crate::module::state_dict::{Mismatch, StateDict, StateValue, Stateful};
    pub use crate::module::summary::Summary;
    pub use crate::module::{Evaluating, Layer, Mode, Module, Part, Visitor};
    pub use crate::network::*;
    pub use crate::norm::{
        NormOptions, batch_norm, batch_norm_eval, cosine_similarity, group_norm, layer_norm,
        normalize,
    };
    pub use crate::regularize::*;
}
