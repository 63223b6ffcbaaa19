//! What a written value was computed from.

use smallvec::SmallVec;

use crate::tensor::Tensor;

/// An update rule is a few operations. What lies further back is the model's own work.
const MOST_NODES: usize = 64;

/// A value and the nearest nodes behind it, as far as state and what has run.
pub(super) struct Lineage(SmallVec<[Tensor; 16]>);

impl Lineage {
    pub fn of(value: &Tensor) -> Self {
        let mut lineage = Self(SmallVec::new());
        lineage.0.push(value.clone());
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

    /// Whether it uses a gradient, or a buffer that has only just been written, as a momentum is.
    pub fn follows_gradient(&self) -> bool {
        self.nodes().map(|x| &x.0).any(|node| {
            let is_pending_write = node.operation.write.is_some() && node.storage.get().is_none();
            node.origin.backward || (is_pending_write && node.leaf.is_none())
        })
    }
}
