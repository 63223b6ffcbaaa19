//! A run's position in its data.

use wgrad_core::{Error, Generator, Result};
use wgrad_data::{BatchSource, EpochBatches};
use wgrad_nn::nn::{StateDict, Stateful};

use crate::checkpoint::{generator_from, generator_state};

/// How far a loop has come, and the order of its examples. With it a checkpoint resumes mid-epoch.
#[derive(Clone, Debug)]
pub struct Progress {
    examples: usize,
    batch_size: usize,
    epochs: usize,
    steps: usize,
    /// The batches of this epoch that are done.
    batches: usize,
    /// Splits off this epoch's order.
    orders: Generator,
}

impl Progress {
    /// The start of a run over `data`. The orders are split off the generator of its device.
    pub fn new(data: &(impl BatchSource + ?Sized), batch_size: usize) -> Self {
        let orders = data.device().split_generator();
        Self { examples: data.len(), batch_size, epochs: 0, steps: 0, batches: 0, orders }
    }

    /// The shuffled batches of `data` that this epoch has left.
    #[track_caller]
    pub fn batches(&self, data: &(impl BatchSource + ?Sized)) -> EpochBatches {
        assert!(
            data.len() == self.examples,
            "batches: this progress is of {} examples, not of {}",
            self.examples,
            data.len()
        );
        data.epoch(self.batch_size, Some({ self.orders }.split())).skip(self.batches)
    }

    /// Counts a batch as done.
    pub fn step(&mut self) {
        self.batches += 1;
        self.steps += 1;
    }

    /// Goes on to the next epoch, in a new order.
    pub fn end_epoch(&mut self) {
        self.orders.split();
        self.batches = 0;
        self.epochs += 1;
    }

    /// The epochs that have ended.
    pub fn epochs(&self) -> usize {
        self.epochs
    }

    /// The steps of the whole run so far.
    pub fn steps(&self) -> usize {
        self.steps
    }

    pub(crate) fn batches_done(&self) -> usize {
        self.batches
    }
}

impl Stateful for Progress {
    fn state_dict(&self) -> StateDict {
        let counts = [
            ("examples", self.examples),
            ("batch_size", self.batch_size),
            ("epochs", self.epochs),
            ("steps", self.steps),
            ("batches", self.batches),
        ];
        let mut state: StateDict =
            counts.into_iter().map(|(name, count)| (name.to_owned(), count as i64)).collect();
        state.insert_nested("orders", generator_state(self.orders));
        state
    }

    fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        state.expect_like(&self.state_dict())?;
        let examples = state.count("examples")?;
        let batch_size = state.count("batch_size")?;
        if (examples, batch_size) != (self.examples, self.batch_size) {
            return Err(Error::invalid(format!(
                "it was saved over {examples} examples in batches of {batch_size}, not {} in batches of {}",
                self.examples, self.batch_size
            )));
        }
        *self = Self {
            epochs: state.count("epochs")?,
            steps: state.count("steps")?,
            batches: state.count("batches")?,
            orders: generator_from(&state.nested("orders"))?,
            ..*self
        };
        Ok(())
    }
}
