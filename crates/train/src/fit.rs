//! The state of one run of the ready-made loop.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use wgrad_core::{Buffer, Device, Error, Result, Tensor};
use wgrad_data::BatchSource;
use wgrad_nn::nn::{Module, StateDict, Stateful};
use wgrad_nn::optim::{GradScaler, Optimizer, Scheduler};

use crate::metrics::METRICS_FILE;
use crate::train::*;

const CHECKPOINT_FILE: &str = "checkpoint.safetensors";
/// How often the loss is read, to see that it is finite, and how often the bar moves.
const CHECK_EVERY: Duration = Duration::from_secs(2);
const DRAW_EVERY: Duration = Duration::from_millis(50);
/// The end of an epoch is saved unless that would take more than one part in this many of the time.
const WORK_PER_SAVE: u32 = 20;

/// A run's files, which rank 0 alone has.
struct Folder {
    checkpoint: PathBuf,
    log: MetricsLog,
    saved_at: Instant,
    save_time: Duration,
}

impl Folder {
    fn open(path: &Path, resume: bool) -> Result<Self> {
        let (log, checkpoint) = (MetricsLog::open(path)?, path.join(CHECKPOINT_FILE));
        let has_checkpoint = checkpoint.symlink_metadata().is_ok();
        if has_checkpoint && !resume {
            return Err(Error::file(
                path,
                "it holds an earlier run: resume it, or choose another folder",
            ));
        }
        // A run saves before its first line, so lines without a checkpoint are another run's.
        if !has_checkpoint && !log.is_empty() {
            return Err(Error::file(
                path,
                "it holds an earlier run with no checkpoint: choose another folder",
            ));
        }
        Ok(Self { checkpoint, log, saved_at: Instant::now(), save_time: Duration::ZERO })
    }
}

/// Stands in for the log on the other ranks.
struct NoLog;

impl Stateful for NoLog {
    fn state_dict(&self) -> StateDict {
        StateDict::new()
    }

    fn load_state_dict(&mut self, _: &StateDict) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct Run<'a> {
    settings: &'a Trainer,
    device: Device,
    model: &'a dyn Module,
    optimizer: &'a mut dyn Optimizer,
    scheduler: Option<Scheduler>,
    scaler: Option<GradScaler>,
    stopping: Option<EarlyStopping>,
    progress: Progress,
    /// Of this epoch's examples. A buffer's write joins the step's own run, so it costs no wait.
    loss_sum: Buffer,
    /// The examples and the steps of an epoch.
    examples: usize,
    steps: usize,
    folder: Option<Folder>,
    /// Every rank catches signals, so that it outlives rank 0's save.
    interrupt: Option<Interrupt>,
    pub bar: ProgressBar,
    epoch_start: Instant,
    checked_at: Instant,
    drawn_at: Instant,
}

impl<'a> Run<'a> {
    pub fn start(
        settings: &'a Trainer,
        model: &'a dyn Module,
        optimizer: &'a mut dyn Optimizer,
        train: &(impl BatchSource + ?Sized),
    ) -> Result<Self> {
        if train.is_empty() {
            return Err(Error::invalid("there are no examples to train on"));
        }
        if settings.resume && settings.folder.is_none() {
            return Err(Error::invalid("only a run with a folder can be resumed"));
        }
        let (device, batch_size) = (train.device().clone(), settings.batch_size);
        let has_straggler = train.len() > batch_size && train.len() % batch_size == 1;
        let examples = train.len() - usize::from(has_straggler);
        let steps = examples.div_ceil(batch_size);
        let total = steps.saturating_mul(settings.epochs);
        let is_first = settings.world.rank() == 0;
        let folder = settings.folder.as_ref().filter(|_| is_first);
        let folder = folder.map(|path| Folder::open(path, settings.resume)).transpose()?;
        let mut run = Self {
            scheduler: settings
                .schedule
                .as_ref()
                .map(|make| Scheduler::new(make(total.max(1)), optimizer)),
            scaler: settings.mixed_precision.then(|| GradScaler::new(&device)),
            stopping: settings.patience.map(|patience| EarlyStopping::new(model, patience)),
            progress: Progress::new(train, batch_size),
            loss_sum: Buffer::new(&Tensor::zeros([], &device)),
            interrupt: settings.folder.as_ref().map(|_| Interrupt::catch()).transpose()?,
            bar: ProgressBar::hidden(),
            epoch_start: Instant::now(),
            checked_at: Instant::now(),
            drawn_at: Instant::now(),
            settings,
            device,
            model,
            optimizer,
            examples,
            steps,
            folder,
        };
        let path = settings.folder.as_ref().map(|folder| folder.join(CHECKPOINT_FILE));
        match path.map(|path| settings.world.local_copy(&path)).transpose()?.flatten() {
            Some(file) => run.with_parts(|device, parts| load_checkpoint(&*file, device, parts))?,
            None => run.save()?,
        }
        let begun = run.progress.epochs() + usize::from(run.progress.batches_done() > 0);
        if begun > settings.epochs {
            let wanted = settings.epochs;
            return Err(Error::invalid(format!(
                "the run has reached epoch {begun}, so it cannot end after {wanted}"
            )));
        }
        if let Some(folder) = &mut run.folder {
            folder.log.tidy().map_err(|error| {
                Error::file(&folder.checkpoint.with_file_name(METRICS_FILE), error)
            })?;
        }
        if settings.progress_bar && is_first {
            let style = ProgressStyle::with_template("{wide_bar} step {pos}/{len}, {eta} left");
            run.bar = ProgressBar::new(total as u64)
                .with_style(style.map_err(Error::invalid)?)
                .with_position(run.progress.steps() as u64)
                .with_finish(ProgressFinish::AndClear);
            run.bar.reset_eta();
        }
        run.epoch_start = Instant::now();
        Ok(run)
    }

    /// Hands all that a checkpoint holds to `f`.
    fn with_parts(
        &mut self,
        f: impl FnOnce(&Device, &mut [(&str, &mut dyn Stateful)]) -> Result<()>,
    ) -> Result<()> {
        let no_log: &mut dyn Stateful = &mut NoLog;
        let mut parts: Vec<(&str, &mut dyn Stateful)> = vec![
            ("model", &mut self.model),
            ("optimizer", self.optimizer),
            ("progress", &mut self.progress),
            ("loss_sum", &mut self.loss_sum),
            ("log", self.folder.as_mut().map_or(no_log, |folder| &mut folder.log)),
        ];
        parts.extend(self.scheduler.as_mut().map(|part| ("scheduler", part as _)));
        parts.extend(self.scaler.as_mut().map(|part| ("scaler", part as _)));
        parts.extend(self.stopping.as_mut().map(|part| ("early_stopping", part as _)));
        f(&self.device, &mut parts)
    }

    fn save(&mut self) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let (start, path) = (Instant::now(), folder.checkpoint.clone());
        self.with_parts(|device, parts| {
            let parts: Vec<_> = parts.iter().map(|(name, part)| (*name, &**part)).collect();
            save_checkpoint(path, device, &parts)
        })?;
        let Some(folder) = &mut self.folder else { return Ok(()) };
        #[cfg(feature = "reports")]
        if !folder.log.is_empty() {
            let chart = folder.log.chart("epoch", &["train_loss", "valid_loss"]);
            chart.save(folder.checkpoint.with_file_name("curves.svg"))?;
        }
        (folder.saved_at, folder.save_time) = (Instant::now(), start.elapsed());
        Ok(())
    }

    pub fn is_over(&self) -> bool {
        self.progress.epochs() >= self.settings.epochs
            || self.stopping.as_ref().is_some_and(EarlyStopping::should_stop)
    }

    /// The batches that this epoch has left.
    pub fn batches<D: BatchSource + ?Sized>(
        &self,
        train: &D,
    ) -> impl Iterator<Item = Result<(Tensor, Tensor)>> + use<D> {
        self.settings
            .world
            .share(self.progress.batches(train))
            .take(self.steps.saturating_sub(self.progress.batches_done()))
    }

    pub fn step(
        &mut self,
        (x, y): (Tensor, Tensor),
        loss: &mut dyn FnMut(&Tensor, &Tensor) -> Tensor,
    ) -> Result<Event> {
        let loss = match &self.scaler {
            Some(_) => self.device.autocast(|| loss(&x, &y)),
            None => loss(&x, &y),
        };
        let mut gradients =
            self.scaler.as_ref().map_or_else(|| loss.backward(), |scaler| scaler.backward(&loss));
        let [_, examples] = self.settings.world.counts();
        self.loss_sum.set(&(self.loss_sum.value() + loss.detach().reshape(()) * examples as f32));
        // What is still held would be stored.
        drop((x, y, loss));
        let averaged: [&dyn Module; 2] = [self.model, &self.loss_sum];
        gradients = self.settings.world.average(&averaged, gradients)?;
        if let Some(max_norm) = self.settings.max_gradient_norm {
            gradients = gradients.clip_norm(&self.model.parameters(), max_norm);
        }
        self.optimizer.step(gradients)?;
        self.scheduler.iter_mut().for_each(|scheduler| scheduler.step(self.optimizer));
        self.progress.step();
        Ok(Event::Step {
            done: self.progress.steps(),
            total: self.steps.saturating_mul(self.settings.epochs),
        })
    }

    fn expect_finite(&self, what: &'static str, value: f32) -> Result<f32> {
        let epoch = self.progress.epochs() + 1;
        if value.is_finite() { Ok(value) } else { Err(Error::Diverged { what, value, epoch }) }
    }

    fn mean_loss(&mut self) -> Result<f32> {
        self.checked_at = Instant::now();
        self.expect_finite("training loss", self.loss_sum.value().item()? / self.examples as f32)
    }

    /// Does what is due between two steps: the bar, a look at the loss, a save, or stopping.
    pub fn look_up(&mut self) -> Result<()> {
        let now = Instant::now();
        if now - self.drawn_at >= DRAW_EVERY {
            self.drawn_at = now;
            self.bar.set_position(self.progress.steps() as u64);
        }
        let folder = self.folder.as_ref();
        let stop = folder.filter(|_| self.interrupt.as_ref().is_some_and(Interrupt::is_requested));
        let stop = stop.map(|folder| Error::Interrupted { checkpoint: folder.checkpoint.clone() });
        let is_due = folder.is_some_and(|folder| now - folder.saved_at >= self.settings.save_every);
        if stop.is_some() || is_due {
            self.mean_loss()?;
            self.save()?;
        } else if now - self.checked_at >= CHECK_EVERY {
            self.mean_loss()?;
        }
        stop.map_or(Ok(()), Err)
    }

    pub fn end_epoch(&mut self, validate: &mut dyn FnMut() -> Result<Evaluation>) -> Result<Epoch> {
        let train_loss = self.mean_loss()?;
        let validation = {
            let _modes = self.model.evaluating();
            validate()?
        };
        // All ranks must decide alike, also if each has validated by itself.
        let world = &self.settings.world;
        let [loss] = world.sum([if world.rank() == 0 { validation.loss.into() } else { 0.0 }])?;
        let loss = self.expect_finite("validation loss", loss as f32)?;
        self.scheduler.iter_mut().for_each(|scheduler| scheduler.end_epoch(self.optimizer, loss));
        self.stopping.iter_mut().for_each(|stopping| stopping.observe(self.model, loss));
        self.progress.end_epoch();
        self.loss_sum = Buffer::new(&Tensor::zeros([], &self.device));
        let seconds = self.epoch_start.elapsed().as_secs_f32();
        let epoch = Epoch { number: self.progress.epochs(), train_loss, validation, seconds };
        let is_over = self.is_over();
        if let Some(folder) = &mut self.folder {
            folder.log.record(&epoch.metrics())?;
            if is_over || folder.saved_at.elapsed() >= WORK_PER_SAVE * folder.save_time {
                self.save()?;
            }
        }
        self.epoch_start = Instant::now();
        Ok(epoch)
    }

    pub fn finish(self) -> Result<Fitted> {
        self.stopping.iter().try_for_each(|stopping| stopping.restore(self.model))?;
        let best_epoch = self.stopping.as_ref().and_then(EarlyStopping::best_epoch);
        Ok(Fitted { epochs: self.progress.epochs(), best_epoch })
    }
}
