//! The description of an operation: its settings, how it becomes primitives, and its gradient rule.

mod action;
mod call;
mod settings;

pub use action::{Action, Convolution, Pooling};
pub(crate) use call::Step;
pub use call::{Backward, Call, Word};
pub(crate) use settings::{Along, Strided};
pub use settings::{Encoded, Field, Settings};

use crate::plan::builder::{Array, Builder};
use crate::plan::{Binary, Primitive, Unary};
use crate::tensor::Tensor;

/// One kind of operation, with settings of type `S`. Each is a `static`, identified by its address.
pub type Operation<S = ()> = Definition<Rules<S>>;

/// An [`Operation`] with any type of settings, as a node refers to it.
pub(crate) type AnyOperation = Definition<dyn AnyRules>;

/// The gradient of one input, by its position. It may have any shape that broadcasts with the input.
type Gradient<S> = fn(&Backward<S>, usize) -> Tensor;
type Lower<S> = fn(&mut Builder, &Step<S>) -> Array;
type Expand<S> = fn(&Call<S>) -> Tensor;

/// What a gradient rule reads. Such values are stored while the tape lives; others are recomputed.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reads {
    Nothing,
    Inputs,
    Output,
    Both,
}

/// How an operation of `[new, fallback]` writes a parameter or a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Write {
    /// By itself. Only checks that come before it can call it off.
    Single,
    /// With the rest of a step, after every check of the run. Until then its readers see `new`.
    OfStep,
}

/// See [`Operation`]. What every step asks of a node is in plain fields, apart from the `rules`
/// that know the type of the settings.
pub struct Definition<R: ?Sized> {
    pub(crate) name: &'static str,
    pub(crate) is_differentiable: bool,
    pub(crate) reads: Reads,
    /// Costs nothing to repeat, so holding its result is no reason to store it.
    pub(crate) is_view: bool,
    pub(crate) write: Option<Write>,
    pub(crate) rules: R,
}

/// The functions of an operation with settings of type `S`.
pub struct Rules<S> {
    lowering: Lowering<S>,
    gradient: Option<Gradient<S>>,
    action: fn(S) -> Action,
}

enum Lowering<S> {
    Unary(Unary),
    Binary(Binary),
    Primitive(Lower<S>),
    Composite(Expand<S>),
}

impl<S: Settings> Operation<S> {
    const fn new(name: &'static str, lowering: Lowering<S>) -> Self {
        Self {
            name,
            is_differentiable: false,
            reads: Reads::Nothing,
            is_view: false,
            write: None,
            rules: Rules { lowering, gradient: None, action: |_| Action::Other },
        }
    }

    /// An operation that is recorded as one node, and expanded by `expand` when a plan is built.
    pub const fn composite(name: &'static str, expand: Expand<S>) -> Self {
        Self::new(name, Lowering::Composite(expand))
    }

    pub(crate) const fn primitive(name: &'static str, lower: Lower<S>) -> Self {
        Self::new(name, Lowering::Primitive(lower))
    }

    pub(crate) const fn view(name: &'static str, lower: Lower<S>) -> Self {
        Self { is_view: true, ..Self::primitive(name, lower) }
    }

    /// Makes it differentiable.
    pub const fn gradient(mut self, reads: Reads, rule: Gradient<S>) -> Self {
        self.is_differentiable = true;
        self.reads = reads;
        self.rules.gradient = Some(rule);
        self
    }

    /// Has a trace show it as an action that exporters know. Otherwise they take its expansion.
    pub const fn action(mut self, action: fn(S) -> Action) -> Self {
        self.rules.action = action;
        self
    }

    /// Makes it another way to compute `original`, whose gradient and action it takes.
    pub(crate) const fn form_of(mut self, original: &Self) -> Self {
        self.is_differentiable = original.is_differentiable;
        self.reads = original.reads;
        self.rules.gradient = original.rules.gradient;
        self.rules.action = original.rules.action;
        self
    }
}

impl Operation {
    pub(crate) const fn unary(name: &'static str, op: Unary) -> Self {
        Self::new(name, Lowering::Unary(op))
    }

    pub(crate) const fn binary(name: &'static str, op: Binary) -> Self {
        Self::new(name, Lowering::Binary(op))
    }
}

impl<R: ?Sized> Definition<R> {
    /// What tells it from every other operation, in a plan's key too.
    pub(crate) fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

/// [`Rules`], on settings as a node keeps them. This is the only place where those are decoded
/// without naming the operation.
pub(crate) trait AnyRules: Sync {
    /// The primitives for `step`, unless the operation is a composite.
    fn lower(&self, builder: &mut Builder, step: &Step<&[usize]>) -> Option<Array>;

    /// The same result from simpler operations, if the operation is a composite.
    fn expand(&self, call: &Call<&[usize]>) -> Option<Tensor>;

    /// The gradient of one `input`, given `grad`, that of the `output`.
    fn gradient(
        &self,
        call: &Call<&[usize]>,
        output: &Tensor,
        grad: &Tensor,
        input: usize,
    ) -> Tensor;

    fn action(&self, settings: &[usize]) -> Action;
}

impl<S: Settings> AnyRules for Rules<S> {
    fn lower(&self, builder: &mut Builder, step: &Step<&[usize]>) -> Option<Array> {
        let function = match self.lowering {
            Lowering::Unary(op) => Primitive::Unary(op),
            Lowering::Binary(op) => Primitive::Binary(op),
            Lowering::Primitive(lower) => return Some(lower(builder, &step.decoded())),
            Lowering::Composite(_) => return None,
        };
        Some(builder.map(function, step.inputs, step.shape, step.kind))
    }

    fn expand(&self, call: &Call<&[usize]>) -> Option<Tensor> {
        let Lowering::Composite(expand) = self.lowering else { return None };
        Some(expand(&call.decoded()))
    }

    fn gradient(
        &self,
        call: &Call<&[usize]>,
        output: &Tensor,
        grad: &Tensor,
        input: usize,
    ) -> Tensor {
        let rule = self.gradient.expect("only operations with a rule are taped");
        rule(&Backward { call: call.decoded(), output, grad }, input)
    }

    fn action(&self, settings: &[usize]) -> Action {
        match self.lowering {
            Lowering::Unary(op) => Action::Unary(op),
            Lowering::Binary(op) => Action::Binary(op),
            _ => (self.action)(S::decode(settings)),
        }
    }
}
