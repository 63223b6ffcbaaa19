//! Aligned buffers with room to spare at the end, so that vector loops need no scalar tail.

use std::alloc::{Layout, alloc_zeroed, dealloc};

/// The elements of one turn of a vector loop at the widest SIMD. Loops may run this far over.
pub(super) const SLACK: usize = 64;
const ALIGNMENT: usize = 64;

/// The start of a buffer. Elements of every kind are moved as `f32` bit patterns.
#[derive(Clone, Copy)]
pub(super) struct Pointer(pub *mut f32);

// SAFETY: a pointer grants nothing by itself; each use says why threads do not collide.
unsafe impl Send for Pointer {}
// SAFETY: as above.
unsafe impl Sync for Pointer {}

/// Zero-initialised memory for `length` elements and [`SLACK`] more.
pub(super) struct Buffer {
    base: Pointer,
    layout: Layout,
    length: usize,
}

impl Buffer {
    pub fn new(length: usize) -> Option<Self> {
        // Aligning by hand lets the allocator hand out fresh zero pages without touching them.
        let layout = Layout::array::<f32>(length + SLACK + ALIGNMENT / 4).ok()?;
        // SAFETY: the layout is not empty.
        let base = unsafe { alloc_zeroed(layout) }.cast::<f32>();
        (!base.is_null()).then(|| Self { base: Pointer(base), layout, length })
    }

    pub fn pointer(&self) -> Pointer {
        Pointer(self.base.0.map_addr(|address| address.next_multiple_of(ALIGNMENT)))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `new` allocated this with the same layout.
        unsafe { dealloc(self.base.0.cast(), self.layout) };
    }
}

/// A thread's working memory, which grows as needed.
#[derive(Default)]
pub(super) struct Arena(Option<Buffer>);

impl Arena {
    /// Room for `length` elements. The contents survive unless it has to grow.
    pub fn reserve(&mut self, length: usize) -> *mut f32 {
        let kept = self.0.take_if(|buffer| buffer.length >= length);
        self.0.insert(kept.or_else(|| Buffer::new(length)).expect("no memory for a thread's workspace")).pointer().0
    }
}
