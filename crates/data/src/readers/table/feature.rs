//! What one column of a table gives a model.

use serde::{Deserialize, Serialize};

use super::categories::{self, Found, Lookup};
use super::column::Column;
use super::date::{self, FEW_DATES, Order};
use crate::Standardization;
use crate::readers::host::moments;
use crate::readers::origin::{self, is_far, origin, range};
use crate::readers::quoted;

/// The most values that a column kept in format 1.
const FORMAT_1_CATEGORIES: usize = 64;
/// Format 1 has no range, so this many deviations on each side of the mean stand for it.
const FORMAT_1_DEVIATIONS: f32 = 5.0;
const DAY_SECONDS: f32 = 86_400.0;

/// A column that is used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Feature {
    pub name: String,
    /// Its place in the training table, from 0.
    pub column: usize,
    pub kind: Kind,
    /// Whether one more input is 1 where the cell is missing.
    pub flags_missing: bool,
    /// The sign beside its numbers, such as `%`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<char>,
    /// How its dates are written, if its numbers are their seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dates: Option<Order>,
    /// What its numbers are counted from, before all else.
    #[serde(default, skip_serializing_if = "is_zero", with = "origin::as_text")]
    origin: f64,
    /// Its least and its greatest training number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    range: Option<[f32; 2]>,
    /// If its dates are few, the second of each. From the number alone a model hardly learns what
    /// sets a month or an hour apart, so each has an input that is 1 where it is the nearest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    few_dates: Vec<i64>,
}

fn is_zero(value: &f64) -> bool {
    *value == 0.0
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    /// One input. A missing cell stands at the mean.
    Number(Standardization),
    /// One input each, which is 1 or 0.
    Categories(Vec<String>),
}

/// The numbers in `rows` of `column`, counted from `origin`.
fn numbers(column: &Column, rows: &[usize], origin: f64) -> Vec<f32> {
    let mut numbers = Vec::with_capacity(rows.len());
    numbers.extend(rows.iter().filter_map(|&row| column.number(row)).map(|x| (x - origin) as f32));
    numbers
}

fn widened(numbers: &[f32]) -> impl Iterator<Item = f64> + Clone {
    numbers.iter().copied().map(f64::from)
}

fn few_dates(column: &Column, rows: &[usize]) -> Vec<i64> {
    if column.dates.is_none() {
        return Vec::new();
    }
    let mut seconds: Vec<_> = rows.iter().filter_map(|&row| second(column, row)).collect();
    let cells = seconds.len();
    seconds.sort_unstable();
    seconds.dedup();
    if date::are_few(seconds.len(), cells) { seconds } else { Vec::new() }
}

fn second(column: &Column, row: usize) -> Option<i64> {
    column.number(row).map(|seconds| seconds as i64)
}

impl Feature {
    /// Fits column `at` on `rows`, with one input for each of its values, and counts the full cells.
    pub fn of_categories(column: &Column, at: usize, rows: &[usize]) -> (Self, usize) {
        let counts = categories::count(column, rows);
        let cells = counts.iter().map(|(_, count)| count).sum();
        let mut names: Vec<_> = counts.into_iter().map(|(name, _)| name).collect();
        names.sort();
        let feature = Self {
            name: column.name.clone(),
            column: at,
            kind: Kind::Categories(names),
            flags_missing: cells < rows.len(),
            unit: None,
            dates: None,
            origin: 0.0,
            range: None,
            few_dates: Vec::new(),
        };
        (feature, cells)
    }

    /// Fits column `at` on `rows`, as one number, and counts the full cells.
    pub fn of_numbers(column: &Column, at: usize, rows: &[usize]) -> (Self, usize) {
        let mut values = numbers(column, rows, 0.0);
        let mut own_moments = moments(widened(&values));
        let exact = rows.iter().filter_map(|&row| column.number(row));
        let origin = origin(exact, own_moments, f64::EPSILON);
        if origin != 0.0 {
            values = numbers(column, rows, origin);
            own_moments = moments(widened(&values));
        }
        let feature = Self {
            name: column.name.clone(),
            column: at,
            kind: Kind::Number(Standardization::from_moments([own_moments])),
            flags_missing: values.len() < rows.len(),
            unit: column.unit,
            dates: column.dates,
            origin,
            range: Some(range(widened(&values)).map(|end| end as f32)),
            few_dates: few_dates(column, rows),
        };
        (feature, values.len())
    }

    /// Whether `rows` of `column` have the statistics that this was fitted on.
    pub fn was_fitted_on(&self, column: &Column, rows: &[usize]) -> bool {
        match &self.kind {
            Kind::Number(scale) => {
                let values = numbers(column, rows, self.origin);
                *scale == Standardization::from_moments([moments(widened(&values))])
                    && self.flags_missing == (values.len() < rows.len())
            }
            Kind::Categories(names) => {
                let lookup = Lookup::new(names, column);
                let mut is_met = vec![false; names.len()];
                let mut has_unknown = false;
                for &row in rows {
                    match lookup.find(row) {
                        Found::At(at) => is_met[at] = true,
                        Found::Unknown => has_unknown = true,
                        Found::Missing => {}
                    }
                }
                !is_met.contains(&false) && (!has_unknown || names.len() == FORMAT_1_CATEGORIES)
            }
        }
    }

    pub fn is_valid(&self) -> bool {
        match &self.kind {
            Kind::Number(scale) => scale.is_valid(1) && self.few_dates.len() <= FEW_DATES,
            Kind::Categories(names) => {
                !names.is_empty() && self.dates.is_none() && self.few_dates.is_empty()
            }
        }
    }

    /// Its categories, of which numbers have none.
    pub fn categories(&self) -> &[String] {
        match &self.kind {
            Kind::Number(_) => &[],
            Kind::Categories(names) => names,
        }
    }

    /// The number of its inputs.
    pub fn width(&self) -> usize {
        self.stored().map(|count| count.max(1)).sum()
    }

    /// For each number that a row stores for it, the inputs that it is a code for, or else 0.
    pub fn stored(&self) -> impl Iterator<Item = usize> {
        let dates = Some(self.few_dates.len()).filter(|&count| count > 0);
        [Some(self.categories().len()), dates, self.flags_missing.then_some(0)]
            .into_iter()
            .flatten()
    }

    /// What it is read as.
    pub fn description(&self) -> String {
        match (&self.kind, self.dates.map(Order::words), self.unit) {
            (Kind::Categories(names), ..) if names.len() == 1 => "1 category".into(),
            (Kind::Categories(names), ..) => format!("{} categories", names.len()),
            _ if self.is_time_of_day() => "times of day".into(),
            (_, Some(Some(order)), _) => format!("dates, {order}"),
            (_, Some(None), _) => "dates".into(),
            (_, None, Some(unit)) => format!("amounts in {unit}"),
            (_, None, None) => "numbers".into(),
        }
    }

    fn is_time_of_day(&self) -> bool {
        let is_within_a_day = |[low, high]: [f32; 2]| low >= 0.0 && high <= DAY_SECONDS;
        self.dates.is_some() && self.origin == 0.0 && self.range.is_some_and(is_within_a_day)
    }

    fn shown_date(&self, second: i64) -> String {
        let text = date::shown(second as f64);
        if self.is_time_of_day() { text.replace("1970-01-01T", "").replace('Z', "") } else { text }
    }

    /// What each of its inputs is.
    pub fn input_names(&self) -> Vec<String> {
        let name = &self.name;
        let origin = self.origin;
        let mut all = match &self.kind {
            Kind::Categories(values) => values.iter().map(|v| format!("{name}={v}")).collect(),
            _ if self.is_time_of_day() => vec![format!("{name} in seconds since midnight")],
            _ if self.dates.is_some() => {
                vec![format!("{name} in seconds since {}", date::shown(origin))]
            }
            _ if origin != 0.0 => vec![format!("{name} minus {origin}")],
            _ => vec![name.clone()],
        };
        all.extend(
            self.few_dates
                .iter()
                .map(|&second| format!("{name} nearest {}", self.shown_date(second))),
        );
        all.extend(self.flags_missing.then(|| format!("{name} is missing")));
        all
    }

    /// Writes the cell at `row` to `stored`, which is this feature's and is zero.
    #[inline(always)]
    pub fn write(&self, column: &Column, row: usize, lookup: &Lookup, stored: &mut [f32]) {
        let value = match &self.kind {
            Kind::Number(scale) => {
                column.number(row).map(|x| scale.apply(0, f64::from((x - self.origin) as f32)))
            }
            Kind::Categories(_) => match lookup.find(row) {
                Found::At(at) => Some((at + 1) as f32),
                Found::Unknown => Some(0.0),
                Found::Missing => None,
            },
        };
        match value {
            Some(value) => stored[0] = value,
            None if self.flags_missing => stored[self.stored().count() - 1] = 1.0,
            None => {}
        }
        if !self.few_dates.is_empty()
            && let Some(own) = second(column, row)
        {
            let distances = self.few_dates.iter().map(|known| known.abs_diff(own));
            stored[1] = distances.zip(1u16..).min().map_or(0.0, |(_, code)| code.into());
        }
    }

    /// Says how many of `rows`, which are `whose`, have a category that it does not know.
    pub fn unknown(&self, lookup: &Lookup, rows: &[usize], whose: &str) -> Option<String> {
        let mut unknown = rows.iter().filter(|&&row| lookup.find(row) == Found::Unknown);
        let first = lookup.column.text(*unknown.next()?)?;
        Some(format!(
            "{whose} whose {} the model does not know, such as {}, count as none of its categories: {}",
            quoted(&self.name),
            quoted(&first),
            1 + unknown.count()
        ))
    }

    /// Says how many of `rows` have a number far outside the training range, if any do.
    pub fn far(&self, column: &Column, rows: &[usize]) -> Option<String> {
        let Kind::Number(Standardization { mean, std }) = &self.kind else { return None };
        let usual = [-1.0, 1.0].map(|side| mean[0] + side * FORMAT_1_DEVIATIONS * std[0]);
        let range = self.range.unwrap_or(usual);
        let values = rows.iter().filter_map(|&row| Some((row, column.number(row)?)));
        let mut far = values.filter(|(_, x)| is_far((x - self.origin) as f32, range));
        let first = column.text(far.next()?.0)?;
        let shown = |end: f32| match self.dates {
            Some(_) if !self.is_time_of_day() => date::shown(self.origin + f64::from(end)),
            _ => origin::shown(self.origin, end),
        };
        let training = match self.range {
            Some([low, high]) => format!("range of {} to {}", shown(low), shown(high)),
            None => format!("values around {}", mean[0]),
        };
        Some(format!(
            "rows whose {} is far outside the training {training}, such as {first}, may be predicted badly: {}",
            quoted(&self.name),
            1 + far.count()
        ))
    }
}
