//! Columns that only number the rows. A model would learn the file's order from them.

use super::Labelled;
use super::column::Column;

const NAMES: [&str; 9] = ["id", "idx", "index", "row", "rownames", "rownumber", "no", "nr", "#"];
/// In fewer rows, measurements too may all differ.
const LEAST_ROWS: usize = 20;

/// Whether `name` is such as `ID`, `Unnamed: 0`, `patient_id` or `PassengerId`.
fn is_named_as_one(name: &str) -> bool {
    let key = super::cell::name_key(name);
    NAMES.contains(&key.trim_end_matches('.'))
        || key.starts_with("unnamed:")
        || crate::files::words(name).last().is_some_and(|last| last == "id")
        || name.ends_with("Id")
        || name.strip_suffix("ID").is_some_and(|rest| rest.ends_with(char::is_lowercase))
}

/// Whether `column` has whole numbers that all differ, and either its name says that it identifies
/// rows, or it counts them in a file that is sorted by class.
pub(super) fn numbers_the_rows(column: &Column, data: &Labelled) -> bool {
    let is_named = is_named_as_one(&column.name);
    // A lone input is meant as one.
    if !(is_named || data.is_sorted && data.table.width() > 2) || data.counts[0] < LEAST_ROWS {
        return false;
    }
    let rows = &data.rows[..data.counts[0]];
    let whole = |&row: &usize| column.exact_number(row).filter(|value| value.fract() == 0.0);
    let Some(mut values) = rows.iter().map(whole).collect::<Option<Vec<_>>>() else { return false };
    if !is_named {
        return values.iter().zip(rows).all(|(x, row)| x - values[0] == (row - rows[0]) as f64);
    }
    values.sort_unstable_by(f64::total_cmp);
    values.is_sorted_by(|a, b| a < b)
}
