//! The cells of one column, kept as numbers.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::cell::{self, Mark, Parsed, Spelling};
use crate::readers::quoted;

/// From here on, f64 cannot tell whole numbers apart.
const MAX_EXACT: f64 = (1u64 << 53) as f64;
const MOST_SPELLINGS: usize = 1000;
const NO_WORD: u32 = u32::MAX;
/// A word in a column with this many times more different numbers is a mistake, not a category.
const NUMBERS_PER_STRAY_WORD: usize = 20;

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
    fn new(line: u64, text: &str) -> Self {
        Self { line, text: quoted(cell::trimmed(text)) }
    }

    fn keep(first: &mut Option<Self>, line: u64, text: &str) {
        first.get_or_insert_with(|| Self::new(line, text));
    }
}

/// What a column's numbers say of one mark.
#[derive(Default)]
struct MarkUse {
    as_decimal: Option<Witness>,
    first_doubtful: Option<Witness>,
    doubtful_rows: Vec<u32>,
}

/// Both vectors end at their last value, so a column pays only for the kind that it holds.
#[derive(Default)]
pub(super) struct Column {
    /// Its header cell, or its number from 1.
    pub name: String,
    /// Wider than the inputs, so that long codes stay apart.
    numbers: Vec<f64>,
    codes: Vec<u32>,
    /// The code of each word, while the column is read.
    known: HashMap<Box<str>, u32>,
    /// The word of each code, afterwards.
    words: Vec<Box<str>>,
    first_word: Option<Witness>,
    marks: [MarkUse; 2],
    /// The first cell in each currency.
    currencies: BTreeMap<char, Witness>,
    /// How the first few numbers such as `007` or `5%` are written, by their bits.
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
            return set(&mut self.numbers, row, value, f64::NAN);
        }
        match cell::parse(text) {
            Parsed::Missing => {}
            Parsed::Number(value, spelling) => self.push_number(row, line, text, value, spelling),
            Parsed::Money(value, spelling, sign) => {
                self.currencies.entry(sign).or_insert_with(|| Witness::new(line, text));
                self.push_number(row, line, text, value, spelling);
            }
            Parsed::Word(word) => {
                Witness::keep(&mut self.first_word, line, text);
                let next = self.known.len() as u32;
                let code = self.known.get(&*word).copied();
                let code = code.unwrap_or_else(|| *self.known.entry(word.into()).or_insert(next));
                set(&mut self.codes, row, code, NO_WORD);
            }
        }
    }

    fn push_number(&mut self, row: usize, line: u64, text: &str, value: f64, spelling: Spelling) {
        if matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..] | [.., b'%'])
            && self.spellings.len() < MOST_SPELLINGS
        {
            self.spellings.entry(value.to_bits()).or_insert_with(|| cell::trimmed(text).into());
        }
        set(&mut self.numbers, row, value, f64::NAN);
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

    /// Whether this is a column of numbers, one of which shows that `mark` is the decimal mark.
    pub fn shows(&self, mark: Mark) -> bool {
        self.words.is_empty() && self.marks[mark as usize].as_decimal.is_some()
    }

    /// Decides numbers such as `1,234`: by the others in the column, or else by `usual`, which
    /// tells for each mark whether it is the decimal one, if that is known.
    pub fn settle(&mut self, usual: [Option<bool>; 2]) -> Result<(), String> {
        let [point, comma] = std::mem::take(&mut self.marks);
        if !self.words.is_empty() {
            return Ok(());
        }
        if let [first, second, ..] = Vec::from_iter(self.currencies.values())[..] {
            return Err(format!(
                "line {}: column {} has {}, but {} on line {}: keep to one currency",
                second.line,
                quoted(&self.name),
                second.text,
                first.text,
                first.line
            ));
        }
        let are_decimal = match (&point.as_decimal, &comma.as_decimal) {
            (Some(point), Some(comma)) => {
                return Err(format!(
                    "line {}: column {} has a decimal comma in {}, but a point in {} on line {}",
                    comma.line,
                    quoted(&self.name),
                    comma.text,
                    point.text,
                    point.line
                ));
            }
            (None, None) => usual,
            (point, comma) => [Some(point.is_some()), Some(comma.is_some())],
        };
        for (mark, is_decimal) in [point, comma].into_iter().zip(are_decimal) {
            if let (Some(Witness { line, text }), None) = (mark.first_doubtful, is_decimal) {
                return Err(format!(
                    "line {line}: {text} in column {} could be a fraction or thousands: add a 0 to it, or drop the mark",
                    quoted(&self.name)
                ));
            }
            for row in mark.doubtful_rows.into_iter().filter(|_| is_decimal == Some(false)) {
                let value = &mut self.numbers[row as usize];
                *value = (*value * 1000.0).round();
            }
        }
        Ok(())
    }

    /// Counts its lines from further down in a file.
    pub fn move_down(&mut self, lines: u64) {
        let marks = self.marks.iter_mut().flat_map(|m| [&mut m.as_decimal, &mut m.first_doubtful]);
        let witnesses = marks.chain([&mut self.first_word]).flatten();
        witnesses.chain(self.currencies.values_mut()).for_each(|witness| witness.line += lines);
    }

    /// Adds the cells of `other` below the first `rows`.
    pub fn append(&mut self, rows: usize, other: Self) {
        for (own, more) in self.marks.iter_mut().zip(other.marks) {
            own.as_decimal = own.as_decimal.take().or(more.as_decimal);
            own.first_doubtful = own.first_doubtful.take().or(more.first_doubtful);
            own.doubtful_rows.extend(more.doubtful_rows.iter().map(|row| row + rows as u32));
        }
        for (sign, witness) in other.currencies {
            self.currencies.entry(sign).or_insert(witness);
        }
        for (bits, spelling) in other.spellings {
            self.spellings.entry(bits).or_insert(spelling);
        }
        if !other.numbers.is_empty() {
            self.numbers.resize(rows, f64::NAN);
            self.numbers.extend(other.numbers);
        }
        if !other.codes.is_empty() {
            let known: HashMap<&str, u32> =
                self.words.iter().map(|word| &**word).zip(0..).collect();
            let mut new = Vec::new();
            let mut code = |word: Box<str>| {
                known.get(&*word).copied().unwrap_or_else(|| {
                    new.push(word);
                    (known.len() + new.len() - 1) as u32
                })
            };
            let codes: Vec<_> = other.words.into_iter().map(&mut code).collect();
            let recoded =
                other.codes.iter().map(|&own| *codes.get(own as usize).unwrap_or(&NO_WORD));
            self.codes.resize(rows, NO_WORD);
            self.codes.extend(recoded);
            self.words.extend(new);
            self.first_word = self.first_word.take().or(other.first_word);
        }
    }

    pub fn get(&self, row: usize) -> Cell {
        match (self.numbers.get(row), self.codes.get(row)) {
            (Some(&value), _) if !value.is_nan() => Cell::Number(value),
            (_, Some(&code)) if code != NO_WORD => Cell::Word(code),
            _ => Cell::Missing,
        }
    }

    pub fn exact_number(&self, row: usize) -> Option<f64> {
        self.numbers.get(row).copied().filter(|value| !value.is_nan())
    }

    pub fn number(&self, row: usize) -> Option<f32> {
        self.exact_number(row).map(|value| value as f32)
    }

    /// The name of a class, with the zeros or the percent sign that the file has if it is a number.
    pub fn as_written(&self, name: String) -> String {
        let spelling = name.parse().ok().and_then(|x: f64| self.spellings.get(&x.to_bits()));
        spelling.cloned().unwrap_or(name)
    }

    /// An error, if its numbers are too long to serve as categories.
    pub fn expect_exact(&self) -> Result<(), String> {
        if self.numbers.iter().any(|value| value.abs() >= MAX_EXACT) {
            return Err(format!(
                "column {} has codes of 16 digits or more, which may be confused: put a letter before each",
                quoted(&self.name)
            ));
        }
        Ok(())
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

    pub fn has_words(&self) -> bool {
        !self.words.is_empty()
    }

    /// An error that points to the first word, if there is one.
    pub fn expect_numbers(&self) -> Result<(), String> {
        let Some(Witness { line, text }) = &self.first_word else { return Ok(()) };
        Err(format!("line {line}: column {} needs numbers, but has {text}", quoted(&self.name)))
    }

    /// An error, if this is a column of numbers but for a few words.
    pub fn expect_one_kind(&self) -> Result<(), String> {
        let Some(Witness { line, text }) = &self.first_word else { return Ok(()) };
        let numbers = self.numbers.iter().filter(|value| !value.is_nan());
        let distinct: HashSet<_> = numbers.clone().map(|value| value.to_bits()).collect();
        let words = self.codes.iter().filter(|&&code| code != NO_WORD).count();
        let numbers = numbers.count();
        let are_rare = numbers > words && words <= ((numbers + words) / 10).max(1);
        if are_rare || distinct.len() > NUMBERS_PER_STRAY_WORD * self.words.len() {
            return Err(format!(
                "line {line}: column {} has {text} among numbers: mend or empty that cell, or mark the column as categorical",
                quoted(&self.name)
            ));
        }
        Ok(())
    }
}
