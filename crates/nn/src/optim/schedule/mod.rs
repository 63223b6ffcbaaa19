//! The trait of all schedules, and the counter that applies one to an optimizer.

mod curves;
mod plateau;
mod warm_up;

pub use curves::{CosineAnnealingLR, LambdaLR, LinearLR, OneCycleLR, StepLR};
pub use plateau::ReduceLROnPlateau;
use std::sync::atomic::Ordering::Relaxed;

use wgrad_core::Result;

use super::{Optimizer, Resumption};
use crate::nn::{StateDict, Stateful};

/// How far a run has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Position {
    /// The calls of [`Scheduler::step`] so far.
    pub steps: usize,
    /// The calls of [`Scheduler::end_epoch`] so far.
    pub epochs: usize,
}

/// One move of a [`Scheduler`], as one group sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ScheduleMove {
    /// The group's rate now, which another scheduler or `set_lr` may have changed.
    pub current: f64,
    /// The rate from which its schedules start.
    pub initial: f64,
    /// Where the run stood, unless the scheduler is only now being made.
    pub from: Option<Position>,
    /// Where it stands now.
    pub to: Position,
    /// Whether the schedule has just observed a loss.
    pub has_loss: bool,
}

impl ScheduleMove {
    fn seen_at(self, position: impl Fn(Position) -> Position) -> Self {
        Self { from: self.from.map(&position), to: position(self.to), ..self }
    }

    /// The schedule's own rate after each step, whatever the current one is.
    fn anew(self, schedule: &impl Schedule) -> f64 {
        let has_stepped = self.from.is_none_or(|from| from.steps != self.to.steps);
        if has_stepped { schedule.lr(self.initial, self.to) } else { self.current }
    }

    /// The current rate, changed by `change(old, new)` of the schedule's own rates.
    fn chained(self, schedule: &impl Schedule, change: impl FnOnce(f64, f64) -> f64) -> f64 {
        let old = self.from.map_or(self.initial, |from| schedule.lr(self.initial, from));
        let new = schedule.lr(self.initial, self.to);
        if new == old {
            self.current
        } else if self.current as f32 == old as f32 {
            // Nothing else has changed the rate, so no rounding need pile up.
            new
        } else {
            change(old, new)
        }
    }

    /// The current rate, changed in the proportion in which the schedule's own changes.
    fn scaled(self, schedule: &impl Schedule) -> f64 {
        self.chained(schedule, |old, new| if old == 0.0 { new } else { self.current * new / old })
    }
}

/// A learning rate for each point of a run. A [`Scheduler`] applies it.
pub trait Schedule: Send + Sync {
    /// The rate of a group that starts from the rate `initial`, if nothing else changes it.
    fn lr(&self, initial: f64, at: Position) -> f64;

    /// The rate after a move. By default it is [`Self::lr`], whatever the rate was before. A
    /// schedule that starts from `change.current` composes with others.
    fn next_lr(&self, change: ScheduleMove) -> f64 {
        self.lr(change.initial, change.to)
    }

    /// The rate that a warm-up before it leads to.
    #[doc(hidden)]
    fn warm_lr(&self, initial: f64) -> f64 {
        initial
    }

    /// The momentum, if the schedule sets it.
    fn momentum(&self, _at: Position) -> Option<f64> {
        None
    }

    /// Takes note of the validation loss at the end of an epoch.
    fn observe(&mut self, _loss: f32) {}

    /// What it has learnt from those losses.
    fn memory(&self) -> StateDict {
        StateDict::new()
    }

    /// Takes back a [`Self::memory`], whose names and types have been checked.
    fn recall(&mut self, _memory: &StateDict) -> Result<()> {
        Ok(())
    }

    /// The same schedule, with its lengths counted in epochs and not in steps.
    fn per_epoch(self) -> Box<dyn Schedule>
    where
        Self: Sized + 'static,
    {
        Box::new(PerEpoch(Box::new(self)))
    }
}

/// A schedule that takes each epoch for a step.
struct PerEpoch(Box<dyn Schedule>);

fn in_epochs(at: Position) -> Position {
    Position { steps: at.epochs, ..at }
}

/// Hands what concerns losses on to the schedule within.
macro_rules! forward_memory {
    ($this:ident => $inner:expr) => {
        fn observe(&mut $this, loss: f32) {
            $inner.observe(loss);
        }

        fn memory(&$this) -> StateDict {
            $inner.memory()
        }

        fn recall(&mut $this, memory: &StateDict) -> Result<()> {
            $inner.recall(memory)
        }
    };
}

use forward_memory;

impl Schedule for PerEpoch {
    fn lr(&self, initial: f64, at: Position) -> f64 {
        self.0.lr(initial, in_epochs(at))
    }

    fn next_lr(&self, change: ScheduleMove) -> f64 {
        self.0.next_lr(change.seen_at(in_epochs))
    }

    fn warm_lr(&self, initial: f64) -> f64 {
        self.0.warm_lr(initial)
    }

    fn momentum(&self, at: Position) -> Option<f64> {
        self.0.momentum(in_epochs(at))
    }

    forward_memory!(self => self.0);
}

impl Schedule for Box<dyn Schedule> {
    fn lr(&self, initial: f64, at: Position) -> f64 {
        (**self).lr(initial, at)
    }

    fn next_lr(&self, change: ScheduleMove) -> f64 {
        (**self).next_lr(change)
    }

    fn warm_lr(&self, initial: f64) -> f64 {
        (**self).warm_lr(initial)
    }

    fn momentum(&self, at: Position) -> Option<f64> {
        (**self).momentum(at)
    }

    forward_memory!(self => (**self));
}

/// Counts steps and epochs, and sets the rate of every group of an optimizer by a [`Schedule`].
///
/// A loop that calls [`Self::step`] after each step and [`Self::end_epoch`] after each epoch suits
/// every schedule. Several schedulers, and `set_lr` under one, compose as PyTorch's do. To resume,
/// load both it and the optimizer, in any order.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let mut sgd = SGD::new(&Linear::new(4, 2, &device), 1.0);
/// let mut scheduler = Scheduler::new(StepLR::new(1).gamma(0.5).per_epoch(), &mut sgd);
/// scheduler.end_epoch(&mut sgd, None);
/// assert_eq!(sgd.lr(), 0.5);
/// # Ok::<(), wgrad::Error>(())
/// ```
pub struct Scheduler {
    schedule: Box<dyn Schedule>,
    position: Position,
    resumption: Option<Resumption>,
}

impl Scheduler {
    /// Starts the schedule from the rates that `optimizer` has now, and sets those of the first step.
    pub fn new(
        schedule: impl Schedule + 'static,
        optimizer: &mut (impl Optimizer + ?Sized),
    ) -> Self {
        for group in optimizer.groups_mut().iter_mut().filter(|group| !group.is_scheduled) {
            group.initial_lr = group.lr;
            group.is_scheduled = true;
        }
        let scheduler = Self {
            schedule: Box::new(schedule),
            position: Position::default(),
            resumption: optimizer.resumption(),
        };
        scheduler.apply(optimizer, None, false);
        scheduler
    }

    /// [`Self::new`], after going back to the rates from before any earlier schedule.
    pub fn restart(
        schedule: impl Schedule + 'static,
        optimizer: &mut (impl Optimizer + ?Sized),
    ) -> Self {
        for group in optimizer.groups_mut().iter_mut().filter(|group| group.is_scheduled) {
            group.lr = group.initial_lr;
        }
        Self::new(schedule, optimizer)
    }

    /// Counts a step, and sets the rates for the next one.
    pub fn step(&mut self, optimizer: &mut (impl Optimizer + ?Sized)) {
        let from = self.position;
        self.position.steps += 1;
        self.apply(optimizer, Some(from), false);
    }

    /// Counts an epoch, with its validation loss if there is one, and sets the rates for the next.
    pub fn end_epoch(
        &mut self,
        optimizer: &mut (impl Optimizer + ?Sized),
        loss: impl Into<Option<f32>>,
    ) {
        let from = self.position;
        self.position.epochs += 1;
        let loss = loss.into();
        if let Some(loss) = loss {
            self.schedule.observe(loss);
        }
        self.apply(optimizer, Some(from), loss.is_some());
    }

    fn apply(
        &self,
        optimizer: &mut (impl Optimizer + ?Sized),
        from: Option<Position>,
        has_loss: bool,
    ) {
        for group in optimizer.groups_mut() {
            let current = group.lr.into();
            let initial = group.initial_lr.into();
            let change = ScheduleMove { current, initial, from, to: self.position, has_loss };
            group.lr = self.schedule.next_lr(change) as f32;
        }
        let scheduled = self.schedule.momentum(self.position);
        if let Some((momentum, scheduled)) = optimizer.momentum_mut().zip(scheduled) {
            *momentum = scheduled as f32;
        }
    }
}

/// `steps`, `epochs`, and the schedule's memory under `schedule`.
impl Stateful for Scheduler {
    fn state_dict(&self) -> StateDict {
        let mut state = StateDict::new();
        state.insert("steps", self.position.steps as i64);
        state.insert("epochs", self.position.epochs as i64);
        state.insert_nested("schedule", self.schedule.memory());
        state
    }

    fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        state.expect_like(&self.state_dict())?;
        let position = Position { steps: state.count("steps")?, epochs: state.count("epochs")? };
        self.schedule.recall(&state.nested("schedule"))?;
        self.position = position;
        if let Some(resumption) = self.resumption.take() {
            resumption.store(true, Relaxed);
        }
        Ok(())
    }
}

impl std::fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Scheduler").field("position", &self.position).finish_non_exhaustive()
    }
}
