//! Penalties, invariance, pruning and classic optimisation.

mod augmentation;
