//! Reading a table's rows into columns, on all cores if the file is large.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use wgrad_core::internal::MAX_ELEMENTS;

use super::cell::trimmed;
use super::column::Column;
use super::dialect::Dialect;
use super::rows::{Row, Rows};
use crate::files::Stream;
use crate::loader::cores;
use crate::readers::quoted;
use crate::readers::threads::{in_parallel, shared_out};

/// The least text for a thread: in all, and for each of the columns that it must set up.
const PART_BYTES: u64 = 256 << 10;
const PART_BYTES_PER_COLUMN: u64 = 1 << 10;

/// Columns with no names yet.
pub(super) struct Cells {
    pub columns: Vec<Column>,
    pub rows: usize,
    lines: u64,
}

impl Cells {
    /// Reads `text`, which is the file at `path`.
    pub fn read(path: &Path, text: Stream, dialect: &Dialect) -> Result<Self, String> {
        // A part fails if it ends within a quoted cell, or has a fault. One pass tells which.
        let in_parts = text.plain_size().and_then(|size| Self::in_parts(path, size, dialect));
        in_parts.map_or_else(|| Self::parse(text, dialect, dialect.data_after), Ok)
    }

    fn in_parts(path: &Path, size: u64, dialect: &Dialect) -> Option<Self> {
        let least = PART_BYTES.max(dialect.width as u64 * PART_BYTES_PER_COLUMN);
        let count = Some((size / least).min(cores() as u64)).filter(|&count| count > 1)?;
        let (share, mut starts) = (size / count, vec![0]);
        for near in (1..count).map(|part| part * share) {
            let skipped = section(path, near, share)?.skip_until(b'\n').ok()? as u64;
            starts.push((skipped < share).then_some(near + skipped)?);
        }
        starts.push(size);
        let parse = |&[start, end]: &[u64; 2]| {
            let data_after = if start == 0 { dialect.data_after } else { 0 };
            let part = Self::parse(section(path, start, end - start)?, dialect, data_after).ok()?;
            (part.lines >= data_after).then_some(part)
        };
        in_parallel(starts.array_windows(), parse)
            .into_iter()
            .reduce(|all, part| all?.followed_by(part?))?
    }

    fn followed_by(mut self, next: Self) -> Option<Self> {
        let rows = Some(self.rows + next.rows).filter(|&rows| rows <= MAX_ELEMENTS)?;
        let cells = next.rows * next.columns.len();
        shared_out(self.columns.iter_mut().zip(next.columns), cells, |(column, mut more)| {
            more.move_down(self.lines);
            column.append(self.rows, more);
        });
        Some(Self { columns: self.columns, rows, lines: self.lines + next.lines })
    }

    /// The rows of `text` below line `data_after`.
    fn parse(text: impl Read, dialect: &Dialect, data_after: u64) -> Result<Self, String> {
        let Dialect { separator, width, least_width, .. } = *dialect;
        let mut columns: Vec<_> = (0..width).map(|_| Column::default()).collect();
        let (mut reader, mut rows) = (Rows::new(text, separator), 0);
        while let Some(Row { cells, line }) = reader.next_row()? {
            if line <= data_after {
                continue;
            }
            let has_extra = cells.iter().skip(width).any(|cell| !trimmed(cell).is_empty());
            if cells.len() < least_width || has_extra {
                let (count, start) = (cells.len(), quoted(cells[0]));
                return Err(format!(
                    "line {line}: the row that starts with {start} has {count} cells, but the table has {width} columns"
                ));
            }
            if rows == MAX_ELEMENTS {
                return Err(format!("line {line}: a table may have {MAX_ELEMENTS} rows"));
            }
            columns.iter_mut().zip(cells).for_each(|(column, cell)| column.push(rows, line, cell));
            rows += 1;
        }
        columns.iter_mut().for_each(Column::finish);
        Ok(Self { columns, rows, lines: reader.line_ends() })
    }
}

fn section(path: &Path, start: u64, size: u64) -> Option<impl BufRead> {
    let mut file = File::open(path).ok()?;
    file.seek(SeekFrom::Start(start)).ok()?;
    Some(BufReader::new(file.take(size)))
}
