//! Vector loads, stores and copies through raw pointers.
//!
//! Everything generic over `Simd` is inlined into its caller, to get the caller's target features.

use fearless_simd::prelude::*;

pub(super) type Floats<S> = <S as Simd>::f32s;

#[inline(always)]
pub(super) fn lanes<S: Simd>() -> usize {
    Floats::<S>::LEN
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

/// Asks for the cache line at any address, valid or not.
#[inline(always)]
pub(super) fn prefetch(_address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast())
    };
}

/// Writes `value` to `count` elements, and up to a vector more.
///
/// # Safety
/// That much must be writable.
#[inline(always)]
pub(super) unsafe fn fill_over<S: Simd>(simd: S, value: f32, to: *mut f32, count: usize) {
    let (vector, mut done) = (Floats::<S>::splat(simd, value), 0);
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
    let (side, mut square) = (lanes::<S>(), [Floats::<S>::splat(simd, 0.0); WIDEST]);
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
