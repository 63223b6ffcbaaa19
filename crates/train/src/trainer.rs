//! The ready-made loop as its user sees it.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use wgrad_core::{Error, Result, Tensor};
use wgrad_data::BatchSource;
use wgrad_nn::nn::{Layer, Module};
use wgrad_nn::optim::{Optimizer, Schedule};

use crate::evaluate::{BATCH_SIZE, Evaluation, usual_loss};
use crate::fit::Run;
use crate::lock::FolderLock;
use crate::metrics::Metrics;
use crate::world::World;

/// What one epoch achieved.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Epoch {
    /// Its number, from 1.
    pub number: usize,
    /// The mean loss of its examples, as they were met. Labels that a cross-entropy ignores do not
    /// count, and if it ignored all of them this is NaN.
    pub train_loss: f32,
    /// The scores on the validation set after it.
    pub validation: Evaluation,
    /// Its time in this process, validation included.
    pub seconds: f32,
}

impl Epoch {
    /// Its line of the log.
    pub fn metrics(&self) -> Metrics {
        let metrics = Metrics::at("epoch", self.number).with("train_loss", self.train_loss);
        metrics.with_scores("valid", self.validation).with("seconds", self.seconds)
    }
}

/// What a [`Trainer`] reports as it goes.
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
    /// An epoch has ended. The progress bar is out of the way, so it is safe to print.
    Epoch(Epoch),
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fitted {
    /// The epochs that it ran, those before a resume included.
    pub epochs: usize,
    /// If the best epoch is kept, that epoch, whose weights the model now has.
    pub best_epoch: Option<usize>,
}

type MakeSchedule = Box<dyn Fn(usize) -> Box<dyn Schedule> + Send + Sync>;

/// Trains on shuffled batches and validates after each epoch, with a progress bar on a terminal.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let (train, test) = datasets::digits(&device)?;
/// let net = Sequential::new().append(Flatten).append(Linear::new(64, 10, &device));
/// Trainer::new(5).batch_size(32).fit(&net, &mut Adam::new(&net, 1e-2), &train, &test)?;
/// assert!(evaluate(&net, &test)?.accuracy > 0.9);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[must_use]
pub struct Trainer {
    pub(crate) epochs: usize,
    pub(crate) batch_size: usize,
    pub(crate) schedule: Option<MakeSchedule>,
    pub(crate) max_gradient_norm: Option<f32>,
    pub(crate) patience: Option<usize>,
    pub(crate) keep_best: Option<bool>,
    pub(crate) mixed_precision: bool,
    pub(crate) folder: Option<PathBuf>,
    /// That of the folder, if the caller has taken it.
    pub(crate) lock: Option<FolderLock>,
    pub(crate) resume: bool,
    pub(crate) save_every: Duration,
    pub(crate) progress_bar: bool,
    pub(crate) world: World,
}

impl Trainer {
    /// A run of this many passes over the data.
    pub fn new(epochs: usize) -> Self {
        Self {
            epochs,
            batch_size: 64,
            schedule: None,
            max_gradient_norm: None,
            patience: None,
            keep_best: None,
            mixed_precision: false,
            folder: None,
            lock: None,
            resume: false,
            save_every: Duration::from_secs(60),
            progress_bar: true,
            world: World::default(),
        }
    }

    /// Default: 64. A last batch of one example is left out, since batch norm cannot train on it.
    #[track_caller]
    pub fn batch_size(self, batch_size: usize) -> Self {
        assert!(batch_size > 0, "batch_size: it must be positive");
        Self { batch_size, ..self }
    }

    /// Follows the schedule that `make` gives for the run's number of steps, as in
    /// `.schedule(OneCycleLR::new)`. Default: the rate is left alone.
    pub fn schedule<S: Schedule + 'static>(
        self,
        make: impl Fn(usize) -> S + Send + Sync + 'static,
    ) -> Self {
        Self { schedule: Some(Box::new(move |steps| Box::new(make(steps)))), ..self }
    }

    /// Scales the gradients down wherever their norm is above this. Default: never.
    pub fn clip_norm(self, max_norm: f32) -> Self {
        Self { max_gradient_norm: Some(max_norm), ..self }
    }

    /// Stops after `patience` epochs in a row with no lower validation loss. Whenever the run ends,
    /// the model gets the weights of its best epoch. Default: off.
    pub fn early_stopping(self, patience: usize) -> Self {
        Self { patience: Some(patience), ..self }
    }

    /// Whether the model ends with the weights of the epoch with the lowest validation loss, and not
    /// with the last. Default: only with [`Self::early_stopping`].
    pub fn keep_best(self, keep_best: bool) -> Self {
        Self { keep_best: Some(keep_best), ..self }
    }

    pub(crate) fn keeps_best(&self) -> bool {
        self.keep_best.unwrap_or(self.patience.is_some())
    }

    /// Whether to train under `Device::autocast`, with a `GradScaler`. Default: no.
    pub fn mixed_precision(self, mixed_precision: bool) -> Self {
        Self { mixed_precision, ..self }
    }

    /// Keeps a checkpoint and the metrics in this folder, and makes Ctrl-C save before it stops.
    /// An earlier run there is an error, unless it is resumed.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), lock: None, ..self }
    }

    /// [`Self::folder`], for one that the caller has locked so as to keep other files there too.
    pub fn locked_folder(self, lock: &FolderLock) -> Self {
        Self { folder: Some(lock.folder().into()), lock: Some(lock.clone()), ..self }
    }

    /// Whether to go on from the folder's checkpoint, if it has one. Default: no.
    pub fn resume(self, resume: bool) -> Self {
        Self { resume, ..self }
    }

    /// The longest time between two checkpoints. Default: a minute.
    pub fn save_every(self, save_every: Duration) -> Self {
        Self { save_every, ..self }
    }

    /// Whether to draw a bar with the time left, if standard error is a terminal. Default: yes.
    pub fn progress_bar(self, progress_bar: bool) -> Self {
        Self { progress_bar, ..self }
    }

    /// Shares each batch among the ranks of `world`. Only rank 0 prints and writes.
    pub fn world(self, world: &World) -> Self {
        Self { world: world.clone(), ..self }
    }

    /// Trains by cross-entropy on integer labels, or by the mean squared error on f32 targets, and
    /// prints a line for each epoch on standard error.
    #[track_caller]
    pub fn fit(
        &self,
        model: &(impl Layer + ?Sized),
        optimizer: &mut impl Optimizer,
        train: &(impl BatchSource + ?Sized),
        validation: &(impl BatchSource + ?Sized),
    ) -> Result<Fitted> {
        let line = std::panic::Location::caller();
        let loss = |x: &Tensor, y: &Tensor| usual_loss(&model.forward(x), y, line);
        let validate = || {
            self.world.evaluate_by(
                model,
                validation,
                BATCH_SIZE.min(self.batch_size.saturating_mul(4)),
                line,
            )
        };
        self.fit_with(model, optimizer, train, loss, validate, |event| {
            if let (Event::Epoch(epoch), 0) = (event, self.world.rank()) {
                // A run goes on if nobody reads this any more.
                let _ = writeln!(std::io::stderr(), "{}", epoch.metrics());
            }
            Ok(())
        })
    }

    /// Trains `model` to lower `loss(inputs, targets)`, which gives a batch's mean.
    ///
    /// `validate` runs after each epoch, with the model in evaluation mode. The first error ends the
    /// run, from `report` too, and so does a loss that is not finite. The finished epochs are then saved.
    /// The NaN of a cross-entropy that ignores all of a batch's labels does not end it.
    pub fn fit_with<E: From<Error>>(
        &self,
        model: &(impl Module + ?Sized),
        optimizer: &mut impl Optimizer,
        train: &(impl BatchSource + ?Sized),
        mut loss: impl FnMut(&Tensor, &Tensor) -> Tensor,
        mut validate: impl FnMut() -> Result<Evaluation>,
        mut report: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<Fitted, E> {
        let mut run = Run::start(self, &model, optimizer, train)?;
        while !run.is_over() {
            for batch in run.batches(train) {
                let event = run.step(batch?, &mut loss)?;
                report(event)?;
                run.look_up()?;
            }
            let epoch = run.end_epoch(&mut validate)?;
            run.bar.suspend(|| report(Event::Epoch(epoch)))?;
            run.stop_if_asked()?;
        }
        Ok(run.finish()?)
    }
}

impl std::fmt::Debug for Trainer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Trainer")
            .field("epochs", &self.epochs)
            .field("batch_size", &self.batch_size)
            .finish_non_exhaustive()
    }
}
