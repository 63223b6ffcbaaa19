//! Aligned buffers with room to spare at the end, so that vector loops need no scalar tail.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::MmapMut;
use wgrad_core::{Error, Result};

use super::memcheck;

/// The elements of one iteration of an unrolled vector loop at the widest SIMD. Loops may
/// run this far over.
pub(super) const SLACK: usize = 64;
const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// From this size on, a buffer is worth rounding up to huge pages.
const LARGE: usize = 640 << 10;

/// Has its cache lines to itself, so that writing it does not disturb another thread.
#[repr(align(64))]
#[derive(Clone, Default)]
pub(super) struct Padded<T>(pub T);

/// The start of a buffer. Elements of every kind are moved as `f32` bit patterns.
#[derive(Clone, Copy)]
pub(super) struct Pointer(pub *mut f32);

// SAFETY: a pointer grants nothing by itself; each use says why threads do not collide.
unsafe impl Send for Pointer {}
// SAFETY: as above.
unsafe impl Sync for Pointer {}

/// What keeps a buffer's memory alive.
enum Owner {
    Heap(Vec<u8>),
    Mapping(MmapMut),
}

/// Zero-initialised memory for `length` elements and [`SLACK`] more.
pub(super) struct Buffer {
    start: Pointer,
    length: usize,
    owner: Owner,
}

impl Buffer {
    pub fn new(length: usize) -> Result<Self> {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let bytes = 4 * (length + SLACK);
        // Staggered starts keep the same element of different buffers out of one cache set.
        let (alignment, stagger) = if bytes < LARGE {
            (CACHE_LINE, 0)
        } else {
            (HUGE_PAGE, MADE.fetch_add(1, Relaxed) % 16 * 13 * CACHE_LINE)
        };
        // A little over a whole number of huge pages is cheaper in small ones.
        let huge = (bytes + stagger + HUGE_PAGE - LARGE) / HUGE_PAGE * HUGE_PAGE;
        let lack =
            || Error::OutOfMemory { requested: 4 * length, in_use: 0, budget: None, origin: None };
        let mut owner = if bytes < LARGE {
            Owner::Heap(bytemuck::try_zeroed_vec(bytes + alignment).map_err(|_| lack())?)
        } else {
            Owner::Mapping(
                MmapMut::map_anon(huge.max(bytes + stagger) + alignment).map_err(|_| lack())?,
            )
        };
        let base = match &mut owner {
            Owner::Heap(memory) => memory.as_mut_ptr(),
            Owner::Mapping(memory) => memory.as_mut_ptr(),
        };
        let skipped = base.addr().next_multiple_of(alignment) - base.addr();
        // Streaming through small pages misses the TLB all the time. It is only advice.
        #[cfg(target_os = "linux")]
        if let Owner::Mapping(memory) = &owner {
            let _ = memory.advise_range(memmap2::Advice::HugePage, skipped, huge);
        }
        let start = Pointer(base.wrapping_add(skipped + stagger).cast());
        Ok(Self { start, length, owner })
    }

    /// Has memcheck report any access outside the first `bytes` and the slack behind them.
    pub fn fence(&self, bytes: usize) {
        let (base, size) = match &self.owner {
            Owner::Heap(memory) => (memory.as_ptr(), memory.capacity()),
            Owner::Mapping(memory) => (memory.as_ptr(), memory.len()),
        };
        memcheck::forbid(base, size);
        memcheck::allow(self.start.0.cast(), bytes.min(4 * self.length) + 4 * SLACK);
    }

    /// Where its first `count` bytes are. It must have them.
    pub fn first_bytes(&self, count: usize) -> *mut u8 {
        assert!(count <= 4 * self.length, "a buffer is smaller than its tensor");
        self.start.0.cast()
    }

    pub fn pointer(&self) -> Pointer {
        self.start
    }
}

/// A thread's working memory.
#[derive(Default)]
pub(super) struct Arena(Option<Buffer>);

impl Arena {
    /// Makes room for `length` elements. After an error it has the room that it had.
    pub fn reserve(&mut self, length: usize) -> Result<()> {
        if length > self.0.as_ref().map_or(0, |buffer| buffer.length) {
            self.0 = Some(Buffer::new(length)?);
        }
        Ok(())
    }

    /// Where its first `length` elements are. They must have been reserved.
    #[inline]
    pub fn first(&mut self, length: usize) -> *mut f32 {
        match &self.0 {
            Some(buffer) if buffer.length >= length => buffer.start.0,
            _ if length == 0 => std::ptr::dangling_mut(),
            _ => panic!("a kernel needs more room than it asked for"),
        }
    }

    pub fn buffer(&self) -> Option<&Buffer> {
        self.0.as_ref()
    }
}
