//! Telling the decimal mark from the one between thousands.

use super::{Column, Mark, Witness};
use crate::readers::quoted;

/// What a column's numbers say of one mark.
#[derive(Default)]
pub(super) struct MarkUse {
    pub as_decimal: Option<Witness>,
    pub first_doubtful: Option<Witness>,
    pub doubtful_rows: Vec<u32>,
}

impl Column {
    /// Whether this is a column of numbers, one of which shows that `mark` is the decimal mark.
    pub fn shows(&self, mark: Mark) -> bool {
        self.words.is_empty() && self.marks[mark as usize].as_decimal.is_some()
    }

    /// Decides numbers such as `1,234`: by the others in the column, or else by `usual`, which
    /// tells for each mark whether it is the decimal one, if that is known.
    pub fn settle(&mut self, usual: [Option<bool>; 2]) -> Result<(), String> {
        let [point, comma] = std::mem::take(&mut self.marks);
        if !self.words.is_empty() {
            self.unit_fault = self.read_amounts(usual).err();
            return Ok(());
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
}
