//! Columns that only number the rows. A model would learn the file's order from them.

use super::Labelled;

const NAMES: [&str; 10] =
    ["id", "idx", "index", "row", "rowid", "rownames", "rownumber", "no", "nr", "#"];
/// In fewer rows, measurements too may all differ.
const LEAST_ROWS: usize = 20;

/// Whether `name` is such as `ID`, `Unnamed: 0`, `patient_id` or `PassengerId`.
fn is_named_as_one(name: &str) -> bool {
    let key = super::cell::name_key(name);
    // In capitals it is a gas.
    (NAMES.contains(&key.trim_end_matches('.')) && name != "NO")
        || key.starts_with("unnamed:")
        || crate::files::words(name).last().is_some_and(|last| last == "id")
        || name.ends_with("Id")
        || name.strip_suffix("ID").is_some_and(|rest| rest.ends_with(char::is_lowercase))
}

/// Whether column `at` has whole numbers that all differ, and either its name says that it identifies
/// rows, or it counts them from 0 or 1 in a file that is sorted by class.
pub(super) fn numbers_the_rows(at: usize, data: &Labelled) -> bool {
    let column = &data.table.columns[at];
    let is_named = is_named_as_one(&column.name);
    // A lone input is meant as one.
    if !(is_named || data.is_sorted && data.table.width() > 2)
        || data.counts[0] < LEAST_ROWS
        || column.dates.is_some()
    {
        return false;
    }
    let rows = &data.rows[..data.counts[0]];
    let whole = |&row: &usize| column.number(row).filter(|value| value.fract() == 0.0);
    let Some(mut values) = rows.iter().map(whole).collect::<Option<Vec<_>>>() else { return false };
    if !is_named {
        let counts_from =
            |first| values.iter().zip(rows).all(|(&x, row)| x == (row + first) as f64);
        return counts_from(0) || counts_from(1);
    }
    values.sort_unstable_by(f64::total_cmp);
    values.is_sorted_by(|a, b| a < b)
}
