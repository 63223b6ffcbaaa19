//! Folders of IDX files, as MNIST and its relatives come.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use wgrad_core::{Device, Error, Result, Tensor};

use crate::TensorDataset;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const UNSIGNED_BYTE: u8 = 0x08;
/// The most elements that a tensor holds.
const MAX_BYTES: u64 = i32::MAX as u64;

/// Reads the IDX files in `folder`: the training set, and the test set if there is one.
///
/// Files are known by the words in their names, in any case: `images` or `labels`, and `train`, or
/// `t10k` or `test`. They hold bytes, gzipped or not. Images become `[1, height, width]`, and stay
/// bytes on the device; see [`TensorDataset::standardized`].
pub fn idx_folder(
    folder: impl AsRef<Path>,
    device: &Device,
) -> Result<(TensorDataset, Option<TensorDataset>)> {
    let folder = folder.as_ref();
    let entries = folder.read_dir().and_then(|entries| {
        entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()
    });
    let mut files = entries.map_err(|error| {
        Error::file(folder, format!("cannot list this folder of IDX files: {error}"))
    })?;
    files.sort();
    let train = read_set(folder, &files, &["train"], device)?.ok_or_else(|| {
        Error::file(folder, "no train-images-idx3-ubyte.gz or similar file is here")
    })?;
    let test = read_set(folder, &files, &["t10k", "test"], device)?;
    if let Some(test) = test.as_ref().filter(|test| test.input_shape() != train.input_shape()) {
        let (train, test) = (train.input_shape(), test.input_shape());
        return Err(Error::file(
            folder,
            format!("the training images have shape {train:?}, but the test images {test:?}"),
        ));
    }
    Ok((train, test))
}

fn read_set(
    folder: &Path,
    files: &[PathBuf],
    parts: &[&str],
    device: &Device,
) -> Result<Option<TensorDataset>> {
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
    let ((mut shape, pixels), (label_shape, classes)) = (read(images)?, read(labels)?);
    if !(2..=4).contains(&shape.len()) {
        return Err(Error::file(
            images,
            format!("it has shape {shape:?}, but images have two to four axes"),
        ));
    }
    if label_shape != shape[..1] {
        return Err(Error::file(
            labels,
            format!(
                "it has shape {label_shape:?}, but {} holds {} images",
                images.display(),
                shape[0]
            ),
        ));
    }
    if shape.len() == 3 {
        shape.insert(1, 1);
    }
    let classes: Vec<_> = classes.into_iter().map(i32::from).collect();
    Ok(Some(TensorDataset::new(
        &Tensor::from_slice(&pixels, shape, device),
        &Tensor::from_slice(&classes, label_shape, device),
    )))
}

/// The one file of this `kind` in one of these `parts`. An unpacked copy beside it is the same file.
fn find<'a>(
    folder: &Path,
    files: &'a [PathBuf],
    parts: &[&str],
    kind: &str,
) -> Result<Option<&'a Path>> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words = |path: &Path| {
        name(path)
            .split(|c: char| !c.is_alphanumeric())
            .filter(|&word| word != "gz")
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let mut matching = files.iter().filter(|path| {
        let has = |word: &str| words(path).iter().any(|own| own == word);
        path.is_file()
            && !name(path).starts_with('.')
            && has(kind)
            && parts.iter().any(|part| has(part))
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

/// The shape and the bytes of one file.
fn read(path: &Path) -> Result<(Vec<usize>, Vec<u8>)> {
    let invalid = |problem: String| std::io::Error::new(std::io::ErrorKind::InvalidData, problem);
    let parse = || -> std::io::Result<_> {
        let mut file = BufReader::new(File::open(path)?);
        // Browsers unpack a download and keep its name, so the contents decide.
        let is_packed = file.fill_buf()?.starts_with(&GZIP_MAGIC);
        let mut stream: Box<dyn Read> = if is_packed {
            Box::new(flate2::bufread::MultiGzDecoder::new(file))
        } else {
            Box::new(file)
        };
        let mut word = || {
            let mut bytes = [0; 4];
            stream.read_exact(&mut bytes).map(|()| bytes)
        };
        let [0, 0, element, rank] = word()? else {
            return Err(invalid("it is not an IDX file".into()));
        };
        if element != UNSIGNED_BYTE {
            return Err(invalid(format!(
                "its elements have IDX type {element:#04x}, but only unsigned bytes (0x08) can be read"
            )));
        }
        let shape = (0..rank)
            .map(|_| Ok(u32::from_be_bytes(word()?) as usize))
            .collect::<std::io::Result<Vec<_>>>()?;
        let count = shape.iter().fold(1u64, |count, &extent| count.saturating_mul(extent as u64));
        if !(1..=MAX_BYTES).contains(&count) {
            return Err(invalid(format!(
                "its header gives shape {shape:?}, but a file must hold from 1 to {MAX_BYTES} values"
            )));
        }
        // Memory grows with what is really there, not with what the header claims.
        let mut bytes = Vec::new();
        match (stream.take(count + 1).read_to_end(&mut bytes)? as u64).cmp(&count) {
            std::cmp::Ordering::Equal => Ok((shape, bytes)),
            std::cmp::Ordering::Less => Err(invalid(format!(
                "it is cut off: shape {shape:?} takes {count} bytes, but it holds {}",
                bytes.len()
            ))),
            std::cmp::Ordering::Greater => Err(invalid(format!(
                "it holds more than the {count} bytes that its shape {shape:?} takes"
            ))),
        }
    };
    parse().map_err(|error| match error.kind() {
        std::io::ErrorKind::UnexpectedEof => {
            Error::file(path, "it is cut off: the file ends too early")
        }
        _ => Error::file(path, error),
    })
}
