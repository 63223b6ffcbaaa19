//! The training loop for classifiers.

use std::time::Instant;

use wgrad_core::{Buffer, Error, Result, Tensor};
use wgrad_data::TensorDataset;
use wgrad_nn::nn::{Layer, cross_entropy};
use wgrad_nn::optim::{GradScaler, Optimizer};

use crate::{Evaluation, evaluate};

/// What one epoch achieved.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Epoch {
    /// Its number, from 1.
    pub number: usize,
    /// The mean loss of its examples, as they were met.
    pub train_loss: f32,
    /// The scores on the validation set after it.
    pub validation: Evaluation,
    /// Its time, validation included.
    pub seconds: f64,
}

/// What [`Trainer::fit`] reports as it goes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A step has been started.
    #[non_exhaustive]
    Step {
        /// The steps so far.
        done: usize,
        /// The steps of the whole run.
        total: usize,
    },
    /// An epoch has ended.
    Epoch(Epoch),
}

/// Trains a classifier by cross-entropy on shuffled batches.
#[derive(Clone, Debug)]
#[must_use]
pub struct Trainer {
    epochs: usize,
    batch_size: usize,
    cooldown: f32,
    mixed_precision: bool,
}

impl Trainer {
    /// A run of this many passes over the data.
    pub fn new(epochs: usize) -> Self {
        Self { epochs, batch_size: 64, cooldown: 0.0, mixed_precision: false }
    }

    /// Default: 64. A last batch of one example is left out, since batch norm cannot train on it.
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// The share of the run, at its end, over which the learning rate falls to zero. Default: 0.
    pub fn cooldown(self, cooldown: f32) -> Self {
        Self { cooldown, ..self }
    }

    /// Whether to train under `Device::autocast`, with a [`GradScaler`]. Default: no.
    pub fn mixed_precision(self, mixed_precision: bool) -> Self {
        Self { mixed_precision, ..self }
    }

    /// Runs the loop. It stops at the first error, from `report` too, or at a loss that is not finite.
    pub fn fit<E: From<Error>>(
        &self,
        model: &(impl Layer + ?Sized),
        optimizer: &mut impl Optimizer,
        train: &TensorDataset,
        validation: &TensorDataset,
        mut report: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<(), E> {
        let has_straggler =
            self.batch_size > 1 && train.len() > 1 && train.len() % self.batch_size == 1;
        let (steps, lr) =
            (train.batches(self.batch_size).len() - usize::from(has_straggler), optimizer.lr());
        let (examples, total) =
            (train.len() - usize::from(has_straggler), steps.saturating_mul(self.epochs));
        let scaler = self.mixed_precision.then(|| GradScaler::new(train.device()));
        for number in 1..=self.epochs {
            // A buffer's write joins the step's own run, so the sum costs no wait and no submit.
            let (start, loss_sum) =
                (Instant::now(), Buffer::new(&Tensor::zeros([], train.device())));
            for (done, (x, y)) in
                ((number - 1) * steps..).zip(train.shuffled_batches(self.batch_size).take(steps))
            {
                let gradients = {
                    let forward = || cross_entropy(&model.forward(&x), &y);
                    let loss =
                        if scaler.is_some() { train.device().autocast(forward) } else { forward() };
                    loss_sum.set(&(loss_sum.value() + loss.detach() * y.numel() as f32));
                    scaler.as_ref().map_or_else(|| loss.backward(), |scaler| scaler.backward(&loss))
                };
                drop((x, y));
                optimizer
                    .set_lr(lr * ((total - done) as f32 / (self.cooldown * total as f32)).min(1.0));
                let stepped = optimizer.step(gradients);
                optimizer.set_lr(lr);
                stepped?;
                report(Event::Step { done: done + 1, total })?;
            }
            let train_loss = loss_sum.value().item()? / examples as f32;
            if !train_loss.is_finite() {
                return Err(Error::invalid(format!(
                    "the training loss is {train_loss} in epoch {number}: try a lower learning rate"
                ))
                .into());
            }
            let validation = evaluate(model, validation)?;
            report(Event::Epoch(Epoch {
                number,
                train_loss,
                validation,
                seconds: start.elapsed().as_secs_f64(),
            }))?;
        }
        Ok(())
    }
}
