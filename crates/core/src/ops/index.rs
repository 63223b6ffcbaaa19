//! Indexing by tensors. An index out of range is an error from the next read or step.

use crate::dtype::DType;
use crate::operation::{Action, Along, Backward, Call, Operation, Reads};
use crate::plan::{Check, Opaque, Rows};
use crate::record::Record;
use crate::record::TensorInternals;
use crate::shape::{self, Int, Shape};
use crate::tensor::Tensor;

/// Of the source and one index for each axis in the settings. The indices must be in range.
static TAKE: Operation<Shape> = Operation::<Shape>::primitive("take", |builder, step| {
    let indices: Vec<_> =
        step.settings.iter().copied().zip(step.inputs[1..].iter().cloned()).collect();
    builder.take(&step.inputs[0], &indices, step.shape)
})
.action(|axes| Action::Take { axes });

struct Bounds {
    size: usize,
}
crate::settings!(Bounds { size });

/// Of `[index, the nearest valid index]`.
static TRAP: Operation<Bounds> = Operation::<Bounds>::primitive("check", |builder, step| {
    builder.trap(&step.inputs[0], &step.inputs[1], Check::IndexBelow(step.settings.size))
})
.action(|_| Action::Unchanged);

/// Of `[values, index]`: zeros, with the values added at the index along the axis.
static ADD_AT: Operation<Along> = Operation::primitive("scatter_add", |builder, step| {
    let Along { axis } = step.settings;
    let values = &step.inputs[0];
    let index = &step.inputs[1];
    if values.shape.contains(&0) {
        return builder.zeros(step.shape, step.kind);
    }
    let rows = Rows::along(&values.shape, axis);
    let shared_index = shape::count(&index.shape) == rows.length;
    let index = if shared_index { index.clone() } else { builder.broadcast(index, &values.shape) };
    let scatter = Opaque::Scatter { rows, size: step.shape[axis], shared_index };
    builder.opaque(scatter, &[index, values.clone()], step.shape, step.kind)
})
.action(|Along { axis }| Action::ScatterAdd { axis });

/// The gradient of gathering is scattering with the same index, and the other way round.
fn with_same_index(operation: &'static Operation<Along>, b: &Backward<Along>) -> Tensor {
    Record::with(operation, b.settings, b.inputs[0].shape()).of(&[b.grad, &b.inputs[1]])
}

/// `indices`, in a composite. One outside `0..size` raises a fault, and reads as the nearest inside.
pub fn checked_index(indices: &Tensor, size: usize) -> Tensor {
    let nearest = match size {
        0 => indices + 1,
        _ => indices.clamp(0, Tensor::from_size(size - 1, indices.device())),
    };
    Record::with(&TRAP, Bounds { size }, indices.shape()).dtype(DType::I32).of(&[indices, &nearest])
}

fn gather(c: &Call<Along>) -> Tensor {
    let Along { axis } = c.settings;
    let x = &c.inputs[0];
    let index = checked_index(&c.inputs[1], x.shape()[axis]);
    if x.numel() == 0 { index.cast(x.dtype()) } else { x.take(&[(axis, index)], c.shape) }
}

static GATHER: Operation<Along> = Operation::composite("gather", gather)
    .gradient(Reads::Inputs, |b, _| with_same_index(&SCATTER, b));

static INDEX_SELECT: Operation<Along> = Operation::composite("index_select", gather)
    .form_of(&GATHER)
    .action(|Along { axis }| Action::IndexSelect { axis });

fn scatter(c: &Call<Along>) -> Tensor {
    let index = checked_index(&c.inputs[1], c.shape[c.settings.axis]);
    Record::with(&ADD_AT, c.settings, c.shape).of(&[&c.inputs[0], &index])
}

static SCATTER: Operation<Along> = Operation::composite("scatter_add", scatter)
    .gradient(Reads::Inputs, |b, _| with_same_index(&GATHER, b));

static INDEX_ADD: Operation<Along> = Operation::composite("index_add", scatter).form_of(&SCATTER);

static ONE_HOT: Operation = Operation::composite("one_hot", |c| {
    let classes = c.shape[c.shape.len() - 1];
    checked_index(&c.inputs[0], classes).unsqueeze(-1).eq(Tensor::arange(classes, c.device)).float()
});

impl Tensor {
    #[track_caller]
    pub(crate) fn take(&self, indices: &[(usize, Self)], shape: &[usize]) -> Self {
        let inputs: Vec<_> =
            [self].into_iter().chain(indices.iter().map(|(_, index)| index)).collect();
        let axes = indices.iter().map(|(axis, _)| *axis).collect();
        Record::with(&TAKE, axes, shape).of(&inputs)
    }

    /// The slices along `axis` that the vector `index` names, in its order.
    #[track_caller]
    pub fn index_select(&self, axis: impl Int, index: &Self) -> Self {
        let axis = self.axis("index_select", axis);
        index.expect_index("index_select");
        assert!(
            index.ndim() <= 1,
            "index_select: the index has shape {:?}, but must be a vector to pick from {:?}",
            index.shape(),
            self.shape()
        );
        let index = self.lined_up(axis, index);
        let shape = shape::with_extent(self.shape(), axis, index.numel());
        Record::with(&INDEX_SELECT, Along { axis }, &shape).of(&[self, &index])
    }

    /// For each element of `index`, the element of `self` at its place but for `axis`, where it
    /// gives the position.
    ///
    /// ```
    /// # use wgrad::prelude::*;
    /// # let device = wgrad::device("cpu")?;
    /// let values = Tensor::from_slice(&[1f32, 2.0, 3.0, 4.0], [2, 2], &device);
    /// let actions = Tensor::from_slice(&[1, 0], [2, 1], &device);
    /// assert_eq!(values.gather(1, &actions).to_vec::<f32>()?, [2.0, 3.0]);
    /// # Ok::<(), wgrad::Error>(())
    /// ```
    #[track_caller]
    pub fn gather(&self, axis: impl Int, index: &Self) -> Self {
        let axis = self.axis("gather", axis);
        let source = self.cropped_to("gather", index, Some(axis));
        Record::with(&GATHER, Along { axis }, index.shape()).of(&[&source, index])
    }

    /// `self`, with each of `values` added where [`Self::gather`] would read. Sums run in order.
    #[track_caller]
    pub fn scatter_add(&self, axis: impl Int, index: &Self, values: &Self) -> Self {
        let axis = self.axis("scatter_add", axis);
        let values = values
            .cropped_to("scatter_add", index, None)
            .cast(self.dtype().max(values.dtype()).max(DType::I32));
        let reached = self.cropped_to("scatter_add", index, Some(axis));
        let sums = Record::with(&SCATTER, Along { axis }, reached.shape()).of(&[&values, index]);
        let widths: Vec<_> =
            self.shape().iter().zip(sums.shape()).map(|(full, part)| [0, full - part]).collect();
        self + sums.pad(&widths, 0.0)
    }

    /// `self`, with the slices of `values` along `axis` added where the vector `index` says.
    #[track_caller]
    pub fn index_add(&self, axis: impl Int, index: &Self, values: &Self) -> Self {
        let axis = self.axis("index_add", axis);
        let shape = self.shape();
        index.expect_index("index_add");
        let needed = shape::with_extent(shape, axis, index.numel());
        assert!(
            index.ndim() <= 1 && *values.shape() == *needed,
            "index_add: an index of shape {:?} and values of shape {:?} do not fit shape {shape:?}: they must be a vector and {needed:?}",
            index.shape(),
            values.shape()
        );
        let values = values.cast(self.dtype().max(values.dtype()).max(DType::I32));
        self + Record::with(&INDEX_ADD, Along { axis }, shape)
            .of(&[&values, &self.lined_up(axis, index)])
    }

    /// The vector `index`, shaped to lie along `axis` of this tensor.
    #[track_caller]
    fn lined_up(&self, axis: usize, index: &Self) -> Self {
        index.reshape(shape::with_extent(&Shape::from_elem(1, self.ndim()), axis, index.numel()))
    }

    /// The leading part that has `index`'s extents, along every axis but `free`.
    #[track_caller]
    fn cropped_to(&self, operation: &str, index: &Self, free: Option<usize>) -> Self {
        index.expect_index(operation);
        let bound = (0..self.ndim()).filter(|&axis| Some(axis) != free);
        let fits = index.ndim() == self.ndim()
            && bound.clone().all(|axis| index.shape()[axis] <= self.shape()[axis]);
        assert!(
            fits,
            "{operation}: an index of shape {:?} does not fit shape {:?}: the ranks must be equal, and no other axis of the index longer",
            index.shape(),
            self.shape()
        );
        let mut part = self.clone();
        for axis in bound.filter(|&axis| index.shape()[axis] < self.shape()[axis]) {
            part = part.narrow(axis, 0, index.shape()[axis]);
        }
        part
    }

    /// f32 rows of `classes` zeros, each with a one at its index.
    #[track_caller]
    pub fn one_hot(&self, classes: usize) -> Self {
        self.expect_index("one_hot");
        Record::new(&ONE_HOT, &[self.shape(), &[classes]].concat()).dtype(DType::F32).of(&[self])
    }
}
