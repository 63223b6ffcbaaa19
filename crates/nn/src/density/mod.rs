//! Outputs that are densities, and the classic losses.
