//! Inputs that are arrays or images: their layout, and fitting new input to it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use wgrad_core::{DType, Error, Result};

use super::format::Format;
use super::image::{self, Decoding};
use super::image_folder::images_below;
use super::origin::{as_texts, is_far, shown};
use super::table::Table;
use super::{OTHER_DATA, cifar, named};
use crate::array::{element_count, with_room};
use crate::{Array, Standardization};

/// An axis this short is taken for the channels of an image.
const MAX_CHANNELS: usize = 4;

/// Brings stored inputs to `[N, channels, ...]`, and tells whether their channels came last.
pub(super) fn arranged(
    mut inputs: Array,
    channels_last: Option<bool>,
) -> Result<(Array, bool), String> {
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
    Ok((if is_last { inputs.channels_first()? } else { inputs }, is_last))
}

/// How arrays and images become a model's inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Layout {
    pub shape: Vec<usize>,
    pub standardization: Standardization,
    /// Whether the training file had its channels last.
    pub channels_last: bool,
    /// The stored values that black and white in an image file stand for.
    pub range: [f32; 2],
    /// Whether a row of text with one cell too many is known to end in its label.
    pub label_last: bool,
    #[serde(default)]
    pub decoding: Decoding,
    /// What each channel is counted from, before all else. It is empty if that is zero for all.
    #[serde(default, skip_serializing_if = "Vec::is_empty", with = "as_texts")]
    pub origins: Vec<f64>,
    /// The least and the greatest training value of each channel. It is empty for image files and
    /// bytes, and in format 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub channel_ranges: Vec<[f32; 2]>,
}

impl Layout {
    /// Fits `train`, which is counted from `origins`. Image files come with their `decoding`.
    pub fn fit(
        train: &Array,
        origins: Vec<f64>,
        channels_last: bool,
        decoding: Option<Decoding>,
    ) -> Self {
        let decoding = decoding.or((train.dtype() == DType::U8).then_some(Decoding::EightBits));
        let channel_ranges = if decoding.is_none() { train.ranges() } else { Vec::new() };
        let joined = |all: [f32; 2], own: [f32; 2]| [all[0].min(own[0]), all[1].max(own[1])];
        let decoding = decoding.unwrap_or(Decoding::SixteenBits);
        Self {
            shape: train.shape[1..].to_vec(),
            standardization: train.standardization(),
            channels_last,
            range: channel_ranges.iter().copied().reduce(joined).unwrap_or(decoding.range()),
            label_last: false,
            decoding,
            origins,
            channel_ranges,
        }
    }

    /// An error unless this was fitted on `train`.
    pub fn expect_fitted_on(&self, train: &Array) -> Result<(), String> {
        let is_same =
            train.shape[1..] == self.shape && train.standardization() == self.standardization;
        if is_same { Ok(()) } else { Err(OTHER_DATA.into()) }
    }

    pub fn is_valid(&self) -> bool {
        element_count(&[&[1], &self.shape[..]].concat()).is_ok_and(|count| count > 0)
            && self.shape.first().is_some_and(|&channels| self.standardization.is_valid(channels))
            && self.range.iter().all(|end| end.is_finite())
            && [self.origins.len(), self.channel_ranges.len()]
                .iter()
                .all(|&count| count == 0 || count == self.shape[0])
    }

    /// The examples at `path`, counted from the origins, and their files if they are images.
    pub fn read(&self, path: &Path, notes: &mut Vec<String>) -> Result<(Array, Vec<PathBuf>)> {
        if path.is_dir() {
            return self.images(path, images_below(path)?, notes);
        }
        let array = match Format::of(path)? {
            Format::Image => return self.images(path, vec![path.to_owned()], notes),
            Format::Npy | Format::Idx => named::single(path, Array::decode_wide)?,
            Format::Npz | Format::Safetensors => named::inputs(path)?,
            Format::Cifar => cifar::read(path)?.input,
            Format::Table => Table::read_all_rows(path, None, &[])
                .inspect(|table| notes.extend(table.notes()))?
                .matrix(self.shape.iter().product(), self.label_last)
                .map_err(|problem| Error::file(path, problem))?,
        };
        let array = self.conformed(array).and_then(|array| array.counted_from(&self.origins));
        let array = array.map_err(|problem| Error::file(path, problem))?;
        notes.extend(self.far_values(&array));
        Ok((array, Vec::new()))
    }

    /// Names the first channel of `array` that goes far outside its training range, if any does.
    fn far_values(&self, array: &Array) -> Option<String> {
        let far = |(channel, own): (usize, [f32; 2])| {
            let range = self.channel_ranges.get(channel).copied().unwrap_or(self.range);
            let value = own.into_iter().find(|&end| end.is_finite() && is_far(end, range))?;
            Some((channel, value, range))
        };
        let mut channels = array.ranges().into_iter().enumerate().filter_map(far);
        let (channel, value, [low, high]) = channels.next()?;
        let origin = self.origins.get(channel).copied().unwrap_or(0.0);
        let [value, low, high] = [value, low, high].map(|x| shown(origin, x));
        let what = if self.shape.len() == 1 { "column" } else { "channel" };
        let others = match channels.count() {
            0 => String::new(),
            count => format!(", and so do {count} more"),
        };
        Some(format!(
            "{what} {} has {value}, far outside its training range of {low} to {high}{others}",
            channel + 1
        ))
    }

    fn images(
        &self,
        path: &Path,
        files: Vec<PathBuf>,
        notes: &mut Vec<String>,
    ) -> Result<(Array, Vec<PathBuf>)> {
        let [channels @ (1 | 3), height, width] = self.shape[..] else {
            let problem = format!("the model takes inputs of shape {:?}, not images", self.shape);
            return Err(Error::file(path, problem));
        };
        if files.is_empty() {
            return Err(Error::file(path, "it has no image files"));
        }
        let (pixels, changes) =
            image::read_all(path, &files, [channels, height, width], self.decoding)?;
        notes.extend(changes.notes());
        if self.range == self.decoding.range() {
            return Ok((pixels, files));
        }
        let [black, white] = self.range;
        let [_, full] = self.decoding.range();
        notes.push(format!("black and white are taken as {black} and {white}, as in training"));
        let level = |own: f32| black + (white - black) * own / full;
        let mut levels = with_room(pixels.shape.iter().product())
            .map_err(|problem| Error::file(path, problem))?;
        match pixels.dtype() {
            DType::U8 => levels.extend(pixels.values::<u8>().iter().map(|&own| level(own.into()))),
            _ => levels.extend(pixels.values::<f32>().iter().map(|&own| level(own))),
        }
        Ok((Array::new(levels, pixels.shape()), files))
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
        if std::ptr::eq(row, &last) { array.channels_first() } else { Ok(array) }
    }
}
