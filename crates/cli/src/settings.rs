//! The flags of `wgrad train` that decide its result. A run keeps them, so that it can be resumed.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wgrad::Device;
use wgrad::datasets::{self, LoadOptions, Loaded, Preparation, Task};

const DIGITS: &str = "digits";
const MAX_IMAGE_SIDE: i64 = 8192;

#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TaskName {
    Classification,
    Regression,
}

/// Which epoch's weights a run ends with.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keep {
    /// The one with the lowest validation loss
    Best,
    /// The last
    Last,
}

/// Each is `None` or empty where its flag was not given.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// `digits`, or a table, an .npz or safetensors file, or a folder of data [default: digits]
    #[arg(long)]
    data: Option<PathBuf>,
    /// The column to predict, by name or by number from 1 [default: the last]
    #[arg(long)]
    target: Option<String>,
    /// What to predict [default: the target's values decide]
    #[arg(long, ignore_case = true)]
    task: Option<TaskName>,
    /// Whether a table's first row names its columns [default: its cells decide]
    #[arg(long)]
    header: Option<bool>,
    /// Columns to leave out, separated by commas
    #[arg(long, value_delimiter = ',')]
    ignore: Vec<String>,
    /// Columns that are categories, though they hold numbers, dates or many texts, separated by commas
    #[arg(long, value_delimiter = ',')]
    categorical: Vec<String>,
    /// Columns to keep although they seem only to number the rows, separated by commas
    #[arg(long, value_delimiter = ',')]
    numeric: Vec<String>,
    /// Crop and scale image files to squares of this side [default: their own, up to 224]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=MAX_IMAGE_SIDE))]
    image_size: Option<u32>,
    /// Whether an array's last axis holds its channels [default: its shape decides]
    #[arg(long)]
    channels_last: Option<bool>,
    /// A built-in model, or a JSON file with a list of layers [default: cnn for images, else mlp]
    #[arg(long)]
    pub model: Option<String>,
    /// Passes over the data [default: 5, or more on small data]
    #[arg(long, value_parser = positive)]
    pub epochs: Option<usize>,
    /// Examples in each step [default: 64]
    #[arg(long, value_parser = positive)]
    pub batch_size: Option<usize>,
    /// Adam's learning rate. It falls to zero over the last 30% of the run [default: 0.001]
    #[arg(long, allow_negative_numbers = true)]
    pub lr: Option<f64>,
    /// Decides the split, the initial weights, the order and dropout [default: 0]
    #[arg(long)]
    pub seed: Option<u64>,
    /// Stop after this many epochs with no lower validation loss
    #[arg(long, value_parser = positive)]
    pub patience: Option<usize>,
    /// The epoch whose weights the run ends with [default: best]
    #[arg(long, ignore_case = true)]
    pub keep: Option<Keep>,
    /// Change each training example at random, as in `shift,flip` or `shift=2,rotation=10`
    #[arg(long)]
    pub augment: Option<String>,
    /// Round the inputs of products to f16, with loss scaling
    #[arg(long, num_args = 0, default_missing_value = "true")]
    pub mixed_precision: Option<bool>,
}

fn positive(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&number| number > 0).ok_or("it must be a whole number above 0")
}

impl Settings {
    /// The settings of the run in `folder`, which these flags may repeat but not change.
    ///
    /// The data may have moved, and a run may be given more epochs.
    pub fn resuming(&self, saved: &Self, folder: &Path) -> Result<Self> {
        let given = serde_json::to_value(self)?;
        let mut merged = serde_json::to_value(saved)?;
        for (name, value) in given.as_object().into_iter().flatten() {
            let is_given = |value: &Value| !value.is_null() && *value != Value::Array(Vec::new());
            if !is_given(value) || merged[name] == *value {
                continue;
            }
            if !["data", "epochs"].contains(&name.as_str()) {
                let flag = format!("--{}", name.replace('_', "-"));
                let earlier = if is_given(&merged[name]) {
                    format!("{flag} {}", merged[name])
                } else {
                    format!("no {flag}")
                };
                bail!(
                    "the run in {} has {earlier}, so it cannot go on with {value}",
                    folder.display()
                );
            }
            merged[name] = value.clone();
        }
        Ok(serde_json::from_value(merged)?)
    }

    /// A name for a run on this data.
    pub fn data_name(&self) -> String {
        let stem = self.data.as_deref().and_then(Path::file_stem).unwrap_or("run".as_ref());
        // So that it needs no quotes in a shell.
        stem.to_string_lossy().replace(|c: char| !c.is_alphanumeric() && c != '-', "_")
    }

    /// Reads and splits the data. A run that goes on has its preparation `saved`.
    pub fn load(&mut self, saved: Option<&Preparation>, device: &Device) -> Result<Loaded> {
        let path = self.data.get_or_insert(DIGITS.into());
        if path == Path::new(DIGITS) {
            let given = [
                ("--target", self.target.is_some()),
                ("--task", self.task.is_some()),
                ("--header", self.header.is_some()),
                ("--ignore", !self.ignore.is_empty()),
                ("--categorical", !self.categorical.is_empty()),
                ("--numeric", !self.numeric.is_empty()),
                ("--image-size", self.image_size.is_some()),
                ("--channels-last", self.channels_last.is_some()),
            ];
            if let Some((flag, _)) = given.iter().find(|(_, is_given)| *is_given) {
                bail!("{flag} needs --data");
            }
            let mut digits = datasets::load_digits(device)?;
            if let Some(saved) = saved {
                digits.preparation = saved.clone();
            }
            return Ok(digits);
        }
        let mut options = LoadOptions::default();
        options = self.target.iter().fold(options, LoadOptions::target);
        options = self.header.into_iter().fold(options, LoadOptions::header);
        options = self.ignore.iter().fold(options, LoadOptions::ignore);
        options = self.categorical.iter().fold(options, LoadOptions::categorical);
        options = self.numeric.iter().fold(options, LoadOptions::numeric);
        options = self.channels_last.into_iter().fold(options, LoadOptions::channels_last);
        if let Some(side) = self.image_size {
            options = options.image_size(side as usize, side as usize);
        }
        options = match self.task {
            Some(TaskName::Classification) => options.task(Task::Classification),
            Some(TaskName::Regression) => options.task(Task::Regression),
            None => options,
        };
        let loaded = match saved {
            Some(saved) => saved.reload(&*path, options, device)?,
            None => datasets::load(&*path, options, device)?,
        };
        // So that the run can be resumed from any folder.
        *path = std::path::absolute(&*path)?;
        Ok(loaded)
    }
}
