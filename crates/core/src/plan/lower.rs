//! Turns recorded operations into primitives, expanding composites on the way.

use rustc_hash::FxHashMap;

use super::builder::{Array, Builder};
use super::{Check, Pattern, Primitive};
use crate::context;
use crate::dtype::{DType, Kind};
use crate::node::{Node, Record};
use crate::operation::{Call, Lowering, Operation, Step, Word};
use crate::shape;
use crate::tensor::Tensor;

/// Stands for a value of the graph while a composite is expanded.
static SYMBOL: Operation = Operation::primitive("symbol", |_, step| Array {
    id: step.settings[0],
    shape: step.shape.into(),
});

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
        let (shape, settings, kind) = (&node.shape[..], &node.settings[..], Kind::of(node.dtype));
        if shape::count(shape) == 0 {
            return self.zeros(shape, kind);
        }
        match node.operation.lowering {
            Lowering::Unary(op) => self.map(Primitive::Unary(op), inputs, shape, kind),
            Lowering::Binary(op) => self.map(Primitive::Binary(op), inputs, shape, kind),
            Lowering::Primitive(lower) => {
                let extra = node.extra.as_deref();
                lower(self, &Step { inputs, settings, words, shape, kind, extra })
            }
            Lowering::Composite(expand) => {
                let device = &node.device;
                let result = context::expanding(|| {
                    let symbol = |(x, array): (&Tensor, &Array)| {
                        Record::new(&SYMBOL, x.shape())
                            .dtype(x.dtype())
                            .settings([array.id])
                            .source(device)
                    };
                    let inputs: Vec<_> = tensors.iter().zip(inputs).map(symbol).collect();
                    expand(&Call { inputs: &inputs, settings, words, shape, device })
                });
                let result = self.import(&result, &mut FxHashMap::default());
                self.broadcast(&result, shape)
            }
        }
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
