//! `wgrad train`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use wgrad::datasets::{Augmentation, Loaded, Preparation, Task};
use wgrad::prelude::*;
use wgrad::train::{
    Evaluation, Event, Fitted, FolderLock, Interrupt, Metrics, MetricsLog, World, confusion_matrix,
    save_file,
};

use crate::folder::{self, Folder};
use crate::run::{self, Description};
use crate::settings::{Keep, Settings};
use crate::summary::Summary;
use crate::{Common, formats, models, without_panic};

/// The learning rate falls to zero over this last share of a run, so that it ends on settled weights.
const COOLDOWN: f64 = 0.3;
/// By default, small data gets enough epochs for this many steps.
const LEAST_STEPS: usize = 600;
const MOST_PRINTED_CLASSES: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    settings: Settings,
    /// A folder for the model, its checkpoint and its metrics. An earlier run is never overwritten
    /// [default: a new one under runs/]
    #[arg(long)]
    out: Option<PathBuf>,
    /// Keep nothing: write no folder
    #[arg(long, conflicts_with = "out")]
    no_save: bool,
    /// Go on with the run in that folder, with its settings, or start it if there is none
    #[arg(long, requires = "out")]
    resume: bool,
}

struct Run<'a> {
    world: &'a World,
    model: Sequential,
    data: Loaded,
    description: Description,
    augmentation: Augmentation,
}

struct Cooldown {
    steps: usize,
}

impl Schedule for Cooldown {
    fn lr(&self, initial: f64, at: Position) -> f64 {
        let left = self.steps.saturating_sub(at.steps) as f64;
        initial * (left / (COOLDOWN * self.steps as f64)).min(1.0)
    }
}

/// The usual scores, with a regression's error in the data's own units.
fn score(
    world: &World,
    model: &Sequential,
    data: &TensorDataset,
    preparation: &Preparation,
) -> wgrad::Result<Evaluation> {
    let mut scores = world.evaluate(model, data)?;
    if let Some(scale) = preparation.target_scale() {
        // In units of the largest deviation, so that no square overflows.
        let unit = scale.std.iter().copied().fold(0.0, f32::max);
        let std = Tensor::from_slice(&scale.std, [scale.std.len()], data.device()) / unit;
        scores.rmse = unit
            * world
                .mean_score(model, data, |output, y| ((output - y) * &std).square().mean(..))?
                .sqrt();
    }
    Ok(scores)
}

/// The data and the run's description, with every default filled in, and whether the run is new.
///
/// Rank 0 has locked `--out`, so what it finds there stays true.
fn prepare(args: &Args, world: &World, device: &Device) -> Result<(Loaded, Description, bool)> {
    let resumed = args.out.as_deref().filter(|_| args.resume);
    let saved = resumed.map(|folder| Description::find(folder, world)).transpose()?.flatten();
    let mut settings = args.settings.clone();
    match (&saved, &args.out) {
        (Some(saved), Some(folder)) => {
            run::expect_resumable(folder)?;
            settings = settings.resuming(&saved.settings, folder)?;
        }
        (None, Some(folder)) if world.rank() == 0 => run::expect_unused(folder, args.resume)?,
        _ => {}
    }
    let lr = *settings.lr.get_or_insert(1e-3);
    ensure!(lr > 0.0 && (lr as f32).is_finite(), "--lr is {lr}, but must be a positive number");
    settings.keep.get_or_insert(Keep::Best);
    device.seed(*settings.seed.get_or_insert(0));
    let data = settings.load(saved.as_ref().map(|saved| &saved.preparation), device)?;
    let steps = data.train.len().div_ceil(*settings.batch_size.get_or_insert(64));
    settings.epochs.get_or_insert(LEAST_STEPS.div_ceil(steps.max(1)).max(5));
    let layers = match &saved {
        Some(saved) => saved.layers.clone(),
        None => {
            let default = models::default_for(&data.preparation.input_shape());
            models::resolve(settings.model.get_or_insert(default.into()), &data.preparation)?
        }
    };
    let description = Description::new(layers, &data, settings)?;
    if let Some(saved) = &saved {
        let is_same_data = saved.targets_crc32c == description.targets_crc32c;
        ensure!(is_same_data, "the data is not what this run was trained on so far");
    }
    Ok((data, description, saved.is_none()))
}

fn trainer(args: &Args, settings: &Settings, lock: Option<&FolderLock>) -> Trainer {
    let mut trainer = Trainer::new(settings.epochs.unwrap_or(1))
        .schedule(|steps| Cooldown { steps })
        .keep_best(settings.keep == Some(Keep::Best))
        .mixed_precision(settings.mixed_precision == Some(true))
        .resume(args.resume);
    if let Some(batch_size) = settings.batch_size {
        trainer = trainer.batch_size(batch_size);
    }
    if let Some(patience) = settings.patience {
        trainer = trainer.early_stopping(patience);
    }
    match lock {
        Some(lock) => trainer.locked_folder(lock),
        None if args.no_save => trainer,
        // The other ranks only need to know that rank 0 has a folder.
        None => trainer.folder(args.out.as_deref().unwrap_or(folder::RUNS.as_ref())),
    }
}

/// Prints a small confusion matrix, and saves any.
fn show_confusion(
    common: &Common,
    model: &Sequential,
    data: &Loaded,
    out: Option<&Path>,
) -> Result<()> {
    let Some(names) = data.preparation.classes() else { return Ok(()) };
    let matrix = confusion_matrix(model, &data.test)?.with_names(names);
    if let Some(folder) = out {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(["actual", "predicted", "count"])?;
        for (actual, predicted, count) in matrix.entries() {
            let name = |class: usize| formats::as_text(&names[class]);
            csv.write_record([name(actual), name(predicted), count.to_string()])?;
        }
        save_file(folder.join(run::CONFUSION), csv.into_inner()?)?;
    }
    if matrix.classes() <= MOST_PRINTED_CLASSES {
        // The test scores follow, and report a reader that has gone.
        let _ = common.print_text(matrix);
    }
    Ok(())
}

/// Trains `model`. `folder` is the run's, on the rank that writes there.
fn fit(common: &Common, trainer: &Trainer, run: &Run, folder: Option<&Path>) -> Result<Fitted> {
    let Run { world, model, data, description, augmentation } = run;
    let loss = if data.preparation.task() == Task::Regression { mse_loss } else { cross_entropy };
    let mut undescribed = folder;
    trainer.fit_with(
        model,
        &mut Adam::new(model, description.settings.lr.unwrap_or_default() as f32),
        &data.train,
        |x, y| loss(&model.forward(&augmentation.apply(x)), y),
        || score(world, model, &data.validation, &data.preparation),
        |event| {
            // Only now is it sure that a resumed run goes on, with settings that may be new.
            if let Some(folder) = undescribed.take() {
                description.write(folder)?;
            }
            let (Event::Epoch(epoch), 0) = (event, world.rank()) else { return Ok(()) };
            let printed = common.print(epoch.metrics().to_json(), epoch.metrics());
            // Training goes on if only the reader of the output has gone, and there is a folder to fill.
            if folder.is_none() { Ok(printed?) } else { Ok(()) }
        },
    )
}

/// Saves the weights, and reports on the test set. The results of an earlier end stay until then.
fn finish(common: &Common, run: &Run, fitted: Fitted, lock: Option<&FolderLock>) -> Result<()> {
    let Run { world, model, data, .. } = run;
    let folder = lock.map(FolderLock::folder);
    if let Some(folder) = folder {
        save_weights(model, folder.join(run::WEIGHTS))?;
    }
    let test = score(world, model, &data.test, &data.preparation)?;
    let scores = Metrics::new().with_scores("test", test);
    if world.rank() > 0 {
        return Ok(());
    }
    if let Some(best) = fitted.best_epoch {
        note!("keeping the weights of epoch {best}, of {}", fitted.epochs);
    }
    if !test.loss.is_finite() {
        note!("the test loss is not finite: a test example lies very far from the training data");
    }
    show_confusion(common, model, data, folder)?;
    if let Some(lock) = lock {
        let epoch = fitted.best_epoch.unwrap_or(fitted.epochs);
        let kept = Metrics::at("epoch", epoch).with_scores("test", test);
        save_file(lock.folder().join(run::TEST_SCORES), kept.to_json() + "\n")?;
        MetricsLog::open_locked(lock)?.record(&scores)?;
    }
    Ok(common.print(scores.to_json(), &scores)?)
}

/// Trains and tests. `lock` is that of the run's folder, on the rank that writes there.
fn train(
    common: &Common,
    args: &Args,
    run: &Run,
    lock: Option<&FolderLock>,
    is_new: bool,
) -> Result<()> {
    let trainer = trainer(args, &run.description.settings, lock).world(run.world);
    let folder = lock.map(FolderLock::folder);
    let new_folder = folder.filter(|_| is_new);
    if let Some(folder) = new_folder {
        run.description.write(folder)?;
    }
    let fitted = without_panic(|| fit(common, &trainer, run, folder));
    if let (Err(_), Some(folder)) = (&fitted, new_folder) {
        // The error that matters is the first.
        let _ = run::abandon(folder, run.data.train.device());
    }
    finish(common, run, fitted?, lock)
}

pub fn run(common: &Common, args: &Args, world: &World) -> Result<()> {
    let device = wgrad::device(common.device_name())?;
    let writes = world.rank() == 0 && !args.no_save;
    let mut folder = args.out.as_deref().filter(|_| writes).map(Folder::lock).transpose()?;
    let (data, description, is_new) = prepare(args, world, &device)?;
    let settings = &description.settings;
    let augmentation = settings.augment.as_deref().map_or(Ok(Augmentation::new()), str::parse);
    let augmentation = augmentation
        .and_then(|changes| changes.check(data.train.input_shape()).map(|()| changes))
        .context("--augment")?;
    let model = description.model(&device)?;
    ensure!(!model.parameters().is_empty(), "the model has no layer with weights to train");
    // What does not fit the device fails here, before anything is written for it.
    wgrad::realize(&Vec::from_iter(&Vec::from_iter(model.parameters().iter().map(Param::value))))?;
    if world.rank() == 0 {
        if let Some(folder) = args.out.as_ref().filter(|_| args.resume && is_new) {
            note!("{} holds no run to go on with, so this starts one", folder.display());
        }
        let summary = Summary(&data);
        if common.json {
            // The lines that follow report a reader that has gone.
            let _ = common.print(summary.to_json(), &summary);
        }
        note!("{summary}");
        data.notes.iter().for_each(|line| note!("{line}"));
        let name = settings.model.as_deref().unwrap_or_default();
        let weights = model.summary().trainable;
        let ranks =
            if world.size() > 1 { format!(", in {} ranks", world.size()) } else { String::new() };
        note!(
            "training {name} ({weights} weights) on {} examples, on {device:?}{ranks}",
            data.train.len()
        );
    }
    // From here on, a signal waits until there is no work that it could lose.
    let interrupt = (!args.no_save).then(Interrupt::catch).transpose()?;
    if writes && folder.is_none() {
        folder = Some(Folder::numbered(&settings.data_name())?);
    }
    let lock = folder.as_ref().map(|folder| &folder.lock);
    let run = Run { world, model, data, description, augmentation };
    let outcome = train(common, args, &run, lock, is_new);
    let is_interrupted = interrupt.is_some_and(|interrupt| interrupt.is_requested());
    let Some(folder) = lock.map(FolderLock::folder) else { return outcome };
    let checkpoint = folder.join(run::CHECKPOINT);
    if is_interrupted && outcome.is_ok() {
        return Err(wgrad::Error::Interrupted { checkpoint }.into());
    }
    let error = outcome.as_ref().err().and_then(|error| error.downcast_ref());
    let error_names_it = matches!(error, Some(wgrad::Error::Interrupted { .. }));
    if args.out.is_none() && checkpoint.exists() && !error_names_it {
        note!("the run is saved in {}", folder.display());
    }
    outcome
}
