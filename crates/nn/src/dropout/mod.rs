//! The dropout family, max-norm and the restricted Boltzmann machine.
