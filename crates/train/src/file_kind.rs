//! Telling what a file is that was given in place of safetensors, and what to do about it.

/// How much of a file's start tells its kind.
pub(crate) const START_BYTES: u64 = 4096;

const PYTORCH: &str = "a PyTorch file (.pt, .pth, .bin or .ckpt), whose pickle wgrad does not run: in Python, load its state dict with `torch.load` and write it with `safetensors.torch.save_file`";
const PICKLE: &str = "a Python pickle, such as an older PyTorch .pt file, which wgrad does not run: in Python, load its state dict and write it with `safetensors.torch.save_file`";
const NUMPY: &str =
    "a NumPy file: in Python, write its arrays by name with `safetensors.numpy.save_file`";
const KERAS: &str = "a Keras model: in Python, write its weights with `safetensors.numpy.save_file`, in PyTorch's names and layouts";
const HDF5: &str = "an HDF5 file, such as Keras writes: in Python, write its weights with `safetensors.numpy.save_file`, in PyTorch's names and layouts";
const GGUF: &str = "a GGUF file, for llama.cpp: get the model's safetensors weights instead";
const TFLITE: &str = "a TensorFlow Lite model: get the model's safetensors weights instead";
const ONNX: &str = "an ONNX model, which wgrad writes but does not read: use the safetensors weights of the model that it was exported from";
const ZIP: &str = "a zip archive: unpack it, and give the .safetensors file inside";
const TAR: &str = "a tar archive: unpack it, and give the .safetensors file inside";
const COMPRESSED: &str = "compressed (gzip, bzip2, xz or zstd): unpack it first";
const LFS_POINTER: &str =
    "a Git LFS pointer, which only stands for the file: fetch that with `git lfs pull`";
const ANNEX_POINTER: &str =
    "a git-annex pointer, which only stands for the file: fetch that with `git annex get`";
const SHARD_INDEX: &str = "the index of a model in several shards, and holds no weights itself: read each file of its \"weight_map\" with `read_weights`, collect the entries in one `StateDict`, and give that to `load_state_dict`";
const JSON: &str =
    "JSON, such as a model's configuration: give the .safetensors file that goes with it";
const WEB_PAGE: &str = "an HTML or XML page, as a failed download leaves: download the file again, from its direct link";
const TEXT: &str =
    "text, such as the message of a failed download: read it, and give a .safetensors file instead";
const EMPTY: &str = "empty: its download or copy may have failed, so get it again";

/// What completes "it is", for a file that begins with `start` and is of another known kind.
pub(crate) fn describe(start: &[u8]) -> Option<&'static str> {
    let has_at = |at: usize, mark: &[u8]| start.get(at..).is_some_and(|x| x.starts_with(mark));
    match start {
        [] => Some(EMPTY),
        // A header's length can begin with any of the marks below.
        [_, _, _, _, 0, 0, 0, 0] | [_, _, _, _, 0, 0, 0, 0, b'{', ..] => None,
        [b'P', b'K', 3, 4, ..] => Some(describe_zip(start)),
        [0x80, 2..=5, 1..=255, ..] => Some(PICKLE),
        // Protobuf: a small `ir_version`, and then a producer, a domain or the graph.
        [0x08, 1..=32, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a, ..] => Some(ONNX),
        [0x1f, 0x8b, 8, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(COMPRESSED),
        _ if has_at(0, b"BZh") || has_at(0, b"\xfd7zXZ") => Some(COMPRESSED),
        _ if has_at(0, b"GGUF") => Some(GGUF),
        _ if has_at(0, b"\x89HDF") => Some(HDF5),
        _ if has_at(0, b"\x93NUMPY") => Some(NUMPY),
        _ if has_at(4, b"TFL3") => Some(TFLITE),
        _ if has_at(257, b"ustar") => Some(TAR),
        _ => describe_text(start),
    }
}

/// An archive's first entries are named near its start.
fn describe_zip(start: &[u8]) -> &'static str {
    let text = String::from_utf8_lossy(start);
    if text.contains(".pkl") || text.contains("/data/") || text.contains("/archive_format") {
        PYTORCH
    } else if text.contains(".npy") {
        NUMPY
    } else if text.contains("keras_version") {
        KERAS
    } else {
        ZIP
    }
}

fn describe_text(start: &[u8]) -> Option<&'static str> {
    // Fewer bytes may be what is left of a header's length.
    let is_text = start.len() >= size_of::<u64>()
        && start.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    if !is_text {
        return None;
    }
    let text = String::from_utf8_lossy(start);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    Some(if text.starts_with("version https://git-lfs") {
        LFS_POINTER
    } else if text.contains("/annex/objects/") {
        ANNEX_POINTER
    } else if text.starts_with('<') {
        WEB_PAGE
    } else if text.starts_with('{') && text.contains("\"weight_map\"") {
        SHARD_INDEX
    } else if text.starts_with(['{', '[']) {
        JSON
    } else {
        TEXT
    })
}
