//! Tables in delimited text.

mod categories;
mod cell;
mod cells;
mod column;
mod date;
mod dialect;
mod encoding;
mod feature;
mod identifiers;
mod labelled;
mod rows;

use std::collections::HashMap;
use std::path::Path;

use wgrad_core::{Error, Result};

use super::memory::{BYTES_PER_EXAMPLE, expect_room};
use super::{listed, quoted, signature};
use crate::array::{Values, element_count, with_room};
use crate::{Array, files};
use cell::{Mark, name_key, normalized};
use cells::{BlankRows, Cells};
use column::Column;
use dialect::Dialect;
pub(super) use encoding::Encoding;
pub(super) use labelled::Labelled;

/// The cells of one file.
pub(super) struct Table {
    columns: Vec<Column>,
    rows: usize,
    /// How many of the rows are blank, and how many more were below the last.
    blank_rows: usize,
    blank_last: usize,
    has_header: bool,
    /// The lines above the table.
    skipped: Vec<u64>,
    /// The columns that have each [`name_key`].
    by_key: HashMap<String, Vec<usize>>,
    /// For each column, why its numbers are ambiguous. It matters only if the column is used.
    doubts: Vec<Result<(), String>>,
}

impl Table {
    /// `has_header` overrides the guess. A first row with one of `known_names` is a header.
    pub fn read(path: &Path, has_header: Option<bool>, known_names: &[&str]) -> Result<Self> {
        Self::read_with(path, has_header, known_names, BlankRows::Skipped)
    }

    /// [`Self::read`], where a blank row counts if any other row follows it.
    pub fn read_all_rows(
        path: &Path,
        has_header: Option<bool>,
        known_names: &[&str],
    ) -> Result<Self> {
        Self::read_with(path, has_header, known_names, BlankRows::Kept)
    }

    fn read_with(
        path: &Path,
        has_header: Option<bool>,
        known_names: &[&str],
        blank: BlankRows,
    ) -> Result<Self> {
        signature::expect_delimited(path)?;
        let start = files::open(path)?;
        let text = files::open(path)?;
        Dialect::of(signature::text(start), has_header, known_names)
            .and_then(|dialect| Self::of(Cells::read(path, text, &dialect, blank)?, dialect))
            .map_err(|problem| Error::file(path, problem))
    }

    fn of(cells: Cells, dialect: Dialect) -> Result<Self, String> {
        let Cells { mut columns, rows, blank_rows, blank_last, .. } = cells;
        let rows = rows - blank_last;
        let blank_rows = blank_rows - blank_last;
        let Dialect { separator, header, .. } = &dialect;
        let name = |at: usize| match header {
            Some(names) => names.get(at).map(|name| normalized(name).into()).unwrap_or_default(),
            None => (at + 1).to_string(),
        };
        columns.iter_mut().enumerate().for_each(|(at, column)| column.name = name(at));
        if rows == 0 {
            return Err("it has no rows of data".into());
        }
        let shows = |mark| columns.iter().any(|column| column.shows(mark));
        let are_decimal = match (shows(Mark::Point), shows(Mark::Comma)) {
            (true, true) => [None, None],
            // Semicolons are what spreadsheets write where the comma is the decimal mark.
            (false, false) if *separator == b';' => [None, Some(true)],
            (false, false) => [Some(true), None],
            (point, comma) => [Some(point), Some(comma)],
        };
        let doubts = columns.iter_mut().map(|column| column.settle(are_decimal)).collect();
        let mut by_key: HashMap<_, Vec<_>> = HashMap::new();
        for (at, column) in columns.iter().enumerate() {
            by_key.entry(name_key(&column.name)).or_default().push(at);
        }
        let has_header = header.is_some();
        let skipped = dialect.skipped;
        Ok(Self { columns, rows, blank_rows, blank_last, has_header, skipped, by_key, doubts })
    }

    /// Says what was passed over, and what became of blank rows.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(last) = self.skipped.last() {
            notes.push(format!("the text down to line {last} is above the table, and is left out"));
        }
        if self.blank_rows > 0 {
            notes.push(format!("blank rows count as rows of missing cells: {}", self.blank_rows));
        }
        if self.blank_last > 0 {
            notes.push(format!("blank rows at the end are left out: {}", self.blank_last));
        }
        notes
    }

    /// An error unless there is memory for what is worked out for each row and each word.
    fn expect_room(&mut self) -> Result<(), String> {
        let mut bytes = BYTES_PER_EXAMPLE * self.rows;
        for column in &mut self.columns {
            bytes += 2 * column.make_room(0)?;
        }
        expect_room(bytes)
    }

    /// The number of columns, without those that separators at the ends of the rows made.
    fn width(&self) -> usize {
        let is_real =
            |column: &Column| !column.is_empty() || (self.has_header && !column.name.is_empty());
        self.columns.iter().rposition(is_real).map_or(0, |last| last + 1)
    }

    /// The column of this name: as it is written, or else in any letter case and spacing.
    fn named(&self, name: &str) -> Result<usize, String> {
        let alike = self.by_key.get(&name_key(name)).map_or(&[][..], Vec::as_slice);
        let exact: Vec<_> =
            alike.iter().copied().filter(|&at| self.columns[at].name == name).collect();
        match (&exact[..], alike) {
            ([at], _) | (_, [at]) => Ok(*at),
            (_, []) if self.has_header => {
                let names = listed(self.columns[..self.width()].iter().map(|column| &column.name));
                Err(format!("it has no column {}: its columns are {names}", quoted(name)))
            }
            (_, []) => Err(format!(
                "it has no column {}: there is no header, so give a number from 1 to {}",
                quoted(name),
                self.width()
            )),
            _ => Err(format!("its header has {} columns named {}", alike.len(), quoted(name))),
        }
    }

    /// The column that a user means by a name, or by a number from 1.
    fn chosen(&self, name: &str) -> Result<usize, String> {
        let number = name.trim().parse().ok().filter(|number| (1..=self.width()).contains(number));
        self.named(name).or_else(|problem| number.map(|number: usize| number - 1).ok_or(problem))
    }

    /// The column at `at`, unless its numbers are ambiguous.
    fn column(&self, at: usize) -> Result<&Column, String> {
        self.doubts[at].clone().map(|()| &self.columns[at])
    }

    /// The table as `[rows, size]` numbers, without a column of labels.
    pub fn matrix(&self, size: usize, label_last: bool) -> Result<Array, String> {
        let width = self.width();
        let named = ["label", "target", "class", "y"].iter().find_map(|name| self.named(name).ok());
        let label = named.or(label_last.then_some(size)).filter(|_| width == size + 1);
        if width != size && label.is_none() {
            return Err(format!(
                "it has {width} columns, but the model takes {size} numbers, and one more only if it is named label"
            ));
        }
        let count = element_count(&[self.rows, size])?;
        let mut values = with_room(count)?;
        values.resize(count, 0.0);
        for (place, at) in (0..width).filter(|&at| Some(at) != label).enumerate() {
            let column = self.column(at)?;
            column.expect_numbers()?;
            for row in 0..self.rows {
                values[row * size + place] = column.number(row).ok_or_else(|| {
                    format!("row {}: column {} has no value", row + 1, quoted(&column.name))
                })?;
            }
        }
        Ok(Array { shape: vec![self.rows, size], values: Values::F64(values) })
    }
}
