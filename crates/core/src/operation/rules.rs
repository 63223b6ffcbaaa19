//! An operation's functions, and how a node calls them without knowing the type of their settings.

use smallvec::smallvec;

use super::{
    Action, Arrays, Backward, Call, Expand, ExpandSeveral, FastKernel, GradientOfOne,
    GradientsOfAll, InputGradients, Lower, Rewrite, Settings, Step,
};
use crate::plan::builder::Builder;
use crate::plan::{Binary, Limits, Primitive, Unary};
use crate::tensor::Tensor;

/// The functions of an operation with settings of type `S`.
pub struct Rules<S> {
    lowering: Lowering<S>,
    pub(super) fast_kernel: Option<FastKernel<S>>,
    pub(super) rewrite: Option<Rewrite<S>>,
    pub(super) gradient_of_one: Option<GradientOfOne<S>>,
    pub(super) gradients_of_all: Option<GradientsOfAll<S>>,
    pub(super) action: fn(S) -> Action,
}

/// The form that serves every case and every backend.
pub(super) enum Lowering<S> {
    Unary(Unary),
    Binary(Binary),
    Primitive(Lower<S>),
    Composite(Expand<S>),
    Several(ExpandSeveral<S>),
}

impl<S> Rules<S> {
    pub(super) const fn new(lowering: Lowering<S>) -> Self {
        Self {
            lowering,
            fast_kernel: None,
            rewrite: None,
            gradient_of_one: None,
            gradients_of_all: None,
            action: |_| Action::Other,
        }
    }
}

/// [`Rules`], on settings as a node keeps them. This is the only place where those are decoded
/// without naming the operation.
pub(crate) trait AnyRules: Sync {
    /// The same result from other operations, if those are faster on a backend with these `limits`.
    fn rewrite(&self, call: &Call<&[usize]>, limits: &Limits) -> Option<Tensor>;

    /// The primitives of its fast kernel, if it has one that fits `step`.
    fn fast_kernel(&self, builder: &mut Builder, step: &Step<&[usize]>) -> Option<Arrays>;

    /// The primitives for `step`, if the operation is primitive.
    fn lower(&self, builder: &mut Builder, step: &Step<&[usize]>) -> Option<Arrays>;

    /// Each output from simpler operations, if the operation is a composite.
    fn expand(&self, call: &Call<&[usize]>) -> Option<Vec<Tensor>>;

    fn gradient_of_one(&self, backward: &Backward<&[usize]>, input: usize) -> Tensor;

    fn gradients_of_all(&self, backward: &Backward<&[usize]>) -> InputGradients;

    fn action(&self, settings: &[usize]) -> Action;
}

impl<S: Settings> AnyRules for Rules<S> {
    fn rewrite(&self, call: &Call<&[usize]>, limits: &Limits) -> Option<Tensor> {
        self.rewrite?(&call.decoded(), limits)
    }

    fn fast_kernel(&self, builder: &mut Builder, step: &Step<&[usize]>) -> Option<Arrays> {
        self.fast_kernel?(builder, &step.decoded())
    }

    fn lower(&self, builder: &mut Builder, step: &Step<&[usize]>) -> Option<Arrays> {
        let function = match self.lowering {
            Lowering::Unary(op) => Primitive::Unary(op),
            Lowering::Binary(op) => Primitive::Binary(op),
            Lowering::Primitive(lower) => return Some(smallvec![lower(builder, &step.decoded())]),
            Lowering::Composite(_) | Lowering::Several(_) => return None,
        };
        Some(smallvec![builder.map(function, step.inputs, step.shape, step.kind)])
    }

    fn expand(&self, call: &Call<&[usize]>) -> Option<Vec<Tensor>> {
        match self.lowering {
            Lowering::Composite(expand) => Some(vec![expand(&call.decoded())]),
            Lowering::Several(expand) => Some(expand(&call.decoded())),
            Lowering::Unary(_) | Lowering::Binary(_) | Lowering::Primitive(_) => None,
        }
    }

    fn gradient_of_one(&self, backward: &Backward<&[usize]>, input: usize) -> Tensor {
        self.gradient_of_one.expect("its `derivative` names this rule")(&backward.decoded(), input)
    }

    fn gradients_of_all(&self, backward: &Backward<&[usize]>) -> InputGradients {
        self.gradients_of_all.expect("its `derivative` names this rule")(&backward.decoded())
    }

    fn action(&self, settings: &[usize]) -> Action {
        match self.lowering {
            Lowering::Unary(op) => Action::Unary(op),
            Lowering::Binary(op) => Action::Binary(op),
            _ => (self.action)(S::decode(settings)),
        }
    }
}
