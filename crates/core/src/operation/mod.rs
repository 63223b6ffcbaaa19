//! The description of an operation: its settings, how it becomes primitives, and its gradient rule.

mod action;
mod call;
mod rules;
mod settings;

use smallvec::SmallVec;

pub use action::{Action, Convolution, Identity, Pooling};
pub(crate) use call::Step;
pub use call::{Backward, Call};
use rules::{AnyRules, Lowering, Rules};
pub(crate) use settings::{Along, Strided};
pub use settings::{Encoded, Field, Settings};

use crate::plan::builder::{Array, Builder};
use crate::plan::{Binary, Limits, Unary};
use crate::tensor::Tensor;

/// One kind of operation, with settings of type `S`. Each is a `static`, identified by its address.
pub type Operation<S = ()> = Definition<Rules<S>>;

/// An [`Operation`] with any type of settings, as a node refers to it.
pub(crate) type AnyOperation = Definition<dyn AnyRules>;

/// An operation's outputs in the graph of primitives.
pub(crate) type Arrays = SmallVec<[Array; 1]>;

/// The gradient of each input that has one. Each may have any shape that broadcasts with its input.
pub type InputGradients = SmallVec<[Option<Tensor>; 3]>;

type Lower<S> = fn(&mut Builder, &Step<S>) -> Array;
type FastKernel<S> = fn(&mut Builder, &Step<S>) -> Option<Arrays>;
type Rewrite<S> = fn(&Call<S>, &Limits) -> Option<Tensor>;
type Expand<S> = fn(&Call<S>) -> Tensor;
type ExpandSeveral<S> = fn(&Call<S>) -> Vec<Tensor>;
type GradientOfOne<S> = fn(&Backward<S>, usize) -> Tensor;
type GradientsOfAll<S> = fn(&Backward<S>) -> InputGradients;

/// What a gradient rule reads. Such values are stored while the tape lives; others are recomputed.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reads {
    Nothing,
    Inputs,
    Output,
    Both,
}

/// Where an operation's gradients come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Derivative {
    RuleForEachInput,
    RuleForAllInputs,
    OfExpansion,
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
    pub(crate) derivative: Option<Derivative>,
    pub(crate) reads: Reads,
    /// Costs nothing to repeat, so holding its result is no reason to store it.
    pub(crate) is_view: bool,
    pub(crate) has_several_outputs: bool,
    pub(crate) has_rewrite: bool,
    pub(crate) write: Option<Write>,
    pub(crate) rules: R,
}

impl<S: Settings> Operation<S> {
    const fn new(name: &'static str, lowering: Lowering<S>) -> Self {
        Self {
            name,
            derivative: None,
            reads: Reads::Nothing,
            is_view: false,
            has_several_outputs: matches!(lowering, Lowering::Several(_)),
            has_rewrite: false,
            write: None,
            rules: Rules::new(lowering),
        }
    }

    /// An operation that is recorded as one node, and expanded by `expand` when a plan is built.
    ///
    /// The expansion may have any shape that broadcasts to the result's.
    pub const fn composite(name: &'static str, expand: Expand<S>) -> Self {
        Self::new(name, Lowering::Composite(expand))
    }

    /// A composite with several outputs, which `expand` gives in their exact shapes.
    ///
    /// Any of them may ask for the expansion, so that must not use [`Call::shape`].
    pub const fn several(name: &'static str, expand: ExpandSeveral<S>) -> Self {
        Self::new(name, Lowering::Several(expand))
    }

    pub(crate) const fn primitive(name: &'static str, lower: Lower<S>) -> Self {
        Self::new(name, Lowering::Primitive(lower))
    }

    pub(crate) const fn view(name: &'static str, lower: Lower<S>) -> Self {
        Self { is_view: true, ..Self::primitive(name, lower) }
    }

    /// Offers primitives that are faster than the expansion. `kernel` declines, before it adds
    /// anything, the shapes and the backends that it does not fit. The reference never asks it,
    /// and the checker holds each result, which must be a whole value in any layout, to the expansion.
    pub(crate) const fn fast_kernel(mut self, kernel: FastKernel<S>) -> Self {
        self.rules.fast_kernel = Some(kernel);
        self
    }

    /// Offers other operations in its place, for the shapes and the backends where those are faster.
    pub(crate) const fn rewrite(mut self, rewrite: Rewrite<S>) -> Self {
        self.has_rewrite = true;
        self.rules.rewrite = Some(rewrite);
        self
    }

    /// Makes it differentiable. `rule` gives the gradient of one input, by its position, in any
    /// shape that broadcasts with that input.
    pub const fn gradient(mut self, reads: Reads, rule: GradientOfOne<S>) -> Self {
        self.rules.gradient_of_one = Some(rule);
        self.differentiable(Derivative::RuleForEachInput, reads)
    }

    /// The same where the inputs' gradients share work.
    pub const fn gradients(mut self, reads: Reads, rule: GradientsOfAll<S>) -> Self {
        self.rules.gradients_of_all = Some(rule);
        self.differentiable(Derivative::RuleForAllInputs, reads)
    }

    /// Makes a composite differentiable by recording its expansion in the backward pass.
    pub const fn gradient_of_expansion(self) -> Self {
        self.differentiable(Derivative::OfExpansion, Reads::Inputs)
    }

    const fn differentiable(self, derivative: Derivative, reads: Reads) -> Self {
        Self { derivative: Some(derivative), reads, ..self }
    }

    /// Has a trace show it as an action that exporters know. Otherwise they take its expansion.
    pub const fn action(mut self, action: fn(S) -> Action) -> Self {
        self.rules.action = action;
        self
    }

    /// Makes it another way to compute `original`, whose gradient and action it takes.
    pub(crate) const fn form_of(mut self, original: &Self) -> Self {
        self.derivative = original.derivative;
        self.reads = original.reads;
        self.rules.gradient_of_one = original.rules.gradient_of_one;
        self.rules.gradients_of_all = original.rules.gradients_of_all;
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
