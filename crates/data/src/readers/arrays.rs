//! Inputs that are arrays or images: their layout, and fitting new input to it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use wgrad_core::{DType, Error, Result};

use super::format::Format;
use super::image_folder::images_below;
use super::table::Table;
use super::{cifar, image, named};
use crate::array::element_count;
use crate::{Array, Standardization};

/// An axis this short is taken for the channels of an image.
const MAX_CHANNELS: usize = 4;
const BYTE_RANGE: [f32; 2] = [0.0, 255.0];

/// Brings stored inputs to `[N, channels, ...]`, and tells whether their channels came last.
pub(super) fn arranged(mut inputs: Array, channels_last: Option<bool>) -> (Array, bool) {
    let is_last = match (&inputs.shape[..], channels_last) {
        ([_], _) | ([_, _, _], None) => {
            inputs.shape.insert(1, 1);
            false
        }
        ([_, _], _) => false,
        (_, Some(is_last)) => is_last,
        (&[_, first, _, last], None) => last <= MAX_CHANNELS && first > MAX_CHANNELS,
        _ => false,
    };
    (if is_last { inputs.channels_first() } else { inputs }, is_last)
}

/// How arrays and images become a model's inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Layout {
    pub shape: Vec<usize>,
    pub standardization: Standardization,
    /// Whether the training file had its channels last.
    pub channels_last: bool,
    /// The stored values that black and white in an image file stand for.
    pub range: [f32; 2],
    /// Whether a row of text with one cell too many is known to end in its label.
    pub label_last: bool,
}

impl Layout {
    pub fn fit(train: &Array, channels_last: bool) -> Self {
        Self {
            shape: train.shape[1..].to_vec(),
            standardization: train.standardization(),
            channels_last,
            range: if train.dtype() == DType::U8 { BYTE_RANGE } else { train.range() },
            label_last: false,
        }
    }

    pub fn is_valid(&self) -> bool {
        element_count(&[&[1], &self.shape[..]].concat()).is_ok_and(|count| count > 0)
            && self.shape.first().is_some_and(|&channels| self.standardization.is_valid(channels))
            && self.range.iter().all(|end| end.is_finite())
    }

    /// The examples at `path`, not yet standardised, and their files if they are images.
    pub fn read(&self, path: &Path, notes: &mut Vec<String>) -> Result<(Array, Vec<PathBuf>)> {
        if path.is_dir() {
            return self.images(path, images_below(path)?);
        }
        let array = match Format::of(path)? {
            Format::Image => return self.images(path, vec![path.to_owned()]),
            Format::Npy | Format::Idx => named::single(path)?,
            Format::Npz | Format::Safetensors => named::inputs(path)?,
            Format::Cifar => cifar::read(path)?.input,
            Format::Table => Table::read(path, None, &[])
                .inspect(|table| notes.extend(table.note()))?
                .matrix(self.shape.iter().product(), self.label_last)
                .map_err(|problem| Error::file(path, problem))?,
        };
        let array = self.conformed(array).map_err(|problem| Error::file(path, problem))?;
        Ok((array, Vec::new()))
    }

    fn images(&self, path: &Path, files: Vec<PathBuf>) -> Result<(Array, Vec<PathBuf>)> {
        let [channels @ (1 | 3), height, width] = self.shape[..] else {
            let problem = format!("the model takes inputs of shape {:?}, not images", self.shape);
            return Err(Error::file(path, problem));
        };
        if files.is_empty() {
            return Err(Error::file(path, "it has no image files"));
        }
        let mut pixels = image::read_all(path, &files, [channels, height, width])?;
        if self.range != BYTE_RANGE {
            let [black, white] = self.range;
            let level = |&byte: &u8| black + (white - black) * f32::from(byte) / 255.0;
            pixels = Array::new(pixels.values().iter().map(level).collect(), pixels.shape());
        }
        Ok((pixels, files))
    }

    /// `array` as `[N, ...shape]`. It may be one example or many, flat or not, in either layout.
    fn conformed(&self, mut array: Array) -> Result<Array, String> {
        let first = self.shape.clone();
        let last = [&first[1..], &first[..1]].concat();
        let flat = vec![first.iter().product()];
        // As the training file had it, so that a flat or a cubic array is read as that one was.
        let (usual, other) = if self.channels_last { (&last, &first) } else { (&first, &last) };
        let mut forms = vec![(&usual[..], usual), (other, other), (&flat, usual)];
        if first[0] == 1 {
            forms.push((&first[1..], &first));
        }
        let many = forms.iter().find(|(form, _)| array.shape.get(1..) == Some(form));
        let one = forms.iter().find(|(form, _)| array.shape == *form);
        let (rows, row) = match (many, one) {
            (Some((_, row)), _) => (array.shape[0], *row),
            (None, Some((_, row))) => (1, *row),
            (None, None) => {
                let own = &array.shape;
                return Err(format!(
                    "it has shape {own:?}, but the model takes inputs of shape {first:?}"
                ));
            }
        };
        array.shape = [&[rows], &row[..]].concat();
        array.expect_finite("the inputs")?;
        Ok(if std::ptr::eq(row, &last) { array.channels_first() } else { array })
    }
}
