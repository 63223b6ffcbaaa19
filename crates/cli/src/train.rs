//! `wgrad train`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use wgrad::datasets::{Augmentation, Loaded, Preparation, Task};
use wgrad::prelude::*;
use wgrad::train::{Evaluation, Event, Metrics, MetricsLog, World, confusion_matrix};

use crate::run::{self, Description};
use crate::settings::Settings;
use crate::{Common, models, table};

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
    #[arg(long)]
    out: Option<PathBuf>,
    /// Go on with the run in that folder, with its settings, or start it if there is none
    #[arg(long, requires = "out")]
    resume: bool,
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

/// The data and the run's description, with every default filled in.
fn prepare(args: &Args, world: &World, device: &Device) -> Result<(Loaded, Description)> {
    let resumed = args.out.as_deref().filter(|_| args.resume);
    let file = resumed
        .map(|folder| world.first_ranks_file(&folder.join(run::DESCRIPTION)))
        .transpose()?
        .flatten();
    let saved = file.map(|file| Description::read((*file).as_ref())).transpose()?;
    let mut settings = args.settings.clone();
    match (&saved, &args.out) {
        (Some(saved), Some(folder)) => settings = settings.resuming(&saved.settings, folder)?,
        (None, Some(folder)) if world.rank() == 0 => run::expect_unused(folder)?,
        _ => {}
    }
    let lr = *settings.lr.get_or_insert(1e-3);
    ensure!(lr > 0.0 && (lr as f32).is_finite(), "--lr is {lr}, but must be a positive number");
    device.seed(*settings.seed.get_or_insert(0));
    let data = settings.load(device)?;
    let steps = data.train.len().div_ceil(*settings.batch_size.get_or_insert(64));
    settings.epochs.get_or_insert(LEAST_STEPS.div_ceil(steps.max(1)).max(5));
    let layers = match saved {
        Some(saved) => {
            ensure!(
                saved.preparation == data.preparation,
                "the data is not what this run was trained on so far"
            );
            saved.layers
        }
        None => {
            let default = models::default_for(&data.preparation.input_shape());
            models::resolve(settings.model.get_or_insert(default.into()), &data.preparation)?
        }
    };
    let description = Description::new(layers, data.preparation.clone(), settings);
    Ok((data, description))
}

fn trainer(args: &Args, settings: &Settings) -> Trainer {
    let mut trainer = Trainer::new(settings.epochs.unwrap_or(1))
        .schedule(|steps| Cooldown { steps })
        .mixed_precision(settings.mixed_precision == Some(true))
        .resume(args.resume);
    trainer = settings.batch_size.into_iter().fold(trainer, Trainer::batch_size);
    trainer = settings.patience.into_iter().fold(trainer, Trainer::early_stopping);
    args.out.iter().fold(trainer, Trainer::folder)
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
            let name = |class: usize| {
                names.get(class).map_or(class.to_string(), |name| table::as_text(name))
            };
            csv.write_record([name(actual), name(predicted), count.to_string()])?;
        }
        run::write_whole(&folder.join(run::CONFUSION), &csv.into_inner()?)?;
    }
    if matrix.classes() <= MOST_PRINTED_CLASSES {
        // The test scores follow, and report a reader that has gone.
        let _ = common.print_text(matrix);
    }
    Ok(())
}

pub fn run(common: &Common, args: &Args, world: &World) -> Result<()> {
    let device = wgrad::device(common.device_name())?;
    let (data, description) = prepare(args, world, &device)?;
    let Description { layers, preparation, settings, .. } = &description;
    let shape = preparation.input_shape();
    let augmentation: Option<Augmentation> =
        settings.augment.as_deref().map(str::parse).transpose().context("--augment")?;
    augmentation
        .iter()
        .try_for_each(|augmentation| augmentation.check(&shape))
        .context("--augment")?;
    let model = layers.build(&shape, &device)?;
    // What does not fit the device or the data fails here, before a folder is made for it.
    let weights: Vec<_> = model.parameters().iter().map(Param::value).collect();
    wgrad::realize(&weights.iter().collect::<Vec<_>>())?;
    let count: usize = weights.into_iter().map(|weight| weight.numel()).sum();
    let augment = |x: &Tensor| {
        augmentation.as_ref().map_or_else(|| x.clone(), |augmentation| augmentation.apply(x))
    };
    let is_first = world.rank() == 0;
    if is_first {
        data.notes.iter().for_each(|note| eprintln!("{note}"));
        let (name, examples) = (settings.model.as_deref().unwrap_or_default(), data.train.len());
        let ranks = if world.size() > 1 {
            format!(" and {} more ranks", world.size() - 1)
        } else {
            String::new()
        };
        eprintln!("training {name} ({count} weights) on {examples} examples, on {device:?}{ranks}");
        args.out.iter().try_for_each(|folder| description.write(folder))?;
    }

    let loss = if preparation.task() == Task::Regression { mse_loss } else { cross_entropy };
    let print = |metrics: &Metrics| common.print(metrics.to_json(), metrics);
    let fitted = trainer(args, settings).world(world).fit_with(
        &model,
        &mut Adam::new(&model, settings.lr.unwrap_or_default() as f32),
        &data.train,
        |x, y| loss(&model.forward(&augment(x)), y),
        || score(world, &model, &data.validation, preparation),
        |event| -> Result<()> {
            let (Event::Epoch(epoch), true) = (event, is_first) else { return Ok(()) };
            // Training goes on if only the reader of the output has gone, and there is a folder to fill.
            let printed = print(&epoch.metrics());
            if args.out.is_none() { Ok(printed?) } else { Ok(()) }
        },
    )?;
    args.out
        .iter()
        .filter(|_| is_first)
        .try_for_each(|folder| save_weights(&model, folder.join(run::WEIGHTS)))?;
    let scores = Metrics::new().with_scores("test", score(world, &model, &data.test, preparation)?);
    if !is_first {
        return Ok(());
    }
    if let Some(best) = fitted.best_epoch {
        eprintln!("keeping the weights of epoch {best}, of {}", fitted.epochs);
    }
    show_confusion(common, &model, &data, args.out.as_deref())?;
    if let Some(folder) = &args.out {
        MetricsLog::open(folder)?.record(&scores)?;
    }
    Ok(print(&scores)?)
}
