//! Views: other shapes and orders of the same elements. They fold into the indexing of kernels.

use crate::operation::{Action, Call, Operation, Reads, Strided};
use crate::plan::Pattern;
use crate::record::Record;
use crate::shape::{self, Axes, AxisSet, Extents, Int, Shape};
use crate::tensor::Tensor;

static RESHAPE: Operation =
    Operation::view("reshape", |_, step| step.inputs[0].reshape(step.shape))
        .gradient(Reads::Nothing, |b, _| b.grad.reshape(b.inputs[0].shape()))
        .action(|()| Action::Reshape);

static PERMUTE: Operation<Shape> = Operation::<Shape>::view("permute", |builder, step| {
    builder.permute(&step.inputs[0], &step.settings)
})
.gradient(Reads::Nothing, |b, _| b.grad.permute(shape::inverse(&b.settings)))
.action(|order| Action::Permute { order });

static EXPAND: Operation =
    Operation::view("expand", |builder, step| builder.broadcast(&step.inputs[0], step.shape))
        .gradient(Reads::Nothing, |b, _| b.grad.clone())
        .action(|()| Action::Expand);

static FLIP: Operation<AxisSet> = Operation::<AxisSet>::view("flip", |builder, step| {
    let mut strides = shape::row_major(step.shape);
    let mut offset = 0;
    for axis in step.settings.iter() {
        offset += (step.shape[axis] as i64 - 1) * strides[axis];
        strides[axis] *= -1;
    }
    builder.view(
        &step.inputs[0],
        Pattern::new(step.shape.iter().copied().zip(strides)).moved(offset),
        step.shape,
    )
})
.gradient(Reads::Nothing, |b, _| b.grad.flip(b.settings.keepdim()))
.action(Action::Flip);

/// Applies the operation that undoes `call`'s change of shape, with the same settings.
pub(super) fn adjoint(
    operation: &'static Operation<Strided>,
    call: &Call<Strided>,
    grad: &Tensor,
) -> Tensor {
    let record = Record::with(operation, call.settings, call.inputs[0].shape());
    record.scalars(call.scalars.iter().copied()).of(&[grad])
}

static CONTIGUOUS: Operation =
    Operation::primitive("contiguous", |builder, step| builder.dense(&step.inputs[0]))
        .gradient(Reads::Nothing, |b, _| b.grad.contiguous())
        .action(|()| Action::Unchanged);

impl Tensor {
    /// The same elements in row-major order under another shape. One extent may be -1.
    ///
    /// ```
    /// # use wgrad::prelude::*;
    /// # let device = wgrad::device("cpu")?;
    /// let x = Tensor::zeros([2, 3, 4], &device);
    /// assert_eq!(x.reshape([6, 4]).shape(), [6, 4]);
    /// assert_eq!(x.reshape((x.size(0), -1)).shape(), [2, 12]);
    /// # Ok::<(), wgrad::Error>(())
    /// ```
    #[track_caller]
    pub fn reshape(&self, shape: impl Extents) -> Self {
        let extents = shape.given();
        let given = || extents.iter().copied();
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

    /// Has a trace show this result of several operations as one `action` on `input`.
    #[track_caller]
    pub(super) fn summarised(self, action: Action, input: &Self) -> Self {
        if !crate::context::current().tracing {
            return self;
        }
        let result = self.reshape(self.shape());
        crate::record::log::summarise(&result, action, input, self);
        result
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
        let axis = self.axis("squeeze", axis);
        let mut shape = Shape::from_slice(self.shape());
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
        Record::with(&PERMUTE, order, &shape).of(&[self])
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
    pub fn expand(&self, shape: impl Extents) -> Self {
        let extents = shape.given();
        let given = || extents.iter().copied();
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

    /// Whole copies side by side, `times` along each axis. Further counts add leading axes.
    #[track_caller]
    pub fn repeat(&self, times: impl AsRef<[usize]>) -> Self {
        let times = times.as_ref();
        let shape = self.shape();
        let Some(added) = times.len().checked_sub(shape.len()) else {
            panic!("repeat: {times:?} must have a count for each axis of shape {shape:?}");
        };
        let pairs = || times.iter().zip(std::iter::repeat_n(&1, added).chain(shape));
        self.reshape(pairs().flat_map(|(_, &n)| [1, n]).collect::<Shape>())
            .expand(pairs().flat_map(|(&times, &n)| [times, n]).collect::<Shape>())
            .reshape(pairs().map(|(times, &n)| times.saturating_mul(n)).collect::<Shape>())
    }

    /// Each position along `axis`, `times` in a row.
    #[track_caller]
    pub fn repeat_interleave(&self, times: usize, axis: impl Int) -> Self {
        let axis = self.axis("repeat_interleave", axis);
        let single = self.unsqueeze(axis + 1);
        let shape =
            shape::with_extent(self.shape(), axis, self.shape()[axis].saturating_mul(times));
        single.expand(shape::with_extent(single.shape(), axis + 1, times)).reshape(shape)
    }

    /// Reverses the order along `axes`.
    #[track_caller]
    pub fn flip(&self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into().resolve("flip", self.shape());
        Record::with(&FLIP, axes, self.shape()).of(&[self])
    }

    /// The same tensor, stored in row-major order. No operation needs this for its result.
    #[track_caller]
    pub fn contiguous(&self) -> Self {
        Record::new(&CONTIGUOUS, self.shape()).of(&[self])
    }
}
