//! Extents, strides and offsets as run-time data, so that one shader serves many shapes.

use smallvec::SmallVec;
use wgrad_core::plan::{Dim, Shift};

/// What a size stands for. Uses of one meaning share a size, and so the compiler shares their
/// arithmetic. Sizes that merely happen to be equal do not, or each coincidence would be a shader.
#[derive(PartialEq)]
pub(crate) enum Meaning {
    /// The two numbers that divide by this one.
    Multiplier(usize),
    Shift(usize),
    /// The weight of one of these digits.
    Weight(SmallVec<[Dim; 2]>, usize),
    /// The stride of a run-time offset.
    Stride(Shift),
    Offset(i64),
    /// An integer constant of the fused program.
    Constant(u32),
    /// One that has a single use, by its number.
    Unshared(usize),
}

/// The sizes of one shader.
#[derive(Default)]
pub(crate) struct Sizes(Vec<(Meaning, u32)>);

impl Sizes {
    /// The expression that gives `value` at run time.
    pub fn pass(&mut self, meaning: Meaning, value: u32) -> String {
        let known = self.0.iter().position(|(other, _)| *other == meaning);
        let number = known.unwrap_or_else(|| {
            self.0.push((meaning, value));
            self.0.len() - 1
        });
        debug_assert_eq!(self.0[number].1, value);
        format!("size{number}()")
    }

    /// The same for a size that nothing else uses.
    pub fn unshared(&mut self, value: u32) -> String {
        self.pass(Meaning::Unshared(self.0.len()), value)
    }

    /// The arguments with which the functions of `divide.wgsl` divide by `divisor`, at least 2.
    pub fn divisor(&mut self, divisor: usize) -> String {
        let (multiplier, shift) = reciprocal(divisor);
        let multiplier = self.pass(Meaning::Multiplier(divisor), multiplier);
        let shift = self.pass(Meaning::Shift(divisor), shift);
        format!("{multiplier}, {shift}")
    }

    /// The expression for `index / divisor`, where `index` is a `u32`.
    pub fn quotient(&mut self, index: &str, divisor: usize) -> String {
        if divisor == 1 {
            return index.to_owned();
        }
        format!("quotient({index}, {})", self.divisor(divisor))
    }

    /// The same for a quotient that nothing else uses.
    pub fn unshared_quotient(&mut self, index: &str, divisor: usize) -> String {
        if divisor == 1 {
            return index.to_owned();
        }
        let (multiplier, shift) = reciprocal(divisor);
        format!("quotient({index}, {}, {})", self.unshared(multiplier), self.unshared(shift))
    }

    pub fn into_values(self) -> Vec<u32> {
        self.0.into_iter().map(|(_, value)| value).collect()
    }
}

/// The multiplier and shift for which `n / divisor` is `(n * multiplier) >> 32 >> shift`.
///
/// Rounding the multiplier up adds less than `n / 2³¹ / divisor` to the quotient, which is too
/// little to reach the next whole number for any `n` up to 2³¹.
fn reciprocal(divisor: usize) -> (u32, u32) {
    let shift = (divisor - 1).ilog2();
    let multiplier = (1u64 << (32 + shift)).div_ceil(divisor as u64);
    (multiplier as u32, shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_multiply_and_a_shift_divide_exactly() {
        const LARGEST: u64 = 1 << 31;
        let near_powers = (2..=31).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
        for divisor in (2..5000).chain(near_powers).filter(|&divisor| divisor <= LARGEST) {
            let (multiplier, shift) = reciprocal(divisor as usize);
            // The error grows with `n`, and shows first just below a multiple.
            let last_multiple = LARGEST / divisor * divisor;
            for n in [0, divisor - 1, divisor, last_multiple - 1, last_multiple, LARGEST] {
                assert_eq!((n * u64::from(multiplier)) >> 32 >> shift, n / divisor, "by {divisor}");
            }
        }
    }
}
