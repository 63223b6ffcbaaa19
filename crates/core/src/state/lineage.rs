//! What a written value was computed from.

use smallvec::SmallVec;

use crate::tensor::Tensor;

/// An update rule is a few operations. What lies further back is the model's own work.
const MOST_NODES: usize = 64;

/// Values and the nearest nodes behind them, as far as state and what has run.
#[derive(Clone)]
pub(super) struct Lineage(SmallVec<[Tensor; 16]>);

impl Lineage {
    pub fn of(values: &[&Tensor]) -> Self {
        let mut lineage = Self(values.iter().copied().cloned().collect());
        let mut next = 0;
        while next < lineage.0.len() && lineage.0.len() < MOST_NODES {
            let x = &lineage.0[next];
            next += 1;
            if x.is_stored() || x.leaf().is_some() || x.operation().write.is_some() {
                continue;
            }
            let inputs = x.node().inputs();
            for input in inputs.into_iter().take(MOST_NODES) {
                if !lineage.contains(&input) {
                    lineage.0.push(input);
                }
            }
        }
        lineage
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Tensor> {
        self.0.iter()
    }

    pub fn contains(&self, tensor: &Tensor) -> bool {
        self.nodes().any(|node| node.address() == tensor.address())
    }

    /// Whether it uses `tensor`, or a detached copy that shares its memory.
    pub fn reads(&self, tensor: &Tensor) -> bool {
        let memory = |x: &Tensor| Some(std::sync::Arc::as_ptr(x.storage()?.allocation.as_ref()?));
        let wanted = memory(tensor);
        self.contains(tensor) || (wanted.is_some() && self.nodes().any(|x| memory(x) == wanted))
    }

    /// Whether both use some tensor that is no state, such as a batch.
    pub fn shares_data_with(&self, other: &Self) -> bool {
        let is_data = |x: &&Tensor| x.leaf().is_none() && x.operation().write.is_none();
        other.nodes().filter(is_data).any(|data| self.reads(data))
    }

    /// Whether it uses a gradient that is newer than `old`, and so belongs to no earlier step.
    pub fn uses_gradient_after(&self, old: &Tensor) -> bool {
        self.nodes().any(|node| node.origin().backward && node.recorded_at() > old.recorded_at())
    }

    /// Whether it uses a buffer that has only just been written, as a momentum is.
    pub fn uses_pending_buffer(&self) -> bool {
        self.nodes().any(|x| x.operation().write.is_some() && !x.is_stored() && x.leaf().is_none())
    }

    /// Whether it uses something that was computed or uploaded after `old`, and so hides its past.
    pub fn uses_result_after(&self, old: &Tensor) -> bool {
        self.nodes()
            .any(|x| x.is_stored() && x.leaf().is_none() && x.recorded_at() > old.recorded_at())
    }
}
