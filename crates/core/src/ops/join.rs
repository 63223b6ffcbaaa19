//! Padding and concatenation.

use std::borrow::Borrow;

use smallvec::smallvec;

use super::elementwise::expect_in_range;
use crate::dtype::{DType, Kind};
use crate::operation::{Action, Along, Arrays, Operation, Reads, Step};
use crate::plan::ScalarArg;
use crate::plan::builder::{Array, Builder};
use crate::plan::{Binary, Primitive, Rows};
use crate::record::Record;
use crate::shape::{self, Int, Shape};
use crate::tensor::Tensor;

/// `x` inside `shape`, `before` positions in along each axis, and whether each place is inside it.
fn placed(x: &Tensor, before: &[usize], shape: &[usize]) -> (Tensor, Tensor) {
    let mut inside = Tensor::scalar(x.numel() > 0, x.device());
    if x.numel() == 0 {
        return (inside, Tensor::scalar(false, x.device()).cast(x.dtype()));
    }
    let mut indices = Vec::new();
    for axis in (0..shape.len()).filter(|&axis| shape[axis] != x.shape()[axis]) {
        let wanted = Tensor::coordinate(shape, axis, x.device())
            - Tensor::from_size(before[axis], x.device());
        let nearest = wanted.clamp(0, Tensor::from_size(x.shape()[axis] - 1, x.device()));
        inside = if indices.is_empty() {
            nearest.eq(wanted)
        } else {
            inside.logical_and(nearest.eq(wanted))
        };
        indices.push((axis, nearest));
    }
    (inside, if indices.is_empty() { x.clone() } else { x.take(&indices, shape) })
}

/// Its settings are the width before each axis, and its scalar is the value.
static PAD: Operation<Shape> = Operation::<Shape>::composite("pad", |c| {
    let (inside, x) = placed(&c.inputs[0], &c.settings, c.shape);
    inside.if_else(&x, Tensor::from_scalar(c.scalars[0], x.dtype(), &[], c.device))
})
.gradient(Reads::Nothing, |b, _| {
    let shape = b.inputs[0].shape();
    let padded = (0..shape.len()).filter(|&axis| shape[axis] != b.shape[axis]);
    padded.fold(b.grad.clone(), |grad, axis| grad.narrow(axis, b.settings[axis], shape[axis]))
})
.action(|before| Action::Pad { before });

/// The most parts that one kernel chooses between. Longer lists are joined as a tree.
const MAX_PARTS: usize = 4;

static CAT: Operation<Along> = Operation::composite("cat", |c| {
    let Along { axis } = c.settings;
    let mut before = Shape::from_elem(0, c.shape.len());
    let (_, mut joined) = placed(&c.inputs[0], &before, c.shape);
    for pair in c.inputs.windows(2) {
        before[axis] += pair[0].shape()[axis];
        let (inside, part) = placed(&pair[1], &before, c.shape);
        joined = inside.if_else(part, joined);
    }
    joined
})
.fast_kernel(select_parts)
.gradient(Reads::Nothing, |b, input| {
    let Along { axis } = b.settings;
    let extent = |x: &Tensor| x.shape()[axis];
    b.grad.narrow(axis, b.inputs[..input].iter().map(extent).sum(), extent(&b.inputs[input]))
})
.action(|Along { axis }| Action::Cat { axis });

/// Parts of one shape need no gather: each is broadcast along a new axis, whose position picks one.
fn select_parts(builder: &mut Builder, step: &Step<Along>) -> Option<Arrays> {
    if step.inputs.iter().any(|part| part.shape != step.inputs[0].shape) {
        return None;
    }
    let Along { axis } = step.settings;
    let order = builder.order(step.inputs);
    let ordered: Shape = order.iter().map(|&axis| step.shape[axis]).collect();
    let place = shape::inverse(&order)[axis];
    let Rows { outer, length, inner } = Rows::along(&ordered, place);
    let parts = step.inputs.len();
    let all = [outer, parts, length / parts * inner];
    let numbers = builder.add(Primitive::Iota, &[], &[parts, 1], Kind::Int);
    let numbers = builder.broadcast(&numbers, &all);
    let mut joined = None;
    for (number, part) in step.inputs.iter().enumerate() {
        let part = builder.permute(part, &order).reshape(&[outer, 1, all[2]]);
        let part = builder.broadcast(&part, &all);
        joined = Some(joined.map_or(part.clone(), |earlier: Array| {
            let number = builder.fill(number.into(), &all, Kind::Int);
            let is_earlier = builder.add(
                Primitive::Binary(Binary::Lt),
                &[numbers.id, number.id],
                &all,
                Kind::Int,
            );
            builder.add(Primitive::Select, &[is_earlier.id, earlier.id, part.id], &all, step.kind)
        }));
    }
    let joined = joined.expect("there is a part").reshape(&ordered);
    Some(smallvec![builder.permute(&joined, &shape::inverse(&order))])
}

impl Tensor {
    /// Adds `[before, after]` positions of `value` to each of the last `widths.len()` axes.
    ///
    /// The widths are in the order of the axes, as in NumPy; PyTorch lists the last axis first.
    #[track_caller]
    pub fn pad(&self, widths: &[[usize; 2]], value: impl Into<f64>) -> Self {
        let value: f64 = value.into();
        expect_in_range("pad", value, self.dtype());
        let first = self.first_padded("pad", widths);
        if widths.iter().all(|&width| width == [0, 0]) {
            return self.clone();
        }
        let widths = || std::iter::repeat_n(&[0, 0], first).chain(widths);
        let shape: Shape = self
            .shape()
            .iter()
            .zip(widths())
            .map(|(n, [before, after])| before + n + after)
            .collect();
        let bits = match self.dtype() {
            DType::F32 => (value as f32).to_bits(),
            DType::I32 => (value as i32).cast_unsigned(),
            DType::U8 => u32::from(value as u8),
            DType::Bool => u32::from(value != 0.0),
        };
        Record::with(&PAD, widths().map(|width| width[0]).collect(), &shape)
            .scalars([ScalarArg::Value(bits)])
            .of(&[self])
    }

    /// As [`Self::pad`], with the mirror image of the tensor about its edge elements.
    #[track_caller]
    pub fn pad_reflect(&self, widths: &[[usize; 2]]) -> Self {
        let mut padded = self.clone();
        for (axis, &[before, after]) in (self.first_padded("pad_reflect", widths)..).zip(widths) {
            let shape = self.shape();
            let extent = self.shape()[axis];
            if before + after > 0 {
                assert!(
                    before.max(after) < extent,
                    "pad_reflect: widths {widths:?} must be less than the extents of shape {shape:?}"
                );
                let mirrored = [
                    padded.narrow(axis, 1, before),
                    padded.narrow(axis, extent - 1 - after, after),
                ];
                padded = Self::cat(&[mirrored[0].flip(axis), padded, mirrored[1].flip(axis)], axis);
            }
        }
        padded
    }

    #[track_caller]
    fn first_padded(&self, operation: &str, widths: &[[usize; 2]]) -> usize {
        assert!(
            widths.len() <= self.ndim(),
            "{operation}: widths {widths:?} name more axes than shape {:?} has",
            self.shape()
        );
        self.ndim() - widths.len()
    }

    /// This, as one of `count` parts. A plan's key tells which inputs are the same, so a batch that is
    /// drawn with replacement would otherwise be a new plan each time.
    #[track_caller]
    fn apart(&self, count: usize) -> Self {
        let is_data = self.is_stored() && self.node().tape.freed_at().is_none() && !self.is_taped();
        if is_data && count > MAX_PARTS { self.detach() } else { self.clone() }
    }

    /// Moves the elements `shift` places up along `axis`. Those that fall off come in at the other end.
    #[track_caller]
    pub fn roll(&self, shift: impl Int, axis: impl Int) -> Self {
        let extent = self.shape()[self.axis("roll", axis)];
        let shift = shift.signed().rem_euclid(extent.max(1) as i64) as usize;
        // The shift is the start of a slice, so any has the same plan.
        Self::cat(&[self, self], axis).narrow(axis, extent - shift, extent)
    }

    /// Joins tensors along `axis`.
    #[track_caller]
    pub fn cat(parts: &[impl Borrow<Self>], axis: impl Int) -> Self {
        assert!(!parts.is_empty(), "cat: there are no tensors to join");
        let first = parts[0].borrow();
        let axis = first.axis("cat", axis);
        let dtype = parts.iter().fold(DType::Bool, |dtype, part| dtype.max(part.borrow().dtype()));
        let mut level = Vec::with_capacity(parts.len());
        for part in parts.iter().map(Borrow::borrow) {
            let fits = part.ndim() == first.ndim()
                && shape::with_extent(part.shape(), axis, first.shape()[axis])[..]
                    == *first.shape();
            assert!(
                fits,
                "cat: shapes {:?} and {:?} may differ only along axis {axis}",
                first.shape(),
                part.shape()
            );
            level.push(part.apart(parts.len()).cast(dtype));
        }
        while level.len() > 1 {
            for group in std::mem::take(&mut level).chunks(MAX_PARTS) {
                let shape = shape::with_extent(
                    first.shape(),
                    axis,
                    group.iter().map(|x| x.shape()[axis]).sum(),
                );
                let group: Vec<_> = group.iter().collect();
                level.push(Record::with(&CAT, Along { axis }, &shape).of(&group));
            }
        }
        level.remove(0)
    }

    /// Joins tensors of one shape along a new `axis`.
    #[track_caller]
    pub fn stack(parts: &[impl Borrow<Self>], axis: impl Int) -> Self {
        let mut widened = Vec::with_capacity(parts.len());
        for part in parts.iter().map(Borrow::borrow) {
            let first = parts[0].borrow().shape();
            assert!(
                part.shape() == first,
                "stack: shapes {first:?} and {:?} must be equal",
                part.shape()
            );
            widened.push(part.apart(parts.len()).unsqueeze(axis));
        }
        Self::cat(&widened, axis)
    }
}
