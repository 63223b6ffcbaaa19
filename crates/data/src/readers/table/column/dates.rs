//! Columns of dates and times, which become seconds.

use super::{Column, NO_WORD};
use crate::readers::quoted;
use crate::readers::table::date::{DateParser, Order, are_few};

/// The different words that tell whether a column holds dates.
const SAMPLE_WORDS: usize = 20;

impl Column {
    /// Whether most of its first few different words are dates or times.
    pub fn looks_dated(&self) -> bool {
        let sample = &self.words[..self.words.len().min(SAMPLE_WORDS)];
        let dates_in = |order| {
            let mut parser = DateParser::new(order);
            sample.iter().filter(|word| parser.seconds(word).is_some()).count()
        };
        self.has_words()
            && Order::DECIDED.into_iter().any(|order| 2 * dates_in(order) > sample.len())
    }

    /// Makes numbers of its dates, if it is a column of them. A few texts of which only some are
    /// dates stay categories, as the seasons `2011-12` and `2012-13` are.
    pub fn read_any_dates(&mut self) -> Result<(), String> {
        let cells = self.codes.iter().filter(|&&code| code != NO_WORD).count();
        let are_all_dates = || Order::DECIDED.into_iter().any(|order| self.seconds(order).is_ok());
        if !self.looks_dated() || (are_few(self.words.len(), cells) && !are_all_dates()) {
            return Ok(());
        }
        self.read_dates(Order::Undecided)
    }

    /// Makes numbers of its dates. Unless `order` is decided, they must show it themselves.
    pub fn read_dates(&mut self, order: Order) -> Result<(), String> {
        let name = quoted(&self.name);
        if let Some(number) = self.numbers.iter().find(|number| !number.is_nan()) {
            return Err(format!(
                "column {name} needs dates, but has the number {number}: mend or empty that cell"
            ));
        }
        let (order, seconds) = match self.seconds(order) {
            Ok(seconds) => (order, seconds),
            Err(_) if order == Order::Undecided => self.decide_order()?,
            Err(code) => return Err(self.no_date(code, order)),
        };
        let of_code = |&code: &u32| seconds.get(code as usize).copied().unwrap_or(f64::NAN);
        self.numbers = self.codes.iter().map(of_code).collect();
        self.dates = Some(order);
        Ok(())
    }

    /// The seconds of each word, or the code of the first that is no date.
    fn seconds(&self, order: Order) -> Result<Vec<f64>, usize> {
        let mut parser = DateParser::new(order);
        self.words.iter().enumerate().map(|(code, word)| parser.seconds(word).ok_or(code)).collect()
    }

    fn decide_order(&self) -> Result<(Order, Vec<f64>), String> {
        let mut found: Option<(Order, Vec<f64>)> = None;
        let mut furthest = 0;
        for order in Order::DECIDED {
            match (self.seconds(order), &mut found) {
                (Err(code), _) => furthest = furthest.max(code),
                (Ok(seconds), None) => found = Some((order, seconds)),
                (Ok(seconds), Some((first, others))) => {
                    let Some(code) = seconds.iter().zip(others).position(|(a, b)| a != b) else {
                        *first = Order::Undecided;
                        continue;
                    };
                    return Err(format!(
                        "{}: {} in column {} could have its {} or its {}: write dates as 2024-12-31, or mark the column as categorical",
                        self.line_of(code),
                        quoted(&self.words[code]),
                        quoted(&self.name),
                        first.words().unwrap_or("day first"),
                        order.words().unwrap_or_default()
                    ));
                }
            }
        }
        found.ok_or_else(|| self.no_date(furthest, Order::Undecided))
    }

    fn no_date(&self, code: usize, order: Order) -> String {
        let remedy = match order.words() {
            Some(order) => format!("training had the {order}"),
            None => {
                "mend or empty that cell, or ignore the column or mark it as categorical".into()
            }
        };
        format!(
            "{}: column {} has {}, which is not a date like the others: {remedy}",
            self.line_of(code),
            quoted(&self.name),
            quoted(&self.words[code])
        )
    }
}
