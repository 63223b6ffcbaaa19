//! Named tensors and text in one safetensors file, written and read a tensor at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo, TensorView};
use wgrad_core::internal::try_vec_with_room;
use wgrad_core::{DType, Device, Error, Result, Tensor};
use wgrad_data::tensor_from_safetensors;

use crate::atomic::write_atomically;

/// The header's entry for text.
const METADATA_KEY: &str = "__metadata__";
/// The header follows its length, and is padded so that the data is aligned.
const LENGTH_BYTES: usize = size_of::<u64>();
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

fn stored_type(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::U8 => Dtype::U8,
        DType::I32 => Dtype::I32,
        _ => Dtype::F32,
    }
}

/// The length of [`bytes_of`].
pub(crate) fn byte_count(x: &Tensor) -> usize {
    x.numel().saturating_mul(stored_type(x.dtype()).bitsize() / 8)
}

/// Calls `use_bytes` on the elements in row-major order, little-endian.
fn with_bytes<R>(x: &Tensor, use_bytes: impl FnOnce(&[u8]) -> R) -> Result<R> {
    let words: Vec<u32> = match x.dtype() {
        DType::F32 => x.to_vec::<f32>()?.into_iter().map(|x| x.to_bits().to_le()).collect(),
        DType::I32 => x.to_vec::<i32>()?.into_iter().map(|x| x.cast_unsigned().to_le()).collect(),
        _ => return Ok(use_bytes(&x.cast(DType::U8).to_vec()?)),
    };
    Ok(use_bytes(bytemuck::cast_slice(&words)))
}

/// The elements in row-major order, little-endian.
pub(crate) fn bytes_of(x: &Tensor) -> Result<Vec<u8>> {
    with_bytes(x, <[u8]>::to_vec)
}

/// Whether a file may hold a NaN.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Nan {
    Kept,
    Refused,
}

fn has_nan(floats: &[u8]) -> bool {
    // With no early exit, this is vectorised.
    floats.as_chunks().0.iter().fold(false, |any, &word| any | f32::from_le_bytes(word).is_nan())
}

/// Writes `tensors` and `metadata`. An earlier file is replaced whole or not at all.
///
/// The same contents, in any order, give the same bytes. The `safetensors` crate's writer would
/// order the metadata by a hash, and cannot fail while it asks for a tensor's data.
pub(crate) fn write_tensors<'a>(
    path: &Path,
    tensors: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
    metadata: &BTreeMap<String, String>,
    nan: Nan,
) -> Result<()> {
    let mut tensors: Vec<_> = tensors.into_iter().collect();
    // Wider elements first, which keeps all aligned.
    tensors.sort_by_key(|&(name, x)| (std::cmp::Reverse(x.dtype()), name));
    let mut header = BTreeMap::from([(METADATA_KEY, serde_json::json!(metadata))]);
    let mut end = 0usize;
    for &(name, x) in &tensors {
        let data_offsets = (end, end.saturating_add(byte_count(x)));
        let info =
            TensorInfo { dtype: stored_type(x.dtype()), shape: x.shape().to_vec(), data_offsets };
        if header.insert(name, serde_json::json!(info)).is_some() {
            return Err(Error::file(path, format!("two of its entries would be called {name}")));
        }
        end = data_offsets.1;
    }
    let mut header = serde_json::json!(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(LENGTH_BYTES), b' ');
    if header.len() as u64 > MAX_HEADER_BYTES {
        return Err(Error::file(path, "its names and text would take more than 100 MB"));
    }
    write_atomically(path, |file| {
        file.write_all(&(header.len() as u64).to_le_bytes())?;
        file.write_all(&header)?;
        for (name, x) in &tensors {
            let write = |bytes: &[u8]| {
                if nan == Nan::Refused && x.dtype() == DType::F32 && has_nan(bytes) {
                    return Err(io::Error::other(format!(
                        "it was not written, since {name} holds a NaN"
                    )));
                }
                file.write_all(bytes)
            };
            with_bytes(x, write).map_err(io::Error::other)??;
        }
        Ok(())
    })
}

/// An open file whose header fits its length. Replacing the file does not change what this reads.
pub(crate) struct TensorFile {
    path: PathBuf,
    file: File,
    header: Metadata,
    data_start: u64,
}

impl TensorFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| Error::file(path, error))?;
        let (header, data_start) = read_header(&file).map_err(|problem| {
            Error::file(path, format!("it is not a whole safetensors file: {problem}"))
        })?;
        Ok(Self { path: path.to_owned(), file, header, data_start })
    }

    /// The text that was saved under `key`.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// The names of the tensors.
    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    /// The tensor called `name`. Floats become f32, and integers wider than a byte i32.
    pub fn read(&self, name: &str, device: &Device) -> Result<Tensor> {
        let read = || -> std::result::Result<Tensor, Box<dyn std::error::Error>> {
            let info = self.header.info(name).ok_or("it is not in the file")?;
            let (start, end) = info.data_offsets;
            let mut bytes = try_vec_with_room(end - start)?;
            (&self.file).seek(SeekFrom::Start(self.data_start + start as u64))?;
            (&self.file).take((end - start) as u64).read_to_end(&mut bytes)?;
            let view = TensorView::new(info.dtype, info.shape.clone(), &bytes)?;
            Ok(tensor_from_safetensors(&view, device)?)
        };
        read().map_err(|problem| Error::file(&self.path, format!("tensor {name}: {problem}")))
    }
}

/// The header, and where the data starts.
fn read_header(mut file: &File) -> io::Result<(Metadata, u64)> {
    let mut length = [0; LENGTH_BYTES];
    file.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    let rest = file.metadata()?.len().saturating_sub(LENGTH_BYTES as u64);
    if length > rest.min(MAX_HEADER_BYTES) {
        return Err(io::Error::other(format!("its header claims {length} of {rest} bytes")));
    }
    let header: Metadata = serde_json::from_reader(BufReader::new(file.take(length)))?;
    let (claimed, held) = (header.data_len() as u64, rest - length);
    if claimed != held {
        return Err(io::Error::other(format!(
            "its tensors take {claimed} bytes, but it has {held}"
        )));
    }
    Ok((header, LENGTH_BYTES as u64 + length))
}
