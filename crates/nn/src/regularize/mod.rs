//! Penalties, pruning and growing.
