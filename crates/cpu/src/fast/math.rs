//! Elementary functions on vectors, each within a few units in the last place.

use std::f32::consts::{FRAC_2_PI, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use fearless_simd::prelude::*;

use super::simd::Floats;

#[inline(always)]
fn constant<S: Simd>(like: Floats<S>, value: f32) -> Floats<S> {
    Floats::<S>::splat(like.token(), value)
}

/// The polynomial with these coefficients, lowest first.
#[inline(always)]
fn horner<S: Simd, const N: usize>(x: Floats<S>, coefficients: [f32; N]) -> Floats<S> {
    let mut sum = constant::<S>(x, coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[power]);
    }
    sum
}

#[inline(always)]
pub(super) fn max<S: Simd>(a: Floats<S>, b: Floats<S>) -> Floats<S> {
    (a.simd_gt(b) | a.is_nan()).select(a, b)
}

#[inline(always)]
pub(super) fn min<S: Simd>(a: Floats<S>, b: Floats<S>) -> Floats<S> {
    (a.simd_lt(b) | a.is_nan()).select(a, b)
}

/// `n` and a small `r` such that `x = n ln 2 + r`.
#[inline(always)]
fn in_powers_of_two<S: Simd>(x: Floats<S>) -> (Floats<S>, Floats<S>) {
    let twos = (x * LOG2_E).round_ties_even();
    (twos, twos.mul_add(2.121_944_4e-4, twos.mul_add(-355.0 / 512.0, x)))
}

#[inline(always)]
fn power_of_two<S: Simd>(exponent: Floats<S>) -> Floats<S> {
    ((exponent.to_int::<S::i32s>() + 127) << 23).bitcast()
}

/// For `|x|` up to half of `ln 2`.
#[inline(always)]
fn small_expm1<S: Simd>(x: Floats<S>) -> Floats<S> {
    x * horner::<S, 7>(
        x,
        [1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0],
    )
}

#[inline(always)]
pub(super) fn exp<S: Simd>(x: Floats<S>) -> Floats<S> {
    // Results below the normal range become zero: many processors are slow on subnormals.
    let underflows = x.simd_lt(-87.336_55);
    let x =
        underflows.select(constant::<S>(x, 0.0), x.simd_gt(89.0).select(constant::<S>(x, 89.0), x));
    let (twos, rest) = in_powers_of_two::<S>(x);
    let series = small_expm1::<S>(rest) + 1.0;
    // The largest power of two is out of range by itself, so the series takes part of it.
    let is_huge = twos.simd_gt(127.0);
    let series = is_huge.select(series + series, series);
    let twos = is_huge.select(twos - 1.0, twos);
    underflows.select(constant::<S>(x, 0.0), series * power_of_two::<S>(twos))
}

#[inline(always)]
pub(super) fn expm1<S: Simd>(x: Floats<S>) -> Floats<S> {
    x.abs().simd_lt(0.35).select(small_expm1::<S>(x), exp::<S>(x) - 1.0)
}

/// `m` near 1 and a whole `e` such that a positive, finite `x` is `m·2ᵉ`.
#[inline(always)]
fn mantissa_and_exponent<S: Simd>(x: Floats<S>) -> (Floats<S>, Floats<S>) {
    let subnormal = x.simd_lt(f32::MIN_POSITIVE);
    let bits: S::i32s = subnormal.select(x * 2f32.powi(24), x).bitcast();
    let exponent = (bits - std::f32::consts::FRAC_1_SQRT_2.to_bits().cast_signed()) >> 23;
    let mantissa: Floats<S> = (bits - (exponent << 23)).bitcast();
    let exponent: Floats<S> = exponent.to_float();
    (mantissa, subnormal.select(exponent - 24.0, exponent))
}

#[inline(always)]
pub(super) fn log<S: Simd>(x: Floats<S>) -> Floats<S> {
    let (mantissa, exponent) = mantissa_and_exponent::<S>(x);
    // log m = 2 atanh((m - 1) / (m + 1)).
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let series = s * horner::<S, 5>(s * s, [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let ordinary = exponent.mul_add(LN_2, series);
    let outside =
        x.simd_eq(0.0).select(constant::<S>(x, f32::NEG_INFINITY), constant::<S>(x, f32::NAN));
    x.simd_gt(0.0).select(x.simd_lt(f32::INFINITY).select(ordinary, x), outside)
}

#[inline(always)]
pub(super) fn log1p<S: Simd>(x: Floats<S>) -> Floats<S> {
    // The second term makes up for the rounding of the sum.
    let sum = x + 1.0;
    let lost = x.abs().simd_lt(1.0).select((x - (sum - 1.0)) / sum, constant::<S>(x, 0.0));
    log::<S>(sum) + lost
}

/// π/2 as a sum, whose first parts have so few bits that their multiples are exact (Cody and Waite).
const HALF_PI: [f32; 3] = [201.0 / 128.0, 4.837_513e-4, 7.549_79e-8];
/// Above this, those parts no longer leave an accurate remainder.
const FAR_ANGLE: f32 = 8192.0;

/// `sin(x + quarters π/2)`.
#[inline(always)]
pub(super) fn shifted_sine<S: Simd>(x: Floats<S>, quarters: i32) -> Floats<S> {
    if x.abs().simd_gt(FAR_ANGLE).any_true() {
        let far = Floats::<S>::from_fn(x.token(), |lane| {
            if quarters == 0 { x[lane].sin() } else { x[lane].cos() }
        });
        return x.abs().simd_gt(FAR_ANGLE).select(far, near_sine::<S>(x, quarters));
    }
    near_sine::<S>(x, quarters)
}

#[inline(always)]
fn near_sine<S: Simd>(x: Floats<S>, quarters: i32) -> Floats<S> {
    let turns = (x * FRAC_2_PI).round_ties_even();
    let [high, middle, low] = HALF_PI;
    let r = turns.mul_add(-low, turns.mul_add(-middle, turns.mul_add(-high, x)));
    let sine =
        r * horner::<S, 5>(r * r, [1.0, -1.0 / 6.0, 1.0 / 120.0, -1.0 / 5040.0, 1.0 / 362_880.0]);
    let cosine = horner::<S, 6>(
        r * r,
        [1.0, -1.0 / 2.0, 1.0 / 24.0, -1.0 / 720.0, 1.0 / 40320.0, -1.0 / 3_628_800.0],
    );
    let quadrant = turns.to_int::<S::i32s>() + quarters;
    let size = (quadrant & 1).simd_eq(0).select(sine, cosine);
    (quadrant & 2).simd_eq(0).select(size, -size)
}

#[inline(always)]
pub(super) fn tanh<S: Simd>(x: Floats<S>) -> Floats<S> {
    // With g = exp(2|x|) - 1, it is g / (g + 2), which loses nothing near zero.
    let doubled = x.abs() * 2.0;
    let (twos, rest) =
        in_powers_of_two::<S>(doubled.simd_gt(20.0).select(constant::<S>(x, 20.0), doubled));
    let power = power_of_two::<S>(twos);
    let grown = power.mul_add(small_expm1::<S>(rest), power - 1.0);
    (grown / (grown + 2.0)).copysign(x)
}

#[inline(always)]
pub(super) fn erf<S: Simd>(x: Floats<S>) -> Floats<S> {
    // A minimax fit of the relative error up to 3.92, from where the result rounds to 1.
    let size = x.abs();
    let square = x * x;
    let above =
        [FRAC_2_SQRT_PI, 0.190_407_29, 0.052_748_837, 3.765_653_6e-3, 2.848_838e-4, 2.050_084e-6];
    let below = [1.0, 0.502_076_8, 0.114_109_46, 0.014_969_289, 1.162_544_8e-3, 3.809_173_7e-5];
    let ratio = size * horner::<S, 6>(square, above) / horner::<S, 6>(square, below);
    (size.simd_ge(3.92) | ratio.simd_gt(1.0)).select(constant::<S>(x, 1.0), ratio).copysign(x)
}

/// `(mantissa·2^exponent)^y`, to 2⁻³⁶ or so. Rounded to f32, it is exact wherever it can be.
#[inline(always)]
fn wide_pow<S: Simd>(mantissa: S::f64s, exponent: S::f64s, y: S::f64s) -> S::f64s {
    let splat = |value: f64| S::f64s::splat(y.token(), value);
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let mut atanh = splat(0.0);
    for power in (0..8).rev() {
        atanh = atanh.mul_add(s * s, 1.0 / f64::from(2 * power + 1));
    }
    // Past these limits the result is 0 or ∞ in f32 anyway.
    let twos = y * (s * atanh).mul_add(2.0 * std::f64::consts::LOG2_E, exponent);
    let twos = twos.max(splat(-200.0)).min(splat(200.0));
    let whole = twos.round_ties_even();
    let rest = (twos - whole) * std::f64::consts::LN_2;
    let mut series = splat(0.0);
    for factorial in [362_880.0, 40320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = series.mul_add(rest, 1.0 / factorial);
    }
    // Adding 2⁵² leaves the biased exponent in the lowest bits.
    let biased: S::u64s = (whole + (2f64.powi(52) + 1023.0)).bitcast();
    let scale: S::f64s = (biased << 52).bitcast();
    series * scale
}

/// `x` to the power `y`, where `x` has no sign.
#[inline(always)]
fn unsigned_pow<S: Simd>(x: Floats<S>, y: Floats<S>) -> Floats<S> {
    let (mantissa, exponent) = mantissa_and_exponent::<S>(x);
    // The logarithms of 0 and ∞ are all exponent.
    let exponent = x.simd_eq(0.0).select(constant::<S>(x, f32::NEG_INFINITY), exponent);
    let exponent = x.simd_eq(f32::INFINITY).select(x, exponent);
    let mantissa = mantissa.widen();
    let exponent = exponent.widen();
    let wide_y = y.widen();
    let low = wide_pow::<S>(mantissa.0, exponent.0, wide_y.0);
    let high = wide_pow::<S>(mantissa.1, exponent.1, wide_y.1);
    (x.is_nan() | y.is_nan()).select(constant::<S>(x, f32::NAN), low.narrow(high))
}

#[inline(always)]
pub(super) fn pow<S: Simd>(x: Floats<S>, y: Floats<S>) -> Floats<S> {
    let one = constant::<S>(x, 1.0);
    let size = (x.abs().simd_eq(1.0) & !y.is_nan()).select(one, unsigned_pow::<S>(x.abs(), y));
    let whole = y.floor().simd_eq(y);
    let odd = whole & ((y * 0.5).floor() * 2.0).simd_lt(y);
    let real = (x.simd_lt(0.0) & x.is_finite() & !whole)
        .select(constant::<S>(x, f32::NAN), odd.select(size.copysign(x), size));
    (y.simd_eq(0.0) | x.simd_eq(1.0)).select(one, real)
}
