//! Opening and listing files, with limits on what a small file may unpack to.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use wgrad_core::{Error, Result};

use crate::array::{element_count, with_room};
use crate::file_kind::{FileKind, is_lfs_pointer};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Packed data may grow to this size, or by `MAX_RATIO` if that is more.
const FREE_BYTES: u64 = 256 << 20;
const MAX_RATIO: u64 = 200;

/// The most bytes that `packed` bytes may unpack to.
pub(crate) fn unpacked_limit(packed: u64) -> u64 {
    packed.saturating_mul(MAX_RATIO).max(FREE_BYTES)
}

pub(crate) fn past_unpacked_limit() -> String {
    format!(
        "it unpacks to more than {} MiB and {MAX_RATIO} times its size: unpack it first if it is sound",
        FREE_BYTES >> 20
    )
}

/// The unpacked bytes of a file.
pub(crate) struct Stream<'a> {
    bytes: Box<dyn Read + 'a>,
    /// The most bytes that may still come.
    left: u64,
    /// Whether `left` is the limit on unpacking, and not the file's own size.
    is_limited: bool,
    /// The bytes that the file really has, which are safe to make room for.
    file_size: u64,
}

impl<'a> Stream<'a> {
    /// A stream that is said to have `size` bytes, out of a file of `file_size`.
    pub fn sized(bytes: impl Read + 'a, size: u64, file_size: u64) -> Self {
        Self { bytes: Box::new(bytes.take(size)), left: size, is_limited: false, file_size }
    }

    /// The file's size, unless it is packed.
    #[cfg(feature = "readers")]
    pub fn plain_size(&self) -> Option<u64> {
        (!self.is_limited).then_some(self.file_size)
    }

    /// The rest of the bytes, up to `most`. Memory grows with what is really there.
    pub fn rest(self, most: u64) -> Result<Vec<u8>, String> {
        let mut bytes = with_room(most.min(self.file_size) as usize)?;
        self.take(most).read_to_end(&mut bytes).map(|_| bytes).map_err(describe)
    }

    /// The rest of the bytes, which must be just those of an array of this type and shape.
    pub fn elements(self, dtype: Dtype, shape: &[usize]) -> Result<Vec<u8>, String> {
        let size = element_count(shape)? as u64 * (dtype.bitsize() / 8) as u64;
        let cut_off = |held| {
            format!("it is cut off: shape {shape:?} takes {size} bytes, but it holds {held}")
        };
        if size > self.left {
            return Err(if self.is_limited { past_unpacked_limit() } else { cut_off(self.left) });
        }
        let bytes = self.rest(size + 1)?;
        let held = bytes.len() as u64;
        match held.cmp(&size) {
            std::cmp::Ordering::Equal => Ok(bytes),
            std::cmp::Ordering::Less => Err(cut_off(held)),
            std::cmp::Ordering::Greater => {
                Err(format!("it holds more than the {size} bytes that its shape {shape:?} takes"))
            }
        }
    }
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        let left = self.left.checked_sub(count as u64);
        self.left = left.ok_or_else(|| io::Error::other(past_unpacked_limit()))?;
        Ok(count)
    }
}

/// Opens a file, gzipped or not.
pub(crate) fn open(path: &Path) -> Result<Stream<'static>> {
    let open = || {
        let metadata = path.metadata()?;
        // Readers look at a file's start and then open it again, which a pipe would not survive.
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut file = BufReader::new(File::open(path)?);
        let file_size = metadata.len();
        if is_lfs_pointer(file.fill_buf()?) {
            return Err(io::Error::other(format!("it is {}", FileKind::LfsPointer.explained(""))));
        }
        // Browsers unpack a download and keep its name, so the contents decide.
        if !file.fill_buf()?.starts_with(&GZIP_MAGIC) {
            return Ok(Stream::sized(file, file_size, file_size));
        }
        let bytes = Box::new(flate2::bufread::MultiGzDecoder::new(file));
        Ok(Stream { bytes, left: unpacked_limit(file_size), is_limited: true, file_size })
    };
    open().map_err(|error: io::Error| Error::file(path, error))
}

/// A failed read in words.
pub(crate) fn describe(error: io::Error) -> String {
    match error.kind() {
        ErrorKind::UnexpectedEof => "it is cut off: the file ends too early".into(),
        _ => error.to_string(),
    }
}

/// The files and folders in `folder`, sorted, without the hidden ones.
pub(crate) fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder
        .read_dir()
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut paths = entries
        .map_err(|error| Error::file(folder, format!("cannot list this folder: {error}")))?;
    paths.retain(|path| !name(path).starts_with('.') && name(path) != "__MACOSX");
    paths.sort();
    Ok(paths)
}

/// The last part of `path`.
pub(crate) fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The runs of letters and digits in `name`, in lower case.
pub(crate) fn words(name: &str) -> Vec<String> {
    let runs = name.split(|c: char| !c.is_alphanumeric());
    runs.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}
