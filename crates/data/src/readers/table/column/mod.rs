//! The cells of one column, kept as numbers.

mod amounts;
mod dates;
mod marks;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use self::marks::MarkUse;
use super::cell::{self, Mark, Parsed, Spelling};
use super::date::Order;
use crate::array::reserve;
use crate::readers::quoted;
use crate::readers::target::MAX_EXACT;

const MOST_SPELLINGS: usize = 1000;
/// What the tables of words take for each, as they grow or are joined.
const BYTES_PER_WORD: usize = 128;
const NO_WORD: u32 = u32::MAX;
/// A word in a column with this many times more different numbers is a mistake, not a category.
const NUMBERS_PER_STRAY_WORD: usize = 20;
/// So are words in at most one of this many cells.
const CELLS_PER_STRAY_WORD: usize = 10;

#[derive(Clone, Copy)]
pub(super) enum Cell {
    Missing,
    Number(f64),
    /// A position among the column's words.
    Word(u32),
}

/// A cell to point to in a message.
#[derive(Clone)]
struct Witness {
    line: u64,
    text: String,
}

impl Witness {
    fn keep(first: &mut Option<Self>, line: u64, text: &str) {
        first.get_or_insert_with(|| Self { line, text: quoted(cell::trimmed(text)) });
    }
}

/// The vectors of cells end at their last value, so a column pays only for the kind that it holds.
#[derive(Default)]
pub(super) struct Column {
    /// Its header cell, or its number from 1.
    pub name: String,
    /// Wider than the inputs, so that long codes stay apart.
    numbers: Vec<f64>,
    /// The bytes that each number is written with, which tell `7` from `07` and `7.0`.
    lengths: Vec<u8>,
    codes: Vec<u32>,
    /// The code of each word, while the column is read.
    known: HashMap<Box<str>, u32>,
    /// The word of each code, afterwards.
    words: Vec<Box<str>>,
    marks: [MarkUse; 2],
    /// The line on which each word first stands.
    word_lines: Vec<u64>,
    /// For each further file whose rows it has, the code of its first new word, and its name.
    pub later_files: Vec<(usize, String)>,
    /// The sign that all its words have, if they are amounts. `numbers` then holds those too.
    pub unit: Option<char>,
    /// How its dates are written, once they are read. `numbers` then holds their seconds.
    pub dates: Option<Order>,
    /// Why its amounts cannot be numbers.
    unit_fault: Option<String>,
    first_long_code: Option<Witness>,
    /// How the first few numbers such as `007` are written, by their bits.
    spellings: HashMap<u64, String>,
}

fn set<T: Copy>(values: &mut Vec<T>, row: usize, value: T, none: T) {
    if values.len() < row {
        values.resize(row, none);
    }
    values.push(value);
}

impl Column {
    pub fn push(&mut self, row: usize, line: u64, text: &str) {
        // Once a column has shown its decimal point, a plain number has nothing more to tell.
        if self.marks[Mark::Point as usize].as_decimal.is_some()
            && let Some(value) = cell::plain_value(text)
        {
            return self.set_number(row, value, text);
        }
        if let Some(value) = cell::short_whole(text) {
            return self.set_number(row, value, text);
        }
        match cell::parse(text) {
            Parsed::Missing => {}
            Parsed::Number(value, spelling) => self.push_number(row, line, text, value, spelling),
            Parsed::Word(word) => {
                let next = self.known.len() as u32;
                let code = self.known.get(&*word).copied();
                let code = code.unwrap_or_else(|| *self.known.entry(word.into()).or_insert(next));
                self.word_lines.resize(self.known.len(), line);
                set(&mut self.codes, row, code, NO_WORD);
            }
        }
    }

    #[inline(always)]
    fn set_number(&mut self, row: usize, value: f64, text: &str) {
        set(&mut self.numbers, row, value, f64::NAN);
        set(&mut self.lengths, row, text.len() as u8, 0);
    }

    /// Makes room for `more` rows of the kinds that it has, and tells the bytes that its words may take.
    pub fn make_room(&mut self, more: usize) -> Result<usize, String> {
        fn grow<T>(cells: &mut Vec<T>, more: usize) -> Result<(), String> {
            if cells.is_empty() { Ok(()) } else { reserve(cells, more) }
        }
        grow(&mut self.numbers, more)?;
        grow(&mut self.lengths, more)?;
        grow(&mut self.codes, more)?;
        self.marks.iter_mut().try_for_each(|mark| grow(&mut mark.doubtful_rows, more))?;
        Ok(self.known.len().max(self.words.len()) * BYTES_PER_WORD)
    }

    fn push_number(&mut self, row: usize, line: u64, text: &str, value: f64, spelling: Spelling) {
        if matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..])
            && self.spellings.len() < MOST_SPELLINGS
        {
            self.spellings.entry(value.to_bits()).or_insert_with(|| cell::trimmed(text).into());
        }
        if value.abs() >= MAX_EXACT && !text.contains(['e', 'E']) {
            Witness::keep(&mut self.first_long_code, line, text);
        }
        self.set_number(row, value, cell::trimmed(text));
        match spelling {
            Spelling::Plain => {}
            Spelling::Shows(mark) => {
                Witness::keep(&mut self.marks[mark as usize].as_decimal, line, text);
            }
            Spelling::Doubtful(mark) => {
                let mark = &mut self.marks[mark as usize];
                if mark.as_decimal.is_none() {
                    Witness::keep(&mut mark.first_doubtful, line, text);
                    mark.doubtful_rows.push(row as u32);
                }
            }
        }
    }

    /// Ends the reading.
    pub fn finish(&mut self) {
        self.words = vec![Box::default(); self.known.len()];
        for (word, code) in std::mem::take(&mut self.known) {
            self.words[code as usize] = word;
        }
    }

    /// Counts its lines from further down in a file.
    pub fn move_down(&mut self, lines: u64) {
        let marks = self.marks.iter_mut().flat_map(|m| [&mut m.as_decimal, &mut m.first_doubtful]);
        for witness in marks.chain([&mut self.first_long_code]).flatten() {
            witness.line += lines;
        }
        self.word_lines.iter_mut().for_each(|line| *line += lines);
    }

    /// Adds the cells of `other` below the first `rows`.
    pub fn append(&mut self, rows: usize, other: Self) {
        for (own, more) in self.marks.iter_mut().zip(other.marks) {
            own.as_decimal = own.as_decimal.take().or(more.as_decimal);
            own.first_doubtful = own.first_doubtful.take().or(more.first_doubtful);
            own.doubtful_rows.extend(more.doubtful_rows.iter().map(|row| row + rows as u32));
        }
        self.first_long_code = self.first_long_code.take().or(other.first_long_code);
        for (bits, spelling) in other.spellings {
            self.spellings.entry(bits).or_insert(spelling);
        }
        // Among other words, amounts are only words.
        if !other.numbers.is_empty() && (other.unit.is_none() || other.unit == self.unit) {
            self.numbers.resize(rows, f64::NAN);
            self.numbers.extend(other.numbers);
            self.lengths.resize(rows, 0);
            self.lengths.extend(other.lengths);
        }
        if !other.codes.is_empty() {
            let known: HashMap<&str, u32> =
                self.words.iter().map(|word| &**word).zip(0..).collect();
            let mut new = Vec::new();
            let mut code = |(word, line): (Box<str>, u64)| {
                known.get(&*word).copied().unwrap_or_else(|| {
                    new.push(word);
                    self.word_lines.push(line);
                    (known.len() + new.len() - 1) as u32
                })
            };
            let codes: Vec<_> =
                other.words.into_iter().zip(other.word_lines).map(&mut code).collect();
            let recoded =
                other.codes.iter().map(|&own| *codes.get(own as usize).unwrap_or(&NO_WORD));
            self.codes.resize(rows, NO_WORD);
            self.codes.extend(recoded);
            self.words.extend(new);
        }
    }

    pub fn get(&self, row: usize) -> Cell {
        match (self.numbers.get(row), self.codes.get(row)) {
            (_, Some(&code)) if code != NO_WORD => Cell::Word(code),
            (Some(&value), _) if !value.is_nan() => Cell::Number(value),
            _ => Cell::Missing,
        }
    }

    pub fn number(&self, row: usize) -> Option<f64> {
        self.numbers.get(row).copied().filter(|value| !value.is_nan())
    }

    /// A number that is written in more than one way, if any is.
    pub fn respelt_number(&self) -> Option<f64> {
        let cells = self.numbers.iter().zip(&self.lengths).filter(|&(_, &length)| length > 0);
        // Labels are mostly single digits, which need no table.
        if cells.clone().all(|(_, &length)| length == 1) {
            return None;
        }
        let mut first = HashMap::new();
        let mut odd =
            cells.filter(|&(x, length)| *first.entry(x.to_bits()).or_insert(length) != length);
        odd.next().map(|(&value, _)| value)
    }

    /// The name of a class, with the leading zeros that the file has if it is a number.
    pub fn as_written(&self, name: String) -> String {
        let spelling = name.parse().ok().and_then(|x: f64| self.spellings.get(&x.to_bits()));
        spelling.cloned().unwrap_or(name)
    }

    /// An error, if its numbers are too long to serve as categories.
    pub fn expect_exact(&self) -> Result<(), String> {
        let Some(Witness { line, text }) = &self.first_long_code else { return Ok(()) };
        Err(format!(
            "line {line}: column {} has {text}, and codes of 16 digits or more may be confused: put a letter before each",
            quoted(&self.name)
        ))
    }

    /// The cell as a category. `7`, `07` and `7.0` are the same one.
    pub fn text(&self, row: usize) -> Option<Cow<'_, str>> {
        match self.get(row) {
            Cell::Missing => None,
            Cell::Number(value) => Some(value.to_string().into()),
            Cell::Word(code) => Some(Cow::Borrowed(&self.words[code as usize])),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.numbers.is_empty() && self.codes.is_empty()
    }

    /// Whether it has words that are neither amounts nor dates.
    pub fn has_words(&self) -> bool {
        !self.words.is_empty() && self.unit.is_none() && self.dates.is_none()
    }

    /// Its different words, amounts or dates, by their codes.
    pub fn words(&self) -> &[Box<str>] {
        &self.words
    }

    /// Where the word with this `code` first stands.
    fn line_of(&self, code: usize) -> String {
        match self.later_files.iter().rfind(|(first, _)| *first <= code) {
            Some((_, file)) => format!("line {} of {file}", self.word_lines[code]),
            None => format!("line {}", self.word_lines[code]),
        }
    }

    /// The line and the text of its first word, unless it has none or they are amounts.
    fn first_word(&self) -> Result<Option<(String, String)>, String> {
        self.unit_fault.clone().map_or(Ok(()), Err)?;
        Ok(self.has_words().then(|| (self.line_of(0), quoted(&self.words[0]))))
    }

    /// An error that points to the first word, if there is one.
    pub fn expect_numbers(&self) -> Result<(), String> {
        let Some((line, text)) = self.first_word()? else { return Ok(()) };
        Err(format!("{line}: column {} needs numbers, but has {text}", quoted(&self.name)))
    }

    /// An error, if this is a column of numbers but for a few words.
    pub fn expect_one_kind(&self) -> Result<(), String> {
        let Some((line, text)) = self.first_word()? else { return Ok(()) };
        let numbers = self.numbers.iter().filter(|value| !value.is_nan());
        let distinct: HashSet<_> = numbers.clone().map(|value| value.to_bits()).collect();
        let words = self.codes.iter().filter(|&&code| code != NO_WORD).count();
        let numbers = numbers.count();
        if numbers > 0 && self.words.iter().all(|word| is_ledger_negative(word)) {
            return Err(format!(
                "{line}: column {} has {text} among numbers: write a negative one with its minus sign first, or mark the column as categorical",
                quoted(&self.name)
            ));
        }
        let are_rare =
            numbers > words && words <= ((numbers + words) / CELLS_PER_STRAY_WORD).max(1);
        if are_rare || distinct.len() > NUMBERS_PER_STRAY_WORD * self.words.len() {
            return Err(format!(
                "{line}: column {} has {text} among numbers: mend or empty that cell, or mark the column as categorical",
                quoted(&self.name)
            ));
        }
        Ok(())
    }
}

/// Whether `word` is like `(1.5)` or `1.5-`, which in a ledger are negative.
fn is_ledger_negative(word: &str) -> bool {
    let bracketed = word.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let digits = bracketed.or(word.strip_suffix('-')).unwrap_or_default();
    digits.replace([',', '.'], "").parse::<u64>().is_ok()
}
