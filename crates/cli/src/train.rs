//! `wgrad train`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use wgrad::prelude::*;
use wgrad::train::Event;

use crate::{Common, models};

/// The learning rate falls to zero over this last share of a run, so that it ends on settled weights.
const COOLDOWN: f32 = 0.3;
const RUN_FILES: [&str; 3] = ["metrics.jsonl", "model.json", "weights.safetensors"];

#[derive(clap::Args)]
pub struct Args {
    /// `digits`, or a folder of IDX files
    #[arg(long, default_value = "digits")]
    data: PathBuf,
    /// cnn, mlp, lenet, convnet, or a JSON file with a list of layers
    #[arg(long, default_value = "cnn")]
    model: String,
    /// Passes over the data [default: 30 on the digits, otherwise 5]
    #[arg(long, value_parser = positive)]
    epochs: Option<usize>,
    /// Examples in each step
    #[arg(long, default_value_t = 64, value_parser = positive)]
    batch_size: usize,
    /// Adam's learning rate. It falls to zero over the last 30% of the run
    #[arg(long, default_value_t = 1e-3, allow_negative_numbers = true)]
    lr: f32,
    /// Decides the split, the initial weights, the order and dropout
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Round the inputs of products to f16, with loss scaling
    #[arg(long)]
    mixed_precision: bool,
    /// A folder for the metrics, the model and its final weights. An earlier run is never overwritten
    #[arg(long)]
    out: Option<PathBuf>,
}

fn positive(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&number| number > 0).ok_or("it must be a whole number above 0")
}

/// The folder of a run.
struct Run<'a> {
    folder: &'a Path,
    metrics: File,
}

impl<'a> Run<'a> {
    fn create(folder: &'a Path, description: &Value) -> Result<Self> {
        let is_taken = RUN_FILES.iter().any(|name| folder.join(name).symlink_metadata().is_ok());
        ensure!(
            !is_taken,
            "{} holds an earlier run: choose another folder, or remove it",
            folder.display()
        );
        let create = || -> std::io::Result<File> {
            std::fs::create_dir_all(folder)?;
            let metrics = File::create_new(folder.join(RUN_FILES[0]))?;
            writeln!(File::create_new(folder.join(RUN_FILES[1]))?, "{description:#}")?;
            Ok(metrics)
        };
        Ok(Self {
            folder,
            metrics: create().with_context(|| format!("cannot write to {}", folder.display()))?,
        })
    }

    fn record(&mut self, row: &Value) -> Result<()> {
        self.metrics
            .write_all(format!("{row}\n").as_bytes())
            .with_context(|| format!("cannot write to {}", self.folder.display()))
    }
}

/// The training, validation and test sets.
fn load(args: &Args, device: &Device) -> Result<[TensorDataset; 3]> {
    let (all, test) = if args.data == Path::new("digits") {
        datasets::digits(device).map(|(train, test)| (train, Some(test)))?
    } else {
        datasets::idx_folder(&args.data, device)?
    };
    ensure!(
        all.len() >= 4,
        "{} has only {} training examples: too few to hold some out",
        args.data.display(),
        all.len()
    );
    let (rest, test) =
        test.map_or_else(|| all.random_split((all.len() / 5).max(1)), |test| (all.clone(), test));
    let (train, validation) = rest.random_split((rest.len() / 10).max(1));
    Ok([train, validation, test])
}

/// The shortest decimal that gives back the f32, not that of its f64 widening.
fn number(x: f32) -> Value {
    x.to_string().parse().unwrap_or(Value::Null)
}

pub fn run(common: &Common, args: &Args) -> Result<()> {
    ensure!(
        args.lr > 0.0 && args.lr.is_finite(),
        "--lr is {}, but must be a positive number",
        args.lr
    );
    let device = wgrad::device(common.device_name())?;
    device.seed(args.seed);
    let sets = load(args, &device)?;
    let statistics = sets[0].standardization()?;
    let [train, validation, test] = sets.map(|set| set.standardized(&statistics));
    let classes = train.classes()?.max(validation.classes()?).max(test.classes()?);
    let spec = models::resolve(&args.model, train.input_shape(), classes)?;
    let model = spec.build(train.input_shape(), &device)?;
    // A model too large for the device fails here, before a folder is made for it.
    wgrad::realize(
        &model.parameters().iter().map(Param::value).collect::<Vec<_>>().iter().collect::<Vec<_>>(),
    )?;

    let epochs = args.epochs.unwrap_or(if args.data == Path::new("digits") { 30 } else { 5 });
    let description = json!({
        "format": 1, "input": train.input_shape(), "classes": classes, "mean": statistics.mean, "std": statistics.std, "layers": spec,
        "settings": {"data": args.data.to_string_lossy(), "epochs": epochs, "batch_size": args.batch_size, "lr": number(args.lr), "seed": args.seed},
    });
    let mut run =
        args.out.as_deref().map(|folder| Run::create(folder, &description)).transpose()?;
    let weights: usize = model.parameters().iter().map(|param| param.value().numel()).sum();
    eprintln!(
        "training {} ({weights} weights) on {} examples, on {device:?}",
        args.model,
        train.len()
    );

    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{wide_bar} step {pos}/{len}, {eta} left")?);
    // Training goes on if only the reader of the output has gone, and there is a folder to fill.
    let mut report = |row: Value, text: String| -> Result<()> {
        let printed = bar.suspend(|| common.print(&row, text));
        run.as_mut().map_or_else(|| Ok(printed?), |run| run.record(&row))
    };
    let trainer = Trainer::new(epochs)
        .batch_size(args.batch_size)
        .cooldown(COOLDOWN)
        .mixed_precision(args.mixed_precision);
    let fitted = trainer.fit(&model, &mut Adam::new(&model, args.lr), &train, &validation, |event| -> Result<()> {
        match event {
            Event::Step { done, total, .. } => bar.update(|state| (state.set_len(total as u64), state.set_pos(done as u64)).1),
            Event::Epoch(epoch) => {
                let (train_loss, valid, seconds) = (epoch.train_loss, epoch.validation, epoch.seconds);
                let row = json!({
                    "epoch": epoch.number, "train_loss": number(train_loss), "valid_loss": number(valid.loss),
                    "valid_accuracy": number(valid.accuracy), "seconds": seconds,
                });
                let scores = format!("train loss {train_loss:.4}  valid loss {:.4}  valid accuracy {:.4}", valid.loss, valid.accuracy);
                report(row, format!("epoch {:>3}  {scores}  {seconds:.2} s", epoch.number))?;
            }
            _ => {}
        }
        Ok(())
    });
    bar.finish_and_clear();
    fitted?;
    args.out.iter().try_for_each(|folder| save_weights(&model, folder.join(RUN_FILES[2])))?;
    let score = evaluate(&model, &test)?;
    let row = json!({"test_loss": number(score.loss), "test_accuracy": number(score.accuracy)});
    report(row, format!("test loss {:.4}  test accuracy {:.4}", score.loss, score.accuracy))
}
