//! A bound on the length of all weights together.

use wgrad_core::composite::untaped;
use wgrad_core::internal::StateInternals;
use wgrad_core::{Gradients, Param, Result};
use wgrad_nn::internal::{Resumption, expect_limit, shrinkage, unless_skipped};
use wgrad_nn::nn::{Module, StateDict, Stateful};
use wgrad_nn::optim::{Optimizer, ParamGroup};

/// An optimizer that also bounds the length of many parameters, taken as one vector.
///
/// The scaling is recorded after each step and joins the next run, so it costs no run of its own
/// and every read sees it. Frozen parameters are neither counted nor scaled. For the usual bound
/// on each unit, see [`max_norm`](wgrad_nn::optim::RuleOptimizer::max_norm).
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
