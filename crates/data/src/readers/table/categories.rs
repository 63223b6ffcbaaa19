//! The values of a text column, and the slips of typing that stand for them.

use std::borrow::Cow;
use std::collections::HashMap;

use super::column::Column;

/// A spelling is a slip if another that differs in case or a final period is this much commoner.
const SLIP_RATIO: usize = 20;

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
    let mut values: Vec<(String, usize)> = Vec::new();
    let mut common: HashMap<String, usize> = HashMap::new();
    for (text, count) in counts {
        let key = folded(&text);
        match common.get(&key) {
            Some(&at) if values[at].1 >= SLIP_RATIO * count => values[at].1 += count,
            _ => {
                if count >= SLIP_RATIO {
                    common.entry(key).or_insert(values.len());
                }
                values.push((text.into_owned(), count));
            }
        }
    }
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
