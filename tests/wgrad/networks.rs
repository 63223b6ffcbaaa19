//! Networks as graphs, the classic layers, densities and losses.
