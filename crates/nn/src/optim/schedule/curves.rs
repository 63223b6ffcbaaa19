//! PyTorch's schedules. Their lengths are in steps, unless they are made `per_epoch`.

use std::f64::consts::PI;

use super::warm_up::WarmUp;
use super::{Position, Schedule, ScheduleMove};

#[track_caller]
fn positive(what: &str, length: usize) -> usize {
    assert!(length > 0, "{what} must be at least 1");
    length
}

#[track_caller]
pub(super) fn share(what: &str, value: f64) -> f64 {
    assert!((0.0..=1.0).contains(&value), "{what} is {value}, but must be from 0 to 1");
    value
}

#[track_caller]
fn divisor(what: &str, value: f64) -> f64 {
    assert!(value > 0.0, "{what} is {value}, but must be above 0");
    value
}

/// Half a cosine from `start` to `end`, as `done` goes from 0 to 1.
fn anneal(start: f64, end: f64, done: f64) -> f64 {
    end + (start - end) * (1.0 + (PI * done).cos()) / 2.0
}

/// Multiplies the rate by `gamma` at regular intervals.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct StepLR {
    step_size: usize,
    gamma: f64,
}

impl StepLR {
    /// A drop after every `step_size` steps.
    #[track_caller]
    pub fn new(step_size: usize) -> Self {
        Self { step_size: positive("StepLR: the step size", step_size), gamma: 0.1 }
    }

    /// The factor of each drop. Default: 0.1.
    pub fn gamma(self, gamma: f64) -> Self {
        Self { gamma, ..self }
    }
}

impl Schedule for StepLR {
    fn lr(&self, initial: f64, at: Position) -> f64 {
        initial * self.gamma.powf((at.steps / self.step_size) as f64)
    }

    fn next_lr(&self, change: ScheduleMove) -> f64 {
        change.scaled(self)
    }
}

/// Multiplies the rate by what a function gives for the number of steps so far.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LambdaLR<F>(F);

impl<F: Fn(usize) -> f64 + Send + Sync> LambdaLR<F> {
    /// A schedule of `factor(steps)`.
    pub fn new(factor: F) -> Self {
        Self(factor)
    }
}

impl<F: Fn(usize) -> f64 + Send + Sync> Schedule for LambdaLR<F> {
    fn lr(&self, initial: f64, at: Position) -> f64 {
        initial * self.0(at.steps)
    }

    fn next_lr(&self, change: ScheduleMove) -> f64 {
        change.anew(self)
    }
}

/// Lowers the rate along half a cosine. Past its end it rises again, as PyTorch's does.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct CosineAnnealingLR {
    t_max: usize,
    eta_min: f64,
}

impl CosineAnnealingLR {
    /// A descent over `t_max` steps.
    #[track_caller]
    pub fn new(t_max: usize) -> Self {
        Self { t_max: positive("CosineAnnealingLR: the length", t_max), eta_min: 0.0 }
    }

    /// The rate at the end. Default: 0.
    pub fn eta_min(self, eta_min: f64) -> Self {
        Self { eta_min, ..self }
    }
}

impl Schedule for CosineAnnealingLR {
    fn lr(&self, initial: f64, at: Position) -> f64 {
        anneal(initial, self.eta_min, at.steps as f64 / self.t_max as f64)
    }

    fn next_lr(&self, change: ScheduleMove) -> f64 {
        let current = change.current;
        let floor = self.eta_min;
        let left = |at: Position| anneal(1.0, 0.0, at.steps as f64 / self.t_max as f64);
        change.chained(self, |old, new| match change.from {
            None => current,
            // At the bottom there is no height left to scale.
            Some(from) if from.steps % (2 * self.t_max) == self.t_max => current + new - old,
            Some(from) => floor + (current - floor) * left(change.to) / left(from),
        })
    }
}

/// Moves the rate in a straight line, and then holds it: by default a warm-up.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LinearLR {
    total_iters: usize,
    start_factor: f64,
    end_factor: f64,
}

impl LinearLR {
    /// A ramp over `total_iters` steps.
    pub fn new(total_iters: usize) -> Self {
        Self { total_iters, start_factor: 1.0 / 3.0, end_factor: 1.0 }
    }

    /// The share of the rate at the first step. Default: a third.
    #[track_caller]
    pub fn start_factor(self, factor: f64) -> Self {
        assert!(
            factor != 0.0,
            "LinearLR: the start factor must be above 0, since later rates are multiples of the first: try 1e-8"
        );
        Self { start_factor: share("LinearLR: the start factor", factor), ..self }
    }

    /// The share of the rate after the ramp. Default: 1.
    #[track_caller]
    pub fn end_factor(self, factor: f64) -> Self {
        Self { end_factor: share("LinearLR: the end factor", factor), ..self }
    }

    /// This ramp, and then `next` from its own start, as with PyTorch's `SequentialLR`.
    pub fn then(self, next: impl Schedule + 'static) -> Box<dyn Schedule> {
        Box::new(WarmUp { ramp: self, length: self.total_iters, next: Box::new(next) })
    }
}

impl Schedule for LinearLR {
    fn lr(&self, initial: f64, at: Position) -> f64 {
        let left =
            self.total_iters.saturating_sub(at.steps) as f64 / self.total_iters.max(1) as f64;
        initial * (self.end_factor + (self.start_factor - self.end_factor) * left)
    }

    fn next_lr(&self, change: ScheduleMove) -> f64 {
        change.scaled(self)
    }
}

/// Raises each group's rate to its initial one, then lowers it to almost nothing,
/// while the momentum does the opposite. Past its end it holds the last rate.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct OneCycleLR {
    total_steps: usize,
    pct_start: f64,
    div_factor: f64,
    final_div_factor: f64,
    momentum_range: [f64; 2],
    cycle_momentum: bool,
    linear: bool,
}

impl OneCycleLR {
    /// A cycle of `total_steps`. PyTorch's `max_lr` is the optimizer's own rate.
    #[track_caller]
    pub fn new(total_steps: usize) -> Self {
        Self {
            total_steps: positive("OneCycleLR: the length", total_steps),
            pct_start: 0.3,
            div_factor: 25.0,
            final_div_factor: 1e4,
            momentum_range: [0.85, 0.95],
            cycle_momentum: true,
            linear: false,
        }
    }

    /// The share of the cycle in which the rate rises. Default: 0.3.
    #[track_caller]
    pub fn pct_start(self, pct_start: f64) -> Self {
        Self { pct_start: share("OneCycleLR: pct_start", pct_start), ..self }
    }

    /// The peak rate over the first. Default: 25.
    #[track_caller]
    pub fn div_factor(self, div_factor: f64) -> Self {
        Self { div_factor: divisor("OneCycleLR: div_factor", div_factor), ..self }
    }

    /// The first rate over the last. Default: 10,000.
    #[track_caller]
    pub fn final_div_factor(self, final_div_factor: f64) -> Self {
        let final_div_factor = divisor("OneCycleLR: final_div_factor", final_div_factor);
        Self { final_div_factor, ..self }
    }

    /// The momentum at the peak rate, and at both ends. Default: 0.85 and 0.95.
    pub fn momentum_range(self, base: f64, max: f64) -> Self {
        Self { momentum_range: [base, max], ..self }
    }

    /// Whether it sets the momentum of an optimizer that has one. Default: yes.
    pub fn cycle_momentum(self, cycle_momentum: bool) -> Self {
        Self { cycle_momentum, ..self }
    }

    /// Whether it moves in straight lines. Default: no, along cosines.
    pub fn linear(self, linear: bool) -> Self {
        Self { linear, ..self }
    }

    fn between(&self, [first, peak, last]: [f64; 3], at: Position) -> f64 {
        let end = (self.total_steps - 1) as f64;
        let now = (at.steps as f64).min(end);
        let peak_step = self.pct_start * (end + 1.0) - 1.0;
        let (from, to, done) = match now {
            _ if now == peak_step => return peak,
            _ if now < peak_step => (first, peak, now / peak_step),
            _ => (peak, last, (now - peak_step) / (end - peak_step)),
        };
        if self.linear { from + (to - from) * done } else { anneal(from, to, done) }
    }
}

impl Schedule for OneCycleLR {
    fn lr(&self, peak: f64, at: Position) -> f64 {
        let first = peak / self.div_factor;
        self.between([first, peak, first / self.final_div_factor], at)
    }

    fn next_lr(&self, change: ScheduleMove) -> f64 {
        change.anew(self)
    }

    fn warm_lr(&self, peak: f64) -> f64 {
        peak / self.div_factor
    }

    fn momentum(&self, at: Position) -> Option<f64> {
        let [base, max] = self.momentum_range;
        self.cycle_momentum.then(|| self.between([max, base, max], at))
    }
}
