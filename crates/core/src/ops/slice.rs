//! Parts of a tensor along one axis. They are views.

use std::ops::{Bound, RangeBounds};

use super::view::adjoint;
use crate::operation::{Action, Operation, Reads, Strided};
use crate::plan::ScalarArg;
use crate::plan::{Dim, Pattern, Shift};
use crate::record::Record;
use crate::shape::{self, Int};
use crate::tensor::Tensor;

/// Its scalar is the start.
pub(crate) static SLICE: Operation<Strided> = Operation::view("slice", |builder, step| {
    let Strided { axis, step: every } = step.settings;
    let x = &step.inputs[0];
    let mut strides = shape::row_major(&x.shape);
    let starts =
        Dim { extent: x.shape[axis] - (step.shape[axis] - 1) * every, stride: strides[axis] };
    strides[axis] *= every as i64;
    let mut pattern = Pattern::new(step.shape.iter().copied().zip(strides));
    match step.scalars[0] {
        ScalarArg::Value(start) | ScalarArg::Size(start) => {
            pattern.offset = i64::from(start) * starts.stride
        }
        ScalarArg::Slot(slot) if starts.extent > 1 => {
            pattern.shifts.push(Shift { scalar: slot as usize, dim: starts })
        }
        ScalarArg::Slot(_) => {}
    }
    builder.view(x, pattern, step.shape)
})
.gradient(Reads::Nothing, |b, _| adjoint(&UNSLICE, b, b.grad))
.action(|Strided { axis, step }| Action::Slice { axis, step });

/// Puts a slice back among zeros.
pub(crate) static UNSLICE: Operation<Strided> = Operation::composite("unslice", |c| {
    let Strided { axis, step } = c.settings;
    let every = step as i32;
    let x = &c.inputs[0];
    if x.numel() == 0 {
        return Tensor::zeros([], c.device);
    }
    let distance = Tensor::coordinate(c.shape, axis, c.device) - c.int(0);
    let steps = if every == 1 { distance.clone() } else { distance.quotient(every) };
    let position = steps.clamp(0, Tensor::from_size(x.shape()[axis] - 1, c.device));
    (&position * every).eq(distance).if_else(x.take(&[(axis, position)], c.shape), 0)
})
.gradient(Reads::Nothing, |b, _| adjoint(&SLICE, b, b.grad));

impl Tensor {
    /// `length` positions along `axis`, from `start`. Another start is the same plan.
    #[track_caller]
    pub fn narrow(&self, axis: impl Int, start: usize, length: usize) -> Self {
        let axis = self.axis("narrow", axis);
        let shape = self.shape();
        let fits = start.saturating_add(length) <= shape[axis];
        assert!(
            fits,
            "narrow: {length} positions from {start} do not fit axis {axis} of shape {shape:?}"
        );
        self.sliced(axis, start, length, 1)
    }

    /// A range along `axis`, as in Python: negative ends count from the back, and long ones are cut.
    ///
    /// ```
    /// # use wgrad::prelude::*;
    /// # let device = wgrad::device("cpu")?;
    /// assert_eq!(Tensor::arange(5, &device).slice(0, 1..-1).to_vec::<i32>()?, [1, 2, 3]);
    /// # Ok::<(), wgrad::Error>(())
    /// ```
    #[track_caller]
    pub fn slice<I: Int>(&self, axis: impl Int, range: impl RangeBounds<I>) -> Self {
        self.slice_step(axis, range, 1)
    }

    /// Every `step`th position of [`Self::slice`].
    #[track_caller]
    pub fn slice_step<I: Int>(
        &self,
        axis: impl Int,
        range: impl RangeBounds<I>,
        step: usize,
    ) -> Self {
        assert!(step > 0, "slice: the step must be positive");
        let axis = self.axis("slice", axis);
        let extent = self.shape()[axis] as i64;
        let position = |at: &I, after: i64| {
            let at = if at.signed() < 0 { at.signed() + extent } else { at.signed() };
            at.saturating_add(after).clamp(0, extent) as usize
        };
        let [start, end] = [(range.start_bound(), 0, 0), (range.end_bound(), 1, extent)].map(
            |(bound, is_end, open)| match bound {
                Bound::Included(at) => position(at, is_end),
                Bound::Excluded(at) => position(at, 1 - is_end),
                Bound::Unbounded => open as usize,
            },
        );
        let length = end.saturating_sub(start).div_ceil(step);
        self.sliced(axis, start, length, if length > 1 { step } else { 1 })
    }

    #[track_caller]
    fn sliced(&self, axis: usize, start: usize, length: usize, step: usize) -> Self {
        let shape = shape::with_extent(self.shape(), axis, length);
        Record::with(&SLICE, Strided { axis, step }, &shape).scalars([start]).of(&[self])
    }

    /// Position `index` along `axis`, without that axis.
    #[track_caller]
    pub fn select(&self, axis: impl Int, index: impl Int) -> Self {
        let axis = self.axis("select", axis);
        let index = index.signed();
        let shape = self.shape();
        let extent = shape[axis] as i64;
        assert!(
            (-extent..extent).contains(&index),
            "select: index {index} is out of range for axis {axis} of shape {shape:?}"
        );
        self.narrow(axis, index.rem_euclid(extent) as usize, 1).squeeze(axis)
    }

    /// Pieces of `size` along `axis`. The last may be shorter.
    #[track_caller]
    pub fn split(&self, size: usize, axis: impl Int) -> Vec<Self> {
        assert!(size > 0, "split: the size must be positive");
        let extent = self.shape()[self.axis("split", axis)];
        let sizes = (0..extent.max(1)).step_by(size).map(|start| size.min(extent - start));
        self.split_with_sizes(&sizes.collect::<Vec<_>>(), axis)
    }

    /// Pieces of these `sizes`, which must add up to the extent of `axis`.
    #[track_caller]
    pub fn split_with_sizes(&self, sizes: &[usize], axis: impl Int) -> Vec<Self> {
        let axis = self.axis("split", axis);
        let shape = self.shape();
        assert!(
            sizes.iter().try_fold(0usize, |sum, &size| sum.checked_add(size)) == Some(shape[axis]),
            "split: the sizes {sizes:?} do not add up to axis {axis} of shape {shape:?}"
        );
        let mut pieces = Vec::with_capacity(sizes.len());
        let mut start = 0;
        for &size in sizes {
            pieces.push(self.sliced(axis, start, size, 1));
            start += size;
        }
        pieces
    }

    /// `N` equal pieces along `axis`, as in `let [mean, log_variance] = x.chunk(1)`.
    #[track_caller]
    pub fn chunk<const N: usize>(&self, axis: impl Int) -> [Self; N] {
        let axis = self.axis("chunk", axis);
        let shape = self.shape();
        assert!(
            N > 0 && shape[axis].is_multiple_of(N),
            "chunk: axis {axis} of shape {shape:?} does not divide into {N} equal pieces: use `split`"
        );
        self.split_with_sizes(&[shape[axis] / N; N], axis).try_into().expect("there are N sizes")
    }

    /// Each position along `axis`, without that axis.
    #[track_caller]
    pub fn unbind(&self, axis: impl Int) -> Vec<Self> {
        let axis = self.axis("unbind", axis);
        let mut pieces = Vec::with_capacity(self.shape()[axis]);
        for index in 0..self.shape()[axis] {
            pieces.push(self.select(axis, index));
        }
        pieces
    }
}
