//! L-BFGS.

use std::cell::Cell;

use wgrad_core::{Param, Result, Tensor, realize};

use super::curvature::History;
use super::line_search::{LineSearch, Trial};
use super::{Objective, add_scaled, dot, expect_finite, largest, read, within};
use crate::module::distinct_parameters;
use crate::nn::{Module, Pruner, StateDict, Stateful};
use crate::optim::at_least_zero;
use crate::prune::share_pruner;
use crate::variables::Variables;

/// The share of the slope that a line search may leave.
const CURVATURE: f64 = 0.9;

/// The limited-memory quasi-Newton method, for losses over all the data and without randomness.
///
/// It evaluates the loss several times a step, so it takes a closure and is no [`Optimizer`](crate::optim::Optimizer).
pub struct LBFGS {
    params: Vec<(String, Param)>,
    history: History,
    /// The parameters that the history is of. Freezing or thawing one starts it anew.
    history_of: Vec<u64>,
    pruner: Option<Pruner>,
    lr: f64,
    max_iter: usize,
    max_eval: Option<usize>,
    tolerance_grad: f64,
    tolerance_change: f64,
    history_size: usize,
    strong_wolfe: bool,
}

impl LBFGS {
    /// An optimizer of the parameters of `module`, with PyTorch's defaults. The usual `lr` is 1.
    #[track_caller]
    pub fn new(module: &(impl Module + ?Sized), lr: f32) -> Self {
        Self {
            params: distinct_parameters(module).collect(),
            history: History::default(),
            history_of: Vec::new(),
            pruner: None,
            lr: at_least_zero("learning rate", lr).into(),
            max_iter: 20,
            max_eval: None,
            tolerance_grad: 1e-7,
            tolerance_change: 1e-9,
            history_size: 100,
            strong_wolfe: false,
        }
    }

    /// The most iterations in a step. Default: 20.
    pub fn max_iter(self, max_iter: usize) -> Self {
        Self { max_iter, ..self }
    }

    /// The evaluations after which a step ends. Default: a quarter more than `max_iter`.
    pub fn max_eval(self, max_eval: usize) -> Self {
        Self { max_eval: Some(max_eval), ..self }
    }

    /// A step ends when no element of the gradient is larger. Default: 1e-7.
    pub fn tolerance_grad(self, tolerance_grad: f64) -> Self {
        Self { tolerance_grad, ..self }
    }

    /// A step ends when the loss or the parameters change less. Default: 1e-9.
    pub fn tolerance_change(self, tolerance_change: f64) -> Self {
        Self { tolerance_change, ..self }
    }

    /// The iterations that it remembers, each as two copies of the parameters. Default: 100.
    pub fn history_size(self, history_size: usize) -> Self {
        Self { history_size, ..self }
    }

    /// Whether a line search picks each length, so that the loss never rises. Default: no.
    pub fn strong_wolfe(self, strong_wolfe: bool) -> Self {
        Self { strong_wolfe, ..self }
    }

    /// Leaves at 0 the weights that `pruner` has removed, or removes later.
    pub fn keep_pruned(self, pruner: &Pruner) -> Self {
        Self { pruner: Some(share_pruner(pruner)), ..self }
    }

    /// Iterates on the scalar that `loss` computes from the parameters, and returns its first value.
    ///
    /// It waits for the device. After an error the parameters are those of the last whole iteration.
    #[track_caller]
    pub fn step(&mut self, loss: impl FnMut() -> Tensor) -> Result<f32> {
        let variables = self.variables();
        assert!(!variables.0.is_empty(), "LBFGS: there is no parameter that is not frozen");
        if self.history_of != variables.ids() {
            self.history = History::default();
            self.history_of = variables.ids();
        }
        let mask = variables.mask(self.pruner.as_ref());
        variables.descend(loss, mask.as_ref(), |point, objective| {
            self.iterate(point, objective, mask.as_ref())
        })
    }

    fn variables(&self) -> Variables {
        Variables::among(&self.params)
    }

    fn iterate(
        &mut self,
        point: &mut Tensor,
        objective: &mut Objective,
        mask: Option<&Tensor>,
    ) -> Result<f64> {
        let (first_loss, mut gradient) = objective(point)?;
        let mut loss = first_loss;
        let evaluations = Cell::new(1);
        let max_eval = self.max_eval.unwrap_or(self.max_iter.saturating_add(self.max_iter / 4));
        for iteration in 1..=self.max_iter {
            if largest(&gradient)? <= self.tolerance_grad {
                break;
            }
            self.history.observe(&gradient, self.history_size)?;
            let direction = within(mask, self.history.direction(&gradient)?);
            let slope = read(dot(&gradient, &direction))?;
            expect_finite("LBFGS", loss, slope)?;
            if slope > -self.tolerance_change {
                break;
            }
            let mut distance = self.lr;
            if self.history.iterations == 0 {
                distance /= read(gradient.abs().sum(..))?.max(1.0);
            }
            let resolution = self.tolerance_change / largest(&direction)?;
            let budget = max_eval.saturating_sub(evaluations.get());
            let mut evaluate = |distance: f64| {
                evaluations.set(evaluations.get() + 1);
                Trial::at(distance, point, &direction, objective)
            };
            let start = Trial { distance: 0.0, loss, slope, gradient: gradient.clone() };
            let end = if self.strong_wolfe {
                LineSearch { start, evaluate, budget, resolution, curvature: CURVATURE }
                    .run(distance)?
            } else if iteration < self.max_iter {
                evaluate(distance)?
            } else {
                // The next step begins with that evaluation.
                Trial { distance, ..start }
            };
            let step = &direction * end.distance as f32;
            let next = add_scaled(point, &direction, end.distance as f32);
            realize(&[&step, &next])?;
            *point = next;
            self.history.open = Some([step, gradient]);
            self.history.iterations += 1;
            let has_stalled =
                end.distance <= resolution || (end.loss - loss).abs() < self.tolerance_change;
            if has_stalled || evaluations.get() >= max_eval {
                break;
            }
            loss = end.loss;
            gradient = end.gradient;
        }
        Ok(first_loss)
    }
}

/// `iterations`, and the remembered vectors, each of all trainable parameters in a row.
impl Stateful for LBFGS {
    fn state_dict(&self) -> StateDict {
        let is_current = self.history_of == self.variables().ids();
        if is_current { self.history.state_dict() } else { History::default().state_dict() }
    }

    fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        let variables = self.variables();
        if variables.0.is_empty() {
            return state.expect_like(&self.state_dict());
        }
        self.history = History::load(state, &variables.point())?;
        self.history_of = variables.ids();
        Ok(())
    }
}

impl std::fmt::Debug for LBFGS {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("LBFGS").field("lr", &self.lr).finish_non_exhaustive()
    }
}
