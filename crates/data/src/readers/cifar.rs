//! The binary versions of CIFAR-10 and CIFAR-100.

use std::path::{Path, PathBuf};

use wgrad_core::{Error, Result};

use super::format::Parts;
use crate::array::{element_count, with_room};
use crate::files::{self, name, words};
use crate::{Array, Example};

const IMAGE: [usize; 3] = [3, 32, 32];
const IMAGE_BYTES: usize = 3 * 32 * 32;

/// The examples of one file. Of CIFAR-100's two labels, it takes the fine one.
pub(super) fn read(path: &Path) -> Result<Example> {
    files::open(path)?
        .rest(u64::MAX)
        .and_then(|bytes| parse(&bytes, name(path).contains("batch")))
        .map_err(|problem| Error::file(path, problem))
}

fn parse(bytes: &[u8], is_named_as_ten: bool) -> Result<Example, String> {
    let fits = |labels| !bytes.is_empty() && bytes.len().is_multiple_of(IMAGE_BYTES + labels);
    let (labels_each, classes) = match (fits(1), fits(2)) {
        (true, false) => (1, 10),
        (true, true) if is_named_as_ten => (1, 10),
        (_, true) => (2, 100),
        (false, false) => {
            return Err(format!(
                "it is cut off or not CIFAR: its {} bytes are not records of 3073 or 3074",
                bytes.len()
            ));
        }
    };
    let records = bytes.chunks(IMAGE_BYTES + labels_each);
    let shape = [&[records.len()], &IMAGE[..]].concat();
    let mut pixels = with_room(element_count(&shape)?)?;
    let mut labels = Vec::new();
    for (number, record) in (1..).zip(records) {
        let label = record[labels_each - 1];
        if label >= classes {
            return Err(format!(
                "record {number} has label {label}, but there are {classes} classes"
            ));
        }
        labels.push(i32::from(label));
        pixels.extend_from_slice(&record[labels_each..]);
    }
    Ok(Example::new(Array::new(pixels, &shape), Array::new(labels, &shape[..1])))
}

/// The examples of `files`, which `path` stands for. Those named `test` are the test set.
pub(super) fn parts(path: &Path, files: &[PathBuf]) -> Result<Parts<Example>> {
    let mut parts: [Option<Example>; 3] = Default::default();
    for file in files {
        let is_test = files.len() > 1 && words(&name(file)).contains(&"test".into());
        let more = read(file)?;
        match &mut parts[if is_test { 2 } else { 0 }] {
            Some(part) => {
                let joined = part.input.append(&more.input).and(part.target.append(&more.target));
                joined.map_err(|problem| Error::file(file, problem))?;
            }
            none => *none = Some(more),
        }
    }
    Parts::new(parts).ok_or_else(|| Error::file(path, "it has no data_batch_1.bin or train.bin"))
}

/// The names of the classes, if the file that comes with the data is in `folder`.
pub(super) fn class_names(folder: &Path) -> Option<Vec<String>> {
    let text = ["batches.meta.txt", "fine_label_names.txt"]
        .iter()
        .find_map(|name| std::fs::read_to_string(folder.join(name)).ok())?;
    Some(text.split_whitespace().map(str::to_owned).collect())
}
