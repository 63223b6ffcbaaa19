//! Running sums and sorting.

use super::overflow::checked_sums;
use crate::dtype::{DType, Kind};
use crate::operation::{Action, Along, Operation, Reads};
use crate::plan::{Opaque, Rows, Unary};
use crate::record::Record;
use crate::shape::Int;
use crate::tensor::Tensor;

/// The longest row that one thread sums. Blocks also keep rounding from piling up.
const SCAN_BLOCK: usize = 256;

static SCAN: Operation<Along> = Operation::primitive("cumsum", |builder, step| {
    let Along { axis } = step.settings;
    builder.opaque(Opaque::Scan(Rows::along(step.shape, axis)), step.inputs, step.shape, step.kind)
});

/// Integer sums wrap.
fn running_sums(x: &Tensor, axis: usize) -> Tensor {
    let x = x.cast(x.dtype().max(DType::I32));
    let Rows { outer, length, inner } = Rows::along(x.shape(), axis);
    if length <= SCAN_BLOCK {
        return Record::with(&SCAN, Along { axis }, x.shape()).of(&[&x]);
    }
    let blocks = length.div_ceil(SCAN_BLOCK);
    let padded =
        x.reshape([outer, length, inner]).pad(&[[0, blocks * SCAN_BLOCK - length], [0, 0]], 0.0);
    let within = running_sums(&padded.reshape([outer, blocks, SCAN_BLOCK, inner]), 2);
    let totals = within.narrow(2, SCAN_BLOCK - 1, 1).narrow(1, 0, blocks - 1);
    let carried = running_sums(&totals.pad(&[[1, 0], [0, 0], [0, 0]], 0.0), 1);
    (within + carried)
        .reshape([outer, blocks * SCAN_BLOCK, inner])
        .narrow(1, 0, length)
        .reshape(x.shape())
}

static CUMSUM: Operation<Along> = Operation::composite("cumsum", |c| {
    let Along { axis } = c.settings;
    checked_sums(&c.inputs[0], c.shape[axis], |terms| running_sums(terms, axis))
})
.gradient(Reads::Nothing, |b, _| {
    let Along { axis } = b.settings;
    b.grad.flip(axis).cumsum(axis).flip(axis)
})
.action(|Along { axis }| Action::Cumsum { axis });

static SORT_KEY: Operation = Operation::unary("sort", Unary::SortKey);
static SORT_ROWS: Operation = Operation::primitive("sort", |builder, step| {
    builder.opaque(
        Opaque::Sort(Rows::along(step.shape, step.shape.len() - 1)),
        step.inputs,
        step.shape,
        Kind::Int,
    )
});

impl Tensor {
    /// The running sum along `axis`. Integers add up as in [`Self::sum`].
    #[track_caller]
    pub fn cumsum(&self, axis: impl Int) -> Self {
        if self.ndim() == 0 {
            return self.sum(axis.signed());
        }
        let axis = self.axis("cumsum", axis);
        Record::with(&CUMSUM, Along { axis }, self.shape())
            .dtype(self.dtype().max(DType::I32))
            .of(&[self])
    }

    /// The i32 positions that sort along `axis`, smallest first. It is stable, and NaN is largest.
    #[track_caller]
    pub fn argsort(&self, axis: impl Int) -> Self {
        let axis = self.axis("sort", axis);
        let rows = self.sort_keys().transpose(axis, -1);
        let positions = Record::new(&SORT_ROWS, rows.shape()).dtype(DType::I32).of(&[&rows]);
        positions.transpose(axis, -1).summarised(Action::TopK { axis, largest: false }, self)
    }

    #[track_caller]
    fn sort_keys(&self) -> Self {
        if self.dtype() == DType::F32 {
            Record::new(&SORT_KEY, self.shape()).dtype(DType::I32).of(&[self])
        } else {
            self.clone()
        }
    }

    /// The elements in the order of [`Self::argsort`], and those positions.
    #[track_caller]
    pub fn sort(&self, axis: impl Int) -> (Self, Self) {
        let positions = self.argsort(axis);
        (self.gather(axis, &positions), positions)
    }

    /// The `k` largest elements along `axis`, largest first, and their positions. Ties keep their order.
    #[track_caller]
    pub fn topk(&self, k: usize, axis: impl Int) -> (Self, Self) {
        let axis = self.axis("topk", axis);
        let shape = self.shape();
        assert!(
            k <= shape[axis],
            "topk: axis {axis} of shape {shape:?} has fewer than {k} elements"
        );
        let positions = self.sort_keys().reversed_order().argsort(axis).narrow(axis, 0, k);
        let positions = positions.summarised(Action::TopK { axis, largest: true }, self);
        (self.gather(axis, &positions), positions)
    }
}
