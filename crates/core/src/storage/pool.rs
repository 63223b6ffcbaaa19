//! Recycles a backend's buffers by size class, within a budget.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Stats;
use super::backend::{Backend, Memory};
use crate::error::{Error, Result};

const SMALLEST: usize = 256;
/// Below this many bytes in all, nothing is given back.
const LEAST_ROOM: usize = 16 << 20;
/// The room in tenths of the most that was ever needed. With the rounding of sizes it is a quarter over.
const ROOM: usize = 11;
/// The same for plans that take turns, which would otherwise free each other's buffers in every step.
const ROOM_FOR_TURNS: usize = 20;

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
    most_needed_bytes: usize,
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
        if let Some(block) = self.block.take() {
            self.shelves.lock().put_back(block);
        }
    }
}

/// A buffer that is wanted.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub bytes: usize,
    /// Whether it comes back when the run ends. Then a far larger block will do.
    pub is_temporary: bool,
}

type Blocks = SmallVec<[Option<Block>; 32]>;

pub(crate) struct Pool {
    shelves: Arc<Mutex<Shelves>>,
    /// The backend's largest buffer.
    limit: usize,
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self { shelves: Arc::default(), limit }
    }

    pub fn set_budget(&self, bytes: Option<usize>) {
        self.shelves.lock().budget = bytes;
    }

    pub fn report(&self, stats: &mut Stats) {
        let shelves = self.shelves.lock();
        stats.live_bytes = shelves.live_bytes;
        stats.cached_bytes = shelves.cached_bytes;
        stats.buffers_created = shelves.created;
    }

    /// Rounds up by at most an eighth.
    fn size_class(&self, request: &Request) -> Request {
        let step = (request.bytes.next_power_of_two() / 16).max(SMALLEST);
        let bytes = request.bytes.next_multiple_of(step).min(self.limit.next_multiple_of(SMALLEST));
        Request { bytes, ..*request }
    }

    /// A buffer for each request, or the number of one that cannot be met.
    ///
    /// `shortages` counts the times in a row that the free blocks did not meet these requests.
    pub fn take(
        &self,
        backend: &mut dyn Backend,
        requests: &[Request],
        shortages: &mut u32,
    ) -> Result<impl Iterator<Item = Allocation> + use<>, (usize, Error)> {
        let requests: SmallVec<[_; 32]> = requests.iter().map(|x| self.size_class(x)).collect();
        let mut shelves = self.shelves.lock();
        let needed = shelves.admit(&requests)?;
        let mut blocks: Blocks = requests.iter().map(|x| shelves.reuse(x.bytes, x.bytes)).collect();
        let created = shelves.created;
        if blocks.iter().any(Option::is_none) {
            let most = shelves.most_needed_bytes.max(needed);
            let room = most / 10 * if *shortages >= 2 { ROOM_FOR_TURNS } else { ROOM };
            let room = room.max(LEAST_ROOM).min(shelves.budget.unwrap_or(usize::MAX));
            if let Err(failure) = shelves.fill(backend, &requests, &mut blocks, room) {
                blocks.into_iter().flatten().for_each(|block| shelves.put_back(block));
                return Err(failure);
            }
        }
        *shortages = if shelves.created > created { shortages.saturating_add(1) } else { 0 };
        shelves.most_needed_bytes = shelves.most_needed_bytes.max(needed);
        let home = self.shelves.clone();
        Ok(blocks.into_iter().map(move |block| Allocation { block, shelves: home.clone() }))
    }
}

impl Shelves {
    /// The bytes in use once `requests` are met, if the budget allows that.
    fn admit(&self, requests: &[Request]) -> Result<usize, (usize, Error)> {
        let mut in_use = self.live_bytes;
        for (number, request) in requests.iter().enumerate() {
            if self.budget.is_some_and(|budget| in_use + request.bytes > budget) {
                return Err((number, self.out_of_memory(request.bytes, in_use)));
            }
            in_use += request.bytes;
        }
        Ok(in_use)
    }

    fn out_of_memory(&self, requested: usize, in_use: usize) -> Error {
        Error::OutOfMemory { requested, in_use, budget: self.budget, origin: None }
    }

    /// The smallest free block of `least` to `most` bytes.
    fn reuse(&mut self, least: usize, most: usize) -> Option<Block> {
        let key = *self.free.range((least, 0)..=(most, u64::MAX)).next()?.0;
        let block = self.free.remove(&key)?;
        self.cached_bytes -= block.bytes;
        self.live_bytes += block.bytes;
        Some(block)
    }

    fn put_back(&mut self, mut block: Block) {
        self.live_bytes -= block.bytes;
        self.cached_bytes += block.bytes;
        self.clock += 1;
        block.returned_at = self.clock;
        self.free.insert((block.bytes, block.id), block);
    }

    /// Meets the requests that no block of their own size did, holding at most `room` if it can.
    fn fill(
        &mut self,
        backend: &mut dyn Backend,
        requests: &[Request],
        blocks: &mut Blocks,
        room: usize,
    ) -> Result<(), (usize, Error)> {
        let open: Vec<_> = (0..requests.len()).filter(|&number| blocks[number].is_none()).collect();
        let lacking = |blocks: &Blocks| -> usize {
            open.iter().filter(|&&at| blocks[at].is_none()).map(|&at| requests[at].bytes).sum()
        };
        // A smaller batch runs in the buffers of a larger one.
        for &number in open.iter().filter(|&&number| requests[number].is_temporary) {
            blocks[number] = self.reuse(requests[number].bytes, usize::MAX);
        }
        if self.live_bytes + lacking(blocks) > room {
            for block in open.iter().filter_map(|&number| blocks[number].take()) {
                self.put_back(block);
            }
        }
        self.trim(backend, room.saturating_sub(self.live_bytes + lacking(blocks)));
        for number in open {
            if blocks[number].is_none() {
                let block = self.create(backend, requests[number].bytes);
                blocks[number] = Some(block.map_err(|error| (number, error))?);
            }
        }
        Ok(())
    }

    fn create(&mut self, backend: &mut dyn Backend, bytes: usize) -> Result<Block> {
        let memory = backend.allocate(bytes).or_else(|_| {
            self.trim(backend, 0);
            backend.synchronize()?;
            backend.allocate(bytes)
        });
        let memory = memory.map_err(|error| match error {
            Error::OutOfMemory { .. } => self.out_of_memory(bytes, self.live_bytes),
            other => other,
        })?;
        self.created += 1;
        self.live_bytes += bytes;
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
