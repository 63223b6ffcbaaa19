//! A run's folder: what `train` writes there, and what `predict` and `export` read.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wgrad::datasets::{Loaded, Preparation};
use wgrad::prelude::*;
use wgrad::train::{World, read_checkpoint, save_file};

use crate::formats::parse_json;
use crate::settings::{Keep, Settings};

/// Format 2 added to the preparation. A `Preparation` reads that of format 1, and then prepares
/// input as it was then.
const FORMAT: u64 = 2;
const DESCRIPTION: &str = "model.json";
pub const WEIGHTS: &str = "weights.safetensors";
pub const CONFUSION: &str = "confusion.csv";
pub const TEST_SCORES: &str = "test_scores.json";
pub const CHECKPOINT: &str = "checkpoint.safetensors";
const METRICS: &str = "metrics.jsonl";
/// The entry of a checkpoint that counts its steps.
const STEPS: &str = "progress.steps";
/// Those of its best epoch, which is 0 until one has ended.
const BEST_EPOCH: &str = "early_stopping.best_epoch";
const BEST_WEIGHTS: &str = "early_stopping.best";
const ALL_FILES: [&str; 7] =
    [DESCRIPTION, WEIGHTS, CONFUSION, TEST_SCORES, CHECKPOINT, METRICS, "curves.svg"];

/// All that makes a model of a run's weights, and all that makes the run again.
#[derive(Serialize, Deserialize)]
pub struct Description {
    format: u64,
    pub layers: ModelSpec,
    pub preparation: Preparation,
    pub targets_crc32c: u32,
    pub settings: Settings,
}

/// An error if a new run in `folder` would overwrite anything.
pub fn expect_unused(folder: &Path, resume: bool) -> Result<()> {
    let Some(name) = ALL_FILES.iter().find(|name| folder.join(name).symlink_metadata().is_ok())
    else {
        return Ok(());
    };
    let advice =
        if resume { "which has lost its model.json:" } else { "add --resume to go on with it, or" };
    bail!("{} holds {name} of an earlier run: {advice} choose another folder", folder.display())
}

/// An error if going on with the run in `folder` would start afresh over its results.
pub fn expect_resumable(folder: &Path) -> Result<()> {
    let is_lost = folder.join(WEIGHTS).exists() && !folder.join(CHECKPOINT).exists();
    ensure!(
        !is_lost,
        "the run in {} has no {CHECKPOINT} to go on from: choose another folder",
        folder.display()
    );
    Ok(())
}

/// Whether the run has logged an epoch since it last ended.
fn has_gone_on(folder: &Path) -> bool {
    let log = std::fs::read_to_string(folder.join(METRICS)).unwrap_or_default();
    log.lines().last().is_some_and(|line| line.contains("\"train_loss\""))
}

/// Frees the folder of a new run that failed before it had any training to keep.
pub fn abandon(folder: &Path, device: &Device) -> Result<()> {
    let has_lines = folder.join(METRICS).metadata().is_ok_and(|file| file.len() > 0);
    let checkpoint = folder.join(CHECKPOINT);
    if has_lines || (checkpoint.exists() && read_checkpoint(&checkpoint, device)?.count(STEPS)? > 0)
    {
        return Ok(());
    }
    let files = ALL_FILES.map(|name| folder.join(name));
    Ok(files.iter().filter(|path| path.exists()).try_for_each(std::fs::remove_file)?)
}

/// Tells the training rows from others whose statistics happen to be the same.
fn checksum_of_targets(data: &TensorDataset) -> Result<u32> {
    // No more rows than make a tensor of their inputs, with the most categories.
    const ROWS: usize = 1 << 15;
    data.batches(ROWS).try_fold(0, |sum, (_, targets)| {
        let bytes: Vec<_> =
            targets.float().to_vec()?.into_iter().flat_map(f32::to_le_bytes).collect();
        Ok(crc32c::crc32c_append(sum, &bytes))
    })
}

impl Description {
    pub fn new(layers: ModelSpec, data: &Loaded, settings: Settings) -> Result<Self> {
        let targets_crc32c = checksum_of_targets(&data.train)?;
        Ok(Self {
            format: FORMAT,
            layers,
            preparation: data.preparation.clone(),
            targets_crc32c,
            settings,
        })
    }

    /// A fresh model. Of a model file's outputs, those that no class has are dropped.
    pub fn model(&self, device: &Device) -> Result<Sequential> {
        let shape = self.preparation.input_shape();
        let outputs = self.preparation.outputs();
        let model = self.layers.build(&shape, device)?;
        let fits = self.layers.output_shape(&shape)? == [outputs];
        Ok(if fits { model } else { model.append(Lambda::new(move |y| y.narrow(1, 0, outputs))) })
    }

    pub fn of_run(folder: &Path) -> Result<Self> {
        Self::find(folder, &World::default())?.with_context(|| {
            format!("{} is not the folder of a run: it has no {DESCRIPTION}", folder.display())
        })
    }

    /// That of the run in the first rank's `folder`, if there is one.
    pub fn find(folder: &Path, world: &World) -> Result<Option<Self>> {
        let path = folder.join(DESCRIPTION);
        let Some(bytes) = world.read_file(&path)? else { return Ok(None) };
        let json: Value = parse_json(&bytes).with_context(|| path.display().to_string())?;
        ensure!(
            json["format"].as_u64().is_some_and(|format| (1..=FORMAT).contains(&format)),
            "{} has format {}, but this release reads 1 to {FORMAT}",
            path.display(),
            json["format"]
        );
        let mut description: Self =
            serde_json::from_value(json).with_context(|| path.display().to_string())?;
        // Before there was `--keep`, only a run with `--patience` knew its best epoch.
        let settings = &mut description.settings;
        settings.keep.get_or_insert(if settings.patience.is_some() {
            Keep::Best
        } else {
            Keep::Last
        });
        Ok(Some(description))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        Ok(save_file(folder.join(DESCRIPTION), serde_json::to_string_pretty(self)? + "\n")?)
    }

    /// The model with the run's final weights, or else those that it would keep if it ended at its
    /// checkpoint, in evaluation mode.
    pub fn trained_model(&self, folder: &Path, device: &Device) -> Result<Sequential> {
        let mut model = self.model(device)?;
        let checkpoint = folder.join(CHECKPOINT);
        if folder.join(WEIGHTS).exists() || !checkpoint.exists() {
            load_weights(&model, folder.join(WEIGHTS))?;
            if has_gone_on(folder) {
                note!(
                    "the run was resumed and has not ended again, so this uses the weights that it last ended with"
                );
            }
        } else {
            let state = read_checkpoint(&checkpoint, device)?;
            let in_file = || checkpoint.display().to_string();
            let steps = state.count(STEPS).with_context(in_file)?;
            ensure!(steps > 0, "the run in {} has saved no training yet", folder.display());
            let best_epoch = match self.settings.keep {
                Some(Keep::Best) => state.count(BEST_EPOCH).with_context(in_file)?,
                _ => 0,
            };
            let weights = if best_epoch > 0 {
                note!(
                    "the run has not ended, so this uses its best epoch so far, epoch {best_epoch}"
                );
                state.nested(BEST_WEIGHTS)
            } else {
                note!("the run has not ended, so this uses its weights after {steps} steps");
                state.nested("model")
            };
            model.load_state_dict(&weights).with_context(in_file)?;
        }
        model.eval();
        Ok(model)
    }
}
