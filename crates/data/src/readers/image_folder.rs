//! Folders of images, with a subfolder for each class.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use wgrad_core::{Error, Result};

use super::format::{Format, Parts, part_named, part_of, parts_by_name};
use super::image::{self, Changes, Decoding, LEVELS_PER_BYTE, Shape};
use super::{listed, quoted};
use crate::files::{self, name};
use crate::{Array, Dataset, Example};

/// How many files, evenly spread, are looked at to choose the shape.
const SAMPLED_FILES: usize = 1000;
const MAX_DEFAULT_SIDE: usize = 224;

/// The image files below a folder, each decoded when it is asked for.
///
/// Each subfolder that holds images is a class, numbered in the order of their names. An input is
/// `u8` of shape `[channels, height, width]`, turned upright by its EXIF tag. One with transparency
/// is laid on white, or on black or grey if white would hide it. See [`Self::bits`] for 16 bits.
#[derive(Clone, Debug)]
pub struct ImageFolder {
    classes: Vec<String>,
    files: Vec<PathBuf>,
    labels: Vec<i32>,
    shape: Shape,
    decoding: Decoding,
}

impl ImageFolder {
    /// Lists `folder`, and chooses the shape from up to 1,000 of its files.
    ///
    /// There is one channel if all are grey, and otherwise three. A size that all share is kept.
    /// Otherwise images become squares of their median shorter side, up to 224.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let mut classes = Vec::new();
        let mut files = Vec::new();
        let mut labels = Vec::new();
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
        let sample: Vec<_> = files.iter().step_by(files.len().div_ceil(SAMPLED_FILES)).collect();
        let shape = usual_shape(&sample)?;
        let decoding = usual_decoding(&sample)?;
        Ok(Self { classes, files, labels, shape, decoding })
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

    /// With 8, an input is `u8`. With 16 it is f32 on the same scale of 0 to 255, with fractions.
    ///
    /// The default is 8, unless that would lose levels of the files that chose the shape.
    #[track_caller]
    pub fn bits(self, bits: usize) -> Self {
        assert!(matches!(bits, 8 | 16), "bits: it is {bits}, but must be 8 or 16");
        let decoding = if bits == 8 { Decoding::EightBits } else { Decoding::SixteenBits };
        Self { decoding, ..self }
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
        let file = &self.files[index];
        let mut pixels = image::read(file, self.shape, self.decoding, &mut Changes::default())?;
        if self.decoding == Decoding::SixteenBits {
            for level in pixels.values_mut::<f32>() {
                *level /= f32::from(LEVELS_PER_BYTE);
            }
        }
        Ok(Example::new(pixels, Array::scalar(self.labels[index])))
    }
}

#[track_caller]
pub(super) fn checked_size(height: usize, width: usize) -> [usize; 2] {
    assert!(height > 0 && width > 0, "size: images of {height} by {width} pixels are empty");
    [height, width]
}

fn usual_decoding(sample: &[&PathBuf]) -> Result<Decoding> {
    for file in sample {
        if image::needs_depth(file)? {
            return Ok(Decoding::SixteenBits);
        }
    }
    Ok(Decoding::EightBits)
}

fn usual_shape(sample: &[&PathBuf]) -> Result<Shape> {
    let shapes = sample.iter().map(|file| image::shape_of(file)).collect::<Result<Vec<_>>>()?;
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
    let mut files = files_below(folder)?;
    files.retain(|file| Format::named(file) == Some(Format::Image));
    Ok(files)
}

fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut to_visit = vec![folder.to_owned()];
    // A link may lead back to a folder that was listed already.
    let mut visited = HashSet::new();
    while let Some(folder) = to_visit.pop() {
        if visited.insert(folder.canonicalize().map_err(|error| Error::file(&folder, error))?) {
            for path in files::list(&folder)? {
                if path.is_dir() {
                    to_visit.push(path);
                } else {
                    found.push(path);
                }
            }
        }
    }
    found.sort();
    Ok(found)
}

fn subfolders(folder: &Path) -> Vec<PathBuf> {
    files::list(folder).unwrap_or_default().into_iter().filter(|path| path.is_dir()).collect()
}

/// The folders of `folder` that hold its parts. In format 1, each is named by one bare word.
fn part_folders(folder: &Path, is_format_1: bool) -> Result<Parts<PathBuf>> {
    let entries = subfolders(folder);
    let has_classes = |path: &Path| !subfolders(path).is_empty();
    let is_bare = |path: &Path| part_of(&name(path).to_lowercase()).is_some();
    let is_part = |path: &&Path| {
        is_bare(path) || (!is_format_1 && part_named(path).is_some() && has_classes(path))
    };
    let named = parts_by_name(folder, entries.iter().map(PathBuf::as_path).filter(is_part))?;
    // Among other folders, `train` with images right in it, or a lone `freight_train`, is a class.
    let is_split = |parts: &Parts<&Path>| {
        has_classes(parts.train) && (is_bare(parts.train) || parts.iter().count() > 1)
    };
    let Some(parts) = named.filter(is_split) else { return Ok(Parts::whole(folder.to_owned())) };
    // Unpacking an archive often puts its folder in another of the same name.
    parts.try_map(|path| match &subfolders(path)[..] {
        [inner] if name(inner) == name(path) => Ok(inner.clone()),
        _ => Ok(path.to_owned()),
    })
}

impl ImageFolder {
    /// An error if two classes have the same subfolders, as the parts of a data set have.
    fn expect_plain_classes(&self, folder: &Path) -> Result<()> {
        let mut inner = vec![BTreeSet::new(); self.classes.len()];
        for (file, &label) in self.files.iter().zip(&self.labels) {
            inner[label as usize].extend(file.parent().map(name));
        }
        let mut seen = HashMap::new();
        for (class, names) in self.classes.iter().zip(&inner) {
            if names.len() > 1
                && let Some(other) = seen.insert(names, class)
            {
                let problem = format!(
                    "{} and {} both hold the folders {}: if they are parts, name them train and test; if they are classes, move their images up",
                    quoted(other),
                    quoted(class),
                    listed(names)
                );
                return Err(Error::file(folder, problem));
            }
        }
        Ok(())
    }
}

/// The decoded images of a data set.
pub(super) struct Images {
    pub classes: Vec<String>,
    pub decoding: Decoding,
    pub parts: Parts<Example>,
}

/// Reads each part of `folder`. Without a `decoding`, its files choose one.
pub(super) fn read(
    folder: &Path,
    size: Option<[usize; 2]>,
    decoding: Option<Decoding>,
    notes: &mut Vec<String>,
) -> Result<Images> {
    let is_format_1 = decoding == Some(Decoding::WithoutAlpha);
    let parts = part_folders(folder, is_format_1)?;
    let parts = parts.try_map(|path| ImageFolder::open(&path).map(|images| (path, images)))?;
    let (train_folder, train) = &parts.train;
    // Within a part, folders can only be classes.
    if !is_format_1 && train_folder == folder {
        train.expect_plain_classes(folder)?;
    }
    let classes = train.classes.clone();
    let [channels, height, width] = train.shape;
    let [height, width] = size.unwrap_or([height, width]);
    let decoding = decoding.unwrap_or(train.decoding);

    let used: HashSet<_> = parts.iter().flat_map(|(_, part)| &part.files).collect();
    let mut unused = files_below(folder)?;
    unused.retain(|file| !used.contains(file));
    if let Some(first) = unused.first() {
        notes.push(format!(
            "files that are not images in a class's folder are left out: {}, such as {:?}",
            unused.len(),
            first.strip_prefix(folder).unwrap_or(first)
        ));
    }

    let mut changes = Changes::default();
    let parts = parts.try_map(|(path, part)| {
        let label = |class: &String| {
            classes.binary_search(class).map_err(|_| {
                let class = quoted(class);
                let known = listed(&classes);
                Error::file(
                    &path,
                    format!("class {class} is not among the training classes {known}"),
                )
            })
        };
        let numbers = part.classes.iter().map(label).collect::<Result<Vec<_>>>()?;
        let labels = part.labels.iter().map(|&own| numbers[own as usize] as i32).collect();
        let (pixels, own) =
            image::read_all(&path, &part.files, [channels, height, width], decoding)?;
        changes.extend(own);
        Ok(Example::new(pixels, Array::new(labels, [part.len()])))
    })?;
    notes.extend(changes.notes());
    Ok(Images { classes, decoding, parts })
}
