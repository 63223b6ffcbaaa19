//! The gradients of a tensor's slices.
//!
//! Each alone becomes as large as the whole, which would make the gradient of a loop over an axis
//! take quadratic time. So those that lie side by side are joined first.

use rustc_hash::FxHashMap;

use crate::node::Node;
use crate::operation::Strided;
use crate::ops::{SLICE, UNSLICE};
use crate::record::Record;
use crate::tensor::Tensor;

/// Fewer neighbours may be chance, unless they fill half the axis. Joining those would make the
/// plan depend on where the slices start.
const LEAST_NEIGHBOURS: usize = 8;
/// How many times the size of the whole may wait to be joined.
const MOST_COVERS: usize = 8;

pub(super) struct Slice {
    axis: usize,
    start: usize,
    grad: Tensor,
}

impl Slice {
    /// `grad` with its place, if `node` is a slice with no gaps.
    pub fn of(node: &Node, grad: &Tensor) -> Option<Self> {
        let Strided { axis, step } = node.description.settings_of(&SLICE)?;
        let start = node.description.scalars()[0].bits() as usize;
        (step == 1).then(|| Self { axis, start, grad: grad.clone() })
    }

    fn end(&self) -> usize {
        self.start + self.grad.shape()[self.axis]
    }

    fn spread(&self, shape: &[usize]) -> Tensor {
        if self.grad.shape() == shape {
            return self.grad.clone();
        }
        let settings = Strided { axis: self.axis, step: 1 };
        Record::with(&UNSLICE, settings, shape).scalars([self.start]).of(&[&self.grad])
    }
}

#[derive(Default)]
pub(super) struct Slices {
    waiting: Vec<Slice>,
    elements: usize,
}

impl Slices {
    pub fn push(&mut self, slice: Slice) {
        self.elements = self.elements.saturating_add(slice.grad.numel());
        self.waiting.push(slice);
    }

    pub fn is_full(&self, whole: &Tensor) -> bool {
        self.elements / MOST_COVERS > whole.numel()
    }

    /// The positions in `waiting` of each row of neighbours.
    fn rows(&self) -> Vec<Vec<usize>> {
        let mut order: Vec<_> = (0..self.waiting.len()).collect();
        order.sort_by_key(|&at| (self.waiting[at].start, self.waiting[at].end()));
        let mut rows = Vec::new();
        let mut by_end = FxHashMap::<_, Vec<usize>>::default();
        for at in order {
            let slice = &self.waiting[at];
            let row = by_end.get_mut(&(slice.axis, slice.start)).and_then(Vec::pop).unwrap_or_else(
                || {
                    rows.push(Vec::new());
                    rows.len() - 1
                },
            );
            rows[row].push(at);
            by_end.entry((slice.axis, slice.end())).or_default().push(row);
        }
        rows
    }

    /// Their sum, as a gradient of the whole, which has `shape`.
    pub fn sum(self, shape: &[usize]) -> Option<Tensor> {
        let mut is_joined = vec![false; self.waiting.len()];
        let mut joined = Vec::new();
        for row in self.rows() {
            let Slice { axis, start, .. } = self.waiting[row[0]];
            let last = &self.waiting[row[row.len() - 1]];
            if row.len() >= LEAST_NEIGHBOURS
                || (row.len() > 1 && 2 * (last.end() - start) >= shape[axis])
            {
                let parts: Vec<_> = row.iter().map(|&at| &self.waiting[at].grad).collect();
                joined.push(Slice { axis, start, grad: Tensor::cat(&parts, axis) });
                for at in row {
                    is_joined[at] = true;
                }
            }
        }
        let alone = self
            .waiting
            .iter()
            .zip(is_joined)
            .filter_map(|(slice, is_joined)| (!is_joined).then_some(slice));
        joined.iter().chain(alone).map(|slice| slice.spread(shape)).reduce(|sum, share| sum + share)
    }
}
