//! What `wgrad train` took its data to be, which it says before it trains.

use std::fmt;

use serde_json::{Value, json};
use wgrad::datasets::Loaded;

/// The names on one line of text. JSON has them all.
const MOST_NAMES: usize = 40;

/// The task, the header, the classes, the inputs and what was left out.
pub struct Summary<'a>(pub &'a Loaded);

impl Summary<'_> {
    fn task(&self) -> &'static str {
        if self.0.preparation.classes().is_some() { "classification" } else { "regression" }
    }

    pub fn to_json(&self) -> Value {
        let Loaded { train, validation, test, preparation, left_out, notes, .. } = self.0;
        let input = |(name, kind)| json!({"name": name, "kind": kind});
        let inputs: Vec<_> = preparation.columns().into_iter().map(input).collect();
        json!({
            "task": self.task(),
            "target": preparation.target_name(),
            "header": preparation.has_header(),
            "classes": preparation.classes(),
            "inputs": inputs,
            "input_shape": preparation.input_shape(),
            "left_out": left_out,
            "examples": {"train": train.len(), "validation": validation.len(), "test": test.len()},
            "notes": notes,
        })
    }
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Loaded { train, validation, test, preparation, left_out, .. } = self.0;
        let quoted = |name: &String| format!("{name:?}");
        writeln!(f, "task:     {} of {:?}", self.task(), preparation.target_name())?;
        match preparation.has_header() {
            Some(true) => writeln!(f, "header:   the first row names the columns")?,
            Some(false) => writeln!(f, "header:   none, so the first row is data")?,
            None => {}
        }
        if let Some(classes) = preparation.classes() {
            writeln!(f, "classes:  {} ({})", classes.len(), line(classes, quoted))?;
        }
        match &preparation.columns()[..] {
            [] => writeln!(f, "inputs:   shape {:?}", preparation.input_shape())?,
            columns => {
                let columns = line(columns, |(name, kind)| format!("{name:?} ({kind})"));
                let left_out =
                    if left_out.is_empty() { "no column".into() } else { line(left_out, quoted) };
                writeln!(f, "inputs:   {columns}\nleft out: {left_out}")?;
            }
        }
        let [train, validation, test] = [train, validation, test].map(|set| set.len());
        write!(
            f,
            "examples: {train} for training, {validation} for validation, {test} for the test"
        )
    }
}

fn line<T>(items: &[T], text: impl Fn(&T) -> String) -> String {
    let mut texts: Vec<_> = items.iter().take(MOST_NAMES).map(text).collect();
    if items.len() > MOST_NAMES {
        texts.push(format!("and {} more", items.len() - MOST_NAMES));
    }
    texts.join(", ")
}
