//! From a path to training, validation and test sets.

use std::path::{Path, PathBuf};

use wgrad_core::{Device, Error, Result};

use super::arrays::{Layout, arranged};
use super::format::{Format, Parts, parts_by_name};
use super::options::Source;
use super::preparation::{Fitted, Inputs};
use super::table::{Encoding, Labelled};
use super::target::Targets;
use super::{LoadOptions, Preparation, Task, cifar, image_folder, named};
use crate::files::{self, name, words};
use crate::lazy::random_order;
use crate::{Example, TensorDataset, digits, idx};

/// Data that is ready for training.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Loaded {
    /// The examples that everything was fitted on.
    pub train: TensorDataset,
    /// The data's own validation set, or 10% of what is not the test set.
    pub validation: TensorDataset,
    /// The data's own test set, or 20% of it.
    pub test: TensorDataset,
    /// What prepares new input in the same way.
    pub preparation: Preparation,
    /// What was left out or assumed, in a line each, for the user to see.
    pub notes: Vec<String>,
}

/// Reads the file or folder at `path`, splits it with the device's generator, and standardises it.
///
/// It reads delimited text, .npz and safetensors files, and folders of images by class or of IDX,
/// CIFAR, .npy or text files. Inputs are f32 in batches, and targets are as [`Task`] says.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("fruit.csv");
/// std::fs::write(&path, format!("kind,grams\n{}", "plum,40\nmelon,900\n".repeat(20))).unwrap();
/// let data = datasets::load(&path, datasets::LoadOptions::default().target("kind"), &device)?;
/// assert_eq!(data.preparation.classes().unwrap(), ["melon", "plum"]);
/// assert_eq!([data.train.len(), data.validation.len(), data.test.len()], [29, 3, 8]);
/// # Ok::<(), wgrad::Error>(())
/// ```
pub fn load(path: impl AsRef<Path>, options: LoadOptions, device: &Device) -> Result<Loaded> {
    let job = Job { path: path.as_ref(), options, device };
    if job.path.is_dir() {
        return job.folder();
    }
    match Format::of(job.path)? {
        Format::Table => job.tables(Parts::whole(job.path)),
        Format::Npz | Format::Safetensors => job.named(&[job.path.to_owned()]),
        Format::Cifar => job.records(cifar::parts(job.path, &[job.path.to_owned()])?, None),
        Format::Npy | Format::Idx | Format::Image => {
            Err(job.error("it cannot hold both inputs and targets: give the folder that has them"))
        }
    }
}

/// [`load`] for the embedded [`digits`](crate::digits), with the same test set.
pub fn load_digits(device: &Device) -> Result<Loaded> {
    let [train, test] = digits::sets();
    let job = Job { path: Path::new("digits"), options: LoadOptions::default(), device };
    let mut loaded = job.records(Parts { train, others: [None, Some(test)] }, None)?;
    if let Inputs::Array(layout) = &mut loaded.preparation.0.inputs {
        layout.range = [0.0, 16.0];
        layout.label_last = true;
    }
    Ok(loaded)
}

struct Job<'a> {
    path: &'a Path,
    options: LoadOptions,
    device: &'a Device,
}

impl Job<'_> {
    fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::file(self.path, problem)
    }

    fn expect(&self, kind: Source) -> Result<()> {
        self.options.expect_only_for(kind).map_err(|problem| self.error(problem))
    }

    fn folder(&self) -> Result<Loaded> {
        let (folders, files): (Vec<_>, Vec<_>) =
            files::list(self.path)?.into_iter().partition(|path| path.is_dir());
        let of = |formats: &[Format]| -> Vec<PathBuf> {
            let is_wanted =
                |file: &&PathBuf| Format::named(file).is_some_and(|own| formats.contains(&own));
            files.iter().filter(is_wanted).cloned().collect()
        };
        let arrays = of(&[Format::Npy, Format::Npz, Format::Safetensors]);
        let records = of(&[Format::Cifar]);
        let is_idx = |file: &PathBuf| {
            words(&name(file)).contains(&"images".into())
                && Format::of(file).is_ok_and(|format| format == Format::Idx)
        };
        if files.iter().any(is_idx) {
            let (train, test) = idx::sets(self.path)?;
            return self.records(Parts { train, others: [None, test] }, None);
        }
        // Two folders of images are classes or parts. One may be plots beside the data.
        let mut image_folders = 0;
        for folder in &folders {
            if image_folders < 2 && !image_folder::images_below(folder)?.is_empty() {
                image_folders += 1;
            }
        }
        if image_folders == 2 {
            return self.images();
        }
        if !arrays.is_empty() {
            return self.named(&arrays);
        }
        if !records.is_empty() {
            return self.records(cifar::parts(self.path, &records)?, cifar::class_names(self.path));
        }
        let is_text = |file: &&Path| matches!(Format::named(file), None | Some(Format::Table));
        match parts_by_name(self.path, files.iter().map(PathBuf::as_path).filter(is_text))? {
            Some(parts) => self.tables(parts),
            None if image_folders == 1 => self.images(),
            None => Err(self.error(
                "it has no subfolders of images, no IDX, CIFAR or NumPy files, and no table named train",
            )),
        }
    }

    fn images(&self) -> Result<Loaded> {
        self.expect(Source::Images)?;
        let (classes, parts) = image_folder::parts(self.path, self.options.image_size)?;
        self.arrays(parts, Some(classes), None)
    }

    fn named(&self, files: &[PathBuf]) -> Result<Loaded> {
        self.expect(Source::Arrays)?;
        let parts = named::parts(self.path, files, self.options.target.as_deref())?;
        self.arrays(parts, None, self.options.channels_last)
    }

    /// Arrays of a format that fixes their layout, and has one kind of label.
    fn records(&self, parts: Parts<Example>, classes: Option<Vec<String>>) -> Result<Loaded> {
        self.expect(Source::Records)?;
        self.arrays(parts, classes, None)
    }

    /// With `classes`, the targets are positions among them.
    fn arrays(
        &self,
        parts: Parts<Example>,
        classes: Option<Vec<String>>,
        channels_last: Option<bool>,
    ) -> Result<Loaded> {
        let parts = parts.try_map(|part| self.checked(part))?;
        let append = |all: &mut Example, part: Example| {
            let misfit = |what, problem| self.error(format!("a held-out part's {what}: {problem}"));
            all.input.append(&part.input).map_err(|problem| misfit("input", problem))?;
            all.target.append(&part.target).map_err(|problem| misfit("target", problem))
        };
        let (all, counts) = parts.joined(|part| part.input.shape[0], append)?;
        let targets = match classes {
            Some(_) if self.options.task == Some(Task::Regression) => {
                return Err(self.error("its targets are classes, so regression is not possible"));
            }
            Some(names) => {
                let labels = all.target.values::<i32>().to_vec();
                if let Some(label) = labels.iter().find(|&&label| label as usize >= names.len()) {
                    let count = names.len();
                    return Err(
                        self.error(format!("it has label {label}, but names {count} classes"))
                    );
                }
                Targets::Classes { names, labels }
            }
            None => {
                Targets::from_array(&all.target, self.options.task).map_err(|p| self.error(p))?
            }
        };
        let unnamed = if matches!(targets, Targets::Classes { .. }) { "class" } else { "target" };
        let target = self.options.target.clone().unwrap_or(unnamed.into());

        let rows = self.split(counts)?;
        let (outputs, targets) = targets.fit(&rows[0]).map_err(|problem| self.error(problem))?;
        let (inputs, channels_last) = arranged(all.input, channels_last);
        let sets = rows.map(|rows| Example::new(inputs.rows(&rows), targets.rows(&rows)));
        drop(inputs);
        let layout = Layout::fit(&sets[0].input, channels_last);
        let [train, validation, test] =
            sets.map(|set| set.into_dataset(self.device).standardized(&layout.standardization));
        let preparation = Preparation(Fitted { inputs: Inputs::Array(layout), target, outputs });
        Ok(Loaded { train, validation, test, preparation, notes: Vec::new() })
    }

    fn checked(&self, part: Example) -> Result<Example> {
        let (inputs, targets) = (part.input.shape(), part.target.shape());
        if !(1..=5).contains(&inputs.len())
            || inputs.first() != targets.first()
            || inputs.contains(&0)
        {
            return Err(self.error(format!(
                "inputs of shape {inputs:?} and targets of shape {targets:?} must have equally many rows, and the inputs one to five axes, none empty"
            )));
        }
        part.input.expect_finite("the inputs").map_err(|problem| self.error(problem))?;
        Ok(part)
    }

    fn tables(&self, files: Parts<&Path>) -> Result<Loaded> {
        self.expect(Source::Table)?;
        let mut notes = Vec::new();
        let (data, targets) = Labelled::read(files, &self.options, &mut notes)?;
        let rows = self.split(data.counts)?;
        let (outputs, targets) = targets.fit(&rows[0]).map_err(|problem| self.error(problem))?;
        let fitted = Encoding::fit(&data, &rows[0], &self.options, &mut notes);
        let encoding = fitted.map_err(|problem| self.error(problem))?;
        let [train, validation, test] = rows.map(|rows| {
            let inputs =
                encoding.encode_own(&data, &rows).map_err(|problem| self.error(problem))?;
            Ok(Example::new(inputs, targets.rows(&rows)))
        });
        let target = data.target_name();
        // Before the upload, so that the cells are not in memory three times.
        drop(data);
        let [train, validation, test] =
            [train?, validation?, test?].map(|set| set.into_dataset(self.device));
        let preparation = Preparation(Fitted { inputs: Inputs::Table(encoding), target, outputs });
        Ok(Loaded { train, validation, test, preparation, notes })
    }

    /// The rows of the training, validation and test sets, given how many the data has of each.
    fn split(&self, [train, validation, test]: [usize; 3]) -> Result<[Vec<usize>; 3]> {
        let needed = 2 + usize::from(validation == 0) + usize::from(test == 0);
        if train < needed {
            return Err(
                self.error(format!("it has only {train} examples: too few to hold some out"))
            );
        }
        let mut rows: Vec<_> = (0..train).collect();
        let mut part = |start: usize, count: usize, one_in: usize| -> Result<Vec<usize>> {
            if count > 0 {
                return Ok((start..start + count).collect());
            }
            let order = random_order(rows.len(), self.device)?;
            let mut is_held_out = vec![false; rows.len()];
            order[..(rows.len() / one_in).max(1)].iter().for_each(|&at| is_held_out[at] = true);
            let mut is_held_out = is_held_out.into_iter();
            Ok(rows.extract_if(.., |_| is_held_out.next() == Some(true)).collect())
        };
        let test = part(train + validation, test, 5)?;
        let validation = part(train, validation, 10)?;
        Ok([rows, validation, test])
    }
}
