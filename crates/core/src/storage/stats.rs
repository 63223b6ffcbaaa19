//! A device's counters.

use std::time::Duration;

/// A device's counters. Those of work only grow, so subtract two readings to measure a step.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Plans run.
    pub runs: u64,
    /// Runs that missed the plan cache.
    pub plans_built: u64,
    /// Shaders that this handle had to compile.
    pub shaders_compiled: u64,
    /// Buffers asked of the backend, as opposed to reused.
    pub buffers_created: u64,
    /// Kernel launches.
    pub dispatches: u64,
    /// The least memory traffic of those kernels.
    pub bytes_moved: u64,
    /// Time spent computing on the CPU, waiting for the GPU, or in its driver's submit.
    pub device_time: Duration,
    /// The bytes that the last run held at once, its inputs included.
    pub peak_bytes: usize,
    /// The bytes that tensors hold now.
    pub live_bytes: usize,
    /// The bytes kept for reuse.
    pub cached_bytes: usize,
    /// Live nodes of the graph, plus clones of the device.
    pub handles: usize,
}
