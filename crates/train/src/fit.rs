//! The state of one run of the ready-made loop.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use wgrad_core::{Device, Error, Result, Tensor};
use wgrad_data::BatchSource;
use wgrad_nn::nn::{Module, StateDict, Stateful};
use wgrad_nn::optim::{GradScaler, Optimizer, Scheduler};

use crate::checkpoint::Snapshot;
use crate::mean_loss::{BatchLoss, LossSum};
use crate::train::*;

const CHECKPOINT_FILE: &str = "checkpoint.safetensors";
/// How often the loss is read, to see that it is finite, and how often the bar moves.
const CHECK_EVERY: Duration = Duration::from_secs(2);
const DRAW_EVERY: Duration = Duration::from_millis(50);
/// The end of an epoch is saved unless that would take more than one part in this many of the time.
const WORK_PER_SAVE: u32 = 20;
/// An epoch's end that is not saved is held in memory, if a second copy of it is no larger than this.
const MOST_HELD_BYTES: usize = 256 << 20;

/// A run's files, which rank 0 alone has.
struct Folder {
    checkpoint: PathBuf,
    log: MetricsLog,
    saved_at: Instant,
    save_time: Duration,
    /// The end of the last epoch, if that is later than the checkpoint.
    unsaved: Option<Snapshot>,
}

impl Folder {
    fn open(path: &Path, settings: &Trainer) -> Result<Self> {
        let lock = match &settings.lock {
            Some(lock) => lock.clone(),
            None => FolderLock::acquire(path)?,
        };
        let checkpoint = path.join(CHECKPOINT_FILE);
        let has_checkpoint = checkpoint.symlink_metadata().is_ok();
        if has_checkpoint && !settings.resume {
            return Err(Error::file(
                path,
                "it holds an earlier run: resume it, or choose another folder",
            ));
        }
        let log = MetricsLog::open_locked(&lock)?;
        // A run saves before its first line, so lines without a checkpoint are another run's.
        if !has_checkpoint && !log.is_empty() {
            return Err(Error::file(
                path,
                "it holds an earlier run with no checkpoint: choose another folder",
            ));
        }
        Ok(Self {
            checkpoint,
            log,
            saved_at: Instant::now(),
            save_time: Duration::ZERO,
            unsaved: None,
        })
    }

    fn save(&mut self, snapshot: &Snapshot) -> Result<()> {
        let start = Instant::now();
        snapshot.write(&self.checkpoint)?;
        self.unsaved = None;
        #[cfg(feature = "reports")]
        if !self.log.is_empty() {
            let chart = self.log.chart("epoch", &["train_loss", "valid_loss"]);
            chart.save(self.checkpoint.with_file_name("curves.svg"))?;
        }
        self.saved_at = Instant::now();
        self.save_time = start.elapsed();
        Ok(())
    }
}

/// A run that fails keeps the epochs that it has finished.
impl Drop for Folder {
    fn drop(&mut self) {
        // In a panic the device may be unfit for use, and a second one would abort.
        if let Some(snapshot) = self.unsaved.take().filter(|_| !std::thread::panicking()) {
            // The error that ended the run is the one to report.
            let _ = self.save(&snapshot);
        }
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
    loss_sum: LossSum,
    /// The steps of an epoch.
    steps: usize,
    folder: Option<Folder>,
    /// Every rank catches signals, so that it outlives rank 0's save.
    interrupt: Option<Interrupt>,
    /// Whether a signal has come to any rank, as of the last epoch's end.
    is_any_interrupted: bool,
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
        let device = train.device().clone();
        let batch_size = settings.batch_size;
        let has_straggler = train.len() > batch_size && train.len() % batch_size == 1;
        let examples = train.len() - usize::from(has_straggler);
        let steps = examples.div_ceil(batch_size);
        let total = steps.saturating_mul(settings.epochs);
        let is_first = settings.world.rank() == 0;
        let folder = settings.folder.as_ref().filter(|_| is_first);
        let folder = folder.map(|path| Folder::open(path, settings)).transpose()?;
        let tracks_best = settings.keeps_best() || settings.patience.is_some();
        let patience = settings.patience.unwrap_or(usize::MAX);
        let mut run = Self {
            scheduler: settings
                .schedule
                .as_ref()
                .map(|make| Scheduler::restart(make(total.max(1)), optimizer)),
            scaler: settings.mixed_precision.then(|| GradScaler::new(&device)),
            stopping: tracks_best.then(|| EarlyStopping::new(model, patience)),
            progress: Progress::new(train, batch_size),
            loss_sum: LossSum::new(&device),
            is_any_interrupted: false,
            interrupt: settings.folder.as_ref().map(|_| Interrupt::catch()).transpose()?,
            bar: ProgressBar::hidden(),
            epoch_start: Instant::now(),
            checked_at: Instant::now(),
            drawn_at: Instant::now(),
            settings,
            device,
            model,
            optimizer,
            steps,
            folder,
        };
        let path = settings.folder.as_ref().map(|folder| folder.join(CHECKPOINT_FILE));
        match path.map(|path| settings.world.local_copy(&path)).transpose()?.flatten() {
            Some(file) => run.with_parts(|device, parts| load_checkpoint(&*file, device, parts))?,
            None => run.save()?,
        }
        run.loss_sum
            .fill_in_weight(examples.min(run.progress.batches_done().saturating_mul(batch_size)));
        let begun = run.progress.epochs() + usize::from(run.progress.batches_done() > 0);
        if begun > settings.epochs {
            let wanted = settings.epochs;
            return Err(Error::invalid(format!(
                "the run has reached epoch {begun}, so it cannot end after {wanted}"
            )));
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
    fn with_parts<T>(
        &mut self,
        f: impl FnOnce(&Device, &mut [(&str, &mut dyn Stateful)]) -> T,
    ) -> T {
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

    fn snapshot(&mut self) -> Snapshot {
        self.with_parts(|device, parts| {
            let parts: Vec<_> = parts.iter().map(|(name, part)| (*name, &**part)).collect();
            Snapshot::of(device, &parts)
        })
    }

    fn save(&mut self) -> Result<()> {
        if self.folder.is_none() {
            return Ok(());
        }
        let snapshot = self.snapshot();
        if let Some(folder) = &mut self.folder {
            folder.save(&snapshot)?;
        }
        Ok(())
    }

    /// Keeps the state at hand, to be saved if the run fails before its next save.
    fn hold(&mut self) {
        let snapshot = Some(self.snapshot()).filter(|state| state.bytes() <= MOST_HELD_BYTES);
        if let Some(folder) = &mut self.folder {
            folder.unsaved = snapshot;
        }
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
        let world = &self.settings.world;
        let [own, all] = world.counts();
        let batch = BatchLoss::of(own, || match &self.scaler {
            Some(_) => self.device.autocast(|| loss(&x, &y)),
            None => loss(&x, &y),
        });
        let loss = self.weigh_share(&batch)?;
        let mut gradients =
            self.scaler.as_ref().map_or_else(|| loss.backward(), |scaler| scaler.backward(&loss));
        // After the pass, so that the loss counts even if the step is skipped.
        self.loss_sum.add(&batch, all as f32 / own.max(1) as f32);
        // What is still held would be stored.
        drop((x, y, loss, batch));
        gradients = world.average(&(self.model, self.loss_sum.buffers()), gradients)?;
        if let Some(max_norm) = self.settings.max_gradient_norm {
            gradients = gradients.clip_norm(&self.model.parameters(), max_norm);
        }
        self.optimizer.step(gradients)?;
        if let Some(scheduler) = &mut self.scheduler {
            scheduler.step(self.optimizer);
        }
        self.progress.step();
        Ok(Event::Step {
            done: self.progress.steps(),
            total: self.steps.saturating_mul(self.settings.epochs),
        })
    }

    /// The loss to differentiate. The ranks' gradients are averaged by their examples, so this makes
    /// up for a share in which more or fewer labels count than in the others.
    fn weigh_share(&self, batch: &BatchLoss) -> Result<Tensor> {
        let world = &self.settings.world;
        if world.size() == 1 {
            return Ok(batch.mean.clone());
        }
        let [own, all] = world.counts();
        let own_weight = if own == 0 { 0.0 } else { f64::from(batch.weight.item()?) };
        let [all_weight] = world.sum([own_weight])?;
        let factor = (own_weight * all as f64) / (all_weight * own as f64);
        // It is 0/0 for an empty share, and for a batch with no label.
        Ok(&batch.mean * if factor.is_finite() { factor as f32 } else { 1.0 })
    }

    fn expect_finite(&self, what: &'static str, value: f32) -> Result<f32> {
        let epoch = self.progress.epochs() + 1;
        if value.is_finite() { Ok(value) } else { Err(Error::Diverged { what, value, epoch }) }
    }

    fn mean_loss(&mut self) -> Result<f32> {
        self.checked_at = Instant::now();
        match self.loss_sum.mean()? {
            Some(mean) => self.expect_finite("training loss", mean),
            None => Ok(f32::NAN),
        }
    }

    fn is_interrupted(&self) -> bool {
        self.interrupt.as_ref().is_some_and(Interrupt::is_requested) || self.is_any_interrupted
    }

    /// After a signal, saves the run and gives `Error::Interrupted`. The other ranks follow rank 0.
    pub fn stop_if_asked(&mut self) -> Result<()> {
        if !self.is_interrupted() {
            return Ok(());
        }
        let Some(folder) = &self.folder else { return Ok(()) };
        let checkpoint = folder.checkpoint.clone();
        self.mean_loss()?;
        self.save()?;
        Err(Error::Interrupted { checkpoint })
    }

    /// Does what is due between two steps: the bar, a look at the loss, a save, or stopping.
    pub fn look_up(&mut self) -> Result<()> {
        let now = Instant::now();
        if now - self.drawn_at >= DRAW_EVERY {
            self.drawn_at = now;
            self.bar.set_position(self.progress.steps() as u64);
        }
        self.stop_if_asked()?;
        let saved_at = self.folder.as_ref().map(|folder| folder.saved_at);
        if saved_at.is_some_and(|saved_at| now - saved_at >= self.settings.save_every) {
            self.mean_loss()?;
            self.save()?;
        } else if now - self.checked_at >= CHECK_EVERY {
            self.mean_loss()?;
        }
        Ok(())
    }

    pub fn end_epoch(&mut self, validate: &mut dyn FnMut() -> Result<Evaluation>) -> Result<Epoch> {
        let train_loss = self.mean_loss()?;
        let validation = {
            let _modes = self.model.evaluating();
            validate()?
        };
        // All ranks must decide alike, also if each has validated by itself.
        let world = &self.settings.world;
        let own_loss = if world.rank() == 0 { validation.loss.into() } else { 0.0 };
        let [loss, signals] = world.sum([own_loss, self.is_interrupted().into()])?;
        self.is_any_interrupted = signals > 0.0;
        let loss = self.expect_finite("validation loss", loss as f32)?;
        if let Some(scheduler) = &mut self.scheduler {
            scheduler.end_epoch(self.optimizer, loss);
        }
        if let Some(stopping) = &mut self.stopping {
            stopping.observe(self.model, loss);
        }
        self.progress.end_epoch();
        self.loss_sum = LossSum::new(&self.device);
        let seconds = self.epoch_start.elapsed().as_secs_f32();
        let epoch = Epoch { number: self.progress.epochs(), train_loss, validation, seconds };
        let is_over = self.is_over();
        if let Some(folder) = &mut self.folder {
            folder.log.record(&epoch.metrics())?;
            if is_over || folder.saved_at.elapsed() >= WORK_PER_SAVE * folder.save_time {
                self.save()?;
            } else {
                self.hold();
            }
        }
        self.epoch_start = Instant::now();
        Ok(epoch)
    }

    pub fn finish(mut self) -> Result<Fitted> {
        self.stop_if_asked()?;
        // Not before now, so that a resume that fails at once leaves the log alone.
        if let Some(folder) = &mut self.folder {
            folder.log.tidy()?;
        }
        let mut best_epoch = None;
        if let Some(stopping) = self.stopping.as_ref().filter(|_| self.settings.keeps_best()) {
            stopping.restore(self.model)?;
            best_epoch = stopping.best_epoch();
        }
        Ok(Fitted { epochs: self.progress.epochs(), best_epoch })
    }
}
