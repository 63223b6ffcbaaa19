//! Decoding image files to arrays of one shape.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use image::error::ImageFormatHint;
use image::imageops::FilterType;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader};
use serde::{Deserialize, Serialize};
use wgrad_core::{Element, Error, Result};

use super::memory::expect_room;
use super::threads::in_parallel;
use super::transparency::flattened;
use crate::Array;
use crate::array::{element_count, with_room};
use crate::files::{self, name};
use crate::loader::cores;

const MAX_PIXELS: u64 = 1 << 27;
/// Deflate shrinks by at most 1,032, and a pixel takes at least a bit. JPEG cannot pack as tightly.
const MAX_PIXELS_PER_BYTE: u64 = 1032 * 8;
/// One level of 8 bits is this many of 16.
pub(super) const LEVELS_PER_BYTE: u16 = 257;

/// `[channels, height, width]`.
pub(super) type Shape = [usize; 3];

/// What becomes of an image's levels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Decoding {
    /// Bytes, with alpha dropped, as a preparation of format 1 was fitted on.
    #[default]
    WithoutAlpha,
    EightBits,
    /// From 0 to 65,535, as f32.
    SixteenBits,
}

impl Decoding {
    /// Black and white.
    pub fn range(self) -> [f32; 2] {
        [0.0, if self == Self::SixteenBits { 65_535.0 } else { 255.0 }]
    }
}

/// For each thing that was done to images, how many it was done to, and the name of the first.
#[derive(Default)]
pub(super) struct Changes(BTreeMap<&'static str, (usize, String)>);

impl Changes {
    fn add(&mut self, change: &'static str, file: &Path) {
        self.0.entry(change).or_insert_with(|| (0, name(file))).0 += 1;
    }

    pub fn extend(&mut self, other: Self) {
        for (change, (count, first)) in other.0 {
            self.0.entry(change).or_insert((0, first)).0 += count;
        }
    }

    pub fn notes(self) -> impl Iterator<Item = String> {
        let note =
            |(change, (count, first))| format!("images {change}: {count}, such as {first:?}");
        self.0.into_iter().map(note)
    }
}

fn problem(error: ImageError) -> String {
    let text = error.to_string();
    if matches!(&error, ImageError::Unsupported(error) if matches!(error.format_hint(), ImageFormatHint::Exact(_)))
    {
        return format!("save it as PNG or JPEG: {}", text.lines().next().unwrap_or_default());
    }
    format!(
        "it is not a whole PNG, JPEG, WebP, GIF, BMP, TIFF or PNM file: {}",
        text.lines().next().unwrap_or_default()
    )
}

/// Reads the header, and refuses one that claims too much.
fn decoder(bytes: &[u8]) -> Result<impl ImageDecoder, String> {
    // Downloads often have the wrong extension, so the contents decide.
    let format = image::guess_format(bytes).map_err(problem)?;
    let reader = ImageReader::with_format(Cursor::new(bytes), format);
    let decoder = reader.into_decoder().map_err(problem)?;
    let (width, height) = decoder.dimensions();
    let pixels = u64::from(width) * u64::from(height);
    if !(1..=MAX_PIXELS).contains(&pixels) {
        return Err(format!("it has {width} by {height} pixels, but may have 1 to {MAX_PIXELS}"));
    }
    // These two can hold a plain image of any size in a few bytes.
    let packs_freely = matches!(format, ImageFormat::WebP | ImageFormat::Tiff);
    if !packs_freely && pixels > MAX_PIXELS_PER_BYTE * bytes.len() as u64 {
        return Err(format!(
            "it is cut off: {} bytes cannot hold {width} by {height} pixels",
            bytes.len()
        ));
    }
    if format == ImageFormat::Jpeg && !jpeg_has_end(bytes) {
        return Err("it is cut off: the end of the image is missing".into());
    }
    Ok(decoder)
}

/// The decoder would fill the rest of a cut-off JPEG with grey, and say nothing.
fn jpeg_has_end(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    // The segments before the scan may hold a thumbnail with an end marker of its own.
    let mut rest = &bytes[2..];
    while let [0xff, marker @ ..=0xfe, high, low, ..] = *rest
        && marker != START_OF_SCAN
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    rest.windows(2).any(|pair| pair == [0xff, 0xd9])
}

fn with_bytes<T>(path: &Path, f: impl FnOnce(&[u8]) -> Result<T, String>) -> Result<T> {
    let bytes = files::open(path)?.rest(u64::MAX);
    bytes.and_then(|bytes| f(&bytes)).map_err(|problem| Error::file(path, problem))
}

fn decoded(decoder: impl ImageDecoder) -> Result<DynamicImage, String> {
    // The image, and the copies that converting and scaling it make.
    expect_room(4 * decoder.total_bytes() as usize)?;
    DynamicImage::from_decoder(decoder).map_err(problem)
}

/// Whether `image` has levels that lie between those of 8 bits.
fn is_deep(image: &DynamicImage) -> bool {
    let is_between = |level: &u16| !level.is_multiple_of(LEVELS_PER_BYTE);
    match image.as_flat_samples_u16() {
        Some(levels) => levels.samples.iter().any(is_between),
        None => image.as_flat_samples_f32().is_some(),
    }
}

/// Whether the image at `path` needs more than 8 bits.
pub(super) fn needs_depth(path: &Path) -> Result<bool> {
    with_bytes(path, |bytes| {
        let decoder = decoder(bytes)?;
        let colour = decoder.color_type();
        Ok(colour.bytes_per_pixel() > colour.channel_count() && is_deep(&decoded(decoder)?))
    })
}

/// The shape of the upright image: one channel if it is grey, and otherwise three.
pub(super) fn shape_of(path: &Path) -> Result<Shape> {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    with_bytes(path, |bytes| {
        let mut decoder = decoder(bytes)?;
        let channels = if decoder.color_type().has_color() { 3 } else { 1 };
        let (width, height) = decoder.dimensions();
        Ok(match decoder.orientation().map_err(problem)? {
            Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => {
                [channels, width as usize, height as usize]
            }
            _ => [channels, height as usize, width as usize],
        })
    })
}

/// The upright image in `shape`: its middle is cut to that aspect, and scaled.
pub(super) fn read(
    path: &Path,
    shape: Shape,
    decoding: Decoding,
    changes: &mut Changes,
) -> Result<Array> {
    let [channels, height, width] = shape;
    let mut note = |is_so: bool, change| {
        if is_so {
            changes.add(change, path);
        }
    };
    with_bytes(path, |bytes| {
        element_count(&shape)?;
        let mut decoder = decoder(bytes)?;
        let orientation = decoder.orientation().map_err(problem)?;
        let mut image = decoded(decoder)?;
        let keeps_depth = decoding == Decoding::SixteenBits;
        note(!keeps_depth && is_deep(&image), "whose 16 bits become 8");
        note(channels == 1 && image.color().has_color(), "in colour that become grey");
        if decoding != Decoding::WithoutAlpha {
            expect_unit_floats(&image)?;
            if let Some(opaque) = flattened(&image) {
                note(true, "with transparency, each laid on a ground that shows it");
                image = opaque;
            }
        }
        let mut image: DynamicImage = match (channels, keeps_depth) {
            (1, false) => image.into_luma8().into(),
            (1, true) => image.into_luma16().into(),
            (_, false) => image.into_rgb8().into(),
            (_, true) => image.into_rgb16().into(),
        };
        image.apply_orientation(orientation);
        let own_width = image.width() as usize;
        let own_height = image.height() as usize;
        note(own_width * height != own_height * width, "of another aspect, cut to their middle");
        note((own_width, own_height) != (width, height), "of another size that are scaled");
        let image = fitted(image, width as u32, height as u32);
        let stored = [height, width, channels];
        let pixels = match image.as_flat_samples_u16() {
            Some(levels) => {
                Array::new(levels.samples.iter().map(|&level| f32::from(level)).collect(), stored)
            }
            None => Array::new(image.into_bytes(), stored),
        };
        pixels.permuted(&[2, 0, 1])
    })
}

/// An error if `image` has floats that converting it would clamp.
fn expect_unit_floats(image: &DynamicImage) -> Result<(), String> {
    let Some(levels) = image.as_flat_samples_f32() else { return Ok(()) };
    match levels.samples.iter().find(|level| !(0.0..=1.0).contains(*level)) {
        Some(level) => Err(format!("it has a level of {level}, not 0 to 1: save it as an array")),
        None => Ok(()),
    }
}

/// Crops before it scales: `resize_to_fill` would first blow up a long, thin image.
fn fitted(image: DynamicImage, width: u32, height: u32) -> DynamicImage {
    let own_width = image.width();
    let own_height = image.height();
    if (own_width, own_height) == (width, height) {
        return image;
    }
    let scale = f64::min(own_width as f64 / width as f64, own_height as f64 / height as f64);
    let kept = |wanted: u32, own: u32| ((wanted as f64 * scale).round() as u32).clamp(1, own);
    let kept_width = kept(width, own_width);
    let kept_height = kept(height, own_height);
    let left = (own_width - kept_width) / 2;
    let top = (own_height - kept_height) / 2;
    let middle = image.crop_imm(left, top, kept_width, kept_height);
    middle.resize_exact(width, height, FilterType::Triangle)
}

/// Decodes `files`, which `folder` stands for, on all cores.
pub(super) fn read_all(
    folder: &Path,
    files: &[PathBuf],
    shape: Shape,
    decoding: Decoding,
) -> Result<(Array, Changes)> {
    match decoding {
        Decoding::SixteenBits => read_all_as::<f32>(folder, files, shape, decoding),
        _ => read_all_as::<u8>(folder, files, shape, decoding),
    }
}

fn read_all_as<T: Element + Default + Send>(
    folder: &Path,
    files: &[PathBuf],
    shape: Shape,
    decoding: Decoding,
) -> Result<(Array, Changes)> {
    let too_large = |problem| {
        Error::file(folder, format!("{problem}: choose a smaller image size, or use a DataLoader"))
    };
    let all = [&[files.len()], &shape[..]].concat();
    let count = element_count(&all).map_err(too_large)?;
    let mut pixels = with_room(count).map_err(too_large)?;
    pixels.resize(count, T::default());
    let size: usize = shape.iter().product();
    let share = files.len().div_ceil(cores()).max(1);
    let shares = files.chunks(share).zip(pixels.chunks_mut(share * size));
    let outcomes = in_parallel(shares, |(files, pixels)| -> Result<Changes> {
        let mut changes = Changes::default();
        for (file, pixels) in files.iter().zip(pixels.chunks_mut(size)) {
            pixels.copy_from_slice(read(file, shape, decoding, &mut changes)?.values());
        }
        Ok(changes)
    });
    let mut changes = Changes::default();
    for outcome in outcomes {
        changes.extend(outcome?);
    }
    Ok((Array::new(pixels, all), changes))
}
