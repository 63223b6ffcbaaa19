//! The classic methods of wgrad: networks as graphs, densities, regularizers and their models.
//!
//! This crate is not public API. Depend on `wgrad`, whose `nn` and `optim` include these.

#![warn(missing_debug_implementations)]

// The derive names its trait as users see it.
extern crate wgrad_nn as wgrad;

mod density;
mod eigen;
mod elements;
mod layers;
mod models;
mod network;
pub mod optim;
mod regularize;

/// Models, layers and regularizers.
pub mod nn {
    pub use crate::density::*;
    pub use crate::layers::*;
    pub use crate::models::*;
    pub use crate::network::*;
    pub use crate::regularize::*;
}
