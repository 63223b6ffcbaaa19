//! Bounds on the length of weight vectors.

use wgrad_core::composite::untaped;
use wgrad_core::internal::StateInternals;
use wgrad_core::{Gradients, Param, Result, Tensor, keepdim};

use crate::nn::{Module, StateDict, Stateful};
use crate::optim::{Optimizer, ParamGroup, Resumption, Rule, RuleOptimizer, unless_skipped};

#[track_caller]
fn expect_limit(operation: &str, limit: f32) {
    assert!(limit > 0.0, "{operation}: the limit is {limit}, but must be above 0");
}

/// `min(1, limit / length)`. It is exactly 1 within the limit, however the device divides.
fn shrinkage(squared_length: &Tensor, limit: f32) -> Tensor {
    squared_length.gt(limit * limit).if_else(squared_length.rsqrt() * limit, 1.0)
}

impl<R: Rule> RuleOptimizer<R> {
    /// Shortens each unit's incoming weights to a length of at most `limit`, in the step's own run.
    ///
    /// A unit is an index on the first axis: a row of a `Linear`, or a filter of a `Conv2d`.
    /// Parameters of `part` with under two axes, such as biases, are left alone. For another
    /// layout, such as that of `ConvTranspose2d`, use [`Self::constrain`].
    #[track_caller]
    pub fn max_norm(self, part: &(impl Module + ?Sized), limit: f32) -> Self {
        expect_limit("max_norm", limit);
        let mut weights = part.parameters();
        weights.retain(|param| param.value().ndim() >= 2);
        assert!(!weights.is_empty(), "max_norm: the part has no parameter with two or more axes");
        self.constrain(&weights, move |weight| {
            let incoming: Vec<usize> = (1..weight.ndim()).collect();
            weight * shrinkage(&weight.square().sum(keepdim(&incoming[..])), limit)
        })
    }
}

/// An optimizer that also bounds the length of many parameters, taken as one vector.
///
/// The scaling is recorded after each step and joins the next run, so it costs no run of its own
/// and every read sees it. Frozen parameters are neither counted nor scaled. For the usual bound
/// on each unit, see [`RuleOptimizer::max_norm`].
#[derive(Debug)]
pub struct MaxTotalNorm<O> {
    optimizer: O,
    parameters: Vec<Param>,
    limit: f32,
}

impl<O: Optimizer> MaxTotalNorm<O> {
    /// Keeps all parameters of `part`, biases too, at a joint length of at most `limit`.
    #[track_caller]
    pub fn new(optimizer: O, part: &(impl Module + ?Sized), limit: f32) -> Self {
        expect_limit("MaxTotalNorm", limit);
        let parameters = part.parameters();
        assert!(!parameters.is_empty(), "MaxTotalNorm: the part has no parameters");
        Self { optimizer, parameters, limit }
    }
}

impl<O: Optimizer> Optimizer for MaxTotalNorm<O> {
    fn step(&mut self, gradients: Gradients) -> Result<()> {
        self.optimizer.step(gradients)?;
        let _scope = untaped();
        let trained = || self.parameters.iter().filter(|param| !param.is_frozen());
        let squares = trained().map(|param| param.value().square().sum(..));
        if let Some(total) = squares.reduce(|total, squares| total + squares) {
            let factor = shrinkage(&total, self.limit);
            for param in trained() {
                let scaled = param.value() * &factor;
                param.set(&unless_skipped(param.last_step().as_ref(), &param.value(), scaled));
            }
        }
        Ok(())
    }

    fn groups(&self) -> &[ParamGroup] {
        self.optimizer.groups()
    }

    fn groups_mut(&mut self) -> &mut [ParamGroup] {
        self.optimizer.groups_mut()
    }

    fn momentum_mut(&mut self) -> Option<&mut f32> {
        self.optimizer.momentum_mut()
    }

    fn resumption(&self) -> Option<Resumption> {
        self.optimizer.resumption()
    }
}

impl<O: Optimizer> Stateful for MaxTotalNorm<O> {
    fn state_dict(&self) -> StateDict {
        self.optimizer.state_dict()
    }

    fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        self.optimizer.load_state_dict(state)
    }
}
