//! Recycles a backend's buffers by size class, within a budget.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Stats;
use super::backend::{Backend, Memory};
use crate::error::{Error, Result};

const SMALLEST: usize = 256;

struct Block {
    /// Blocks are handed out oldest first, so that a repeated step meets the same ones.
    id: u64,
    bytes: usize,
    memory: Box<Memory>,
    returned_at: u64,
}

#[derive(Default)]
struct Shelves {
    /// The free blocks, by size and then by id.
    free: BTreeMap<(usize, u64), Block>,
    live_bytes: usize,
    cached_bytes: usize,
    most_live_bytes: usize,
    budget: Option<usize>,
    created: u64,
    clock: u64,
}

/// A buffer on loan. Dropping it returns it to the pool.
pub(crate) struct Allocation {
    block: Option<Block>,
    shelves: Arc<Mutex<Shelves>>,
}

impl Allocation {
    pub fn memory(&self) -> &Memory {
        &*self.block.as_ref().expect("only `drop` takes the block").memory
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Some(mut block) = self.block.take() else { return };
        let mut shelves = self.shelves.lock();
        shelves.live_bytes -= block.bytes;
        shelves.cached_bytes += block.bytes;
        shelves.clock += 1;
        block.returned_at = shelves.clock;
        shelves.free.insert((block.bytes, block.id), block);
    }
}

#[derive(Default)]
pub(crate) struct Pool(Arc<Mutex<Shelves>>);

/// Rounds up by at most an eighth.
fn size_class(bytes: usize, limit: usize) -> usize {
    let step = (bytes.next_power_of_two() / 16).max(SMALLEST);
    bytes.next_multiple_of(step).min(limit.next_multiple_of(SMALLEST))
}

impl Pool {
    pub fn set_budget(&self, bytes: Option<usize>) {
        self.0.lock().budget = bytes;
    }

    pub fn report(&self, stats: &mut Stats) {
        let shelves = self.0.lock();
        (stats.live_bytes, stats.cached_bytes) = (shelves.live_bytes, shelves.cached_bytes);
        stats.buffers_created = shelves.created;
    }

    /// A buffer of at least `bytes`, which are at most the backend's `limit`.
    pub fn take(
        &self,
        backend: &mut dyn Backend,
        bytes: usize,
        limit: usize,
    ) -> Result<Allocation> {
        let bytes = size_class(bytes, limit);
        let mut shelves = self.0.lock();
        let (in_use, budget) = (shelves.live_bytes, shelves.budget);
        if budget.is_some_and(|budget| in_use + bytes > budget) {
            return Err(Error::OutOfMemory { requested: bytes, in_use, budget, origin: None });
        }
        let oldest = shelves.free.range((bytes, 0)..(bytes + 1, 0)).next().map(|(key, _)| *key);
        let block = match oldest.and_then(|key| shelves.free.remove(&key)) {
            Some(block) => {
                shelves.cached_bytes -= bytes;
                block
            }
            None => shelves.create(backend, bytes)?,
        };
        shelves.live_bytes += bytes;
        shelves.most_live_bytes = shelves.most_live_bytes.max(shelves.live_bytes);
        Ok(Allocation { block: Some(block), shelves: self.0.clone() })
    }
}

impl Shelves {
    fn create(&mut self, backend: &mut dyn Backend, bytes: usize) -> Result<Block> {
        // Twice the peak leaves room for two plans that take turns, such as training and testing.
        let in_use = self.live_bytes;
        let room = (2 * self.most_live_bytes.max(in_use + bytes)).max(16 << 20);
        self.trim(backend, room.min(self.budget.unwrap_or(usize::MAX)) - in_use - bytes);
        let memory = backend.allocate(bytes).or_else(|_| {
            self.trim(backend, 0);
            backend.synchronize()?;
            backend.allocate(bytes)
        });
        let memory = memory.map_err(|error| match error {
            Error::OutOfMemory { .. } => {
                Error::OutOfMemory { requested: bytes, in_use, budget: self.budget, origin: None }
            }
            other => other,
        })?;
        self.created += 1;
        Ok(Block { id: self.created, bytes, memory, returned_at: 0 })
    }

    /// Frees the blocks that have lain longest, until at most `keep` bytes are cached.
    fn trim(&mut self, backend: &mut dyn Backend, keep: usize) {
        if self.cached_bytes <= keep {
            return;
        }
        let mut by_age: Vec<_> =
            self.free.iter().map(|(&key, block)| (block.returned_at, key)).collect();
        by_age.sort_unstable();
        for (_, key) in by_age {
            // A little more than is needed, so that the next allocation need not sort again.
            if self.cached_bytes > keep - keep / 8
                && let Some(block) = self.free.remove(&key)
            {
                self.cached_bytes -= block.bytes;
                backend.free(block.memory);
            }
        }
    }
}
