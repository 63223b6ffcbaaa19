//! The checksum that a safetensors file keeps in its own metadata.
//!
//! It is the CRC-32 of the whole file, header included, with its own eight digits taken as zeros.

use std::collections::HashMap;
use std::io::{self, Read};

use crc32fast::Hasher;

pub(crate) const KEY: &str = "wgrad_checksum";
/// Stands in the header until the sum is known.
pub(crate) const BLANK: &str = "crc32:00000000";
const PREFIX: &str = "crc32:";
const READ_BYTES: usize = 1 << 16;

pub(crate) fn text(sum: Hasher) -> String {
    format!("{PREFIX}{:08x}", sum.finalize())
}

/// Where `header` has the checksum's entry with this `value`: the position of the value.
pub(crate) fn position(header: &[u8], value: &str) -> Option<usize> {
    let before = format!("\"{KEY}\":\"");
    let entry = format!("{before}{value}\"");
    let start = header.windows(entry.len()).position(|window| window == entry.as_bytes())?;
    Some(start + before.len())
}

/// The checksum that `metadata` claims, if it has one.
pub(crate) fn claimed(metadata: &HashMap<String, String>) -> Option<&str> {
    // Damage to its key must not pass for a file that never had one.
    let is_damaged_key = |key: &str| {
        key.len() == KEY.len() && key.bytes().zip(KEY.bytes()).filter(|(a, b)| a != b).count() == 1
    };
    let under_damaged_key =
        || metadata.iter().find(|(key, _)| is_damaged_key(key)).map(|(_, value)| value);
    metadata.get(KEY).or_else(under_damaged_key).map(String::as_str)
}

/// Whether `claimed` is the checksum of a file of this `header`, with its length, and this `data`.
pub(crate) fn matches(claimed: &str, header: &[u8], mut data: impl Read) -> io::Result<bool> {
    let Some(start) = position(header, claimed) else { return Ok(false) };
    let mut sum = Hasher::new();
    sum.update(&header[..start]);
    sum.update(BLANK.as_bytes());
    sum.update(&header[start + claimed.len()..]);
    let mut buffer = vec![0; READ_BYTES];
    loop {
        match data.read(&mut buffer) {
            Ok(0) => return Ok(text(sum) == claimed),
            Ok(count) => sum.update(&buffer[..count]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
