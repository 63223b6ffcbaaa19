//! Decoding image files to arrays of one shape.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use image::error::ImageFormatHint;
use image::imageops::FilterType;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader};
use wgrad_core::{Error, Result};

use super::threads::in_parallel;
use crate::Array;
use crate::array::element_count;
use crate::files::describe;
use crate::loader::cores;

const MAX_PIXELS: u64 = 1 << 27;
/// Deflate shrinks by at most 1,032, and a pixel takes at least a bit. JPEG cannot pack as tightly.
const MAX_PIXELS_PER_BYTE: u64 = 1032 * 8;

/// `[channels, height, width]`.
pub(super) type Shape = [usize; 3];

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
    let bytes = std::fs::read(path).map_err(describe);
    bytes.and_then(|bytes| f(&bytes)).map_err(|problem| Error::file(path, problem))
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

/// The upright image as bytes of `shape`: its middle is cut to that aspect, and scaled.
pub(super) fn read(path: &Path, shape: Shape) -> Result<Array> {
    let [channels, height, width] = shape;
    with_bytes(path, |bytes| {
        element_count(&shape)?;
        let mut decoder = decoder(bytes)?;
        let orientation = decoder.orientation().map_err(problem)?;
        let image = DynamicImage::from_decoder(decoder).map_err(problem)?;
        let mut image: DynamicImage =
            if channels == 1 { image.into_luma8().into() } else { image.into_rgb8().into() };
        image.apply_orientation(orientation);
        let pixels = fitted(image, width as u32, height as u32).into_bytes();
        Ok(Array::new(pixels, [height, width, channels]).permuted(&[2, 0, 1]))
    })
}

/// Crops before it scales: `resize_to_fill` would first blow up a long, thin image.
fn fitted(image: DynamicImage, width: u32, height: u32) -> DynamicImage {
    let (own_width, own_height) = (image.width(), image.height());
    if (own_width, own_height) == (width, height) {
        return image;
    }
    let scale = f64::min(own_width as f64 / width as f64, own_height as f64 / height as f64);
    let kept = |wanted: u32, own: u32| ((wanted as f64 * scale).round() as u32).clamp(1, own);
    let (kept_width, kept_height) = (kept(width, own_width), kept(height, own_height));
    let (left, top) = ((own_width - kept_width) / 2, (own_height - kept_height) / 2);
    let middle = image.crop_imm(left, top, kept_width, kept_height);
    middle.resize_exact(width, height, FilterType::Triangle)
}

/// Decodes `files`, which `folder` stands for, on all cores.
pub(super) fn read_all(folder: &Path, files: &[PathBuf], shape: Shape) -> Result<Array> {
    let all = [&[files.len()], &shape[..]].concat();
    let count = element_count(&all).map_err(|problem| {
        Error::file(folder, format!("{problem}: choose a smaller image size, or use a DataLoader"))
    })?;
    let mut pixels = vec![0u8; count];
    let size: usize = shape.iter().product();
    let share = files.len().div_ceil(cores()).max(1);
    let outcomes =
        in_parallel(files.chunks(share).zip(pixels.chunks_mut(share * size)), |(files, pixels)| {
            for (file, pixels) in files.iter().zip(pixels.chunks_mut(size)) {
                pixels.copy_from_slice(read(file, shape)?.values());
            }
            Ok(())
        });
    outcomes.into_iter().collect::<Result<()>>()?;
    Ok(Array::new(pixels, all))
}
