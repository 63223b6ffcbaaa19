//! A node's edges to its inputs.

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use crate::tensor::Tensor;

pub(crate) type Inputs = SmallVec<[Tensor; 3]>;

/// With more inputs, looking for a last use costs more than the loop that it would save.
const MOST_COMPARED: usize = 4;

pub(super) struct Edges(Mutex<Inputs>);

impl Edges {
    #[inline(always)]
    pub fn new(inputs: &[&Tensor]) -> Self {
        let mut kept = Inputs::new();
        for &input in inputs {
            kept.push(input.clone());
        }
        Self(Mutex::new(kept))
    }

    pub fn lock(&self) -> MutexGuard<'_, Inputs> {
        self.0.lock()
    }

    /// # Safety
    ///
    /// Nothing may change the inputs while the result is in use.
    pub unsafe fn unlocked(&self) -> &[Tensor] {
        // SAFETY: others may hold the lock meanwhile, but only to read.
        unsafe { &*self.0.data_ptr() }
    }
}

impl Drop for Edges {
    /// Unlinks the graph with a loop, since a recursive drop overflows the stack on a long chain.
    fn drop(&mut self) {
        let inputs = self.0.get_mut();
        let is_last_use = |input: &Tensor| {
            input.references() <= inputs.iter().filter(|x| x.address() == input.address()).count()
        };
        if inputs.len() <= MOST_COMPARED && !inputs.iter().any(is_last_use) {
            return;
        }
        let mut stack = std::mem::take(inputs);
        while let Some(tensor) = stack.pop() {
            if let Some(mut node) = tensor.into_node() {
                stack.append(node.inputs.0.get_mut());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    #[test]
    fn a_long_chain_is_dropped_on_a_small_stack() {
        let device = idle();
        let handles = device.stats().handles;
        let leaf = stored(&[1], &device).requires_grad();
        let chain = (0..20_000).fold(leaf, |x, _| &x + &x);
        let small_stack = std::thread::Builder::new().stack_size(64 << 10);
        small_stack.spawn(move || drop(chain)).unwrap().join().unwrap();
        assert_eq!(device.stats().handles, handles);
    }
}
