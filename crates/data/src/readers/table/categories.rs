//! The values of a text column, and the slips of typing that stand for them.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::column::Column;

/// Of two codes that differ in case or a final period, one is a slip if the other is this much commoner.
const SLIP_RATIO: usize = 20;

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

/// The values in `rows` and how often each occurs, commonest first. Slips count as what they meant.
pub(super) fn count(column: &Column, rows: &[usize]) -> Vec<(String, usize)> {
    let mut counts: HashMap<Cow<str>, usize> = HashMap::new();
    for text in rows.iter().filter_map(|&row| column.text(row)) {
        *counts.entry(text).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    let codes = counts.iter().filter(|(text, _)| !is_plain_word(text));
    let codes: HashSet<_> = codes.map(|(text, _)| folded(text)).collect();
    let mut values: Vec<(String, usize)> = Vec::new();
    let mut commonest: HashMap<String, usize> = HashMap::new();
    for (text, count) in counts {
        let key = folded(&text);
        match commonest.get(&key) {
            Some(&at) if !codes.contains(&key) || values[at].1 >= SLIP_RATIO * count => {
                values[at].1 += count;
            }
            _ => {
                commonest.entry(key).or_insert(values.len());
                values.push((text.into_owned(), count));
            }
        }
    }
    values.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    values
}

/// Finds a cell's text among known values: as it is, or else as a slip.
pub(super) struct Lookup<'a> {
    exact: HashMap<&'a str, usize>,
    folded: HashMap<String, usize>,
}

impl<'a> Lookup<'a> {
    pub fn new(values: &'a [String]) -> Self {
        let positions = || values.iter().enumerate().rev();
        Self {
            exact: positions().map(|(at, value)| (value.as_str(), at)).collect(),
            folded: positions().map(|(at, value)| (folded(value), at)).collect(),
        }
    }

    pub fn position(&self, text: &str) -> Option<usize> {
        self.exact.get(text).or_else(|| self.folded.get(&folded(text))).copied()
    }
}
