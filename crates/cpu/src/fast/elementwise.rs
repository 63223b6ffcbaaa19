//! The vector loop of each elementwise step.

use fearless_simd::prelude::*;
use wgrad_core::plan::{Binary, MIX_FACTORS, MIX_SHIFTS, Unary};

use super::math;
use super::simd::{Floats, lanes, load, store};

pub(super) const UNROLL: usize = 4;

/// Where a register's elements are.
#[derive(Clone, Copy)]
pub(super) struct Source {
    pub at: *const f32,
    /// 1, or 0 if all elements are the same. Then one unrolled iteration's worth is stored.
    pub step: usize,
}

/// An operation and whether its operands are floats.
#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Unary(Unary, bool),
    Binary(Binary, bool),
    Select,
    /// `a * b + c`.
    MulAdd,
    /// `a * b + c * d`.
    Blend,
    /// `a * b + c * c * d`.
    BlendSquare,
    /// `a / (sqrt(b) + c)`.
    OverRoot,
    /// `(erf(a * b) + c) * d`.
    ScaledErf,
    /// `c - a * b`.
    MulSubFrom,
    /// `if a OP b { c } else { d }`.
    Choose(Binary, bool),
}

#[inline(always)]
unsafe fn each<S: Simd, const N: usize>(
    simd: S,
    out: *mut f32,
    sources: impl Fn(usize) -> Source,
    count: usize,
    f: impl Fn([Floats<S>; N]) -> Floats<S>,
) {
    let mut sources: [Source; N] = std::array::from_fn(sources);
    let width = UNROLL * lanes::<S>();
    let mut done = 0;
    while done < count {
        // SAFETY: by the promise of `apply`'s caller.
        unsafe {
            let mut results = [Floats::<S>::splat(simd, 0.0); UNROLL];
            for (part, result) in results.iter_mut().enumerate() {
                let mut operands = [*result; N];
                for i in 0..N {
                    operands[i] = load(simd, sources[i].at.add(part * lanes::<S>()));
                }
                *result = f(operands);
            }
            // An array's own iterator is not always inlined in time, and then goes through memory.
            for (part, &result) in results.iter().enumerate() {
                store::<S>(out.add(done + part * lanes::<S>()), result);
            }
        }
        for source in &mut sources {
            source.at = source.at.wrapping_add(source.step * width);
        }
        done += width;
    }
}

#[inline(always)]
pub(super) fn int<S: Simd>(x: Floats<S>) -> S::i32s {
    x.bitcast()
}

#[inline(always)]
fn flag<S: Simd>(mask: S::mask32s) -> Floats<S> {
    mask.select(S::i32s::splat(mask.token(), 1), S::i32s::splat(mask.token(), 0)).bitcast()
}

#[inline(always)]
fn hash<S: Simd>(x: S::u32s) -> S::u32s {
    let x = (x ^ (x >> MIX_SHIFTS[0])) * MIX_FACTORS[0];
    let x = (x ^ (x >> MIX_SHIFTS[1])) * MIX_FACTORS[1];
    x ^ (x >> MIX_SHIFTS[2])
}

#[inline(always)]
fn sort_key<S: Simd>(x: Floats<S>) -> S::i32s {
    let size = int::<S>(x) & i32::MAX;
    x.is_nan()
        .select(S::i32s::splat(x.token(), i32::MAX), int::<S>(x).simd_lt(0).select(-size, size))
}

/// Computes `count` elements, rounded up to a whole iteration of the unrolled loop.
///
/// # Safety
/// That many must be writable at `out`, and readable at each source that the operation takes.
#[inline(always)]
pub(super) unsafe fn apply<S: Simd>(
    simd: S,
    operation: Operation,
    out: *mut f32,
    sources: impl Fn(usize) -> Source,
    count: usize,
) {
    use {Binary as B, Operation as O, Unary as U};
    macro_rules! each {
        (|$($operand:ident),*| $result:expr) => {
            // SAFETY: by the caller's promise.
            unsafe { each(simd, out, sources, count, #[inline(always)] |[$($operand),*]| $result.bitcast()) }
        };
    }
    macro_rules! ints {
        (|$($operand:ident),*| $result:expr) => {
            each!(|$($operand),*| { $(let $operand = int::<S>($operand);)* $result })
        };
    }
    match operation {
        O::Unary(U::Neg, false) => ints!(|x| -x),
        O::Unary(U::Abs, false) => ints!(|x| x.abs()),
        O::Unary(U::Neg, _) => each!(|x| -x),
        O::Unary(U::Abs, _) => each!(|x| x.abs()),
        O::Unary(U::Exp, _) => each!(|x| math::exp::<S>(x)),
        O::Unary(U::Expm1, _) => each!(|x| math::expm1::<S>(x)),
        O::Unary(U::Log, _) => each!(|x| math::log::<S>(x)),
        O::Unary(U::Log1p, _) => each!(|x| math::log1p::<S>(x)),
        O::Unary(U::Sqrt, _) => each!(|x| x.sqrt()),
        O::Unary(op @ (U::Sin | U::Cos), _) => {
            each!(|x| math::shifted_sine::<S>(x, (op == U::Cos).into()))
        }
        O::Unary(U::Tanh, _) => each!(|x| math::tanh::<S>(x)),
        O::Unary(U::Erf, _) => each!(|x| math::erf::<S>(x)),
        O::Unary(U::Floor, _) => each!(|x| x.floor()),
        O::Unary(U::Round, _) => each!(|x| x.round_ties_even()),
        O::Unary(U::IsNan, _) => each!(|x| flag::<S>(x.is_nan())),
        O::Unary(U::ToFloat, _) => ints!(|x| x.to_float::<Floats<S>>()),
        O::Unary(U::ToInt, _) => each!(|x| x.to_int_precise::<S::i32s>()),
        O::Unary(U::SortKey, _) => each!(|x| sort_key::<S>(x)),
        O::Binary(B::Add, true) => each!(|a, b| a + b),
        O::Binary(B::Sub, true) => each!(|a, b| a - b),
        O::Binary(B::Mul, true) => each!(|a, b| a * b),
        O::Binary(B::Div, true) => each!(|a, b| a / b),
        O::Binary(B::Max, true) => each!(|a, b| math::max::<S>(a, b)),
        O::Binary(B::Min, true) => each!(|a, b| math::min::<S>(a, b)),
        O::Binary(B::Eq, true) => each!(|a, b| flag::<S>(a.simd_eq(b))),
        O::Binary(B::Ne, true) => each!(|a, b| flag::<S>(a.simd_ne(b))),
        O::Binary(B::Lt, true) => each!(|a, b| flag::<S>(a.simd_lt(b))),
        O::Binary(B::Le, true) => each!(|a, b| flag::<S>(a.simd_le(b))),
        O::Binary(B::Pow, _) => each!(|a, b| math::pow::<S>(a, b)),
        O::Binary(B::Add, _) => ints!(|a, b| a + b),
        O::Binary(B::Sub, _) => ints!(|a, b| a - b),
        O::Binary(B::Mul, _) => ints!(|a, b| a * b),
        O::Binary(B::Div, _) => ints!(|a, b| S::i32s::from_fn(simd, |lane| (f64::from(a[lane])
            / f64::from(b[lane]))
            as i32)),
        O::Binary(B::Max, _) => ints!(|a, b| a.max(b)),
        O::Binary(B::Min, _) => ints!(|a, b| a.min(b)),
        O::Binary(B::Eq, _) => ints!(|a, b| flag::<S>(a.simd_eq(b))),
        O::Binary(B::Ne, _) => ints!(|a, b| flag::<S>(a.simd_ne(b))),
        O::Binary(B::Lt, _) => ints!(|a, b| flag::<S>(a.simd_lt(b))),
        O::Binary(B::Le, _) => ints!(|a, b| flag::<S>(a.simd_le(b))),
        O::Binary(B::And, _) => ints!(|a, b| a & b),
        O::Binary(B::Or, _) => ints!(|a, b| a | b),
        O::Binary(B::Xor, _) => ints!(|a, b| a ^ b),
        O::Binary(B::Shr, _) => each!(|a, b| a.to_bits() >> (b.to_bits() & 31)),
        O::Binary(B::Mix, _) => each!(|a, b| hash::<S>(a.to_bits() ^ b.to_bits())),
        O::Select => each!(|condition, yes, no| int::<S>(condition).simd_eq(0).select(no, yes)),
        O::MulAdd => each!(|a, b, c| a.mul_add(b, c)),
        O::Blend => each!(|a, b, c, d| a.mul_add(b, c * d)),
        O::BlendSquare => each!(|a, b, c, d| a.mul_add(b, c * c * d)),
        O::OverRoot => each!(|a, b, c| a / (b.sqrt() + c)),
        O::ScaledErf => each!(|a, b, c, d| (math::erf::<S>(a * b) + c) * d),
        O::MulSubFrom => each!(|a, b, c| (-a).mul_add(b, c)),
        O::Choose(B::Lt, true) => each!(|a, b, yes, no| a.simd_lt(b).select(yes, no)),
        O::Choose(B::Le, true) => each!(|a, b, yes, no| a.simd_le(b).select(yes, no)),
        O::Choose(_, true) => each!(|a, b, yes, no| a.simd_eq(b).select(yes, no)),
        O::Choose(B::Lt, _) => {
            each!(|a, b, yes, no| int::<S>(a).simd_lt(int::<S>(b)).select(yes, no))
        }
        O::Choose(B::Le, _) => {
            each!(|a, b, yes, no| int::<S>(a).simd_le(int::<S>(b)).select(yes, no))
        }
        O::Choose(_, _) => each!(|a, b, yes, no| int::<S>(a).simd_eq(int::<S>(b)).select(yes, no)),
    }
}
