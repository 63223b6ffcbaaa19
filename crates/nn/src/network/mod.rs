//! Networks as graphs of units, and the layers of the classic networks.
