//! The ready-made loop, checkpoints and logs.
