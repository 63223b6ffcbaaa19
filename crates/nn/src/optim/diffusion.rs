//! SGD as a random process.
