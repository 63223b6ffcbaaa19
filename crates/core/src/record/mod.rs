//! Recording: how an operation becomes a node, and how values get into and out of the graph.

pub(crate) mod hooks;
mod internals;
pub(crate) mod log;
mod relabel;
#[cfg(test)]
mod tests;
mod transfer;

pub use internals::TensorInternals;
pub use transfer::realize;

use crate::context::{self, Context};
use crate::device::Device;
use crate::dtype::DType;
use crate::node::{Description, Extra, LeafId, Node, Schedule, Siblings, TapeState};
use crate::operation::{Operation, Settings};
use crate::plan::ScalarArg;
use crate::runtime::pending;
use crate::shape::{MAX_RANK, count};
use crate::storage::Storage;
use crate::tensor::Tensor;

/// A node on its way into the graph.
#[derive(Clone)]
#[must_use]
pub struct Record {
    description: Description,
    /// If not, the result has the type of the first input.
    has_dtype: bool,
    leaf: Option<LeafId>,
}

impl Record {
    /// A use of `operation` whose result has `shape`.
    #[inline]
    pub fn new(operation: &'static Operation, shape: &[usize]) -> Self {
        Self::with(operation, (), shape)
    }

    /// The same for an operation that has settings.
    #[inline]
    pub fn with<S: Settings>(
        operation: &'static Operation<S>,
        settings: S,
        shape: &[usize],
    ) -> Self {
        let description = Description::new(operation, settings, shape);
        Self { description, has_dtype: false, leaf: None }
    }

    /// A use of an operation with several outputs. [`Self::outputs`] takes their shapes.
    pub fn several<S: Settings>(operation: &'static Operation<S>, settings: S) -> Self {
        Self::with(operation, settings, &[])
    }

    /// A use with the same operation, settings and scalars as `node`.
    pub(crate) fn like(node: &Node) -> Self {
        Self { description: node.description.for_replay(), has_dtype: true, leaf: None }
    }

    /// The result's type, where it is not that of the first input.
    #[inline]
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.description.set_dtype(dtype);
        self.has_dtype = true;
        self
    }

    /// Appends scalar arguments.
    #[inline]
    pub fn scalars(mut self, scalars: impl IntoIterator<Item = impl Into<ScalarArg>>) -> Self {
        for scalar in scalars {
            self.description.push_scalar(scalar.into());
        }
        self
    }

    pub(crate) fn extra(mut self, extra: Extra) -> Self {
        self.description.set_extra(extra);
        self
    }

    pub(crate) fn leaf(mut self, leaf: Option<LeafId>) -> Self {
        self.leaf = leaf;
        self
    }

    /// Records the operation on `inputs`, of which there is at least one.
    #[track_caller]
    #[inline]
    pub fn of(self, inputs: &[&Tensor]) -> Tensor {
        let device = inputs[0].device();
        if let Some(other) = inputs[1..].iter().find(|input| input.device() != device) {
            panic!(
                "{}: a tensor of shape {:?} on {device} meets one of shape {:?} on {}: they must share one `Device` handle, and each `wgrad::device` call opens another; move one with `to`",
                self.description.operation().name,
                inputs[0].shape(),
                other.shape(),
                other.device()
            );
        }
        self.finish(device, inputs, None)
    }

    /// Records an operation with several outputs, which have these shapes and types.
    ///
    /// Each output is a node, with the outputs before it as further inputs. So what only the
    /// gradient needs comes first: the result that is used then keeps it for as long as the tape.
    #[track_caller]
    pub fn outputs<const N: usize>(
        self,
        results: [(&[usize], DType); N],
        inputs: &[&Tensor],
    ) -> [Tensor; N] {
        let shared = self.extra(Extra::Siblings(Siblings::default())).description;
        let mut outputs: Vec<Tensor> = Vec::with_capacity(N);
        for (shape, dtype) in results {
            let description = shared.of_output(outputs.len(), shape);
            let all: Vec<_> = inputs.iter().copied().chain(&outputs).collect();
            let output = Self { description, has_dtype: false, leaf: None }.dtype(dtype).of(&all);
            outputs.push(output);
        }
        if let Some(siblings) = shared.siblings() {
            siblings.lock().extend(outputs.iter().map(Tensor::downgrade));
        }
        outputs.try_into().unwrap_or_else(|_| unreachable!("each result has an output"))
    }

    /// Records an operation without inputs.
    #[track_caller]
    pub fn source(self, device: &Device) -> Tensor {
        self.finish(device, &[], None)
    }

    /// Records the operation. With `storage` its value is known already.
    #[track_caller]
    pub(crate) fn finish(
        mut self,
        device: &Device,
        inputs: &[&Tensor],
        storage: Option<Storage>,
    ) -> Tensor {
        let description = &mut self.description;
        let operation = description.operation();
        let rank = description.shape().len();
        assert!(
            rank <= MAX_RANK,
            "{}: {rank} axes are more than the {MAX_RANK} allowed",
            operation.name
        );
        if !self.has_dtype
            && let Some(first) = inputs.first()
        {
            description.set_dtype(first.dtype());
        }
        let context = context::current();
        let origin = context.origin_of(operation.name);
        let tape = tape_state(&context, description, self.leaf, inputs);
        let is_pending = storage.is_none();
        let schedule = schedule(&context, description, &tape, is_pending, device, inputs);
        let is_watched = is_pending
            && !context.internal
            && !tape.is_taped()
            && !operation.is_view
            && inputs.iter().any(|x| x.is_taped() || x.numel() > count(description.shape()));
        let tensor = Tensor::new(Node::new(
            self.description,
            device,
            origin,
            schedule,
            tape,
            inputs,
            storage,
        ));
        if is_watched {
            pending::watch(&tensor);
        }
        if context.tracing {
            log::note_node(&tensor, inputs);
        }
        tensor
    }
}

#[inline(always)]
fn tape_state(
    context: &Context,
    description: &Description,
    leaf: Option<LeafId>,
    inputs: &[&Tensor],
) -> TapeState {
    if let Some(leaf) = leaf {
        TapeState::of_leaf(leaf)
    } else if !context.taping || !description.is_differentiable() {
        TapeState::off(None)
    } else if inputs.iter().any(|input| input.is_taped()) {
        TapeState::of_operation(hooks::claim_attachment(inputs))
    } else {
        TapeState::off(inputs.iter().find_map(|input| input.node().tape.freed_at()))
    }
}

/// Advances the clock for a new node. Work behind it that has waited too long runs first.
#[inline(always)]
fn schedule(
    context: &Context,
    description: &Description,
    tape: &TapeState,
    is_pending: bool,
    device: &Device,
    inputs: &[&Tensor],
) -> Schedule {
    if context.expanding {
        return Schedule::never();
    }
    let now = device.advance_clock(1);
    let is_in_pass = tape.has_rule_to_run();
    let pass_length = pending::pass_length(inputs, is_in_pass, now).max(context.pass_length);
    let mut pending_since = None;
    if is_pending && !context.tracing {
        let budget = pending::budget(pass_length, is_in_pass);
        pending_since = pending::oldest_behind(inputs, device, now, budget);
        if !description.operation().is_view {
            pending_since = Some(pending_since.map_or(now, |oldest| oldest.min(now)));
        }
    }
    let pass_length = if tape.is_leaf() { 0 } else { pass_length };
    Schedule::new(now, pending_since, pass_length, context.replaying)
}
