//! The text of a table, and saying what a file is that holds none.

use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use file_format::{FileFormat, Kind};
use wgrad_core::{Error, Result};

use crate::files::{self, describe};

const START_BYTES: u64 = 4096;

/// `bytes` as UTF-8, if a byte order mark says that they are UTF-16. Others pass as they are.
pub(super) fn text(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// An error that says what the file at `path` is, unless it may be delimited text.
pub(super) fn expect_delimited(path: &Path) -> Result<()> {
    let mut start = Vec::new();
    let read = text(files::open(path)?).take(START_BYTES).read_to_end(&mut start);
    read.map_err(|error| Error::file(path, describe(error)))?;
    let problem = if is_binary(&start) {
        binary(path, &start)
    } else if let Some(language) = language(&String::from_utf8_lossy(&start)) {
        format!("it is {language}, not a table of delimited text: save it as CSV")
    } else {
        return Ok(());
    };
    Err(Error::file(path, problem))
}

/// A zero byte alone does not tell: exports of fixed-width fields pad their texts with it.
fn is_binary(start: &[u8]) -> bool {
    let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let is_broken = str::from_utf8(start).is_err_and(|error| error.error_len().is_some());
    first_line.contains(&0) || (is_broken && start.contains(&0))
}

fn binary(path: &Path, start: &[u8]) -> String {
    // A workbook differs from other zip files in its directory, which is at the end.
    let format = match FileFormat::from_bytes(start) {
        FileFormat::Zip | FileFormat::CompoundFileBinary => {
            FileFormat::from_file(path).unwrap_or(FileFormat::Zip)
        }
        format => format,
    };
    let name = format.name();
    let convert = "save it as CSV, .npz or safetensors";
    match (format, format.kind()) {
        (FileFormat::TapeArchive, _) => "it is a tar archive: unpack it first".into(),
        (FileFormat::Zip, _) => {
            format!("it is a zip archive or a PyTorch pickle: unpack it, or {convert}")
        }
        (FileFormat::ArbitraryBinaryData, _) => {
            format!("it is not text in UTF-8, or in UTF-16 with a byte order mark: {convert}")
        }
        (_, Kind::Spreadsheet) => format!("it is a workbook ({name}): save its sheet as CSV"),
        (_, Kind::Archive | Kind::Compressed) => format!("it is packed ({name}): unpack it first"),
        _ => format!("its format is {name}, which is not read: {convert}"),
    }
}

/// The language of text that would split at its commas like a table, but is none.
fn language(start: &str) -> Option<&'static str> {
    let start = start.trim_start().to_lowercase();
    let line = start.lines().next().unwrap_or_default().trim_end();
    let opening: String = start.chars().filter(|c| !c.is_whitespace()).take(2).collect();
    // A header may bracket each of its names.
    let is_list = line.starts_with('[') && line.matches('[').count() == 1 && line.ends_with(']');
    if is_list || ["{\"", "{'", "[{", "[[", "[\""].contains(&opening.as_str()) {
        return Some("JSON or JSON Lines");
    }
    let is_markup = ["<!doctype", "<html", "<?xml"].iter().any(|tag| start.starts_with(tag));
    is_markup.then_some("HTML or XML")
}
