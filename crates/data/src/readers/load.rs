//! From a path to training, validation and test sets.

use std::path::{Path, PathBuf};

use wgrad_core::{Device, Error, Result};

use super::arrays::{Layout, arranged};
use super::format::{Format, Parts, parts_by_name};
use super::image::Decoding;
use super::image_folder::Images;
use super::memory::{BYTES_PER_EXAMPLE, expect_room};
use super::options::Source;
use super::preparation::{Fitted, Inputs};
use super::table::{Encoding, Labelled};
use super::target::{Target, Targets};
use super::{LoadOptions, OTHER_DATA, Preparation, Task, cifar, image_folder, listed, named};
use crate::files::{self, name, words};
use crate::lazy::random_order;
use crate::{Array, Example, TensorDataset, digits, idx};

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
    /// The columns of a table that are neither inputs nor the target.
    pub left_out: Vec<String>,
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
    load_with(path.as_ref(), options, None, device)
}

/// [`load`], with what was `fitted` on this data earlier, if anything.
pub(super) fn load_with(
    path: &Path,
    options: LoadOptions,
    fitted: Option<&Fitted>,
    device: &Device,
) -> Result<Loaded> {
    let mut job = Job { path, options, fitted, device, notes: Vec::new() };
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
    let path = Path::new("digits");
    let options = LoadOptions::default();
    let mut job = Job { path, options, fitted: None, device, notes: Vec::new() };
    let mut loaded = job.records(Parts { train, others: [None, Some(test)] }, None)?;
    if let Inputs::Array(layout) = &mut loaded.preparation.0.inputs {
        layout.range = [0.0, 16.0];
        layout.decoding = Decoding::SixteenBits;
        layout.label_last = true;
    }
    Ok(loaded)
}

struct Job<'a> {
    path: &'a Path,
    options: LoadOptions,
    fitted: Option<&'a Fitted>,
    device: &'a Device,
    notes: Vec<String>,
}

impl<'a> Job<'a> {
    fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::file(self.path, problem)
    }

    fn expect(&self, kind: Source) -> Result<()> {
        self.options.expect_only_for(kind).map_err(|problem| self.error(problem))
    }

    fn folder(&mut self) -> Result<Loaded> {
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
                && Format::named(file).or_else(|| Format::of(file).ok()) == Some(Format::Idx)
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
            Some(parts) => {
                let mut unused = of(&[Format::Table]);
                unused.retain(|file| parts.iter().all(|part| part != file));
                if !unused.is_empty() {
                    let names = listed(unused.iter().map(|file| name(file)));
                    self.notes.push(format!("these tables are left out: {names}"));
                }
                self.tables(parts)
            }
            None if image_folders == 1 => self.images(),
            None => Err(self.error(
                "it has no subfolders of images, no IDX, CIFAR or NumPy files, and no table named train",
            )),
        }
    }

    /// The layout that was fitted earlier, if any was.
    fn layout(&self) -> Result<Option<&'a Layout>> {
        match self.fitted.map(|fitted| &fitted.inputs) {
            Some(Inputs::Array(layout)) => Ok(Some(layout)),
            Some(Inputs::Table(_)) => Err(self.error(OTHER_DATA)),
            None => Ok(None),
        }
    }

    fn task(&self) -> Option<Task> {
        self.fitted.map(|fitted| fitted.target.task()).or(self.options.task)
    }

    fn images(&mut self) -> Result<Loaded> {
        self.expect(Source::Images)?;
        let decoding = self.layout()?.map(|layout| layout.decoding);
        let Images { classes, decoding, parts } =
            image_folder::read(self.path, self.options.image_size, decoding, &mut self.notes)?;
        self.arrays(parts, Some(classes), Some(decoding))
    }

    fn named(&mut self, files: &[PathBuf]) -> Result<Loaded> {
        self.expect(Source::Arrays)?;
        let target = self.options.target.as_deref();
        let parts = named::parts(self.path, files, target, &mut self.notes)?;
        self.arrays(parts, None, None)
    }

    /// Arrays of a format that fixes their layout, and has one kind of label.
    fn records(&mut self, parts: Parts<Example>, classes: Option<Vec<String>>) -> Result<Loaded> {
        self.expect(Source::Records)?;
        self.arrays(parts, classes, None)
    }

    /// With `classes`, the targets are positions among them. Image files have a `decoding`.
    fn arrays(
        &mut self,
        parts: Parts<Example>,
        classes: Option<Vec<String>>,
        decoding: Option<Decoding>,
    ) -> Result<Loaded> {
        let path = self.path;
        let in_file = |problem| Error::file(path, problem);
        let parts = parts.try_map(|part| self.checked(part))?;
        let append = |all: &mut Example, part: Example| {
            let misfit = |what, problem| self.error(format!("a held-out part's {what}: {problem}"));
            all.input.append_wide(part.input).map_err(|problem| misfit("input", problem))?;
            all.target.append_wide(part.target).map_err(|problem| misfit("target", problem))
        };
        let (all, counts) = parts.joined(|part| part.input.shape[0], append)?;
        expect_room(BYTES_PER_EXAMPLE * all.input.shape[0]).map_err(in_file)?;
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
            None => Targets::from_array(&all.target, self.task()).map_err(in_file)?,
        };
        let unnamed = if matches!(targets, Targets::Classes { .. }) { "class" } else { "target" };
        let name = self.options.target.clone().unwrap_or(unnamed.into());

        let rows = self.split(counts)?;
        let target = self.target(&targets, name, &rows, counts, all.target.epsilon())?;
        let targets = target.encode(targets).map_err(in_file)?;
        let (inputs, channels_last) =
            arranged(all.input, self.options.channels_last).map_err(in_file)?;
        let [train, validation, test] =
            rows.each_ref().map(|rows| inputs.rows(rows).map_err(in_file));
        drop(inputs);
        let train = train?;
        let earlier = self.layout()?;
        let origins = match earlier {
            Some(layout) => layout.origins.clone(),
            None if decoding.is_some() => Vec::new(),
            None => train.origins(),
        };
        let [train, validation, test] =
            [train, validation?, test?].map(|set| set.counted_from(&origins).map_err(in_file));
        let inputs = [train?, validation?, test?];
        let layout = match earlier {
            Some(layout) => {
                layout.expect_fitted_on(&inputs[0]).map_err(in_file)?;
                layout.clone()
            }
            None => Layout::fit(&inputs[0], origins, channels_last, decoding),
        };
        let sets = self.uploaded(inputs, &targets, &rows)?;
        let sets = sets.map(|set| set.standardized(&layout.standardization));
        Ok(self.loaded(sets, Fitted { inputs: Inputs::Array(layout), target }, Vec::new()))
    }

    /// Fits `targets` on the first of `rows`, and names held-out classes that training lacks.
    fn target(
        &mut self,
        targets: &Targets,
        name: String,
        rows: &[Vec<usize>; 3],
        counts: [usize; 3],
        epsilon: f64,
    ) -> Result<Target> {
        for (part, part_name) in [(1, "validation"), (2, "test")] {
            let unseen = targets.unseen_classes(&rows[0], &rows[part]);
            let count = unseen.values().sum::<usize>();
            let names = listed(unseen.keys());
            if count > 0 && count == counts[part] && self.fitted.is_none() {
                return Err(self.error(format!(
                    "training has none of the {part_name} classes, {names}: spell the classes alike in all parts"
                )));
            }
            if count > 0 {
                self.notes.push(format!(
                    "training lacks the {part_name} classes {names}, so their examples will count as errors: {count}"
                ));
            }
        }
        match self.fitted {
            Some(fitted) => Ok(fitted.target.clone()),
            None => targets.fit(name, &rows[0], epsilon).map_err(|problem| self.error(problem)),
        }
    }

    /// The three sets, from the `inputs` of each and their `rows` among `targets`.
    fn uploaded(
        &self,
        [train, validation, test]: [Array; 3],
        targets: &Array,
        rows: &[Vec<usize>; 3],
    ) -> Result<[TensorDataset; 3]> {
        let upload = |inputs: Array, rows: &[usize]| -> Result<TensorDataset> {
            let targets = targets.rows(rows).map_err(|problem| self.error(problem))?;
            Ok(Example::new(inputs, targets).into_dataset(self.device))
        };
        Ok([upload(train, &rows[0])?, upload(validation, &rows[1])?, upload(test, &rows[2])?])
    }

    fn loaded(
        &mut self,
        sets: [TensorDataset; 3],
        fitted: Fitted,
        left_out: Vec<String>,
    ) -> Loaded {
        let [train, validation, test] = sets;
        let preparation = Preparation(fitted);
        let notes = std::mem::take(&mut self.notes);
        Loaded { train, validation, test, preparation, left_out, notes }
    }

    fn checked(&self, part: Example) -> Result<Example> {
        let inputs = part.input.shape();
        let targets = part.target.shape();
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

    fn tables(&mut self, files: Parts<&Path>) -> Result<Loaded> {
        self.expect(Source::Table)?;
        let path = files.train;
        let in_file = |problem| Error::file(path, problem);
        let earlier = match self.fitted {
            Some(Fitted { inputs: Inputs::Table(encoding), target }) => Some((encoding, target)),
            Some(_) => return Err(self.error(OTHER_DATA)),
            None => None,
        };
        let (mut data, targets) = Labelled::read(files, &self.options, earlier, &mut self.notes)?;
        let rows = self.split(data.counts)?;
        let target = self.target(&targets, data.target_name(), &rows, data.counts, f64::EPSILON)?;
        let targets = target.encode(targets).map_err(in_file)?;
        let encoding = match earlier {
            Some((encoding, _)) => encoding.reused(&mut data, &rows[0]),
            None => Encoding::fit(&mut data, &rows[0], &self.options, &mut self.notes),
        };
        let encoding = encoding.map_err(in_file)?;
        self.notes.extend(encoding.notes_on_own(&data, &rows));
        let [train, validation, test] =
            rows.each_ref().map(|rows| encoding.encode_own(&data, rows).map_err(in_file));
        let left_out = encoding.left_out(&data);
        // Before the upload, so that the cells are not in memory three times.
        drop(data);
        let mut sets = self.uploaded([train?, validation?, test?], &targets, &rows)?;
        let one_hot = encoding.one_hot(self.device);
        for set in &mut sets {
            set.one_hot.clone_from(&one_hot);
        }
        Ok(self.loaded(sets, Fitted { inputs: Inputs::Table(encoding), target }, left_out))
    }

    /// The rows of the training, validation and test sets, given how many the data has of each.
    fn split(&self, [train, validation, test]: [usize; 3]) -> Result<[Vec<usize>; 3]> {
        let needed = 2 + usize::from(validation == 0) + usize::from(test == 0);
        if train < needed {
            return Err(
                self.error(format!("it has only {train} examples: too few to hold some out"))
            );
        }
        // Of the rows that are left, these are held out for a part that the data lacks.
        const TEST_ONE_IN: usize = 5;
        const VALIDATION_ONE_IN: usize = 10;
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
        let test = part(train + validation, test, TEST_ONE_IN)?;
        let validation = part(train, validation, VALIDATION_ONE_IN)?;
        Ok([rows, validation, test])
    }
}
