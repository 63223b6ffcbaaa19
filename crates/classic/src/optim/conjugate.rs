//! Nonlinear conjugate gradients.

use wgrad_core::{Param, Result, Tensor};
use wgrad_nn::internal::full_batch::{
    LineSearch, Objective, Trial, dot, expect_finite, largest, load_vector, read, within,
};
use wgrad_nn::internal::{Variables, add_scaled, distinct_parameters, share_pruner};
use wgrad_nn::nn::{Module, Pruner, StateDict, Stateful};

/// The most evaluations in a line search, after its first.
const SEARCH_BUDGET: usize = 25;

/// The last line searched.
struct Line {
    direction: Tensor,
    /// The gradient at its start.
    gradient: Tensor,
    /// The distance gone times the slope at its start. The next search first tries for as much.
    promise: f64,
}

/// Conjugate gradients by Polak and Ribière's rule, for losses over all the data and without
/// randomness: `d ← -g + βd` with `β = max(0, g·(g - g_old) / ‖g_old‖²)`, and a line search.
///
/// As [`LBFGS`](wgrad_nn::optim::LBFGS), it takes a closure. It remembers only two vectors.
pub struct ConjugateGradient {
    params: Vec<(String, Param)>,
    last: Option<Line>,
    /// The parameters that `last` is of. Freezing or thawing one starts anew.
    last_of: Vec<u64>,
    pruner: Option<Pruner>,
    max_iter: usize,
    tolerance_grad: f64,
    tolerance_change: f64,
    tolerance_slope: f64,
}

impl ConjugateGradient {
    /// An optimizer of the parameters of `module`. It needs no learning rate.
    pub fn new(module: &(impl Module + ?Sized)) -> Self {
        Self {
            params: distinct_parameters(module).collect(),
            last: None,
            last_of: Vec::new(),
            pruner: None,
            max_iter: 20,
            tolerance_grad: 1e-7,
            tolerance_change: 1e-9,
            tolerance_slope: 0.1,
        }
    }

    /// The most line searches in a step. Default: 20.
    pub fn max_iter(self, max_iter: usize) -> Self {
        Self { max_iter, ..self }
    }

    /// A step ends when no element of the gradient is larger. Default: 1e-7.
    pub fn tolerance_grad(self, tolerance_grad: f64) -> Self {
        Self { tolerance_grad, ..self }
    }

    /// A step ends when going straight downhill lowers the loss no more than this. Default: 1e-9.
    pub fn tolerance_change(self, tolerance_change: f64) -> Self {
        Self { tolerance_change, ..self }
    }

    /// The share of its first slope that a line search may leave. Near 0 it is exact. Default: 0.1.
    #[track_caller]
    pub fn tolerance_slope(self, tolerance_slope: f64) -> Self {
        assert!(
            (0.0..1.0).contains(&tolerance_slope),
            "tolerance_slope: the share is {tolerance_slope}, but must be at least 0 and below 1"
        );
        Self { tolerance_slope, ..self }
    }

    /// Leaves at 0 the weights that `pruner` has removed, or removes later.
    pub fn keep_pruned(self, pruner: &Pruner) -> Self {
        Self { pruner: Some(share_pruner(pruner)), ..self }
    }

    /// Iterates on the scalar that `loss` computes from the parameters, and returns its first value.
    ///
    /// The loss never rises. It waits for the device. After an error the parameters are those of
    /// the last whole iteration.
    #[track_caller]
    pub fn step(&mut self, loss: impl FnMut() -> Tensor) -> Result<f32> {
        let variables = Variables::among(&self.params);
        assert!(
            !variables.0.is_empty(),
            "ConjugateGradient: there is no parameter that is not frozen"
        );
        if self.last_of != variables.ids() {
            self.last = None;
            self.last_of = variables.ids();
        }
        let mask = variables.mask(self.pruner.as_ref());
        variables.descend(loss, mask.as_ref(), |point, objective| {
            self.iterate(point, objective, mask.as_ref())
        })
    }

    fn iterate(
        &mut self,
        point: &mut Tensor,
        objective: &mut Objective,
        mask: Option<&Tensor>,
    ) -> Result<f64> {
        let (first_loss, mut gradient) = objective(point)?;
        let mut loss = first_loss;
        for _ in 0..self.max_iter {
            let steepest_slope = -read(dot(&gradient, &gradient))?;
            expect_finite("ConjugateGradient", loss, steepest_slope)?;
            if largest(&gradient)? <= self.tolerance_grad {
                break;
            }
            let (direction, slope, distance) = self.next_line(&gradient, steepest_slope, mask)?;
            let end = LineSearch {
                start: Trial { distance: 0.0, loss, slope, gradient: gradient.clone() },
                evaluate: |distance| Trial::at(distance, point, &direction, objective),
                budget: SEARCH_BUDGET,
                resolution: distance * f64::from(f32::EPSILON),
                curvature: self.tolerance_slope,
            }
            .run(distance)?;
            let next = add_scaled(point, &direction, end.distance as f32);
            next.realize()?;
            *point = next;
            if loss - end.loss > self.tolerance_change.max(0.0) {
                self.last = Some(Line { direction, gradient, promise: end.distance * slope });
            } else if self.last.take().is_none() {
                break;
            }
            loss = end.loss;
            gradient = end.gradient;
        }
        Ok(first_loss)
    }

    /// A direction that leads downhill, the slope along it, and the first distance to try.
    fn next_line(
        &self,
        gradient: &Tensor,
        steepest_slope: f64,
        mask: Option<&Tensor>,
    ) -> Result<(Tensor, f64, f64)> {
        let Some(last) = &self.last else {
            return Ok((-gradient, steepest_slope, 1.0 / read(gradient.abs().sum(..))?.max(1.0)));
        };
        let beta =
            dot(gradient, &(gradient - &last.gradient)) / dot(&last.gradient, &last.gradient);
        let direction = within(mask, &last.direction * beta.clamp_min(0.0) - gradient);
        let slope = read(dot(gradient, &direction))?;
        // After an inexact search, the rule may point uphill.
        let (direction, slope) = match slope.is_finite() && slope < 0.0 {
            true => (direction, slope),
            false => (-gradient, steepest_slope),
        };
        Ok((direction, slope, last.promise / slope))
    }
}

impl Line {
    fn state_dict(&self) -> StateDict {
        let mut state = StateDict::new();
        state.insert("last_direction", self.direction.clone());
        state.insert("last_gradient", self.gradient.clone());
        state.insert("last_promise", self.promise);
        state
    }
}

/// Nothing before the first step; then the last line searched, with all trainable parameters in a row.
impl Stateful for ConjugateGradient {
    fn state_dict(&self) -> StateDict {
        let is_current = self.last_of == Variables::among(&self.params).ids();
        self.last.as_ref().filter(|_| is_current).map(Line::state_dict).unwrap_or_default()
    }

    fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        let variables = Variables::among(&self.params);
        if state.is_empty() || variables.0.is_empty() {
            state.expect_like(&StateDict::new())?;
            self.last = None;
            return Ok(());
        }
        let like = variables.point();
        let blank = Line { direction: like.clone(), gradient: like.clone(), promise: 0.0 };
        state.expect_like(&blank.state_dict())?;
        self.last = Some(Line {
            direction: load_vector(state, "last_direction", like.device())?,
            gradient: load_vector(state, "last_gradient", like.device())?,
            promise: state.float("last_promise")?,
        });
        self.last_of = variables.ids();
        Ok(())
    }
}

impl std::fmt::Debug for ConjugateGradient {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("ConjugateGradient")
            .field("max_iter", &self.max_iter)
            .finish_non_exhaustive()
    }
}
