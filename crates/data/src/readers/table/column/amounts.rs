//! Columns of percentages or prices. Their cells stay words too, in case they are categories.

use super::{Column, cell};
use crate::readers::quoted;

impl Column {
    /// If all its words are amounts, adds their numbers.
    pub(super) fn read_amounts(&mut self, usual: [Option<bool>; 2]) -> Result<(), String> {
        let amounts: Option<Vec<_>> = self.words.iter().map(|word| cell::amount(word)).collect();
        let Some(amounts) = amounts else { return Ok(()) };
        let unit = amounts[0].1;
        let name = quoted(&self.name);
        let other = amounts.iter().position(|amount| amount.1 != unit);
        let bare = self.numbers.iter().find(|value| value.abs() > 0.0).map(f64::to_string);
        if let Some(odd) = other.map(|code| self.words[code].to_string()).or(bare) {
            return Err(format!(
                "line {}: column {name} has {}, but also {}: keep to one unit, or mark the column as categorical",
                self.word_lines[other.unwrap_or(0)],
                quoted(&self.words[0]),
                quoted(&odd)
            ));
        }
        let mut values = Self { name: self.name.clone(), ..Self::default() };
        for (code, (number, _)) in amounts.iter().enumerate() {
            values.push(code, self.word_lines[code], number);
        }
        // `$1,036` is no fraction. Euros and percentages are written both ways.
        values.settle(if matches!(unit, '€' | '%') {
            usual
        } else {
            [Some(true), Some(false)]
        })?;
        self.numbers.resize(self.numbers.len().max(self.codes.len()), f64::NAN);
        for (number, &code) in self.numbers.iter_mut().zip(&self.codes) {
            *number = values.number(code as usize).unwrap_or(*number);
        }
        self.unit = Some(unit);
        Ok(())
    }

    /// An error unless it holds numbers that are in `unit`. A price may lack its sign.
    pub fn expect_unit(&self, unit: Option<char>) -> Result<(), String> {
        self.expect_numbers()?;
        let is_zero = || self.numbers.iter().all(|value| value.is_nan() || *value == 0.0);
        if self.unit == unit || (self.unit.is_none() && (unit != Some('%') || is_zero())) {
            return Ok(());
        }
        let [own, wanted] = [self.unit, unit]
            .map(|unit| unit.map_or("plain numbers".into(), |sign| format!("amounts in {sign}")));
        Err(format!("column {} has {own}, but the training data has {wanted}", quoted(&self.name)))
    }
}
