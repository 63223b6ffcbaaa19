//! Text as rows of cells, each with its line.

use std::io::{self, Read};

use csv::StringRecord;

use super::cell::trimmed;
use crate::readers::quoted;

/// Put after the text, it is a blank row, unless an open quote takes it into a cell.
const END: &str = "\n\x1a\n";

/// Text whose lines all end in `\n`, so that the CSV reader counts them rightly.
struct UnixLines<R> {
    text: R,
    is_after_return: bool,
}

impl<R: Read> Read for UnixLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.text.read(buffer)?;
            if count == 0 || !(self.is_after_return || buffer[..count].contains(&b'\r')) {
                return Ok(count);
            }
            let mut kept = 0;
            for at in 0..count {
                let byte = buffer[at];
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from(!(self.is_after_return && byte == b'\n'));
                self.is_after_return = byte == b'\r';
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}

/// The rows of a text that are not blank.
pub(super) struct Rows<R> {
    reader: csv::Reader<io::Chain<UnixLines<R>, &'static [u8]>>,
    record: StringRecord,
    separator: u8,
    /// The rows of nothing but separators since the last row that was given.
    pub bare_rows: usize,
}

/// The cells of a row, and the line that it ends on.
pub(super) struct Row<T> {
    pub cells: Vec<T>,
    pub line: u64,
    /// The rows of nothing but separators between it and the one before.
    pub bare_above: usize,
}

impl<R: Read> Rows<R> {
    pub fn new(text: R, separator: u8) -> Self {
        let text = UnixLines { text, is_after_return: false }.chain(END.as_bytes());
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(separator).has_headers(false).flexible(true);
        Self {
            reader: builder.from_reader(text),
            record: StringRecord::new(),
            separator,
            bare_rows: 0,
        }
    }

    /// The line ends of the text, once all of it is read.
    pub fn line_ends(&self) -> u64 {
        self.reader.position().line() - 1 - END.matches('\n').count() as u64
    }

    pub fn next_row(&mut self) -> Result<Option<Row<&str>>, String> {
        loop {
            let read = self.reader.read_record(&mut self.record);
            let line = self.reader.position().line() - 1;
            match read.map_err(csv::Error::into_kind) {
                Ok(false) => return Ok(None),
                Ok(true) if self.record.iter().all(|cell| trimmed(cell).is_empty()) => {
                    self.bare_rows += usize::from(self.record.len() > 1 && self.separator != b' ');
                    continue;
                }
                Ok(true) => {}
                Err(csv::ErrorKind::Io(error)) => return Err(crate::files::describe(error)),
                Err(_) => {
                    return Err(format!("line {line}: it is not UTF-8 text: save it as that"));
                }
            }
            if let Some(open) = self.record.iter().next_back().filter(|cell| cell.ends_with(END)) {
                let first = line + 1 - open.matches('\n').count() as u64;
                return Err(format!(
                    "line {first}: the quote before {} is not closed",
                    quoted(open)
                ));
            }
            // Spaces align columns, so a run of them is one separator.
            let is_cell = |cell: &&str| self.separator != b' ' || !cell.is_empty();
            let mut cells = Vec::with_capacity(self.record.len());
            cells.extend(self.record.iter().filter(is_cell));
            return Ok(Some(Row { cells, line, bare_above: std::mem::take(&mut self.bare_rows) }));
        }
    }
}
