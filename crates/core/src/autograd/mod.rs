//! Reverse-mode differentiation. The tape is the recorded graph; its rules are tensor operations.

mod checkpoint;
mod cut;
mod gradients;
mod slices;
mod tape;
mod transforms;

use std::sync::Arc;

pub use checkpoint::checkpoint;
pub use cut::cut;
pub use gradients::{Gradients, GradientsInternals, Leaf};
pub use transforms::{grad, grad_or_zeros, hvp, jacobian, jvp, vjp};

use crate::context;
use crate::node::{CustomRule, Extra};
use crate::operation::{Action, Operation, Reads};
use crate::record::Record;
use crate::tensor::Tensor;

/// Its value is its last input; its rule gives the gradients of the others.
static CUSTOM: Operation = Operation {
    reads: Reads::Both,
    ..Operation::primitive("with_gradient", |_, step| step.inputs[step.inputs.len() - 1].clone())
        .action(|()| Action::WithGradient)
};

impl Tensor {
    /// This value, as a function of `inputs` whose gradient is given by `rule` alone.
    ///
    /// `rule(grad, inputs, output)` returns one gradient for each input, in that input's shape. If it
    /// is made of differentiable operations on its arguments, higher derivatives work too.
    ///
    /// ```
    /// # use wgrad::prelude::*;
    /// # let device = wgrad::device("cpu")?;
    /// // The straight-through estimator.
    /// let x = Tensor::scalar(0.7, &device).requires_grad();
    /// let y = x.round().with_gradient(&[&x], |grad, _, _| vec![grad.clone()]);
    /// assert_eq!([y.item()?, grad(&y, &[&x])[0].item()?], [1.0, 1.0]);
    /// # Ok::<(), wgrad::Error>(())
    /// ```
    #[track_caller]
    pub fn with_gradient(
        &self,
        inputs: &[&Tensor],
        rule: impl Fn(&Tensor, &[Tensor], &Tensor) -> Vec<Tensor> + Send + Sync + 'static,
    ) -> Self {
        let location = context::caller();
        self.with_rule(inputs, Arc::new(move |grad, inputs, output| {
            let grads = rule(grad, inputs, output);
            let [given, needed] = [&grads[..], inputs].map(|all| all.iter().map(Tensor::shape).collect::<Vec<_>>());
            assert!(given == needed, "with_gradient at {location}: the rule returned shapes {given:?} for inputs of shapes {needed:?}");
            grads.into_iter().map(Some).collect()
        }))
    }

    #[track_caller]
    fn with_rule(&self, inputs: &[&Tensor], rule: CustomRule) -> Self {
        let value = self.detach();
        let all: Vec<_> = inputs.iter().copied().chain([&value]).collect();
        Record::new(&CUSTOM, self.shape()).dtype(self.dtype()).extra(Extra::Rule(rule)).of(&all)
    }
}
