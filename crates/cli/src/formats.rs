//! Users' JSON on its way in, and their text on its way into CSV.

use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

/// Parses JSON, which an editor may have begun with a byte order mark.
pub fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    Ok(serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))?)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || parse_json(&std::fs::read(path)?);
    read().with_context(|| path.display().to_string())
}

/// `text`, such that a spreadsheet does not take it for a formula.
pub fn as_text(text: &str) -> String {
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r']);
    if is_formula && !is_number { format!("'{text}") } else { text.to_owned() }
}
