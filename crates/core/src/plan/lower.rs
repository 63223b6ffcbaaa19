//! Turns recorded operations into primitives, expanding composites on the way.

use rustc_hash::FxHashMap;

use super::builder::{Array, Builder};
use super::{Check, Id, Pattern, Primitive};
use crate::context;
use crate::dtype::{DType, Kind};
use crate::node::{Node, Record};
use crate::operation::{Call, Operation, Step, Word};
use crate::shape;
use crate::tensor::Tensor;

/// Stands for a value of the graph while a composite is expanded.
static SYMBOL: Operation<Id> =
    Operation::primitive("symbol", |_, step| Array { id: step.settings, shape: step.shape.into() });

impl Builder {
    pub(super) fn input(&mut self, number: usize, node: &Node) -> Array {
        let storage = node.storage.get().expect("inputs are stored");
        let count = shape::count(&node.shape);
        if count == 0 {
            return self.zeros(&node.shape, Kind::of(node.dtype));
        }
        let flat = self.add(Primitive::Input(number), &[], &[count], storage.kind);
        self.view(&flat, Pattern::clone(&storage.layout), &node.shape)
    }

    /// Lowers `node`, given its inputs as tensors (for their types) and as arrays.
    pub(super) fn lower(
        &mut self,
        node: &Node,
        tensors: &[Tensor],
        inputs: &[Array],
        words: &[Word],
    ) -> Array {
        let shape = &node.shape[..];
        let kind = Kind::of(node.dtype);
        if shape::count(shape) == 0 {
            return self.zeros(shape, kind);
        }
        let rules = &node.operation.rules;
        let extra = node.extra.as_deref();
        let step = Step { inputs, settings: &node.settings[..], words, shape, kind, extra };
        if let Some(array) = rules.lower(self, &step) {
            return array;
        }
        let result = context::expanding(|| {
            let symbol = |(x, array): (&Tensor, &Array)| {
                Record::with(&SYMBOL, array.id, x.shape()).dtype(x.dtype()).source(&node.device)
            };
            let symbols: Vec<_> = tensors.iter().zip(inputs).map(symbol).collect();
            rules.expand(&Call { words, ..node.call(&symbols) }).expect("it is a composite")
        });
        let result = self.import(&result, &mut FxHashMap::default());
        self.broadcast(&result, shape)
    }

    fn import(&mut self, tensor: &Tensor, done: &mut FxHashMap<*const Node, Array>) -> Array {
        // A stack, not recursion: an expansion may be a long chain.
        let mut stack = vec![(tensor.clone(), false)];
        while let Some((tensor, ready)) = stack.pop() {
            if done.contains_key(&tensor.address()) {
                continue;
            }
            let tensors = tensor.0.inputs.lock().clone();
            if ready {
                let inputs: Vec<_> = tensors.iter().map(|x| done[&x.address()].clone()).collect();
                let array = self.lower(&tensor.0, &tensors, &inputs, &tensor.0.words);
                done.insert(tensor.address(), array);
            } else {
                stack.push((tensor, true));
                stack.extend(tensors.into_iter().rev().map(|input| (input, false)));
            }
        }
        done[&tensor.address()].clone()
    }

    /// `x`, with a fault raised at any NaN, which is not equal to itself.
    pub(super) fn trap_nan(&mut self, node: &Node, x: Array) -> Array {
        let computes = !node.operation.is_view && node.operation.write.is_none();
        if node.dtype != DType::F32 || !computes || shape::count(&x.shape) == 0 {
            return x;
        }
        self.trap(&x, &x, Check::Nan)
    }
}
