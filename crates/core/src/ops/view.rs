//! Views: other shapes and orders of the same elements. They fold into the indexing of kernels.

use std::ops::{Bound, RangeBounds};

use crate::node::Record;
use crate::operation::{Call, Operation, Reads, Word};
use crate::plan::{Dim, Pattern, Shift};
use crate::shape::{self, Axes, Int, Shape};
use crate::tensor::Tensor;

static RESHAPE: Operation =
    Operation::view("reshape", |_, step| step.inputs[0].reshape(step.shape))
        .gradient(Reads::Nothing, |b, _| b.grad.reshape(b.inputs[0].shape()));

static PERMUTE: Operation =
    Operation::view("permute", |builder, step| builder.permute(&step.inputs[0], step.settings))
        .gradient(Reads::Nothing, |b, _| b.grad.permute(shape::inverse(b.settings)));

static EXPAND: Operation =
    Operation::view("expand", |builder, step| builder.broadcast(&step.inputs[0], step.shape))
        .gradient(Reads::Nothing, |b, _| b.grad.clone());

static FLIP: Operation = Operation::view("flip", |builder, step| {
    let (mut strides, mut offset) = (shape::row_major(step.shape), 0);
    for axis in (0..strides.len()).filter(|axis| step.settings[0] >> axis & 1 == 1) {
        offset += (step.shape[axis] as i64 - 1) * strides[axis];
        strides[axis] *= -1;
    }
    builder.view(
        &step.inputs[0],
        Pattern::new(step.shape.iter().copied().zip(strides)).moved(offset),
        step.shape,
    )
})
.gradient(Reads::Nothing, |b, _| b.grad.flip(Axes::from_mask(b.settings[0])));

/// Settings: axis and step. Word: the start.
static SLICE: Operation = Operation::view("slice", |builder, step| {
    let (x, axis, every) = (&step.inputs[0], step.settings[0], step.settings[1]);
    let mut strides = shape::row_major(&x.shape);
    let starts =
        Dim { extent: x.shape[axis] - (step.shape[axis] - 1) * every, stride: strides[axis] };
    strides[axis] *= every as i64;
    let mut pattern = Pattern::new(step.shape.iter().copied().zip(strides));
    match step.words[0] {
        Word::Value(start) | Word::Size(start) => pattern.offset = i64::from(start) * starts.stride,
        Word::Slot(word) if starts.extent > 1 => {
            pattern.shifts.push(Shift { word: word as usize, dim: starts })
        }
        Word::Slot(_) => {}
    }
    builder.view(x, pattern, step.shape)
})
.gradient(Reads::Nothing, |b, _| adjoint(&UNSLICE, b, b.grad));

/// Puts a slice back among zeros.
static UNSLICE: Operation = Operation::composite("unslice", |c| {
    let (x, axis, every) = (&c.inputs[0], c.settings[0], c.settings[1] as i32);
    if x.numel() == 0 {
        return Tensor::zeros([], c.device);
    }
    let distance = Tensor::coordinate(c.shape, axis, c.device) - c.int(0);
    let steps = if every == 1 { distance.clone() } else { distance.quotient(every) };
    let position = steps.clamp(0, Tensor::from_size(x.shape()[axis] - 1, c.device));
    (&position * every).eq(distance).if_else(x.take(&[(axis, position)], c.shape), 0)
})
.gradient(Reads::Nothing, |b, _| adjoint(&SLICE, b, b.grad));

/// Applies the operation that undoes `call`'s change of shape, with the same settings.
pub(super) fn adjoint(operation: &'static Operation, call: &Call, grad: &Tensor) -> Tensor {
    let record = Record::new(operation, call.inputs[0].shape());
    record.settings(call.settings.iter().copied()).words(call.words.iter().copied()).of(&[grad])
}

static CONTIGUOUS: Operation =
    Operation::primitive("contiguous", |builder, step| builder.dense(&step.inputs[0]))
        .gradient(Reads::Nothing, |b, _| b.grad.contiguous());

impl Tensor {
    /// The same elements in row-major order under another shape. One extent may be -1.
    #[track_caller]
    pub fn reshape<I: Int>(&self, shape: impl AsRef<[I]>) -> Self {
        let given = || shape.as_ref().iter().map(|extent| extent.signed());
        let known = given().filter_map(|n| usize::try_from(n).ok()).fold(1, usize::saturating_mul);
        let shape: Shape =
            given().map(|n| usize::try_from(n).unwrap_or(self.numel() / known.max(1))).collect();
        let open = given().filter(|&n| n < 0).count();
        assert!(
            given().all(|n| n >= -1)
                && (open == 0 || open == 1 && known > 0)
                && shape::count(&shape) == self.numel(),
            "reshape: shape {:?} cannot become {:?}: the {} elements must remain, and one extent at most may be -1",
            self.shape(),
            given().collect::<Vec<_>>(),
            self.numel()
        );
        // A trace keeps the node, since at another batch size the shapes may differ.
        if shape[..] == *self.shape() && !crate::context::current().tracing {
            self.clone()
        } else {
            Record::new(&RESHAPE, &shape).of(&[self])
        }
    }

    /// A new node with the same value and gradient.
    pub(crate) fn alias(&self) -> Self {
        Record::new(&RESHAPE, self.shape()).of(&[self])
    }

    /// Merges the axes from `start` on.
    #[track_caller]
    pub fn flatten(&self, start: impl Int) -> Self {
        let start = if self.ndim() == 0 { 0 } else { self.axis("flatten", start) };
        let (kept, merged) = self.shape().split_at(start);
        self.reshape([kept, &[shape::count(merged)]].concat())
    }

    /// Removes `axis` if its extent is 1.
    #[track_caller]
    pub fn squeeze(&self, axis: impl Int) -> Self {
        let (axis, mut shape) = (self.axis("squeeze", axis), Shape::from_slice(self.shape()));
        if shape[axis] == 1 {
            shape.remove(axis);
        }
        self.reshape(shape)
    }

    /// Inserts an axis of extent 1, which becomes `axis` of the result.
    #[track_caller]
    pub fn unsqueeze(&self, axis: impl Int) -> Self {
        let mut shape = Shape::from_slice(self.shape());
        shape.push(1);
        let axis = shape::resolve_axis("unsqueeze", &shape, axis);
        shape[axis..].rotate_right(1);
        self.reshape(shape)
    }

    /// Reorders the axes: axis `i` of the result is `axes[i]` of this tensor.
    #[track_caller]
    pub fn permute<I: Int>(&self, axes: impl AsRef<[I]>) -> Self {
        let mut order = Shape::new();
        for &axis in axes.as_ref() {
            order.push(self.axis("permute", axis));
        }
        let complete =
            order.len() == self.ndim() && (0..order.len()).all(|axis| order.contains(&axis));
        assert!(
            complete,
            "permute: {order:?} must name each axis of shape {:?} once",
            self.shape()
        );
        let shape: Shape = order.iter().map(|&axis| self.shape()[axis]).collect();
        Record::new(&PERMUTE, &shape).settings(order).of(&[self])
    }

    /// Swaps two axes.
    #[track_caller]
    pub fn transpose(&self, first: impl Int, second: impl Int) -> Self {
        let mut order: Shape = (0..self.ndim()).collect();
        order.swap(self.axis("transpose", first), self.axis("transpose", second));
        self.permute(order)
    }

    /// The transpose of a matrix. A vector or a scalar stays as it is.
    #[track_caller]
    pub fn t(&self) -> Self {
        assert!(
            self.ndim() <= 2,
            "t: shape {:?} has more than two axes: use `transpose`",
            self.shape()
        );
        if self.ndim() == 2 { self.transpose(0, 1) } else { self.clone() }
    }

    /// Broadcasts to `shape`, without copying. An extent of -1 keeps that axis as it is.
    #[track_caller]
    pub fn expand<I: Int>(&self, shape: impl AsRef<[I]>) -> Self {
        let given = || shape.as_ref().iter().map(|extent| extent.signed());
        let kept = |axis: usize| {
            (axis + self.ndim()).checked_sub(given().len()).map(|axis| self.shape()[axis])
        };
        let shape: Option<Shape> = given()
            .enumerate()
            .map(|(axis, n)| if n == -1 { kept(axis) } else { n.try_into().ok() })
            .collect();
        let Some(shape) =
            shape.filter(|shape| shape::broadcast(self.shape(), shape).as_ref() == Some(shape))
        else {
            panic!(
                "expand: shape {:?} cannot become {:?}: only extents of 1 and new leading axes grow",
                self.shape(),
                given().collect::<Vec<_>>()
            );
        };
        Record::new(&EXPAND, &shape).of(&[self])
    }

    /// Reverses the order along `axes`.
    #[track_caller]
    pub fn flip(&self, axes: impl Into<Axes>) -> Self {
        Record::new(&FLIP, self.shape())
            .settings([axes.into().mask("flip", self.shape())])
            .of(&[self])
    }

    /// `length` positions along `axis`, from `start`. Another start is the same plan.
    #[track_caller]
    pub fn narrow(&self, axis: impl Int, start: usize, length: usize) -> Self {
        let (axis, shape) = (self.axis("narrow", axis), self.shape());
        let fits = start.saturating_add(length) <= shape[axis];
        assert!(
            fits,
            "narrow: {length} positions from {start} do not fit axis {axis} of shape {shape:?}"
        );
        self.sliced(axis, start, length, 1)
    }

    /// A range along `axis`, as in Python: negative ends count from the back, and long ones are cut.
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
        Record::new(&SLICE, &shape).settings([axis, step]).words([start]).of(&[self])
    }

    /// Position `index` along `axis`, without that axis.
    #[track_caller]
    pub fn select(&self, axis: impl Int, index: impl Int) -> Self {
        let (axis, index, shape) = (self.axis("select", axis), index.signed(), self.shape());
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
        let axis = self.axis("split", axis);
        let mut pieces = Vec::new();
        for start in (0..self.shape()[axis].max(1)).step_by(size) {
            pieces.push(self.slice(axis, start..start.saturating_add(size)));
        }
        pieces
    }

    /// The same tensor, stored in row-major order. No operation needs this for its result.
    #[track_caller]
    pub fn contiguous(&self) -> Self {
        Record::new(&CONTIGUOUS, self.shape()).of(&[self])
    }
}
