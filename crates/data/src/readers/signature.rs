//! The text of a table, and refusing a file that holds none.

use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use wgrad_core::{Error, Result};

use crate::FileKind;
use crate::files::{self, describe};

/// `bytes` as UTF-8, if a byte order mark says that they are UTF-16. Others pass as they are.
pub(super) fn text(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

fn kind_of(path: &Path) -> Result<FileKind> {
    let mut start = Vec::new();
    let read = text(files::open(path)?).take(FileKind::START_BYTES).read_to_end(&mut start);
    read.map_err(|error| Error::file(path, describe(error)))?;
    Ok(FileKind::of(&start))
}

fn refusal(path: &Path, kind: FileKind) -> Error {
    let advice = match kind {
        FileKind::Workbook => "save its sheet as CSV",
        FileKind::NumPy => "give it the extension .npy or .npz",
        _ => "save the data as CSV, .npz or safetensors",
    };
    Error::file(path, format!("it is {}", kind.explained(advice)))
}

/// An error that says what the file at `path` is, unless it may be delimited text.
pub(super) fn expect_delimited(path: &Path) -> Result<()> {
    match kind_of(path)? {
        FileKind::Text | FileKind::Empty => Ok(()),
        kind => Err(refusal(path, kind)),
    }
}

/// The error for a file of arrays that has a `problem`: what it really is, if it is misnamed.
pub(super) fn explain_arrays(path: &Path, problem: String) -> Error {
    use FileKind::{AnnexPointer, Hdf5, Markup, Pickle, PyTorch};
    match kind_of(path) {
        Ok(kind @ (AnnexPointer | Hdf5 | Markup | Pickle | PyTorch)) => refusal(path, kind),
        _ => Error::file(path, problem),
    }
}
