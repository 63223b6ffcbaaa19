//! A ramp, and then another schedule.

use wgrad_core::Result;

use super::{LinearLR, Position, Schedule, ScheduleMove, forward_memory};
use crate::nn::StateDict;

/// PyTorch's `SequentialLR` of two schedules, with its milestone at the end of the first.
pub(super) struct WarmUp {
    pub ramp: LinearLR,
    pub length: usize,
    pub next: Box<dyn Schedule>,
}

impl WarmUp {
    fn after_ramp(&self, at: Position) -> Position {
        Position { steps: at.steps.saturating_sub(self.length), ..at }
    }
}

impl Schedule for WarmUp {
    fn lr(&self, initial: f64, at: Position) -> f64 {
        if at.steps < self.length {
            self.ramp.lr(self.next.warm_lr(initial), at)
        } else {
            self.next.lr(initial, self.after_ramp(at))
        }
    }

    fn next_lr(&self, change: ScheduleMove) -> f64 {
        match change.from {
            Some(from) if from.steps >= self.length => {
                self.next.next_lr(change.seen_at(|at| self.after_ramp(at)))
            }
            Some(_) if change.to.steps < self.length => change.scaled(self),
            // Each part starts from the initial rate.
            _ => self.lr(change.initial, change.to),
        }
    }

    fn warm_lr(&self, initial: f64) -> f64 {
        self.next.warm_lr(initial)
    }

    fn momentum(&self, at: Position) -> Option<f64> {
        self.next.momentum(self.after_ramp(at))
    }

    forward_memory!(self => self.next);
}
