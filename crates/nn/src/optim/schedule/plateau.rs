//! The schedule that follows the validation loss.

use wgrad_core::Result;

use super::curves::share;
use super::{Position, Schedule, ScheduleMove};
use crate::nn::StateDict;

/// PyTorch's `eps`: a smaller drop is not made.
const LEAST_DROP: f64 = 1e-8;

/// Lowers the rate when the loss given to [`Scheduler::end_epoch`](super::Scheduler::end_epoch)
/// stops falling. To follow a score that should rise, give its negative.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ReduceLROnPlateau {
    factor: f64,
    patience: usize,
    threshold: f64,
    cooldown: usize,
    min_lr: f64,
    best: f64,
    bad_epochs: usize,
    cooldown_left: usize,
    reductions: usize,
    /// Whether the last loss brought a drop.
    has_dropped: bool,
}

impl Default for ReduceLROnPlateau {
    fn default() -> Self {
        Self {
            factor: 0.1,
            patience: 10,
            threshold: 1e-4,
            cooldown: 0,
            min_lr: 0.0,
            best: f64::INFINITY,
            bad_epochs: 0,
            cooldown_left: 0,
            reductions: 0,
            has_dropped: false,
        }
    }
}

impl ReduceLROnPlateau {
    /// A schedule with PyTorch's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The factor of each drop. Default: 0.1.
    #[track_caller]
    pub fn factor(self, factor: f64) -> Self {
        assert!(factor != 1.0, "ReduceLROnPlateau: the factor must be below 1");
        Self { factor: share("ReduceLROnPlateau: the factor", factor), ..self }
    }

    /// The epochs without improvement that are let pass. Default: 10.
    pub fn patience(self, patience: usize) -> Self {
        Self { patience, ..self }
    }

    /// The share of the best loss by which a loss must beat it. Default: 1e-4.
    #[track_caller]
    pub fn threshold(self, threshold: f64) -> Self {
        Self { threshold: share("ReduceLROnPlateau: the threshold", threshold), ..self }
    }

    /// The epochs after a drop that do not count as bad. Default: 0.
    pub fn cooldown(self, cooldown: usize) -> Self {
        Self { cooldown, ..self }
    }

    /// No drop goes below this rate. Default: 0.
    pub fn min_lr(self, min_lr: f64) -> Self {
        Self { min_lr, ..self }
    }
}

impl Schedule for ReduceLROnPlateau {
    fn lr(&self, initial: f64, _: Position) -> f64 {
        (initial * self.factor.powf(self.reductions as f64)).max(self.min_lr.min(initial))
    }

    fn next_lr(&self, change: ScheduleMove) -> f64 {
        let lower = (change.current * self.factor).max(self.min_lr);
        let drops = change.has_loss && self.has_dropped && change.current - lower > LEAST_DROP;
        if drops { lower } else { change.current }
    }

    fn observe(&mut self, loss: f32) {
        self.bad_epochs += 1;
        if f64::from(loss) < self.best * (1.0 - self.threshold.copysign(self.best)) {
            self.best = loss.into();
            self.bad_epochs = 0;
        }
        if self.cooldown_left > 0 {
            self.cooldown_left -= 1;
            self.bad_epochs = 0;
        }
        self.has_dropped = self.bad_epochs > self.patience;
        if self.has_dropped {
            self.reductions += 1;
            self.cooldown_left = self.cooldown;
            self.bad_epochs = 0;
        }
    }

    fn memory(&self) -> StateDict {
        let mut memory = StateDict::new();
        memory.insert("best", self.best);
        memory.insert("bad_epochs", self.bad_epochs as i64);
        memory.insert("cooldown_left", self.cooldown_left as i64);
        memory.insert("reductions", self.reductions as i64);
        memory
    }

    fn recall(&mut self, memory: &StateDict) -> Result<()> {
        *self = Self {
            best: memory.float("best")?,
            bad_epochs: memory.count("bad_epochs")?,
            cooldown_left: memory.count("cooldown_left")?,
            reductions: memory.count("reductions")?,
            ..*self
        };
        Ok(())
    }
}
