//! The vector loops of reductions.

use fearless_simd::prelude::*;
use wgrad_core::plan::Binary;

use super::elementwise::{Source, UNROLL, int};
use super::math;
use super::simd::{Floats, lanes, load, store};

/// The fold of a reduction, on vectors.
#[inline(always)]
fn combine<S: Simd>(op: Binary, float: bool, a: Floats<S>, b: Floats<S>) -> Floats<S> {
    match (op, float) {
        (Binary::Max, true) => math::max::<S>(a, b),
        (Binary::Min, true) => math::min::<S>(a, b),
        (_, true) => a + b,
        (Binary::Max, false) => int::<S>(a).max(int::<S>(b)).bitcast(),
        (Binary::Min, false) => int::<S>(a).min(int::<S>(b)).bitcast(),
        (_, false) => (int::<S>(a) + int::<S>(b)).bitcast(),
    }
}

/// One reduction: its fold, and whether it is of floats.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Fold(pub Binary, pub bool);

impl Fold {
    pub const SUM: Self = Self(Binary::Add, true);

    pub fn identity(self) -> f32 {
        match self {
            Self(Binary::Max, true) => f32::NEG_INFINITY,
            Self(Binary::Min, true) => f32::INFINITY,
            Self(Binary::Max, false) => f32::from_bits(i32::MIN.cast_unsigned()),
            Self(Binary::Min, false) => f32::from_bits(i32::MAX.cast_unsigned()),
            _ => 0.0,
        }
    }

    /// The vector at `from`, with the identity in all but its first `count` lanes.
    #[inline(always)]
    unsafe fn partial<S: Simd>(self, simd: S, from: *const f32, count: usize) -> Floats<S> {
        let present = S::i32s::from_fn(simd, |lane| lane as i32).simd_lt(count as i32);
        // SAFETY: a register's cell holds whole vectors, so one at `from` is readable.
        present.select(unsafe { load(simd, from) }, Floats::<S>::splat(simd, self.identity()))
    }

    /// Folds `count` terms into as many sums. Later sums keep their values.
    ///
    /// # Safety
    /// Both must have room for `count` elements rounded up to a vector.
    #[inline(always)]
    pub unsafe fn accumulate<S: Simd>(self, simd: S, sums: *mut f32, terms: Source, count: usize) {
        // SAFETY: by the caller's promise. The usual fold gets a loop without a branch.
        unsafe {
            if self == Self::SUM {
                Self::SUM.accumulate_as(simd, sums, terms, count)
            } else {
                self.accumulate_as(simd, sums, terms, count)
            }
        }
    }

    #[inline(always)]
    unsafe fn accumulate_as<S: Simd>(self, simd: S, sums: *mut f32, terms: Source, count: usize) {
        let whole = count / lanes::<S>() * lanes::<S>();
        // SAFETY: by the caller's promise.
        unsafe {
            for at in (0..whole).step_by(lanes::<S>()) {
                store::<S>(
                    sums.add(at),
                    combine::<S>(
                        self.0,
                        self.1,
                        load(simd, sums.add(at)),
                        load(simd, terms.at.add(at * terms.step)),
                    ),
                );
            }
            if whole < count {
                let rest = self.partial(simd, terms.at.add(whole * terms.step), count - whole);
                store::<S>(
                    sums.add(whole),
                    combine::<S>(self.0, self.1, load(simd, sums.add(whole)), rest),
                );
            }
        }
    }

    /// Folds `count` terms into one.
    ///
    /// # Safety
    /// `count` elements, rounded up to a vector, must be readable.
    #[inline(always)]
    pub unsafe fn total<S: Simd>(self, simd: S, terms: Source, count: usize) -> f32 {
        // SAFETY: by the caller's promise. The usual folds get loops without a branch.
        unsafe {
            match self {
                Self(Binary::Add, true) => Self::SUM.total_as(simd, terms, count),
                Self(Binary::Max, true) => Self(Binary::Max, true).total_as(simd, terms, count),
                _ => self.total_as(simd, terms, count),
            }
        }
    }

    #[inline(always)]
    unsafe fn total_as<S: Simd>(self, simd: S, terms: Source, count: usize) -> f32 {
        let Self(op, float) = self;
        let mut done = 0;
        let mut sums = [Floats::<S>::splat(simd, self.identity()); UNROLL];
        // SAFETY: by the caller's promise.
        unsafe {
            while done + UNROLL * lanes::<S>() <= count {
                for sum in &mut sums {
                    *sum =
                        combine::<S>(op, float, *sum, load(simd, terms.at.add(done * terms.step)));
                    done += lanes::<S>();
                }
            }
            if done > 0 {
                sums[0] = combine::<S>(
                    op,
                    float,
                    combine::<S>(op, float, sums[0], sums[1]),
                    combine::<S>(op, float, sums[2], sums[3]),
                );
            }
            while done < count {
                sums[0] = combine::<S>(
                    op,
                    float,
                    sums[0],
                    self.partial(simd, terms.at.add(done * terms.step), count - done),
                );
                done += lanes::<S>();
            }
        }
        let sum = sums[0];
        let from_int = |x: i32| f32::from_bits(x.cast_unsigned());
        match (op, float) {
            (Binary::Add, true) => sum.reduce_sum(),
            (_, true) if sum.is_nan().any_true() => f32::NAN,
            (Binary::Max, true) => sum.reduce_max(),
            (_, true) => sum.reduce_min(),
            (Binary::Add, false) => from_int(int::<S>(sum).reduce_sum()),
            (Binary::Max, false) => from_int(int::<S>(sum).reduce_max()),
            (_, false) => from_int(int::<S>(sum).reduce_min()),
        }
    }
}
