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
            let node = &lineage.0[next].0;
            next += 1;
            if node.storage.get().is_some() || node.leaf.is_some() || node.operation.write.is_some()
            {
                continue;
            }
            let inputs = node.inputs.lock().clone();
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
        let memory =
            |x: &Tensor| Some(std::sync::Arc::as_ptr(x.0.storage.get()?.allocation.as_ref()?));
        let wanted = memory(tensor);
        self.contains(tensor) || (wanted.is_some() && self.nodes().any(|x| memory(x) == wanted))
    }

    /// Whether both use some tensor that is no state, such as a batch.
    pub fn shares_data_with(&self, other: &Self) -> bool {
        let is_data = |x: &&Tensor| x.0.leaf.is_none() && x.0.operation.write.is_none();
        other.nodes().filter(is_data).any(|data| self.reads(data))
    }

    /// Whether it uses a gradient that is newer than `old`, and so belongs to no earlier step.
    pub fn uses_gradient_after(&self, old: &Tensor) -> bool {
        self.nodes().any(|node| node.0.origin.backward && node.0.serial > old.0.serial)
    }

    /// Whether it uses a buffer that has only just been written, as a momentum is.
    pub fn uses_pending_buffer(&self) -> bool {
        self.nodes().map(|x| &x.0).any(|node| {
            node.operation.write.is_some() && node.storage.get().is_none() && node.leaf.is_none()
        })
    }

    /// Whether it uses something that was computed or uploaded after `old`, and so hides its past.
    pub fn uses_result_after(&self, old: &Tensor) -> bool {
        self.nodes().map(|x| &x.0).any(|node| {
            node.storage.get().is_some() && node.leaf.is_none() && node.serial > old.0.serial
        })
    }
}
