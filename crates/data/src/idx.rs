//! Folders of IDX files, as MNIST and its relatives come.

use std::io::Read;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use wgrad_core::{DType, Device, Error, Result};

use crate::files::{self, Stream, describe, name, words};
use crate::{Array, Example, TensorDataset};

/// Reads the IDX files in `folder`: the training set, and the test set if there is one.
///
/// Files are known by the words in their names, in any case: `images` or `labels`, and `train`, or
/// `t10k` or `test`. They may be gzipped. Images become `[1, height, width]`, and bytes stay bytes
/// on the device; see [`TensorDataset::standardized`].
pub fn idx_folder(
    folder: impl AsRef<Path>,
    device: &Device,
) -> Result<(TensorDataset, Option<TensorDataset>)> {
    let upload = |mut set: Example| {
        if set.input.shape.len() == 3 {
            set.input.shape.insert(1, 1);
        }
        if set.target.dtype() == DType::U8 {
            let labels = set.target.values::<u8>().iter().map(|&label| i32::from(label));
            set.target = Array::new(labels.collect(), set.target.shape());
        }
        set.into_dataset(device)
    };
    let (train, test) = sets(folder.as_ref())?;
    Ok((upload(train), test.map(upload)))
}

/// The training set and the test set as they are stored.
pub(crate) fn sets(folder: &Path) -> Result<(Example, Option<Example>)> {
    let files = files::list(folder)?;
    let train = read_set(folder, &files, &["train"])?.ok_or_else(|| {
        Error::file(folder, "no train-images-idx3-ubyte.gz or similar file is here")
    })?;
    let test = read_set(folder, &files, &["t10k", "test"])?;
    let shape = &train.input.shape[1..];
    match test.as_ref().map(|test| &test.input.shape[1..]) {
        Some(other) if other != shape => Err(Error::file(
            folder,
            format!("the training images have shape {shape:?}, but the test images {other:?}"),
        )),
        _ => Ok((train, test)),
    }
}

fn read_set(folder: &Path, files: &[PathBuf], parts: &[&str]) -> Result<Option<Example>> {
    let (images, labels) =
        match (find(folder, files, parts, "images")?, find(folder, files, parts, "labels")?) {
            (Some(images), Some(labels)) => (images, labels),
            (Some(images), None) => {
                return Err(Error::file(images, "the file with its labels is missing"));
            }
            (None, Some(labels)) => {
                return Err(Error::file(labels, "the file with its images is missing"));
            }
            (None, None) => return Ok(None),
        };
    let set = Example::new(read(images)?, read(labels)?);
    let shape = set.input.shape();
    let label_shape = set.target.shape();
    if !(2..=4).contains(&shape.len()) || shape.contains(&0) {
        let problem =
            format!("it has shape {shape:?}, but images have two to four axes, none empty");
        return Err(Error::file(images, problem));
    }
    if label_shape != &shape[..1] {
        let images = images.display();
        let count = shape[0];
        let problem = format!("it has shape {label_shape:?}, but {images} holds {count} images");
        return Err(Error::file(labels, problem));
    }
    Ok(Some(set))
}

/// The one file of this `kind` in one of these `parts`. An unpacked copy beside it is the same file.
fn find<'a>(
    folder: &Path,
    files: &'a [PathBuf],
    parts: &[&str],
    kind: &str,
) -> Result<Option<&'a Path>> {
    let words = |path: &Path| {
        words(&name(path)).into_iter().filter(|word| word != "gz").collect::<Vec<_>>()
    };
    let mut matching = files.iter().filter(|path| {
        let has = |word: &str| words(path).iter().any(|own| own == word);
        path.is_file() && has(kind) && parts.iter().any(|part| has(part))
    });
    let first = matching.next();
    match first.zip(matching.find(|other| first.is_some_and(|first| words(first) != words(other))))
    {
        Some((a, b)) => Err(Error::file(
            folder,
            format!("both {} and {} could be the {} {kind}: keep one", name(a), name(b), parts[0]),
        )),
        None => Ok(first.map(PathBuf::as_path)),
    }
}

/// The array in one file.
pub(crate) fn read(path: &Path) -> Result<Array> {
    parse(files::open(path)?).map_err(|problem| Error::file(path, problem))
}

fn parse(mut stream: Stream) -> Result<Array, String> {
    let mut word = || {
        let mut bytes = [0; 4];
        stream.read_exact(&mut bytes).map(|()| bytes).map_err(describe)
    };
    let [0, 0, element, rank] = word()? else {
        return Err("it is not an IDX file".into());
    };
    let dtype = match element {
        0x08 => Dtype::U8,
        0x09 => Dtype::I8,
        0x0b => Dtype::I16,
        0x0c => Dtype::I32,
        0x0d => Dtype::F32,
        0x0e => Dtype::F64,
        _ => return Err(format!("its elements have the unknown IDX type {element:#04x}")),
    };
    let shape = (0..rank)
        .map(|_| Ok(u32::from_be_bytes(word()?) as usize))
        .collect::<Result<Vec<_>, String>>()?;
    Array::from_bytes(dtype, &shape, stream.elements(dtype, &shape)?, true, Array::decode)
}
