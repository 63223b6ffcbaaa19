//! The modules, layers, losses and optimizers of wgrad.
//!
//! This crate is not public API. Depend on `wgrad`.

// The derive names its trait as users see it.
extern crate self as wgrad;

mod attention;
mod copy;
mod cross_entropy;
mod density;
mod dropout;
mod holders;
pub mod init;
mod layers;
mod loss;
mod module;
mod network;
mod norm;
pub mod optim;
mod regularize;
mod resnet;
mod spec;
mod state_dict;
mod summary;

/// Modules, layers and losses.
pub mod nn {
    pub use wgrad_derive::Module;

    pub use crate::attention::{AttentionOptions, scaled_dot_product_attention};
    pub use crate::copy::Copier;
    #[doc(hidden)]
    pub use crate::copy::skipped as __skipped;
    pub use crate::cross_entropy::{CrossEntropyLoss, cross_entropy};
    pub use crate::density::*;
    pub use crate::dropout::*;
    pub use crate::init;
    pub use crate::layers::*;
    pub use crate::loss::*;
    pub use crate::module::{Evaluating, Layer, Mode, Module, Part, Visitor};
    pub use crate::network::*;
    pub use crate::norm::{
        NormOptions, batch_norm, batch_norm_eval, embedding, group_norm, layer_norm,
    };
    pub use crate::regularize::*;
    pub use crate::resnet::{ResNet, ResNet9};
    pub use crate::spec::{LayerSpec, ModelSpec};
    pub use crate::state_dict::{Mismatch, StateDict, StateValue, Stateful};
    pub use crate::summary::Summary;
}
