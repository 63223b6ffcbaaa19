//! Folders of images, with a subfolder for each class.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use wgrad_core::{Error, Result};

use super::format::{Format, Parts, part_of, parts_by_name};
use super::image::{self, Shape};
use super::{listed, quoted};
use crate::files::{self, name};
use crate::{Array, Dataset, Example};

/// How many files, evenly spread, are looked at to choose the shape.
const SAMPLED_FILES: usize = 1000;
const MAX_DEFAULT_SIDE: usize = 224;

/// The image files below a folder, each decoded when it is asked for.
///
/// Each subfolder that holds images is a class, numbered in the order of their names. An input is
/// `u8` of shape `[channels, height, width]`, turned upright by its EXIF tag, without alpha.
#[derive(Clone, Debug)]
pub struct ImageFolder {
    classes: Vec<String>,
    files: Vec<PathBuf>,
    labels: Vec<i32>,
    shape: Shape,
}

impl ImageFolder {
    /// Lists `folder`, and chooses the shape from up to 1,000 of its files.
    ///
    /// There is one channel if all are grey, and otherwise three. A size that all share is kept.
    /// Otherwise images become squares of their median shorter side, up to 224.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let (mut classes, mut files, mut labels) = (Vec::new(), Vec::new(), Vec::new());
        for class in files::list(folder)?.iter().filter(|path| path.is_dir()) {
            let own = images_below(class)?;
            if !own.is_empty() {
                files.extend(own);
                labels.resize(files.len(), classes.len() as i32);
                classes.push(name(class));
            }
        }
        if files.is_empty() {
            return Err(Error::file(folder, "it has no subfolder of image files for each class"));
        }
        Ok(Self { shape: usual_shape(&files)?, classes, files, labels })
    }

    /// The size of each input. The middle of an image is cut to this aspect, and scaled bilinearly.
    #[track_caller]
    pub fn size(self, height: usize, width: usize) -> Self {
        let [height, width] = checked_size(height, width);
        Self { shape: [self.shape[0], height, width], ..self }
    }

    /// Converts every image to grey (1) or to RGB (3).
    #[track_caller]
    pub fn channels(self, channels: usize) -> Self {
        assert!(matches!(channels, 1 | 3), "channels: it is {channels}, but must be 1 or 3");
        Self { shape: [channels, self.shape[1], self.shape[2]], ..self }
    }

    /// The names of the classes, in the order of their labels.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// The file of each example.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The shape of one example's input.
    pub fn input_shape(&self) -> &[usize] {
        &self.shape
    }
}

impl Dataset for ImageFolder {
    fn len(&self) -> usize {
        self.files.len()
    }

    fn get(&self, index: usize) -> Result<Example> {
        let pixels = image::read(&self.files[index], self.shape)?;
        Ok(Example::new(pixels, Array::scalar(self.labels[index])))
    }
}

#[track_caller]
pub(super) fn checked_size(height: usize, width: usize) -> [usize; 2] {
    assert!(height > 0 && width > 0, "size: images of {height} by {width} pixels are empty");
    [height, width]
}

fn usual_shape(files: &[PathBuf]) -> Result<Shape> {
    let sample = files.iter().step_by(files.len().div_ceil(SAMPLED_FILES));
    let shapes = sample.map(|file| image::shape_of(file)).collect::<Result<Vec<_>>>()?;
    let channels = if shapes.iter().all(|shape| shape[0] == 1) { 1 } else { 3 };
    let [_, height, width] = shapes[0];
    if shapes.iter().all(|shape| shape[1..] == [height, width]) {
        return Ok([channels, height, width]);
    }
    let mut sides: Vec<_> = shapes.iter().map(|shape| shape[1].min(shape[2])).collect();
    sides.sort_unstable();
    let side = sides[sides.len() / 2].min(MAX_DEFAULT_SIDE);
    Ok([channels, side, side])
}

/// The image files at any depth, sorted.
pub(super) fn images_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let (mut images, mut to_visit) = (Vec::new(), vec![folder.to_owned()]);
    // A link may lead back to a folder that was listed already.
    let mut visited = HashSet::new();
    while let Some(folder) = to_visit.pop() {
        if visited.insert(folder.canonicalize().map_err(|error| Error::file(&folder, error))?) {
            for path in files::list(&folder)? {
                if path.is_dir() {
                    to_visit.push(path);
                } else if Format::named(&path) == Some(Format::Image) {
                    images.push(path);
                }
            }
        }
    }
    images.sort();
    Ok(images)
}

/// The names of the classes, and the decoded images of each part of `folder`.
pub(super) fn parts(
    folder: &Path,
    size: Option<[usize; 2]>,
) -> Result<(Vec<String>, Parts<Example>)> {
    let entries = files::list(folder)?;
    let is_part = |path: &&Path| path.is_dir() && part_of(&name(path).to_lowercase()).is_some();
    let named = parts_by_name(folder, entries.iter().map(PathBuf::as_path).filter(is_part))?;
    // A lone `train` among other folders, with images right in it, is a class of vehicles.
    let has_classes =
        |path: &Path| files::list(path).is_ok_and(|all| all.iter().any(|p| p.is_dir()));
    let folders = named.filter(|parts| has_classes(parts.train)).unwrap_or(Parts::whole(folder));
    let parts = folders.try_map(|path| Ok((path, ImageFolder::open(path)?)))?;
    let ImageFolder { classes, shape: [channels, height, width], .. } = parts.train.1.clone();
    let [height, width] = size.unwrap_or([height, width]);
    let parts = parts.try_map(|(path, part)| {
        let label = |class: &String| {
            classes.binary_search(class).map_err(|_| {
                let (class, known) = (quoted(class), listed(&classes));
                Error::file(
                    path,
                    format!("class {class} is not among the training classes {known}"),
                )
            })
        };
        let numbers = part.classes.iter().map(label).collect::<Result<Vec<_>>>()?;
        let labels = part.labels.iter().map(|&own| numbers[own as usize] as i32).collect();
        let pixels = image::read_all(path, &part.files, [channels, height, width])?;
        Ok(Example::new(pixels, Array::new(labels, [part.len()])))
    })?;
    Ok((classes, parts))
}
