//! Vector loads, stores and copies through raw pointers.
//!
//! Everything generic over `Simd` is inlined into its caller, to get the caller's target features.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};

pub(super) type Floats<S> = <S as Simd>::f32s;

#[inline(always)]
pub(super) fn lanes<S: Simd>() -> usize {
    Floats::<S>::LEN
}

/// A processor's vector registers.
#[derive(Clone, Copy)]
pub(super) struct Registers {
    pub lanes: usize,
    pub count: usize,
}

impl Registers {
    pub fn of(level: Level) -> Self {
        fn lanes_of<S: Simd>(_: S) -> usize {
            lanes::<S>()
        }
        let lanes = dispatch!(level, simd => lanes_of(simd));
        Self { lanes, count: if lanes == 16 || cfg!(target_arch = "aarch64") { 32 } else { 16 } }
    }
}

/// # Safety
/// A whole vector at `from` must be readable.
#[inline(always)]
pub(super) unsafe fn load<S: Simd>(simd: S, from: *const f32) -> Floats<S> {
    // SAFETY: by the caller's promise.
    Floats::<S>::from_slice(simd, unsafe { std::slice::from_raw_parts(from, lanes::<S>()) })
}

/// # Safety
/// A whole vector at `to` must be writable.
#[inline(always)]
pub(super) unsafe fn store<S: Simd>(to: *mut f32, vector: Floats<S>) {
    // SAFETY: by the caller's promise.
    vector.store_slice(unsafe { std::slice::from_raw_parts_mut(to, lanes::<S>()) });
}

/// Writes no more than the first `count` lanes.
///
/// # Safety
/// Those must be writable at `to`.
#[inline(always)]
pub(super) unsafe fn store_some<S: Simd>(to: *mut f32, vector: Floats<S>, count: usize) {
    // SAFETY: by the caller's promise.
    unsafe {
        if count >= lanes::<S>() {
            store::<S>(to, vector)
        } else {
            to.copy_from_nonoverlapping(vector.as_slice().as_ptr(), count)
        }
    }
}

/// Copies `count` elements, which are at least one, and up to a vector more.
///
/// # Safety
/// That much must be readable and writable.
#[inline(always)]
pub(super) unsafe fn copy_over<S: Simd>(simd: S, from: *const f32, to: *mut f32, count: usize) {
    let mut done = 0;
    loop {
        // SAFETY: by the caller's promise.
        unsafe { store::<S>(to.add(done), load(simd, from.add(done))) };
        done += lanes::<S>();
        if done >= count {
            return;
        }
        stay_a_loop();
    }
}

/// Keeps the optimiser from turning a short copy loop into a call to `memcpy`.
#[inline(always)]
fn stay_a_loop() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
}

/// The elements in a cache line.
pub(super) const LINE: usize = 16;

/// Consecutive cache lines that will be needed soon. Their addresses need not be valid.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    pub at: *const f32,
    pub lines: u32,
    /// Whether they will be written, so that other cores must give up their copies.
    pub written: bool,
}

impl Ahead {
    /// The most lines that are asked for at once without a stall.
    const BURST: u32 = 8;

    /// The same lines, in short bursts.
    #[inline(always)]
    pub fn bursts(self) -> impl Iterator<Item = Self> {
        (0..self.lines.div_ceil(Self::BURST)).map(move |number| Self {
            at: self.at.wrapping_add((number * Self::BURST) as usize * LINE),
            lines: Self::BURST.min(self.lines - number * Self::BURST),
            ..self
        })
    }

    #[inline(always)]
    pub fn prefetch(self) {
        #[cfg(target_arch = "x86_64")]
        for at in (0..self.lines as usize).map(|line| self.at.addr().wrapping_add(4 * LINE * line))
        {
            use std::arch::asm;
            // SAFETY: a prefetch never faults, and an x86-64 processor that lacks one ignores it.
            unsafe {
                if self.written {
                    asm!("prefetchw [{}]", in(reg) at, options(nomem, nostack, preserves_flags));
                } else {
                    asm!("prefetcht1 [{}]", in(reg) at, options(nomem, nostack, preserves_flags));
                }
            }
        }
    }
}

/// Writes `value` to `count` elements, and up to a vector more.
///
/// # Safety
/// That much must be writable.
#[inline(always)]
pub(super) unsafe fn fill_over<S: Simd>(simd: S, value: f32, to: *mut f32, count: usize) {
    let vector = Floats::<S>::splat(simd, value);
    let mut done = 0;
    loop {
        // SAFETY: by the caller's promise.
        unsafe { store::<S>(to.add(done), vector) };
        done += lanes::<S>();
        if done >= count {
            return;
        }
        stay_a_loop();
    }
}

/// Transposes a square of vectors: vector `i` is read at `row(i)`, and the first `keep` of the
/// result are written `stride` apart.
///
/// # Safety
/// Those vectors must be readable and writable.
#[inline(always)]
pub(super) unsafe fn transpose<S: Simd>(
    simd: S,
    row: impl Fn(usize) -> *const f32,
    to: *mut f32,
    stride: usize,
    keep: usize,
) {
    const WIDEST: usize = 16;
    let side = lanes::<S>();
    let mut square = [Floats::<S>::splat(simd, 0.0); WIDEST];
    for (i, vector) in square.iter_mut().enumerate().take(side) {
        // SAFETY: by the caller's promise.
        *vector = unsafe { load(simd, row(i)) };
    }
    // A perfect shuffle, done log₂(side) times, is a transposition.
    for _ in 0..side.ilog2() {
        let before = square;
        for i in 0..side / 2 {
            (square[2 * i], square[2 * i + 1]) = before[i].interleave(before[i + side / 2]);
        }
    }
    for (i, &vector) in square.iter().enumerate().take(side) {
        if i < keep {
            // SAFETY: by the caller's promise.
            unsafe { store::<S>(to.add(i * stride), vector) };
        }
    }
}
