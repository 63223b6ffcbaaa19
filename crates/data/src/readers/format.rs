//! Telling files apart, and the part of a data set that a name stands for.

use std::io::Read;
use std::path::Path;

use wgrad_core::{Error, Result};

use super::{npy, signature};
use crate::files::{self, describe, name, words};

/// What a file holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Npy,
    Npz,
    Safetensors,
    Idx,
    Cifar,
    Image,
    Table,
}

impl Format {
    /// The format that the name of `path` tells, if any.
    pub fn named(path: &Path) -> Option<Self> {
        match words(&name(path)).iter().rfind(|word| *word != "gz")?.as_str() {
            "npy" => Some(Self::Npy),
            "npz" => Some(Self::Npz),
            "safetensors" => Some(Self::Safetensors),
            "ubyte" | "idx" => Some(Self::Idx),
            "bin" => Some(Self::Cifar),
            "png" | "jpg" | "jpeg" | "jfif" | "webp" | "gif" | "bmp" | "tif" | "tiff" | "ppm"
            | "pgm" => Some(Self::Image),
            // These cannot be decoded, and an error is better than a class that lacks them.
            "heic" | "heif" | "avif" | "jxl" => Some(Self::Image),
            "csv" | "tsv" | "tab" => Some(Self::Table),
            _ => None,
        }
    }

    /// The format of the file at `path`: by its name, or else by its first bytes.
    pub fn of(path: &Path) -> Result<Self> {
        let mut start = Vec::new();
        let read = files::open(path)?.take(npy::MAGIC.len() as u64).read_to_end(&mut start);
        read.map_err(|error| Error::file(path, describe(error)))?;
        match (Self::named(path), &start[..]) {
            (Some(format), _) => Ok(format),
            (_, [0, 0, ..]) => Ok(Self::Idx),
            _ if start.starts_with(npy::MAGIC) => Ok(Self::Npy),
            _ => signature::expect_delimited(path).map(|()| Self::Table),
        }
    }
}

/// The words for the training, the validation and the test part. Longer words come first.
pub(super) const PART_WORDS: [&[&str]; 3] =
    [&["training", "train"], &["validation", "valid", "val", "dev"], &["testing", "test", "t10k"]];

/// The part that `word` stands for, as a position in [`PART_WORDS`].
pub(super) fn part_of(word: &str) -> Option<usize> {
    PART_WORDS.iter().position(|words| words.contains(&word))
}

/// Something for the training part, and for the validation and the test part if the data has them.
pub(super) struct Parts<T> {
    pub train: T,
    pub others: [Option<T>; 2],
}

impl<T> Parts<T> {
    /// Data that comes with no split.
    pub fn whole(train: T) -> Self {
        Self { train, others: [None, None] }
    }

    /// A lone validation part serves as the test set, as is usual with ImageNet.
    pub fn new([train, validation, test]: [Option<T>; 3]) -> Option<Self> {
        let others = if test.is_some() { [validation, test] } else { [None, validation] };
        Some(Self { train: train?, others })
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        std::iter::once(&self.train).chain(self.others.iter().flatten())
    }

    /// Has `append` add the other parts to the first, and tells the rows that each part gave.
    pub fn joined(
        self,
        rows: impl Fn(&T) -> usize,
        mut append: impl FnMut(&mut T, T) -> Result<()>,
    ) -> Result<(T, [usize; 3])> {
        let mut counts = [rows(&self.train), 0, 0];
        let mut all = self.train;
        for (count, part) in counts[1..].iter_mut().zip(self.others) {
            if let Some(part) = part {
                *count = rows(&part);
                append(&mut all, part)?;
            }
        }
        Ok((all, counts))
    }

    pub fn try_map<U>(self, mut f: impl FnMut(T) -> Result<U>) -> Result<Parts<U>> {
        let train = f(self.train)?;
        let [validation, test] = self.others;
        let others = [validation.map(&mut f).transpose()?, test.map(&mut f).transpose()?];
        Ok(Parts { train, others })
    }
}

/// The part that a word in the name of `path` stands for.
pub(super) fn part_named(path: &Path) -> Option<usize> {
    words(&name(path)).iter().find_map(|word| part_of(word))
}

/// Sorts those of `paths` into parts that have a word for one in their names.
pub(super) fn parts_by_name<'a>(
    folder: &Path,
    paths: impl Iterator<Item = &'a Path>,
) -> Result<Option<Parts<&'a Path>>> {
    let mut parts = [None; 3];
    for path in paths {
        let Some(part) = part_named(path) else { continue };
        if let Some(other) = parts[part].replace(path) {
            let a = name(other);
            let b = name(path);
            let part = PART_WORDS[part][0];
            return Err(Error::file(
                folder,
                format!("both {a} and {b} could be for {part}: keep one"),
            ));
        }
    }
    Ok(Parts::new(parts))
}
