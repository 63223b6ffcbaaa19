//! Arrays that a kernel goes through from start to end, and so can fetch ahead of time.

use std::ops::Range;

use wgrad_core::plan::Pattern;

use super::Context;
use super::simd::{Ahead, LINE};

/// Smaller arrays stay in the cache.
const LEAST_ELEMENTS: usize = 16 << 10;
/// The processor follows one or two streams of this many elements best by itself.
pub(super) const LONG_STREAM: usize = 1 << 20;
/// The bits of a pace that follow the point.
const FRACTION: u32 = 24;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stream {
    slot: usize,
    /// Its elements for each of the kernel's: four for the input of a 2×2 pool.
    pace: u64,
    written: bool,
}

impl Stream {
    /// The stream that `pattern` makes of a slot, if it moves at an even pace.
    pub fn of(slot: usize, pattern: &Pattern, written: bool) -> Option<Self> {
        let outermost = pattern.dims.first().filter(|dim| dim.stride > 0)?;
        let stride = outermost.stride as usize;
        let span = pattern.count() / outermost.extent;
        let is_dense =
            pattern.shifts.is_empty() && pattern.last().stride == 1 && stride <= 16 * span;
        let pace = ((stride as u64) << FRACTION) / span as u64;
        (is_dense && stride * outermost.extent >= LEAST_ELEMENTS).then_some(Self {
            slot,
            pace,
            written,
        })
    }

    /// About the lines that these elements of the kernel touch.
    #[inline(always)]
    pub fn lines(self, context: &Context, elements: Range<usize>) -> Ahead {
        let [first, end] = [elements.start, elements.end]
            .map(|element| ((element as u64 * self.pace) >> FRACTION).div_ceil(LINE as u64));
        let at = context.buffers[self.slot].0.wrapping_add(first as usize * LINE);
        Ahead { at, lines: (end - first) as u32, written: self.written }
    }
}
