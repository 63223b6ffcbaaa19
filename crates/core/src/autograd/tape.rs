//! The backward walk over the tape.

use std::collections::BinaryHeap;
use std::panic::Location;
use std::sync::atomic::Ordering::Release;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::slices::{Slice, Slices};
use crate::context;
use crate::error::Origin;
use crate::node::{Extra, Inputs};
use crate::shape::AxisSet;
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
        let caller = Location::caller();
        let mut links: Vec<Link> = Vec::with_capacity(32);
        let mut numbers: FxHashMap<_, Option<usize>> =
            FxHashMap::with_capacity_and_hasher(64, Default::default());
        let enter = |tensor: Tensor| {
            let is_end = tensor.0.leaf.is_some() || is_past(&tensor);
            let inputs = if is_end { Inputs::new() } else { taped_inputs(&tensor, caller) };
            let unseen = inputs.len();
            (tensor, inputs, unseen)
        };
        let mut stack = Vec::with_capacity(32);
        stack.push(enter(result.clone()));
        while let Some((_, inputs, unseen)) = stack.last_mut() {
            let is_new = |input: &Tensor| {
                (input.is_taped() || input.0.freed_at.get().is_some())
                    && !numbers.contains_key(&input.address())
            };
            if let Some(next) = inputs[..*unseen].iter().rposition(is_new) {
                *unseen = next;
                let input = inputs[next].clone();
                stack.push(enter(input));
                continue;
            }
            let (tensor, inputs, _) = stack.pop().expect("it was just looked at");
            let sources: SmallVec<_> =
                inputs.iter().map(|x| numbers.get(&x.address()).copied().flatten()).collect();
            let is_target = is_target(&tensor);
            let needed = is_target || sources.iter().any(Option::is_some);
            numbers.insert(tensor.address(), needed.then_some(links.len()));
            if needed {
                sources.iter().flatten().for_each(|&source: &usize| links[source].waiting += 1);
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
        let nodes = || self.links.iter().map(|link| &link.tensor.0);
        let operations = nodes().filter(|node| node.leaf.is_none());
        let mut writes: Vec<_> = provisional::claim_updates().collect();
        writes.extend(nodes().flat_map(|node| node.provisional.iter().flatten().cloned()));
        if !writes.is_empty() {
            let first = operations.map(|node| node.serial).min().unwrap_or(0);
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
        free: Option<&'static Location<'static>>,
        mut found: impl FnMut(&Tensor, Tensor),
    ) {
        let Some(last) = self.links.last_mut() else { return };
        last.grad = Some(seed);
        let pass_length = last.tensor.0.pass_length;
        // Latest first: the reverse of the forward pass frees its values soonest.
        let mut ready = BinaryHeap::from([(0, self.links.len() - 1)]);
        while let Some((_, number)) = ready.pop() {
            let (earlier, rest) = self.links.split_at_mut(number);
            let link = &mut rest[0];
            let (node, grad) = (&*link.tensor.0, link.grad.take());
            let _scope = context::enter(|context| {
                context.origin = Some(Origin { backward: true, ..node.origin });
                context.pass_length = pass_length;
                (context.taping, context.internal) = (free.is_none(), true);
            });
            let mut slice = grad.as_ref().and_then(|grad| Slice::of(node, grad));
            let by_rule = grad.as_ref().filter(|_| slice.is_none());
            let mut grads =
                by_rule.map(|grad| link.input_gradients(grad)).unwrap_or_default().into_iter();
            for &source in &link.sources {
                let (share, Some(source)) = (grads.next().flatten(), source) else { continue };
                if earlier[source].receive(share, slice.take()) {
                    ready.push((earlier[source].tensor.0.serial, source));
                }
            }
            if let Some(grad) = grad.filter(|_| link.is_target) {
                found(&link.tensor, grad);
            }
            if let Some(location) = free.filter(|_| node.leaf.is_none()) {
                let mut inputs = node.inputs.lock();
                let _ = node.freed_at.set(location);
                node.taped.store(false, Release);
                if node.storage.get().is_some() {
                    inputs.clear();
                }
            }
        }
    }
}

fn taped_inputs(tensor: &Tensor, caller: &Location) -> Inputs {
    let inputs = tensor.0.inputs.lock();
    if let Some(freed_at) = tensor.0.freed_at.get() {
        panic!(
            "the gradient asked for at {} needs the tape behind {}, which the `backward` at {freed_at} freed: \
             compute the value again, `detach` it, or use `grad`, which keeps the tape",
            caller, tensor.0.origin
        );
    }
    if tensor.is_taped() { inputs.clone() } else { Inputs::new() }
}

impl Link {
    /// Takes one user's share of the gradient, in either form. Returns whether it was the last.
    fn receive(&mut self, share: Option<Tensor>, slice: Option<Slice>) -> bool {
        self.waiting -= 1;
        slice.into_iter().for_each(|slice| self.slices.get_or_insert_default().push(slice));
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

    fn input_gradients(&self, grad: &Tensor) -> SmallVec<[Option<Tensor>; 3]> {
        if self.sources.iter().all(Option::is_none) {
            return SmallVec::new();
        }
        let node = &*self.tensor.0;
        let inputs = &self.inputs[..];
        if let Some(Extra::Rule(rule)) = node.extra.as_deref() {
            return rule(grad, &inputs[..inputs.len() - 1], &self.tensor).into();
        }
        let call = node.call(inputs);
        let gradient = |input: usize| {
            let share = node.operation.rules.gradient(&call, &self.tensor, grad, input);
            share.fitted_to(inputs[input].shape())
        };
        let sources = self.sources.iter().enumerate();
        sources.map(|(input, source)| source.map(|_| gradient(input))).collect()
    }
}

impl Tensor {
    /// Undoes broadcasting: sums the axes that `shape` lacks, and expands to those that it has.
    fn fitted_to(self, shape: &[usize]) -> Self {
        if self.shape() == shape {
            return self;
        }
        let full = crate::shape::broadcast(self.shape(), shape)
            .expect("gradients broadcast with their inputs");
        let grad = if self.shape() == &full[..] { self } else { self.expand(&full) };
        let added = full.len() - shape.len();
        let is_repeated = |&axis: &usize| axis < added || shape[axis - added] != full[axis];
        let repeated: AxisSet = (0..full.len()).filter(is_repeated).collect();
        if repeated.is_empty() { grad } else { grad.sum_to(repeated, shape) }
    }
}
