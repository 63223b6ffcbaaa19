//! A node's place in time: when it was recorded, and how long the work behind it has waited.
//!
//! Times are readings of the device's clock, which counts recorded nodes.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

const NOTHING_PENDING: u64 = u64::MAX;

pub(crate) struct Schedule {
    recorded_at: u64,
    pending_since: AtomicU64,
    pass_length: u32,
    is_replayed: bool,
    walk_number: AtomicUsize,
}

impl Schedule {
    #[inline(always)]
    pub fn new(
        recorded_at: u64,
        pending_since: Option<u64>,
        pass_length: u32,
        is_replayed: bool,
    ) -> Self {
        Self {
            recorded_at,
            pending_since: AtomicU64::new(pending_since.unwrap_or(NOTHING_PENDING)),
            pass_length,
            is_replayed,
            walk_number: AtomicUsize::new(usize::MAX),
        }
    }

    /// For a node of an expansion, which never runs.
    pub fn never() -> Self {
        Self::new(0, None, 0, false)
    }

    pub fn recorded_at(&self) -> u64 {
        self.recorded_at
    }

    /// When the oldest node behind this one that has not run was recorded.
    pub fn pending_since(&self) -> Option<u64> {
        Some(self.pending_since.load(Relaxed)).filter(|&since| since != NOTHING_PENDING)
    }

    /// Notes that the work behind it has started.
    pub fn clear_pending(&self) {
        self.pending_since.store(NOTHING_PENDING, Relaxed);
    }

    /// The length of the forward pass that it is part of, or follows from.
    pub fn pass_length(&self) -> u32 {
        self.pass_length
    }

    /// Whether it repeats a checkpointed forward pass.
    pub fn is_replayed(&self) -> bool {
        self.is_replayed
    }

    /// Its number in the latest walk that met it, which saves the walk a hash map.
    pub fn walk_number(&self) -> usize {
        self.walk_number.load(Relaxed)
    }

    pub fn set_walk_number(&self, number: usize) {
        self.walk_number.store(number, Relaxed);
    }
}
