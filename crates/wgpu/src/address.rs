//! Prints patterns as WGSL expressions, and tells which of them keep vectors whole.

use wgrad_core::plan::{Dim, Pattern};

use crate::shader::Shader;
use crate::sizes::Meaning;

/// How the digits of a pattern are printed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Digits {
    /// Extents and strides are run-time data.
    Dynamic,
    /// The same, of an index that has a value for each lane.
    DynamicLanes,
    /// The extents belong to a layer and not to its input, so they are constants.
    ConstantExtents,
    /// So do the strides.
    Constant,
}

impl Shader {
    /// The expression for `pattern` of `index`. Negative terms wrap.
    pub fn address(&mut self, pattern: &Pattern, index: &str, digits: Digits) -> String {
        let mut terms = Vec::new();
        for (position, (place, weight)) in places_and_weights(&pattern.dims).enumerate() {
            if weight != 0 {
                let quotient = self.quotient(index, place, digits);
                terms.push(format!(
                    "{quotient} * {}",
                    self.weight(pattern, position, weight, digits)
                ));
            }
        }
        terms.extend(self.shifts(pattern));
        if pattern.offset != 0 {
            terms.push(self.sizes.pass(Meaning::Offset(pattern.offset), pattern.offset as u32));
        }
        if terms.is_empty() {
            return "(0u + p.zero)".into();
        }
        format!("({})", terms.join(" + "))
    }

    /// The same for the depth of a matrix product, where a single step is no special case.
    pub fn depth_address(&mut self, pattern: &Pattern, index: &str, digits: Digits) -> String {
        let stride = pattern.last().stride;
        if digits == Digits::Dynamic && pattern.dims.len() <= 1 && stride != 1 {
            return format!("({index} * {})", self.sizes.unshared(stride as u32));
        }
        self.address(pattern, index, digits)
    }

    /// The digits alone, in a form that serves every pattern of up to `digits` of them. It has more
    /// arithmetic, so it is for addresses that a thread computes only once.
    pub fn general_address(&mut self, pattern: &Pattern, index: &str, digits: usize) -> String {
        let mut parts: Vec<_> = places_and_weights(&pattern.dims).collect();
        // A digit of weight zero may have any place.
        while parts.len() < digits {
            parts.push((parts.len() + 1, 0));
        }
        let mut terms = Vec::new();
        for (place, weight) in parts {
            let quotient = self.sizes.unshared_quotient(index, place);
            terms.push(format!("{quotient} * {}", self.sizes.unshared(weight as u32)));
        }
        format!("({})", terms.join(" + "))
    }

    /// The offsets alone, in a form that serves any fixed one.
    pub fn general_offset(&mut self, pattern: &Pattern) -> String {
        let mut terms = self.shifts(pattern);
        terms.push(self.sizes.unshared(pattern.offset as u32));
        terms.join(" + ")
    }

    /// The expression for the stride of `pattern`'s innermost digit.
    pub fn last_stride(&mut self, pattern: &Pattern) -> String {
        self.weight(pattern, 0, pattern.last().stride, Digits::Dynamic)
    }

    fn shifts(&mut self, pattern: &Pattern) -> Vec<String> {
        let mut terms = Vec::new();
        for &shift in &pattern.shifts {
            let stride = self.sizes.pass(Meaning::Stride(shift), shift.dim.stride as u32);
            terms.push(format!("{} * {stride}", self.scalar(shift.scalar)));
        }
        terms
    }

    fn quotient(&mut self, index: &str, divisor: usize, digits: Digits) -> String {
        match digits {
            _ if divisor == 1 => index.to_owned(),
            Digits::Dynamic => self.sizes.quotient(index, divisor),
            Digits::DynamicLanes => format!("quotients({index}, {})", self.sizes.divisor(divisor)),
            Digits::ConstantExtents | Digits::Constant => format!("({index} / {divisor}u)"),
        }
    }

    fn weight(
        &mut self,
        pattern: &Pattern,
        position: usize,
        weight: i64,
        digits: Digits,
    ) -> String {
        if weight == 1 || digits == Digits::Constant {
            return format!("{}u", weight as u32);
        }
        self.sizes.pass(Meaning::Weight(pattern.dims.clone(), position), weight as u32)
    }
}

/// From the innermost digit: an address is the sum of `index / place * weight`.
///
/// That needs no remainders. A digit is its quotient less `extent` times the next quotient, so the
/// next one's weight takes that part.
fn places_and_weights(dims: &[Dim]) -> impl Iterator<Item = (usize, i64)> {
    let mut place = 1;
    let mut carried = 0;
    dims.iter().rev().map(move |dim| {
        let part = (place, dim.stride.wrapping_sub(carried));
        place *= dim.extent;
        carried = dim.stride.wrapping_mul(dim.extent as i64);
        part
    })
}

/// Whether all of `pattern`'s results, but for its `skipped` innermost digits, are multiples of 4.
pub(crate) fn is_aligned(pattern: &Pattern, skipped: usize) -> bool {
    let dims = pattern
        .dims
        .iter()
        .rev()
        .skip(skipped)
        .chain(pattern.shifts.iter().map(|shift| &shift.dim));
    dims.map(|dim| dim.stride).chain([pattern.offset]).all(|step| step % 4 == 0)
}

/// Whether `pattern` maps each aligned four indices to an aligned four.
pub(crate) fn keeps_fours(pattern: &Pattern) -> bool {
    pattern.last().stride == 1 && pattern.last().extent.is_multiple_of(4) && is_aligned(pattern, 1)
}
