//! Named tensors and text in one safetensors file, written and read a tensor at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo, TensorView};
use wgrad_core::internal::try_vec_with_room;
use wgrad_core::{DType, Device, Error, Result, Tensor, realize};
use wgrad_data::{FileKind, tensor_from_safetensors};
use wgrad_nn::nn::Stateful;

use crate::atomic::write_atomically;
use crate::checksum;
use crate::finite::FiniteCheck;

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
pub fn byte_count(x: &Tensor) -> usize {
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
pub fn bytes_of(x: &Tensor) -> Result<Vec<u8>> {
    with_bytes(x, <[u8]>::to_vec)
}

/// Calls `use_bytes` on the bytes of `x`, if they may be saved under `name` in the file at `path`.
fn with_bytes_to_save<R>(
    path: &Path,
    name: &str,
    x: &Tensor,
    finite: &FiniteCheck,
    use_bytes: impl FnOnce(&[u8]) -> R,
) -> Result<R> {
    match with_bytes(x, |bytes| finite.check(path, name, x, bytes).map(|()| use_bytes(bytes))) {
        Ok(outcome) => outcome,
        Err(error @ (Error::OutOfMemory { .. } | Error::TooLarge { .. })) => {
            let problem = without_origin(error);
            Err(Error::invalid(format!("{problem}, in saving {name} to {}", path.display())))
        }
        Err(error) => Err(error),
    }
}

/// An error unless each tensor of `state` can be read, and may be saved in the file at `path`.
pub fn check_savable(state: &(impl Stateful + ?Sized), path: &Path) -> Result<()> {
    let finite = FiniteCheck::of(state);
    for (name, x) in state.state_dict().tensors() {
        with_bytes_to_save(path, name, x, &finite, |_| ())?;
    }
    Ok(())
}

/// An error's words, without a line that would be the library's own.
fn without_origin(error: Error) -> String {
    match error {
        Error::TooLarge { bytes, limit, .. } => {
            format!("a tensor of {bytes} bytes is needed, but this device allows at most {limit}")
        }
        Error::OutOfMemory { requested, in_use, budget, .. } => {
            Error::OutOfMemory { requested, in_use, budget, origin: None }.to_string()
        }
        other => other.to_string(),
    }
}

/// Writes `tensors` and `metadata`, with a checksum. An earlier file is replaced whole or not at all.
///
/// The same contents, in any order, give the same bytes. The `safetensors` crate's writer would
/// order the metadata by a hash, and cannot fail while it asks for a tensor's data.
pub(crate) fn write_tensors<'a>(
    path: &Path,
    tensors: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
    mut metadata: BTreeMap<String, String>,
    finite: &FiniteCheck,
) -> Result<()> {
    metadata.insert(checksum::KEY.into(), checksum::BLANK.into());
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
    let header = [&(header.len() as u64).to_le_bytes()[..], &header].concat();
    let blank = checksum::position(&header, checksum::BLANK).expect("it is in the metadata");
    write_atomically(path, |file| {
        let mut sum = crc32fast::Hasher::new();
        let mut write = |bytes: &[u8]| {
            sum.update(bytes);
            file.write_all(bytes)
        };
        write(&header)?;
        for (name, x) in &tensors {
            with_bytes_to_save(path, name, x, finite, &mut write).map_err(io::Error::other)??;
        }
        file.seek(SeekFrom::Start(blank as u64))?;
        file.write_all(checksum::text(sum).as_bytes())
    })
}

/// An open file whose header fits its length. Replacing the file does not change what this reads.
pub(crate) struct TensorFile {
    path: PathBuf,
    file: File,
    header: Metadata,
    /// All that comes before the data.
    header_bytes: Vec<u8>,
}

impl TensorFile {
    /// Opens the file, and compares it with its checksum if it has one.
    pub fn open(path: &Path) -> Result<Self> {
        let file = Self::open_unchecked(path)?;
        file.check_sum()?;
        Ok(file)
    }

    /// Opens the file, and leaves [`Self::check_sum`] to the caller.
    pub fn open_unchecked(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Err(Error::file(path, "it is a folder: give the .safetensors file in it"));
        }
        let file = File::open(path).map_err(|error| Error::file(path, error))?;
        match read_header(&file) {
            Ok((header, header_bytes)) => {
                Ok(Self { path: path.to_owned(), file, header, header_bytes })
            }
            Err(problem) => Err(Error::file(path, explain(&file, problem))),
        }
    }

    /// An error if the file has a checksum, and has changed since that was taken.
    pub fn check_sum(&self) -> Result<()> {
        let claimed = self.header.metadata().as_ref().and_then(checksum::claimed);
        let Some(claimed) = claimed else { return Ok(()) };
        let compare = || {
            (&self.file).seek(SeekFrom::Start(self.header_bytes.len() as u64))?;
            checksum::matches(claimed, &self.header_bytes, &self.file)
        };
        if compare().map_err(|error| Error::file(&self.path, error))? {
            return Ok(());
        }
        let problem = format!(
            "it is damaged, since it does not match its checksum: use another copy, or if you changed it on purpose, take {:?} out of its metadata",
            checksum::KEY
        );
        Err(Error::file(&self.path, problem))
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
            (&self.file).seek(SeekFrom::Start(self.header_bytes.len() as u64 + start as u64))?;
            (&self.file).take((end - start) as u64).read_to_end(&mut bytes)?;
            let view = TensorView::new(info.dtype, info.shape.clone(), &bytes)?;
            let x = tensor_from_safetensors(&view, device)?;
            // What does not fit the device fails here, where its name is known.
            realize(&[&x]).map_err(without_origin)?;
            Ok(x)
        };
        read().map_err(|problem| Error::file(&self.path, format!("tensor {name}: {problem}")))
    }
}

/// What to say of a file whose header has this `problem`.
fn explain(mut file: &File, problem: io::Error) -> String {
    let mut start = Vec::new();
    let read =
        file.rewind().and_then(|()| file.take(FileKind::START_BYTES).read_to_end(&mut start));
    let kind = match read {
        // Fewer bytes may be what is left of a header's length.
        Ok(0 | LENGTH_BYTES..) => FileKind::of(&start),
        _ => FileKind::Binary(None),
    };
    let advice = match kind {
        FileKind::Binary(_) => {
            return format!(
                "it is not a whole safetensors file, so it is cut off, damaged or of another format: {problem}"
            );
        }
        FileKind::PyTorch | FileKind::Pickle => {
            "in Python, load its state dict and write it with `safetensors.torch.save_file`"
        }
        FileKind::NumPy | FileKind::Keras | FileKind::Hdf5 => {
            "in Python, write its weights with `safetensors.numpy.save_file`, in PyTorch's names and layouts"
        }
        FileKind::Onnx => "use the safetensors weights of the model that it was exported from",
        FileKind::ShardIndex => {
            "read each file of its \"weight_map\" with `read_weights`, collect the entries in one `StateDict`, and give that to `load_state_dict`"
        }
        FileKind::Markup | FileKind::Text => "download the .safetensors file from its direct link",
        _ => "get the model's safetensors weights instead, in a .safetensors file",
    };
    format!("it is not a safetensors file. It is {}", kind.explained(advice))
}

/// The header, and the bytes of its length and its text.
fn read_header(mut file: &File) -> io::Result<(Metadata, Vec<u8>)> {
    let mut length_bytes = [0; LENGTH_BYTES];
    file.read_exact(&mut length_bytes)?;
    let length = u64::from_le_bytes(length_bytes);
    let rest = file.metadata()?.len().saturating_sub(LENGTH_BYTES as u64);
    if length > rest.min(MAX_HEADER_BYTES) {
        return Err(io::Error::other(format!("its header claims {length} of {rest} bytes")));
    }
    let mut bytes = length_bytes.to_vec();
    file.take(length).read_to_end(&mut bytes)?;
    let header: Metadata = serde_json::from_slice(&bytes[LENGTH_BYTES..])?;
    let claimed = header.data_len() as u64;
    let held = rest - length;
    if claimed != held {
        return Err(io::Error::other(format!(
            "its tensors take {claimed} bytes, but it has {held}"
        )));
    }
    Ok((header, bytes))
}
