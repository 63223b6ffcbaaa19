//! The backward walk over the tape.

use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::cut::Crossing;
use super::slices::{Slice, Slices};
use super::transforms::pull_back_through;
use crate::context;
use crate::node::Inputs;
use crate::operation::{Backward, Call, Derivative, InputGradients};
use crate::origin::SourceLocation;
use crate::state::provisional::{self, Provisional};
use crate::tensor::Tensor;

pub(super) struct Link {
    pub tensor: Tensor,
    pub inputs: Inputs,
    /// The link of each input that a wanted gradient flows through.
    pub sources: SmallVec<[Option<usize>; 3]>,
    /// Users whose share of this gradient is still to come.
    waiting: usize,
    is_target: bool,
    grad: Option<Tensor>,
    /// Shares of the gradient that are not in `grad` yet.
    slices: Option<Box<Slices>>,
}

/// The nodes between a result and the targets, inputs first. The result is last, if it is there.
pub(super) struct Tape {
    pub links: Vec<Link>,
}

impl Tape {
    /// `is_target` picks where gradients are wanted; nothing behind a node that `is_past` matters.
    #[track_caller]
    pub fn behind(
        result: &Tensor,
        is_target: impl Fn(&Tensor) -> bool,
        is_past: impl Fn(&Tensor) -> bool,
    ) -> Self {
        let caller = context::caller();
        let mut links: Vec<Link> = Vec::with_capacity(32);
        let mut numbers: FxHashMap<_, Option<usize>> =
            FxHashMap::with_capacity_and_hasher(64, Default::default());
        let enter = |tensor: Tensor| {
            let is_end = tensor.leaf().is_some() || is_past(&tensor);
            let inputs = if is_end { Inputs::new() } else { taped_inputs(&tensor, caller) };
            let unseen = inputs.len();
            (tensor, inputs, unseen)
        };
        let mut stack = Vec::with_capacity(32);
        stack.push(enter(result.clone()));
        while let Some((_, inputs, unseen)) = stack.last_mut() {
            let is_new = |input: &Tensor| {
                (input.is_taped() || input.node().tape.freed_at().is_some())
                    && !numbers.contains_key(&input.address())
            };
            if let Some(next) = inputs[..*unseen].iter().rposition(is_new) {
                *unseen = next;
                let input = inputs[next].clone();
                stack.push(enter(input));
                continue;
            }
            let (tensor, inputs, _) = stack.pop().expect("it was just looked at");
            let sources: SmallVec<[Option<usize>; 3]> =
                inputs.iter().map(|x| numbers.get(&x.address()).copied().flatten()).collect();
            let is_target = is_target(&tensor);
            let needed = is_target || sources.iter().any(Option::is_some);
            numbers.insert(tensor.address(), needed.then_some(links.len()));
            if needed {
                for &source in sources.iter().flatten() {
                    links[source].waiting += 1;
                }
                links.push(Link {
                    tensor,
                    inputs,
                    sources,
                    waiting: 0,
                    is_target,
                    grad: None,
                    slices: None,
                });
            }
        }
        Self { links }
    }

    /// The writes to buffers that were made during this pass.
    pub fn provisional_writes(&self) -> Vec<Provisional> {
        let tensors = || self.links.iter().map(|link| &link.tensor);
        let operations = tensors().filter(|x| x.leaf().is_none());
        let mut writes: Vec<_> = provisional::claim_updates().collect();
        writes.extend(tensors().flat_map(provisional::hanging_on).cloned());
        if !writes.is_empty() {
            let first = operations.map(Tensor::recorded_at).min().unwrap_or(0);
            writes.retain(|write| write.lies_after(first));
        }
        writes
    }

    /// Sends `seed` down from the result, and hands each target's gradient to `found`.
    ///
    /// With `free`, the line of a `backward`, each node leaves the tape once its rule has run.
    pub fn propagate(
        mut self,
        seed: Tensor,
        free: Option<SourceLocation>,
        mut found: impl FnMut(&Tensor, Tensor),
    ) {
        let Some(last) = self.links.last_mut() else { return };
        last.grad = Some(seed);
        let pass_length = last.tensor.node().schedule.pass_length();
        // Latest first: the reverse of the forward pass frees its values soonest.
        let mut ready = BinaryHeap::from([(0, self.links.len() - 1)]);
        let mut crossing = Crossing::default();
        while let Some((_, number)) = ready.pop() {
            let (earlier, rest) = self.links.split_at_mut(number);
            let link = &mut rest[0];
            let node = link.tensor.node();
            let grad = link.grad.take();
            crossing.reach(&link.tensor, grad.as_ref());
            let _scope = context::enter(|context| {
                context.origin = Some(node.origin.of_gradient());
                context.pass_length = pass_length;
                context.taping = free.is_none();
                context.internal = true;
            });
            let mut slice = grad.as_ref().and_then(|grad| Slice::of(node, grad));
            let by_rule = grad.as_ref().filter(|_| slice.is_none());
            let mut grads =
                by_rule.map(|grad| link.input_gradients(grad)).unwrap_or_default().into_iter();
            for &source in &link.sources {
                let share = grads.next().flatten();
                let Some(source) = source else { continue };
                if earlier[source].receive(share, slice.take()) {
                    ready.push((earlier[source].tensor.recorded_at(), source));
                }
            }
            if let Some(grad) = grad.filter(|_| link.is_target) {
                found(&link.tensor, grad);
            }
            if let Some(location) = free.filter(|_| !node.tape.is_leaf()) {
                node.leave_tape(location);
            }
        }
    }
}

fn taped_inputs(tensor: &Tensor, caller: SourceLocation) -> Inputs {
    tensor.node().taped_inputs().unwrap_or_else(|freed_at| {
        panic!(
            "the gradient asked for at {caller} needs the tape behind {}, which the `backward` at {freed_at} freed: \
             compute the value again, `detach` it, or use `grad`, which keeps the tape",
            tensor.origin()
        )
    })
}

impl Link {
    /// Takes one user's share of the gradient, in either form. Returns whether it was the last.
    fn receive(&mut self, share: Option<Tensor>, slice: Option<Slice>) -> bool {
        self.waiting -= 1;
        if let Some(slice) = slice {
            self.slices.get_or_insert_default().push(slice);
        }
        let due = self.slices.take_if(|slices| self.waiting == 0 || slices.is_full(&self.tensor));
        let spread = due.and_then(|slices| slices.sum(self.tensor.shape()));
        self.grad = self
            .grad
            .take()
            .into_iter()
            .chain(share)
            .chain(spread)
            .reduce(|sum, share| sum + share);
        self.waiting == 0
    }

    /// The gradient of each input that has a source. The list may end early.
    fn input_gradients(&self, grad: &Tensor) -> InputGradients {
        if self.sources.iter().all(Option::is_none) {
            return InputGradients::new();
        }
        let node = self.tensor.node();
        let description = &node.description;
        if let Some(rule) = description.custom_rule() {
            return rule(grad, &self.inputs[..self.inputs.len() - 1], &self.tensor).into();
        }
        let backward = Backward {
            call: node.call(&self.inputs),
            output: &self.tensor,
            earlier_outputs: description.earlier_outputs(&self.inputs),
            grad,
        };
        let operation = description.operation();
        let wanted =
            backward.inputs.iter().zip(&self.sources).map(|(x, source)| source.and(Some(x)));
        match operation.derivative.expect("only differentiable operations are taped") {
            Derivative::RuleForEachInput => {
                let gradient = |(input, x): (usize, Option<&Tensor>)| {
                    let shape = x?.shape();
                    Some(operation.rules.gradient_of_one(&backward, input).fitted_to(shape))
                };
                wanted.enumerate().map(gradient).collect()
            }
            Derivative::RuleForAllInputs => {
                let shares = operation.rules.gradients_of_all(&backward);
                wanted.zip(shares).map(|(x, share)| Some(share?.fitted_to(x?.shape()))).collect()
            }
            Derivative::OfExpansion => pull_back_through(backward.inputs, grad, |inputs| {
                let outputs = operation.rules.expand(&Call { inputs, ..node.call(&self.inputs) });
                outputs.expect("it is a composite")[description.output()].expand(grad.shape())
            })
            .into(),
        }
    }
}
