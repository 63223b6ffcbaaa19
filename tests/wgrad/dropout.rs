//! The dropout family and the theory of SGD.
