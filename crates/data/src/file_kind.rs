//! Telling what a file is that was given in place of data or of weights.

use file_format::{FileFormat, Kind};

/// A kind of file that people mistake for one that wgrad reads.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "`name` says what each is")]
pub enum FileKind {
    Empty,
    PyTorch,
    Pickle,
    NumPy,
    Keras,
    Hdf5,
    Gguf,
    TensorFlowLite,
    Onnx,
    Workbook,
    Packed(FileFormat),
    LfsPointer,
    AnnexPointer,
    ShardIndex,
    Json,
    Markup,
    Text,
    Binary(Option<FileFormat>),
}

/// Whether `start` begins what a checkout without Git LFS has in a file's place.
pub(crate) fn is_lfs_pointer(start: &[u8]) -> bool {
    start.starts_with(b"version https://git-lfs")
}

impl FileKind {
    /// How much of a file's start tells its kind.
    pub const START_BYTES: u64 = 4096;

    /// The kind of a file that begins with `start`.
    pub fn of(start: &[u8]) -> Self {
        match start {
            [] => Self::Empty,
            // The length of a safetensors header can begin with any of the marks below.
            [_, _, _, _, 0, 0, 0, 0] | [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Self::Binary(None),
            [b'P', b'K', 3, 4, ..] => Self::of_zip(&String::from_utf8_lossy(start)),
            [0x80, 2..=5, 1..=255, ..] => Self::Pickle,
            // Protobuf: a small `ir_version`, and then a producer, a domain or the graph.
            [0x08, 1..=32, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a, ..] => Self::Onnx,
            _ if is_binary(start) => Self::of_binary(start),
            _ if is_lfs_pointer(start) => Self::LfsPointer,
            _ => Self::of_text(&String::from_utf8_lossy(start)),
        }
    }

    /// An archive's first entries are named near its start.
    fn of_zip(start: &str) -> Self {
        let has_any = |names: &[&str]| names.iter().any(|name| start.contains(name));
        if has_any(&["/data.pkl", "/archive_format"]) {
            Self::PyTorch
        } else if has_any(&["xl/workbook", "xl/worksheets", "xl/theme", "opendocument.spreadsheet"])
        {
            Self::Workbook
        } else if has_any(&[".npy"]) {
            Self::NumPy
        } else if has_any(&["keras_version"]) {
            Self::Keras
        } else {
            Self::Packed(FileFormat::Zip)
        }
    }

    fn of_binary(start: &[u8]) -> Self {
        match FileFormat::from_bytes(start) {
            _ if start.starts_with(b"GGUF") => Self::Gguf,
            _ if start.starts_with(b"\x89HDF") => Self::Hdf5,
            _ if start.starts_with(b"\x93NUMPY") => Self::NumPy,
            _ if start.get(4..8) == Some(b"TFL3") => Self::TensorFlowLite,
            FileFormat::CompoundFileBinary => Self::Workbook,
            FileFormat::ArbitraryBinaryData => Self::Binary(None),
            format if matches!(format.kind(), Kind::Archive | Kind::Compressed) => {
                Self::Packed(format)
            }
            format => Self::Binary(Some(format)),
        }
    }

    fn of_text(start: &str) -> Self {
        let start = start.trim_start_matches('\u{feff}').trim_start().to_lowercase();
        let line = start.lines().next().unwrap_or_default().trim_end();
        let opening: String = start.chars().filter(|c| !c.is_whitespace()).take(2).collect();
        // A table's header may bracket each of its names.
        let is_list =
            line.starts_with('[') && line.matches('[').count() == 1 && line.ends_with(']');
        if is_list || ["{\"", "{'", "[{", "[[", "[\""].contains(&opening.as_str()) {
            if start.contains("\"weight_map\"") { Self::ShardIndex } else { Self::Json }
        } else if ["<!doctype", "<html", "<?xml"].iter().any(|tag| start.starts_with(tag)) {
            Self::Markup
        } else if line.contains("/annex/objects/") {
            Self::AnnexPointer
        } else {
            Self::Text
        }
    }

    /// What completes "it is", and then what to do. That is `advice`, unless the file only stands
    /// for the one that is wanted.
    pub fn explained(self, advice: &str) -> String {
        let advice = match self {
            Self::Empty => "its download or copy may have failed, so get it again",
            Self::Packed(_) => "unpack it first",
            Self::LfsPointer => "fetch the real file with `git lfs pull`",
            Self::AnnexPointer => "fetch the real file with `git annex get`",
            _ => advice,
        };
        format!("{}: {advice}", self.name())
    }

    fn name(self) -> String {
        let name = match self {
            Self::Empty => "empty",
            Self::PyTorch => "a PyTorch file, a zip archive whose pickle wgrad does not run",
            Self::Pickle => "a Python pickle or an older PyTorch file, which wgrad does not run",
            Self::NumPy => "a NumPy file (.npy, or a zip archive of them)",
            Self::Keras => "a Keras model",
            Self::Hdf5 => "an HDF5 file",
            Self::Gguf => "a GGUF file, for llama.cpp",
            Self::TensorFlowLite => "a TensorFlow Lite model",
            Self::Onnx => "an ONNX model, which wgrad writes but does not read",
            Self::Workbook => "a workbook",
            Self::Packed(FileFormat::Zip) => "a zip archive",
            Self::Packed(FileFormat::TapeArchive) => "a tar archive",
            Self::Packed(format) => return format!("compressed or packed ({})", format.name()),
            Self::LfsPointer => "a Git LFS pointer",
            Self::AnnexPointer => "a git-annex pointer",
            Self::ShardIndex => "the JSON index of a model in several shards",
            Self::Json => "JSON or JSON Lines",
            Self::Markup => "HTML or XML, perhaps from a failed download",
            Self::Text => "text",
            Self::Binary(Some(format)) => return format!("in the format {}", format.name()),
            Self::Binary(None) => "not text in UTF-8, or in UTF-16 with a byte order mark",
        };
        name.into()
    }
}

/// A zero byte alone does not tell: exports of fixed-width fields pad their texts with it.
fn is_binary(start: &[u8]) -> bool {
    let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let is_broken = str::from_utf8(start).is_err_and(|error| error.error_len().is_some());
    first_line.contains(&0) || (is_broken && start.contains(&0))
}
