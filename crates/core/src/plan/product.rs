//! Matrix products whose operands are read through patterns: matmul and every convolution.

use super::{Id, Pattern, Rows};

/// `out[b, m, n] = Σ_k left(b, m, k) · right(b, n, k)`, stored row-major.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    /// The operand whose outer index is the row.
    pub left: Operand,
    /// The operand whose outer index is the column.
    pub right: Operand,
    /// Whether the inputs may be rounded to f16.
    pub mixed_precision: bool,
    /// Whether it is a plain 3×3 convolution that the backend may do by Winograd's method.
    pub tiled: bool,
}

impl Product {
    pub(crate) fn new([left, right]: [Operand; 2], mixed_precision: bool) -> Self {
        Self { left, right, mixed_precision, tiled: false }
    }

    /// Whether summing these `rows` of `source` is summing the left operand over the depth.
    pub fn sums_left_as(&self, source: Id, rows: Rows) -> bool {
        let Operand { batch, outer, inner, patches, .. } = &self.left;
        let transposed =
            outer.is_identity() && *inner == Pattern::new([(rows.length, rows.inner as i64)]);
        let whole = *batch == Pattern::default() && patches.is_none() && rows.outer == 1;
        self.left.source == source && transposed && outer.count() == rows.inner && whole
    }

    /// The batch count, rows, columns and depth.
    pub fn sizes(&self) -> [usize; 4] {
        [&self.left.batch, &self.left.outer, &self.right.outer, &self.left.inner]
            .map(Pattern::count)
    }
}

/// A batch of matrices. An element's address is the sum of the three patterns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// The stored value that it reads.
    pub source: Id,
    /// Over the batch. It carries the offsets.
    pub batch: Pattern,
    /// Over the index that the result keeps.
    pub outer: Pattern,
    /// Over the index that is summed.
    pub inner: Pattern,
    /// Set if the matrix is a convolution's patches, whose padding reads as zero.
    pub patches: Option<Patches>,
}

/// An element is padding unless `outer + inner`, with their offsets, lies in `0..limit`.
#[derive(Clone, Debug)]
pub struct Bound {
    /// The outer index's share of the coordinate.
    pub outer: Pattern,
    /// The inner index's share of the coordinate.
    pub inner: Pattern,
    /// The image's extent.
    pub limit: usize,
}

impl Operand {
    /// The address of each element along the inner index, or `None` in the padding.
    ///
    /// `start` is the batch pattern's offset in this run. This is the definition, not a fast path.
    pub fn addresses(
        &self,
        batch: usize,
        outer: usize,
        start: i64,
    ) -> impl Iterator<Item = Option<usize>> {
        let first = start + self.batch.digits_at(batch) + self.outer.digits_at(outer);
        let bounds = self.bounds();
        (0..self.inner.count()).map(move |inner| {
            let coordinate =
                |b: &Bound| b.outer.digits_at(outer) + b.inner.digits_at(inner) + b.inner.offset;
            let inside =
                bounds.iter().all(|bound| (0..bound.limit as i64).contains(&coordinate(bound)));
            inside.then(|| (first + self.inner.digits_at(inner)) as usize)
        })
    }

    /// The conditions under which an element is inside the image.
    pub fn bounds(&self) -> Vec<Bound> {
        let Some(p) = &self.patches else { return Vec::new() };
        let crossed = |&axis: &usize| p.padding[axis] > 0 || p.span(axis) > p.size[axis] as i64;
        let bound = |axis: usize| {
            let only = |at: usize, step: usize| if at == axis { step as i64 } else { 0 };
            let (outer, inner) = p.roles(0, [only(0, 1), only(1, 1)], 0);
            Bound { outer, inner: inner.moved(-p.padding[axis]), limit: p.size[axis] }
        };
        (0..2).filter(crossed).map(bound).collect()
    }
}

/// The windows of channels-last images, as one matrix of pixels by taps for each group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the usual settings of a convolution, height first")]
pub struct Patches {
    pub images: usize,
    pub size: [usize; 2],
    pub channels: usize,
    pub groups: usize,
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// Before the first row and column; negative crops. The far side follows from `output`.
    pub padding: [i64; 2],
    pub output: [usize; 2],
    /// Whether the product sums over pixels (a weight gradient) and not over taps.
    pub sums_pixels: bool,
}

impl Patches {
    /// One past the last coordinate that a window touches.
    pub fn span(&self, axis: usize) -> i64 {
        let last = (self.output[axis] - 1) * self.stride[axis]
            + (self.kernel[axis] - 1) * self.dilation[axis];
        last as i64 + 1 - self.padding[axis]
    }

    /// The outer and inner patterns, given the strides of an image, a row and column, and a channel.
    fn roles(&self, image: i64, [row, column]: [i64; 2], channel: i64) -> (Pattern, Pattern) {
        let steps = |counts: [usize; 2], step: [usize; 2]| {
            [(counts[0], step[0] as i64 * row), (counts[1], step[1] as i64 * column)]
        };
        let pixels = [(self.images, image)].into_iter().chain(steps(self.output, self.stride));
        let taps = steps(self.kernel, self.dilation).into_iter();
        let taps = Pattern::new(taps.chain([(self.channels / self.groups, channel)]));
        if self.sums_pixels { (taps, Pattern::new(pixels)) } else { (Pattern::new(pixels), taps) }
    }

    /// How far before the first image's start the first window begins.
    pub fn lead(&self) -> i64 {
        (self.padding[0] * self.size[1] as i64 + self.padding[1]) * self.channels as i64
    }

    /// The operand that reads these patches of `source`, whose images begin at `start`'s offsets.
    pub fn operand(self, source: Id, start: &Pattern) -> Operand {
        let column = self.channels as i64;
        let row = (self.size[1] * self.channels) as i64;
        let (outer, inner) = self.roles(self.size[0] as i64 * row, [row, column], 1);
        let mut batch = Pattern::new([(self.groups, column / self.groups as i64)]);
        batch.offset = start.offset - self.lead();
        batch.shifts = start.shifts.clone();
        Operand { source, batch, outer, inner, patches: Some(self) }
    }
}
