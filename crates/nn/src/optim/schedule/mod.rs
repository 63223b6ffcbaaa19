//! The trait of all schedules, and the counter that applies one to an optimizer.

mod curves;
mod plateau;

pub use curves::{CosineAnnealingLR, LambdaLR, LinearLR, OneCycleLR, StepLR};
pub use plateau::ReduceLROnPlateau;
use wgrad_core::Result;

use super::Optimizer;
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

/// A learning rate for each point of a run. A [`Scheduler`] applies it.
pub trait Schedule: Send + Sync {
    /// The rate of a group that was made with the rate `initial`.
    fn lr(&self, initial: f64, at: Position) -> f64;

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
        let inner = Box::new(self);
        Box::new(Adapted {
            inner,
            position: |at: Position| Position { steps: at.epochs, ..at },
            factor: |_| 1.0,
        })
    }
}

/// A schedule that sees another position, and whose rate is multiplied.
struct Adapted<P, F> {
    pub inner: Box<dyn Schedule>,
    pub position: P,
    pub factor: F,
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

impl<P, F> Schedule for Adapted<P, F>
where
    P: Fn(Position) -> Position + Send + Sync,
    F: Fn(Position) -> f64 + Send + Sync,
{
    fn lr(&self, initial: f64, at: Position) -> f64 {
        self.inner.lr(initial, (self.position)(at)) * (self.factor)(at)
    }

    fn momentum(&self, at: Position) -> Option<f64> {
        self.inner.momentum((self.position)(at))
    }

    forward_memory!(self => self.inner);
}

impl Schedule for Box<dyn Schedule> {
    fn lr(&self, initial: f64, at: Position) -> f64 {
        (**self).lr(initial, at)
    }

    fn momentum(&self, at: Position) -> Option<f64> {
        (**self).momentum(at)
    }

    forward_memory!(self => (**self));
}

/// Counts steps and epochs, and sets the rate of every group of an optimizer by a [`Schedule`].
///
/// A loop that calls [`Self::step`] after each step and [`Self::end_epoch`] after each epoch suits
/// every schedule. To resume, make the scheduler first, and then load both it and the optimizer.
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
}

impl Scheduler {
    /// Sets the rates of `optimizer` for its first step.
    pub fn new(
        schedule: impl Schedule + 'static,
        optimizer: &mut (impl Optimizer + ?Sized),
    ) -> Self {
        let scheduler = Self { schedule: Box::new(schedule), position: Position::default() };
        scheduler.apply(optimizer);
        scheduler
    }

    /// Counts a step, and sets the rates for the next one.
    pub fn step(&mut self, optimizer: &mut (impl Optimizer + ?Sized)) {
        self.position.steps += 1;
        self.apply(optimizer);
    }

    /// Counts an epoch, with its validation loss if there is one, and sets the rates for the next.
    pub fn end_epoch(
        &mut self,
        optimizer: &mut (impl Optimizer + ?Sized),
        loss: impl Into<Option<f32>>,
    ) {
        self.position.epochs += 1;
        if let Some(loss) = loss.into() {
            self.schedule.observe(loss);
        }
        self.apply(optimizer);
    }

    fn apply(&self, optimizer: &mut (impl Optimizer + ?Sized)) {
        for group in optimizer.groups_mut() {
            group.lr = self.schedule.lr(group.initial_lr.into(), self.position) as f32;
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
        Ok(())
    }
}

impl std::fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Scheduler").field("position", &self.position).finish_non_exhaustive()
    }
}
