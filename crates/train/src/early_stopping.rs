//! Stopping when validation no longer improves.

use wgrad_core::Result;
use wgrad_nn::nn::{Module, StateDict, Stateful};

/// Keeps the weights and buffers of the epoch with the lowest validation loss.
#[derive(Clone, Debug)]
pub struct EarlyStopping {
    patience: usize,
    epochs: usize,
    /// From 1, or 0 before any epoch had a finite loss.
    best_epoch: usize,
    best_loss: f32,
    best: StateDict,
}

impl EarlyStopping {
    /// Gives up on `model` after `patience` epochs in a row that bring no new best.
    pub fn new(model: &(impl Module + ?Sized), patience: usize) -> Self {
        Self {
            patience,
            epochs: 0,
            best_epoch: 0,
            best_loss: f32::INFINITY,
            best: model.state_dict(),
        }
    }

    /// Takes note of the validation loss of an epoch that has just ended.
    pub fn observe(&mut self, model: &(impl Module + ?Sized), loss: f32) {
        self.epochs += 1;
        if loss < self.best_loss {
            self.best_epoch = self.epochs;
            self.best_loss = loss;
            self.best = model.state_dict();
        }
    }

    /// Whether the patience is used up.
    pub fn should_stop(&self) -> bool {
        self.epochs.saturating_sub(self.best_epoch) >= self.patience.max(1)
    }

    /// The number of the best epoch, from 1.
    pub fn best_epoch(&self) -> Option<usize> {
        (self.best_epoch > 0).then_some(self.best_epoch)
    }

    /// Gives `model` the state of the best epoch, if there is one.
    pub fn restore(&self, mut model: &(impl Module + ?Sized)) -> Result<()> {
        self.best_epoch().map_or(Ok(()), |_| (&mut model).load_state_dict(&self.best))
    }
}

impl Stateful for EarlyStopping {
    fn state_dict(&self) -> StateDict {
        let mut state = StateDict::new();
        state.insert("epochs", self.epochs as i64);
        state.insert("best_epoch", self.best_epoch as i64);
        state.insert("best_loss", self.best_loss);
        state.insert_nested("best", self.best.clone());
        state
    }

    fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        state.expect_like(&self.state_dict())?;
        *self = Self {
            patience: self.patience,
            epochs: state.count("epochs")?,
            best_epoch: state.count("best_epoch")?,
            best_loss: state.float("best_loss")? as f32,
            best: state.nested("best"),
        };
        Ok(())
    }
}
