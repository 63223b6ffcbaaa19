//! The steps that depend on where an element is: loads and indices.

use fearless_simd::prelude::*;

use super::Context;
use super::block::Runs;
use super::elementwise::Source;
use super::memory::SLACK;
use super::simd::{Ahead, LINE, copy_over, fill_over, lanes, load, store};
use super::walker::Walker;

/// A source of this many elements is not expected to be in the cache.
const FAR_ELEMENTS: usize = 1 << 20;

/// A way to get each element from its index.
pub(super) enum Load {
    Index(Box<Walker>),
    /// Words at each element's own index.
    Aligned {
        slot: usize,
        overwritten: bool,
    },
    Words(usize, Box<Walker>),
    Bytes(usize, Box<Walker>),
    /// A short pattern that repeats with this period, such as a bias. The step's operand holds one
    /// period and a block more.
    Cycle(usize),
}

impl Load {
    /// Returns where the elements are: at `out`, or wherever they already lay.
    ///
    /// # Safety
    /// The runs must be elements of the context's kernel, and `out` a cell for them.
    #[inline(always)]
    pub unsafe fn runs<S: Simd>(
        &self,
        simd: S,
        context: &Context,
        cycle: Source,
        runs: &Runs,
        out: *mut f32,
    ) -> Source {
        // SAFETY: by the caller's promise. Runs are written in order, so each repairs the last one's excess.
        unsafe {
            for (number, run) in runs.each().enumerate() {
                let to = out.add(number * runs.length);
                match self.run(simd, context, cycle, to, run.start, runs.length) {
                    Source { at, step: 0 } if runs.count == 1 => {
                        fill_over(simd, *at, out, SLACK);
                        return Source { at: out, step: 0 };
                    }
                    source if runs.count == 1 => return source,
                    Source { at, step: 0 } => fill_over(simd, *at, to, runs.length),
                    Source { at, .. } if at != to => copy_over(simd, at, to, runs.length),
                    _ => {}
                }
            }
        }
        Source { at: out, step: 1 }
    }

    /// A source with no step is a single element here, and not yet a whole unrolled iteration.
    #[inline(always)]
    unsafe fn run<S: Simd>(
        &self,
        simd: S,
        context: &Context,
        cycle: Source,
        out: *mut f32,
        first: usize,
        count: usize,
    ) -> Source {
        // SAFETY: the planner keeps every pattern within its buffer, which has slack.
        unsafe {
            match *self {
                Self::Cycle(period) => return Source { at: cycle.at.add(first % period), step: 1 },
                // Reading past the block would race with the thread that overwrites the next.
                Self::Aligned { slot, overwritten: true } if !count.is_multiple_of(SLACK) => {
                    context.buffers[slot].0.add(first).copy_to(out, count)
                }
                Self::Aligned { slot, .. } => {
                    return Source { at: context.buffers[slot].0.add(first), step: 1 };
                }
                Self::Index(ref walker) => {
                    indices(simd, walker, walker.start(context.scalars), out, first, count)
                }
                Self::Words(slot, ref walker) => {
                    let base = context.buffers[slot].0.offset(walker.start(context.scalars));
                    return fetch(simd, walker, base, out, first, count);
                }
                Self::Bytes(slot, ref walker) => {
                    let base =
                        context.buffers[slot].0.cast::<u8>().offset(walker.start(context.scalars));
                    let stride = walker.run.stride as isize;
                    walker.walk(
                        first,
                        count,
                        #[inline(always)]
                        |done, address, length| {
                            for i in 0..length {
                                let byte = *base.offset(address + i as isize * stride);
                                *out.add(done + i) = f32::from_bits(byte.into());
                            }
                        },
                    );
                }
            }
        }
        Source { at: out, step: 1 }
    }
}

#[inline(always)]
unsafe fn fetch<S: Simd>(
    simd: S,
    walker: &Walker,
    base: *const f32,
    out: *mut f32,
    first: usize,
    count: usize,
) -> Source {
    // SAFETY: as in `Load::run`. Runs are written in order, so each repairs the last one's excess.
    unsafe {
        match (walker.run.stride as isize, walker.single_run(first, count)) {
            (1, Some(address)) => return Source { at: base.offset(address), step: 1 },
            (0, Some(address)) => return Source { at: base.offset(address), step: 0 },
            (1, _) => walker.walk(
                first,
                count,
                #[inline(always)]
                |done, address, length| {
                    copy_over(simd, base.offset(address), out.add(done), length)
                },
            ),
            (0, _) => walker.walk(
                first,
                count,
                #[inline(always)]
                |done, address, length| {
                    fill_over(simd, *base.offset(address), out.add(done), length)
                },
            ),
            (stride, _) => walker.walk(
                first,
                count,
                #[inline(always)]
                |done, address, length| {
                    // Volatile, so that it stays plain loads and not a gather instruction.
                    for i in 0..length {
                        *out.add(done + i) =
                            base.offset(address + i as isize * stride).read_volatile();
                    }
                },
            ),
        }
    }
    Source { at: out, step: 1 }
}

#[inline(always)]
unsafe fn indices<S: Simd>(
    simd: S,
    walker: &Walker,
    start: isize,
    out: *mut f32,
    first: usize,
    count: usize,
) {
    let stride = walker.run.stride as i32;
    let ramp = S::i32s::from_fn(simd, |lane| lane as i32) * stride;
    let advance = stride.wrapping_mul(lanes::<S>() as i32);
    walker.walk(
        first,
        count,
        #[inline(always)]
        |done, address, length| {
            let mut vector = ramp + (start + address) as i32;
            for at in (done..done + length).step_by(lanes::<S>()) {
                // SAFETY: as in `fetch`.
                unsafe { store::<S>(out.add(at), vector.bitcast()) };
                vector += advance;
            }
        },
    );
}

/// # Safety
/// `base` must be a buffer of `size` elements, at least one, and `addresses` and `out` cells for `count`.
#[inline(always)]
pub(super) unsafe fn gather<S: Simd>(
    simd: S,
    base: *const f32,
    bytes: bool,
    size: usize,
    addresses: Source,
    out: *mut f32,
    count: usize,
) {
    let ramp = S::u32s::from_fn(simd, |lane| lane as u32);
    // Rows from all over a data set would otherwise be waited for one after the other.
    let per_line = if bytes { 4 * LINE } else { LINE };
    if size >= FAR_ELEMENTS {
        for at in (0..count).step_by(per_line) {
            // SAFETY: the addresses are readable, and a prefetch may go anywhere.
            let address = unsafe { *addresses.at.add(at * addresses.step) }.to_bits() as usize;
            Ahead { at: base.wrapping_add(address * LINE / per_line), lines: 1, written: false }
                .prefetch();
        }
    }
    for at in (0..count).step_by(lanes::<S>()) {
        // SAFETY: addresses are clamped to the buffer, and cells have room for a whole vector.
        unsafe {
            let vector =
                load(simd, addresses.at.add(at * addresses.step)).to_bits().min(size as u32 - 1);
            let is_run = vector.simd_eq(ramp + vector[0]).all_true();
            let first = vector[0] as usize;
            let words = match (bytes, is_run) {
                (false, true) => load(simd, base.add(first)).to_bits(),
                (true, true) => {
                    let run = base.cast::<u8>().add(first).cast::<[u8; LINE]>().read();
                    S::u32s::from_fn(simd, |lane| run[lane].into())
                }
                (false, false) => {
                    S::u32s::from_fn(simd, |lane| (*base.add(vector[lane] as usize)).to_bits())
                }
                (true, false) => S::u32s::from_fn(simd, |lane| {
                    (*base.cast::<u8>().add(vector[lane] as usize)).into()
                }),
            };
            store::<S>(out.add(at), words.bitcast());
        }
    }
}
