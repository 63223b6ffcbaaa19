//! Turns a run's recorded operations into the planner's primitives.
//!
//! An operation takes the first of these that it has and that accepts its case: its rewrite, its
//! fast kernel, and its primitives or its expansion.

use rustc_hash::FxHashMap;

use super::walk::{Entry, Walk};
use crate::context;
use crate::dtype::{DType, Kind};
use crate::error::Result;
use crate::node::{Description, Node, Schedule, TapeState};
use crate::operation::{Arrays, Call, Operation, Step, Write};
use crate::plan::builder::{Array, Builder};
use crate::plan::{Check, FastKernels, Id, Limits, Plan, Primitive, ScalarArg, check_count};
use crate::shape;
use crate::tensor::Tensor;

/// Stands for a value of the graph while an operation is expanded.
static SYMBOL: Operation<Id> =
    Operation::primitive("symbol", |_, step| Array { id: step.settings, shape: step.shape.into() });

/// The plan for `walk`. With `trap_nan`, each operation's result is checked for NaN.
pub(super) fn plan(walk: &Walk, limits: &Limits, trap_nan: bool) -> Result<Plan> {
    let builder = Builder::new(*limits, walk.scalars.len());
    let mut lowering = Lowering { builder, outputs: FxHashMap::default() };
    let mut arrays: Vec<Option<Array>> = vec![None; walk.entries.len()];
    let mut step_writes = Vec::new();
    for number in order(walk) {
        let entry = &walk.entries[number];
        let node = entry.tensor.node();
        if let Some(error) = node.description.failure() {
            return Err(error.clone());
        }
        check_count(node.origin, entry.tensor.numel())?;
        lowering.builder.begin(number, node.schedule.is_replayed());
        if entry.is_input {
            arrays[number] = Some(lowering.input(number, &entry.tensor));
            continue;
        }
        let edges = walk.inputs(entry).iter();
        let inputs: Vec<_> = edges.filter_map(|&input| arrays[input].clone()).collect();
        arrays[number] = Some(if node.description.operation().write == Some(Write::OfStep) {
            let unguarded = inputs[0].clone();
            step_writes.push((number, inputs));
            unguarded
        } else {
            let array = lowering.recorded(walk, entry, &inputs);
            if trap_nan { lowering.trap_nan(&entry.tensor, array) } else { array }
        });
    }
    let has_step = !step_writes.is_empty();
    for (number, inputs) in step_writes {
        lowering.builder.begin(number, false);
        arrays[number] = Some(lowering.recorded(walk, &walk.entries[number], &inputs));
    }
    let numbered = arrays.iter().flatten().enumerate();
    let stored = numbered.filter(|&(number, _)| walk.entries[number].store);
    let overwritable: Vec<_> = walk.entries.iter().map(|entry| entry.overwritable).collect();
    let origin = |number: usize| walk.entries[number].tensor.origin();
    Plan::new(lowering.builder, stored, &overwritable, has_step, &origin)
}

/// The order in which to lower a run's nodes.
///
/// It is that of recording, which is a good schedule: a layer's gradients lie together. But each
/// single write comes as early as it can, so that no check that it has no part in calls it off.
fn order(walk: &Walk) -> Vec<usize> {
    let mut needed_at = vec![u64::MAX; walk.entries.len()];
    for (number, entry) in walk.entries.iter().enumerate().rev() {
        if entry.tensor.operation().write == Some(Write::Single) && !entry.is_input {
            needed_at[number] = entry.tensor.recorded_at();
        }
        for &input in walk.inputs(entry) {
            needed_at[input] = needed_at[input].min(needed_at[number]);
        }
    }
    let mut order: Vec<_> = (0..walk.entries.len()).collect();
    order.sort_by_key(|&number| (needed_at[number], walk.entries[number].tensor.recorded_at()));
    order
}

struct Lowering {
    builder: Builder,
    /// For each use of an operation with several outputs: all of them, by the node of the first.
    outputs: FxHashMap<*const Node, Arrays>,
}

impl Lowering {
    fn input(&mut self, number: usize, x: &Tensor) -> Array {
        let storage = x.storage().expect("inputs are stored");
        if x.numel() == 0 {
            return self.builder.zeros(x.shape(), Kind::of(x.dtype()));
        }
        let flat = self.builder.add(Primitive::Input(number), &[], &[x.numel()], storage.kind);
        self.builder.view(&flat, (*storage.layout).clone(), x.shape())
    }

    /// Lowers a node of the run, whose scalars are the run's arguments.
    fn recorded(&mut self, walk: &Walk, entry: &Entry, inputs: &[Array]) -> Array {
        let edges = walk.inputs(entry).iter();
        let tensors: Vec<_> = edges.map(|&input| walk.entries[input].tensor.clone()).collect();
        let count = entry.tensor.node().description.scalars().len();
        let slots = (entry.first_scalar as u32..).take(count);
        let scalars: Vec<_> = slots.map(ScalarArg::Slot).collect();
        self.lower(&entry.tensor, &tensors, inputs, &scalars)
    }

    /// Lowers `x`, given its inputs as tensors (for their types) and as arrays.
    fn lower(
        &mut self,
        x: &Tensor,
        tensors: &[Tensor],
        inputs: &[Array],
        scalars: &[ScalarArg],
    ) -> Array {
        let node = x.node();
        let description = &node.description;
        let has_several_outputs = description.operation().has_several_outputs;
        if x.numel() == 0 && !has_several_outputs {
            return self.builder.zeros(x.shape(), Kind::of(x.dtype()));
        }
        let first_output = description.earlier_outputs(tensors).first();
        let all = match first_output.and_then(|first| self.outputs.get(&first.address())) {
            Some(known) => known.clone(),
            None => self.all_outputs(node, tensors, description.operands(inputs), scalars),
        };
        let array = all[description.output()].clone();
        if has_several_outputs && first_output.is_none() {
            self.outputs.insert(x.address(), all);
        }
        array
    }

    fn all_outputs(
        &mut self,
        node: &Node,
        tensors: &[Tensor],
        inputs: &[Array],
        scalars: &[ScalarArg],
    ) -> Arrays {
        let description = &node.description;
        let operation = description.operation();
        let shape = description.shape();
        let limits = self.builder.limits;
        let symbols = || -> Vec<Tensor> {
            let earlier_outputs = description.earlier_outputs(tensors).iter().cloned();
            let operands = tensors.iter().zip(inputs).map(|(x, array)| symbol(x, array));
            operands.chain(earlier_outputs).collect()
        };
        if operation.has_rewrite {
            let symbols = symbols();
            let call = Call { scalars, ..node.call(&symbols) };
            if let Some(result) = context::expanding(|| operation.rules.rewrite(&call, &limits)) {
                return self.import(&[result], Some(shape));
            }
        }
        let step = Step {
            inputs,
            settings: description.settings(),
            scalars,
            shape,
            kind: Kind::of(description.dtype()),
            custom_kernel: description.custom_kernel(),
        };
        let plain = |lowering: &mut Self| {
            operation.rules.lower(&mut lowering.builder, &step).unwrap_or_else(|| {
                let symbols = symbols();
                let call = Call { scalars, ..node.call(&symbols) };
                let results = context::expanding(|| operation.rules.expand(&call));
                let results = results.expect("what has no primitives has an expansion");
                lowering.import(&results, (!operation.has_several_outputs).then_some(shape))
            })
        };
        let fast = match limits.fast_kernels {
            FastKernels::Never => None,
            _ => operation.rules.fast_kernel(&mut self.builder, &step),
        };
        let Some(fast) = fast else { return plain(self) };
        if limits.fast_kernels == FastKernels::BesideExpansions {
            for (fast, plain) in fast.iter().zip(plain(self)) {
                self.builder.note_expansion(fast, &plain);
            }
        }
        fast
    }

    /// Lowers the `results` of an expansion, and broadcasts them to `shape` if there is one.
    fn import(&mut self, results: &[Tensor], shape: Option<&[usize]>) -> Arrays {
        let mut done: FxHashMap<*const Node, Array> = FxHashMap::default();
        // A stack, not recursion: an expansion may be a long chain.
        let mut stack: Vec<_> = results.iter().rev().map(|x| (x.clone(), false)).collect();
        while let Some((x, is_ready)) = stack.pop() {
            if done.contains_key(&x.address()) {
                continue;
            }
            let tensors = x.node().inputs();
            if is_ready {
                let inputs: Vec<_> = tensors.iter().map(|x| done[&x.address()].clone()).collect();
                let array = self.lower(&x, &tensors, &inputs, x.node().description.scalars());
                done.insert(x.address(), array);
            } else {
                stack.push((x, true));
                stack.extend(tensors.into_iter().rev().map(|input| (input, false)));
            }
        }
        let arrays = results.iter().map(|x| &done[&x.address()]);
        arrays.map(|array| self.builder.broadcast(array, shape.unwrap_or(&array.shape))).collect()
    }

    /// The `array` of `x`, with a fault raised at any NaN, which is not equal to itself.
    fn trap_nan(&mut self, x: &Tensor, array: Array) -> Array {
        let computes = !x.operation().is_view && x.operation().write.is_none();
        if x.dtype() != DType::F32 || !computes || shape::count(&array.shape) == 0 {
            return array;
        }
        self.builder.trap(&array, &array, Check::Nan)
    }
}

/// A tensor like `x`, which lowers to `array`.
fn symbol(x: &Tensor, array: &Array) -> Tensor {
    let mut description = Description::new(&SYMBOL, array.id, x.shape());
    description.set_dtype(x.dtype());
    let schedule = Schedule::never();
    let tape = TapeState::default();
    Tensor::new(Node::new(description, x.device(), x.origin(), schedule, tape, &[], None))
}
