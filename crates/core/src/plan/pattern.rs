//! Strided index maps: the one form of every view, layout and memory access.

use smallvec::{SmallVec, smallvec};

use crate::shape::{self, Shape};

/// One digit of a flat index, and what a step along it adds to the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dim {
    /// The digit's base.
    pub extent: usize,
    /// Its weight in the result: 0 broadcasts, and a negative one flips.
    pub stride: i64,
}

/// An offset that is only known at run time, such as the start of a slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shift {
    /// Which of the run's scalar arguments holds it.
    pub scalar: usize,
    /// The scalar is below `dim.extent`, and is multiplied by `dim.stride`.
    pub dim: Dim,
}

/// Maps a flat index to another: split it into digits, weigh them, and add an offset.
///
/// Patterns are kept with as few digits as possible, so equal maps compare equal.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Pattern {
    /// The digits, outermost first.
    pub dims: SmallVec<[Dim; 2]>,
    /// The fixed offset.
    pub offset: i64,
    /// The run-time offsets.
    pub shifts: Vec<Shift>,
}

impl Clone for Pattern {
    /// The derived one copies digit by digit, which was a tenth of building a plan.
    fn clone(&self) -> Self {
        Self {
            dims: SmallVec::from_slice(&self.dims),
            offset: self.offset,
            shifts: self.shifts.clone(),
        }
    }
}

impl Pattern {
    /// The pattern with these `(extent, stride)` digits.
    pub fn new(dims: impl IntoIterator<Item = (usize, i64)>) -> Self {
        let mut pattern = Self::default();
        dims.into_iter().for_each(|(extent, stride)| pattern.push(Dim { extent, stride }));
        pattern
    }

    /// Maps each index below `count` to itself.
    pub fn identity(count: usize) -> Self {
        Self::new([(count, 1)])
    }

    /// From the indices of `shape` permuted by `order` to those of `shape`.
    pub fn permutation(shape: &[usize], order: &[usize]) -> Self {
        let strides = shape::row_major(shape);
        Self::new(order.iter().map(|&axis| (shape[axis], strides[axis])))
    }

    /// From the indices of `to` to those of `from`, which broadcasts to it.
    pub fn broadcast(from: &[usize], to: &[usize]) -> Self {
        let strides = shape::row_major(from);
        let added = to.len() - from.len();
        Self::new(to.iter().enumerate().map(|(axis, &extent)| match axis.checked_sub(added) {
            Some(axis) if from[axis] != 1 => (extent, strides[axis]),
            _ => (extent, 0),
        }))
    }

    /// The same digits, moved by `offset`.
    pub fn moved(mut self, offset: i64) -> Self {
        self.offset += offset;
        self
    }

    #[inline]
    fn push(&mut self, dim: Dim) {
        match self.dims.last_mut() {
            _ if dim.extent == 1 => {}
            Some(last) if last.stride == dim.stride.saturating_mul(dim.extent as i64) => {
                *last = Dim { extent: last.extent.saturating_mul(dim.extent), stride: dim.stride };
            }
            _ => self.dims.push(dim),
        }
    }

    /// How many indices it maps.
    pub fn count(&self) -> usize {
        self.dims.iter().map(|dim| dim.extent).product()
    }

    /// [`Self::count`] without the repeats of broadcasting.
    pub fn distinct(&self) -> usize {
        self.dims.iter().filter(|dim| dim.stride != 0).map(|dim| dim.extent).product()
    }

    /// The innermost digit.
    pub fn last(&self) -> Dim {
        self.dims.last().copied().unwrap_or(Dim { extent: 1, stride: 0 })
    }

    /// Whether consecutive indices stay consecutive.
    pub fn is_contiguous(&self) -> bool {
        matches!(self.dims[..], [] | [Dim { stride: 1, .. }])
    }

    /// Whether it maps each index to itself.
    pub fn is_identity(&self) -> bool {
        self.is_contiguous() && self.offset == 0 && self.shifts.is_empty()
    }

    /// Whether it only reorders the digits of `count` elements.
    pub fn is_permutation_of(&self, count: usize) -> bool {
        let mut dims = self.dims.clone();
        dims.sort_by_key(|dim| -dim.stride);
        let sorted = Self::new(dims.iter().map(|dim| (dim.extent, dim.stride)));
        sorted == Self::identity(count) && self.offset == 0 && self.shifts.is_empty()
    }

    /// The pattern that undoes this one, which must only reorder digits.
    pub(super) fn inverse(&self) -> Self {
        let extents: Shape = self.dims.iter().map(|dim| dim.extent).collect();
        let mut order: Shape = (0..extents.len()).collect();
        order.sort_by_key(|&digit| -self.dims[digit].stride);
        Self::permutation(&extents, &order)
    }

    /// The offset in one run.
    pub fn start(&self, scalars: &[u32]) -> i64 {
        let shifts = self.shifts.iter().map(|s| i64::from(scalars[s.scalar]) * s.dim.stride);
        self.offset + shifts.sum::<i64>()
    }

    /// What `index` maps to, without the offsets.
    pub fn digits_at(&self, mut index: usize) -> i64 {
        let mut result = 0;
        for dim in self.dims.iter().rev() {
            result += (index % dim.extent) as i64 * dim.stride;
            index /= dim.extent;
        }
        result
    }

    /// Splits into patterns for `index / inner` (with the offsets) and `index % inner`.
    pub fn split(&self, mut inner: usize) -> Option<(Self, Self)> {
        let mut high = self.clone();
        let mut low = Self::default();
        while inner > 1 {
            let Dim { extent, stride } = high.dims.pop()?;
            let taken = extent.min(inner);
            if extent % taken != 0 || !inner.is_multiple_of(taken) {
                return None;
            }
            if taken < extent {
                high.dims.push(Dim { extent: extent / taken, stride: stride * taken as i64 });
            }
            low.dims.insert(0, Dim { extent: taken, stride });
            inner /= taken;
        }
        Some((high, low))
    }

    /// One pattern for each axis of `shape`, without the offsets.
    pub fn per_axis(&self, shape: &[usize]) -> Option<Vec<Self>> {
        let mut rest = self.clone();
        let mut axes = Vec::with_capacity(shape.len());
        for &extent in shape.iter().rev() {
            let (high, low) = rest.split(extent)?;
            rest = high;
            axes.insert(0, low);
        }
        Some(axes)
    }

    /// The axes of `shape` from the slowest to the fastest in memory, if none is broadcast.
    pub fn axis_order(&self, shape: &[usize]) -> Option<Shape> {
        if self.distinct() != self.count() {
            return None;
        }
        let axes = self.per_axis(shape)?;
        let mut wide: Shape = (0..shape.len()).filter(|&axis| shape[axis] > 1).collect();
        wide.sort_by_key(|&axis| -axes[axis].dims[0].stride.abs());
        let mut wide = wide.into_iter();
        (0..shape.len())
            .map(|axis| if shape[axis] > 1 { wide.next() } else { Some(axis) })
            .collect()
    }

    /// Applies `self` and then `next`, if one pattern can: no digit of `next` may carry.
    pub fn then(&self, next: &Self) -> Option<Self> {
        if next.is_identity() && !next.dims.is_empty() {
            return Some(self.clone());
        }
        if self.is_identity() && self.count() == next.count() {
            return Some(next.clone());
        }
        let mut composer = Composer { next: &next.dims, reach: smallvec![0; next.dims.len()] };
        // Flipped digits are measured from their far end, where the result is lowest.
        let all = self.dims.iter().chain(self.shifts.iter().map(|shift| &shift.dim));
        let lowest =
            self.offset + all.map(|d| (d.extent as i64 - 1) * d.stride.min(0)).sum::<i64>();
        let mut result = Self { shifts: next.shifts.clone(), ..Self::default() };
        result.offset = next.offset + composer.advance(lowest, 1);
        let mut place = |result: &mut Self, extent: usize, step: i64| {
            let stride = composer.advance(step.abs(), extent as i64 - 1);
            result.offset += if step < 0 { (extent as i64 - 1) * stride } else { 0 };
            Dim { extent, stride: stride * step.signum() }
        };
        for &Dim { mut extent, mut stride } in &self.dims {
            let mut pieces = SmallVec::<[Dim; 4]>::new();
            while extent > 1 {
                let taken = run_without_carry(&next.dims, extent, stride.abs())?;
                pieces.push(place(&mut result, taken, stride));
                extent /= taken;
                stride *= taken as i64;
            }
            pieces.into_iter().rev().for_each(|dim| result.push(dim));
        }
        for shift in &self.shifts {
            let dim = place(&mut result, shift.dim.extent, shift.dim.stride);
            result.shifts.extend((dim.stride != 0).then_some(Shift { dim, ..*shift }));
        }
        let mut inner_digits = next.dims.iter().zip(&composer.reach).skip(1);
        inner_digits.all(|(dim, &reach)| reach < dim.extent as i64).then_some(result)
    }
}

/// Tracks the largest value that each digit of `next` can take.
struct Composer<'a> {
    next: &'a [Dim],
    reach: SmallVec<[i64; 4]>,
}

impl Composer<'_> {
    /// What `next` makes of `step`, which may be taken up to `times` times.
    fn advance(&mut self, mut step: i64, times: i64) -> i64 {
        let mut stride = 0;
        for (position, dim) in self.next.iter().enumerate().rev() {
            let digit = if position == 0 { step } else { step % dim.extent as i64 };
            step /= dim.extent as i64;
            self.reach[position] += digit * times;
            stride += digit * dim.stride;
        }
        stride
    }
}

/// How many of `extent` steps fit in the lowest digit of `next` that `step` moves.
fn run_without_carry(next: &[Dim], extent: usize, step: i64) -> Option<usize> {
    let mut step = step as usize;
    for dim in next.iter().skip(1).rev() {
        let digit = step % dim.extent;
        if let Some(fits) = dim.extent.checked_div(digit) {
            let divides = dim.extent % digit == 0 && extent.is_multiple_of(fits);
            let whole = (extent - 1) * digit < dim.extent;
            return if whole { Some(extent) } else { divides.then_some(fits) };
        }
        step /= dim.extent;
    }
    Some(extent)
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// A random pattern whose results are all below the returned size.
    fn random_pattern(rng: &mut impl RngExt, scalar: usize) -> (Pattern, usize) {
        let mut dim =
            || (rng.random_range(1..5), [0, 1, 2, 3, 4, 6, 12, -1, -4][rng.random_range(0..9)]);
        let mut pattern = Pattern::new([dim(), dim(), dim()]);
        let (extent, stride) = dim();
        pattern.shifts.push(Shift { scalar, dim: Dim { extent: extent.min(2), stride } });
        let dims = || pattern.dims.iter().chain([&pattern.shifts[0].dim]);
        let reach = |sign: i64| {
            dims().map(|d| (d.extent as i64 - 1) * (d.stride * sign).max(0)).sum::<i64>()
        };
        let below = reach(-1);
        let above = reach(1);
        (pattern.moved(below), (below + above + 1) as usize)
    }

    #[test]
    fn a_composition_maps_as_its_two_parts_do() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        let mut composed = 0;
        for _ in 0..50_000 {
            let ((first, size), (next, _)) =
                (random_pattern(&mut rng, 0), random_pattern(&mut rng, 1));
            let Some(both) = (size <= next.count()).then(|| first.then(&next)).flatten() else {
                continue;
            };
            composed += 1;
            let scalars =
                [&first, &next].map(|p| rng.random_range(0..p.shifts[0].dim.extent as u32));
            let at = |pattern: &Pattern, index| pattern.start(&scalars) + pattern.digits_at(index);
            for index in 0..first.count() {
                assert_eq!(at(&both, index), at(&next, at(&first, index) as usize));
            }
        }
        assert!(composed > 2000, "only {composed} pairs composed");
    }

    #[test]
    fn a_permutation_and_its_inverse_cancel() {
        let there = Pattern::permutation(&[2, 3, 4, 5], &[0, 2, 3, 1]);
        let back = Pattern::permutation(&[2, 4, 5, 3], &[0, 3, 1, 2]);
        assert!(back.then(&there).unwrap().is_identity());
        assert_eq!(there.inverse(), back);
        assert_eq!(back.axis_order(&[2, 3, 4, 5]).unwrap()[..], [0, 2, 3, 1]);
    }
}
