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
use crate::readers::memory::expect_room;
use crate::readers::threads::{in_parallel, shared_out};
use crate::readers::{quoted, signature};

/// The least text for a thread: in all, and for each of the columns that it must set up.
const PART_BYTES: u64 = 256 << 10;
const PART_BYTES_PER_COLUMN: u64 = 1 << 10;
/// Room is made for this many cells at a time, so that running out of it is an error.
const BLOCK_CELLS: usize = 1 << 16;
/// What a block takes besides, in a column that meets its first word or number there.
const BYTES_PER_CELL: usize = 16;

/// What becomes of a row with no cell that holds anything.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum BlankRows {
    Skipped,
    /// It has missing cells, so that the rows below it keep their places. It needs a separator,
    /// unless the table has one column.
    Kept,
}

/// Columns with no names yet.
pub(super) struct Cells {
    pub columns: Vec<Column>,
    pub rows: usize,
    /// How many of the rows are blank, and how many of those come last.
    pub blank_rows: usize,
    pub blank_last: usize,
    lines: u64,
}

impl Cells {
    /// Reads `text`, which is the file at `path`.
    pub fn read(
        path: &Path,
        text: Stream,
        dialect: &Dialect,
        blank: BlankRows,
    ) -> Result<Self, String> {
        // A part fails if it ends within a quoted cell, is UTF-16, or has a fault. One pass tells which.
        match text.plain_size().and_then(|size| Self::in_parts(path, size, dialect, blank)) {
            Some(cells) => Ok(cells),
            None => Self::parse(signature::text(text), dialect, dialect.data_after, blank),
        }
    }

    fn in_parts(path: &Path, size: u64, dialect: &Dialect, blank: BlankRows) -> Option<Self> {
        let least = PART_BYTES.max(dialect.width as u64 * PART_BYTES_PER_COLUMN);
        let count = Some((size / least).min(cores() as u64)).filter(|&count| count > 1)?;
        let share = size / count;
        let mut starts = vec![0];
        for near in (1..count).map(|part| part * share) {
            let skipped = section(path, near, share)?.skip_until(b'\n').ok()? as u64;
            starts.push((skipped < share).then_some(near + skipped)?);
        }
        starts.push(size);
        let parse = |&[start, end]: &[u64; 2]| {
            let data_after = if start == 0 { dialect.data_after } else { 0 };
            let part =
                Self::parse(section(path, start, end - start)?, dialect, data_after, blank).ok()?;
            (part.lines >= data_after).then_some(part)
        };
        in_parallel(starts.array_windows(), parse)
            .into_iter()
            .reduce(|all, part| all?.followed_by(part?))?
    }

    fn followed_by(mut self, next: Self) -> Option<Self> {
        let rows = Some(self.rows + next.rows).filter(|&rows| rows <= MAX_ELEMENTS)?;
        let cells = next.rows * next.columns.len();
        make_room(&mut self.columns, next.rows).ok()?;
        let is_all_blank = next.blank_last == next.rows;
        let blank_last = next.blank_last + if is_all_blank { self.blank_last } else { 0 };
        let blank_rows = self.blank_rows + next.blank_rows;
        shared_out(self.columns.iter_mut().zip(next.columns), cells, |(column, mut more)| {
            more.move_down(self.lines);
            column.append(self.rows, more);
        });
        Some(Self {
            columns: self.columns,
            rows,
            blank_rows,
            blank_last,
            lines: self.lines + next.lines,
        })
    }

    /// The rows of `text` below line `data_after`.
    fn parse(
        text: impl Read,
        dialect: &Dialect,
        data_after: u64,
        blank: BlankRows,
    ) -> Result<Self, String> {
        let Dialect { separator, width, least_width, .. } = *dialect;
        let mut columns: Vec<_> = (0..width).map(|_| Column::default()).collect();
        let mut reader = Rows::new(text, separator);
        let mut rows = 0;
        let mut last_line = data_after;
        let mut blank_rows = 0;
        let mut room = 0;
        // The CSV reader passes over empty lines, so only their numbers tell of them.
        let blanks = |bare_rows: usize, lines: u64| match blank {
            BlankRows::Skipped => 0,
            BlankRows::Kept if width == 1 => lines as usize,
            BlankRows::Kept => bare_rows,
        };
        while let Some(Row { cells, line, bare_above }) = reader.next_row()? {
            if line <= data_after {
                continue;
            }
            if blank == BlankRows::Kept {
                let own_lines = 1 + cells[0].matches('\n').count() as u64;
                let above = blanks(bare_above, line.saturating_sub(last_line + own_lines));
                rows += above;
                blank_rows += above;
                last_line = line;
            }
            if rows >= room {
                let more = BLOCK_CELLS.div_ceil(width);
                make_room(&mut columns, more)?;
                room = rows + more;
            }
            let has_extra = cells.iter().skip(width).any(|cell| !trimmed(cell).is_empty());
            if cells.len() < least_width || has_extra {
                let count = cells.len();
                let start = quoted(cells[0]);
                return Err(format!(
                    "line {line}: the row that starts with {start} has {count} cells, but the table has {width} columns"
                ));
            }
            if rows >= MAX_ELEMENTS {
                return Err(format!("line {line}: a table may have {MAX_ELEMENTS} rows"));
            }
            columns.iter_mut().zip(cells).for_each(|(column, cell)| column.push(rows, line, cell));
            rows += 1;
        }
        columns.iter_mut().for_each(Column::finish);
        let lines = reader.line_ends();
        let blank_last = blanks(reader.bare_rows, lines.saturating_sub(last_line));
        let rows = rows + blank_last;
        let blank_rows = blank_rows + blank_last;
        Ok(Self { columns, rows, blank_rows, blank_last, lines })
    }
}

/// Makes room for `more` rows in `columns`, and sees that there is some for what goes with them.
pub(super) fn make_room(columns: &mut [Column], more: usize) -> Result<(), String> {
    if columns.iter().all(Column::is_empty) {
        return Ok(());
    }
    let mut bytes = BLOCK_CELLS * BYTES_PER_CELL;
    for column in columns {
        bytes += column.make_room(more)?;
    }
    expect_room(bytes)
}

fn section(path: &Path, start: u64, size: u64) -> Option<impl BufRead> {
    let mut file = File::open(path).ok()?;
    file.seek(SeekFrom::Start(start)).ok()?;
    Some(BufReader::new(file.take(size)))
}
