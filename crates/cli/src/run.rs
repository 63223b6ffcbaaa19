//! A run's folder: what `train` writes there, and what `predict` and `export` read.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wgrad::datasets::Preparation;
use wgrad::prelude::*;
use wgrad::train::read_checkpoint;

use crate::bench::read_json;
use crate::settings::Settings;

const FORMAT: u64 = 1;
pub const DESCRIPTION: &str = "model.json";
pub const WEIGHTS: &str = "weights.safetensors";
pub const CONFUSION: &str = "confusion.csv";
const CHECKPOINT: &str = "checkpoint.safetensors";
const ALL_FILES: [&str; 6] =
    [DESCRIPTION, WEIGHTS, CONFUSION, CHECKPOINT, "metrics.jsonl", "curves.svg"];

/// All that makes a model of a run's weights, and all that makes the run again.
#[derive(Serialize, Deserialize)]
pub struct Description {
    format: u64,
    pub layers: ModelSpec,
    pub preparation: Preparation,
    pub settings: Settings,
}

/// Replaces the file at `path` whole or not at all.
pub fn write_whole(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        let folder = path.parent().context("it has no folder")?;
        let mut file = tempfile::Builder::new()
            .prefix(".wgrad-partial-")
            .make_in(folder, |path| std::fs::File::create_new(path))?;
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        Ok(file.persist(path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// An error if a new run in `folder` would overwrite anything.
pub fn expect_unused(folder: &Path) -> Result<()> {
    let taken = ALL_FILES.iter().find(|name| folder.join(name).symlink_metadata().is_ok());
    taken.map_or(Ok(()), |name| {
        anyhow::bail!("{} holds {name} of an earlier run: add --resume to go on with it, or choose another folder", folder.display())
    })
}

impl Description {
    pub fn new(layers: ModelSpec, preparation: Preparation, settings: Settings) -> Self {
        Self { format: FORMAT, layers, preparation, settings }
    }

    pub fn of_run(folder: &Path) -> Result<Self> {
        let path = folder.join(DESCRIPTION);
        ensure!(
            path.exists(),
            "{} is not the folder of a run: it has no {DESCRIPTION}",
            folder.display()
        );
        Self::read(&path)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let json: Value = read_json(path)?;
        ensure!(
            json["format"] == FORMAT,
            "{} has format {}, but this release reads {FORMAT}",
            path.display(),
            json["format"]
        );
        serde_json::from_value(json).with_context(|| path.display().to_string())
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;
        write_whole(
            &folder.join(DESCRIPTION),
            (serde_json::to_string_pretty(self)? + "\n").as_bytes(),
        )
    }

    /// The model with the run's final weights, or else its latest, in evaluation mode.
    pub fn trained_model(&self, folder: &Path, device: &Device) -> Result<Sequential> {
        let mut model = self.layers.build(&self.preparation.input_shape(), device)?;
        if folder.join(WEIGHTS).exists() || !folder.join(CHECKPOINT).exists() {
            load_weights(&model, folder.join(WEIGHTS))?;
        } else {
            let state = read_checkpoint(folder.join(CHECKPOINT), device)?;
            let steps = state.count("progress.steps")?;
            ensure!(steps > 0, "the run in {} has saved no training yet", folder.display());
            eprintln!("the run has not ended, so this uses its weights after {steps} steps");
            model.load_state_dict(&state.nested("model"))?;
        }
        model.eval();
        Ok(model)
    }
}
