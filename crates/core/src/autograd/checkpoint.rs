//! Activation checkpointing: memory for time.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::transforms::pull_back_through;
use crate::context;
use crate::origin::Origin;
use crate::record::Record;
use crate::state::provisional;
use crate::tensor::Tensor;

/// Where a replayed operation finds an input.
#[derive(Clone, Copy)]
enum Source {
    Outside(usize),
    Step(usize),
}

/// The taped operations of a stretch, without their tensors.
struct Recipe(Vec<(Record, Origin, Vec<Source>)>);

/// Runs `f`, but keeps none of the taped values inside it: the backward pass computes them again.
///
/// `f` itself runs once. Its recorded operations are replayed, so dropout draws the same masks
/// and running statistics are updated once.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let layer = Linear::new(8, 8, &device);
/// let y = wgrad::checkpoint(&Tensor::randn([4, 8], &device), |x| layer.forward(x).tanh());
/// assert!(y.sum(..).backward().get(&layer.weight).is_some());
/// # Ok::<(), wgrad::Error>(())
/// ```
#[track_caller]
pub fn checkpoint(input: &Tensor, f: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
    let start = input.device().clock();
    let output = f(input);
    let is_inside = |x: &Tensor| {
        let local = x.device() == input.device()
            && x.node().inputs().iter().all(|from| from.device() == x.device());
        x.node().tape.has_rule_to_run() && x.recorded_at() >= start && local
    };
    if !is_inside(&output) {
        return output;
    }
    let mut outside = Vec::new();
    let mut steps = Vec::new();
    let mut sources = FxHashMap::default();
    let mut stack = vec![(output.clone(), false)];
    while let Some((tensor, ready)) = stack.pop() {
        if sources.contains_key(&tensor.address()) {
            continue;
        }
        let inputs = tensor.node().inputs();
        if ready {
            sources.insert(tensor.address(), Source::Step(steps.len()));
            steps.push((
                Record::like(tensor.node()),
                tensor.origin(),
                inputs.iter().map(|x| sources[&x.address()]).collect(),
            ));
        } else if is_inside(&tensor) {
            // The result stands for this node on the tape.
            provisional::pass_on(&tensor, start);
            stack.push((tensor, true));
            stack.extend(inputs.into_iter().rev().map(|input| (input, false)));
        } else {
            sources.insert(tensor.address(), Source::Outside(outside.len()));
            outside.push(tensor);
        }
    }
    let recipe = Recipe(steps);
    let outside: Vec<_> = outside.iter().collect();
    output.with_rule(&outside, Arc::new(move |grad, outside, _| recipe.gradients(grad, outside)))
}

impl Recipe {
    fn gradients(&self, grad: &Tensor, outside: &[Tensor]) -> Vec<Option<Tensor>> {
        // Held until the gradients are recorded, so that work which runs meanwhile stores them.
        let mut values: Vec<Tensor> = Vec::with_capacity(self.0.len());
        pull_back_through(outside, grad, |ends| {
            let _scope = context::enter(|context| context.replaying = true);
            for (record, origin, sources) in &self.0 {
                let _line = context::enter(|context| context.origin = Some(*origin));
                let input = |source: &Source| match *source {
                    Source::Outside(number) => &ends[number],
                    Source::Step(number) => &values[number],
                };
                values.push(record.clone().of(&sources.iter().map(input).collect::<Vec<_>>()));
            }
            values[values.len() - 1].clone()
        })
    }
}
