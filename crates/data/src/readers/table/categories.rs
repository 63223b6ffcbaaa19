//! The values of a text column, and the slips of typing that stand for them.

use std::collections::{HashMap, HashSet};

use super::column::{Cell, Column};
use crate::readers::quoted;

/// Of two codes that differ in case, one is a slip if the other is this much commoner.
const SLIP_RATIO: usize = 20;

const MOST_SHOWN_SLIPS: usize = 6;

/// In shorter texts, letter case may well mean something: `a` and `A`, or `Co` and `CO`.
const SHORTEST_WORD: usize = 3;

/// Whether `text` is long, and in lower case, in capitals, or with capitals that begin words.
/// Other patterns are codes, such as the genotype `AaBb`.
fn is_plain_word(text: &str) -> bool {
    let mut pairs = text.chars().zip(text.chars().skip(1));
    let has_inner_capital = pairs.any(|(a, b)| a.is_alphabetic() && b.is_uppercase());
    (text.chars().filter(|c| c.is_alphabetic()).count() >= SHORTEST_WORD
        || text.eq_ignore_ascii_case("no"))
        && !(has_inner_capital && text.chars().any(char::is_lowercase))
}

/// `text` without what a slip changes.
fn folded(text: &str) -> String {
    text.trim_end_matches('.').to_lowercase()
}

/// Whether `a` and `b` differ only in a final period after a letter or a digit.
fn differ_by_period(a: &str, b: &str) -> bool {
    let is_ended = |short: &str, long: &str| {
        long.strip_suffix('.') == Some(short) && short.ends_with(char::is_alphanumeric)
    };
    is_ended(a, b) || is_ended(b, a)
}

/// The texts in `rows` and how often each occurs, commonest first.
pub(super) fn spellings(column: &Column, rows: &[usize]) -> Vec<(String, usize)> {
    let mut of_words = vec![0; column.words().len()];
    let mut of_numbers: HashMap<u64, usize> = HashMap::new();
    for &row in rows {
        match column.get(row) {
            Cell::Word(code) => of_words[code as usize] += 1,
            Cell::Number(value) => *of_numbers.entry(value.to_bits()).or_default() += 1,
            Cell::Missing => {}
        }
    }
    let words = column.words().iter().zip(of_words).filter(|&(_, count)| count > 0);
    let mut counts: Vec<_> = words.map(|(word, count)| (word.to_string(), count)).collect();
    counts.extend(of_numbers.into_iter().map(|(bits, n)| (f64::from_bits(bits).to_string(), n)));
    counts.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    counts
}

/// The values in `rows` and how often each occurs, commonest first. Slips count as what they meant.
pub(super) fn count(column: &Column, rows: &[usize]) -> Vec<(String, usize)> {
    let counts = spellings(column, rows);
    let codes = counts.iter().filter(|(text, _)| !is_plain_word(text));
    let codes: HashSet<_> = codes.map(|(text, _)| folded(text)).collect();
    let mut values: Vec<(String, usize)> = Vec::new();
    let mut commonest: HashMap<String, usize> = HashMap::new();
    for (text, count) in counts {
        let key = folded(&text);
        let is_slip_of = |(usual, usual_count): &(String, usize)| {
            !codes.contains(&key)
                || *usual_count >= SLIP_RATIO * count
                || differ_by_period(usual, &text)
        };
        match commonest.get(&key) {
            Some(&at) if is_slip_of(&values[at]) => values[at].1 += count,
            _ => {
                commonest.entry(key).or_insert(values.len());
                values.push((text, count));
            }
        }
    }
    values.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    values
}

/// Where a cell is among known values.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Found {
    Missing,
    Unknown,
    At(usize),
}

/// Finds a column's cells among known values: as they are, or else as slips.
pub(super) struct Lookup<'a> {
    pub column: &'a Column,
    values: &'a [String],
    exact: HashMap<&'a str, usize>,
    folded: HashMap<String, usize>,
    of_words: Vec<Found>,
}

impl<'a> Lookup<'a> {
    pub fn new(values: &'a [String], column: &'a Column) -> Self {
        let positions = || values.iter().enumerate().rev();
        let mut lookup = Self {
            column,
            values,
            exact: positions().map(|(at, value)| (value.as_str(), at)).collect(),
            folded: positions().map(|(at, value)| (folded(value), at)).collect(),
            of_words: Vec::new(),
        };
        if !values.is_empty() {
            lookup.of_words = column.words().iter().map(|word| lookup.of_text(word)).collect();
        }
        lookup
    }

    fn of_text(&self, text: &str) -> Found {
        let at = self.exact.get(text).or_else(|| self.folded.get(&folded(text)));
        at.map_or(Found::Unknown, |&at| Found::At(at))
    }

    pub fn find(&self, row: usize) -> Found {
        match self.column.get(row) {
            Cell::Missing => Found::Missing,
            Cell::Number(value) => self.of_text(&value.to_string()),
            Cell::Word(code) => self.of_words.get(code as usize).copied().unwrap_or(Found::Unknown),
        }
    }

    /// Says which of the column's spellings are taken for others, if any are.
    pub fn merges(&self) -> Option<String> {
        let slips = self.column.words().iter().zip(&self.of_words).filter_map(|(word, found)| {
            let Found::At(at) = *found else { return None };
            let value = &self.values[at];
            (**word != **value).then(|| format!("{} as {}", quoted(word), quoted(value)))
        });
        let mut slips: Vec<_> = slips.collect();
        if slips.len() > MOST_SHOWN_SLIPS {
            let more = slips.split_off(MOST_SHOWN_SLIPS).len();
            slips.push(format!("and {more} more"));
        }
        if let Some(number) = self.column.respelt_number() {
            slips.push(format!("all ways of writing a number, such as {number}, as one"));
        }
        let name = quoted(&self.column.name);
        (!slips.is_empty()).then(|| format!("column {name} is read with {}", slips.join(", ")))
    }
}
