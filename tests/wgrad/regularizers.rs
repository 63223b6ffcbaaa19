//! Penalties, invariance, pruning and classic optimisation.
