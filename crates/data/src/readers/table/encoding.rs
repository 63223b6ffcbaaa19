//! Turning a table's columns into a model's inputs.

use std::path::Path;

use serde::{Deserialize, Serialize};
use wgrad_core::internal::try_vec_with_room;
use wgrad_core::{Error, Result};

use super::categories::{self, Lookup};
use super::column::Column;
use super::identifiers::numbers_the_rows;
use super::{Labelled, Table};
use crate::array::element_count;
use crate::readers::format::Format;
use crate::readers::host::moments;
use crate::readers::threads::shared_out;
use crate::readers::{LoadOptions, listed, quoted};
use crate::{Array, Standardization};

/// The inputs that one text column may take. Rarer values are treated as unseen.
const MAX_CATEGORIES: usize = 64;
/// Rows are encoded in blocks that stay in the cache while each column is written.
const BLOCK_ROWS: usize = 512;

/// Whether so many different texts are names or notes, from which nothing general is learnt.
pub(super) fn is_near_unique(distinct: usize, cells: usize) -> bool {
    distinct > 20 && 2 * distinct > cells
}

/// How the columns of a table become inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::readers) struct Encoding {
    has_header: bool,
    /// The number of columns in the training table, and which was the target, from 0.
    columns: usize,
    target: usize,
    features: Vec<Feature>,
}

/// A column that is used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Feature {
    name: String,
    /// Its place in the training table, from 0.
    column: usize,
    kind: Kind,
    /// Whether one more input is 1 where the cell is missing.
    flags_missing: bool,
    /// The sign beside its numbers, such as `%`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unit: Option<char>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    /// One input. A missing cell stands at the mean.
    Number(Standardization),
    /// One input each, which is 1 or 0.
    Categories(Vec<String>),
}

impl Feature {
    /// Fits column `at` on `rows`, or says why it is left out.
    fn fit(
        column: &Column,
        at: usize,
        rows: &[usize],
        is_text: bool,
    ) -> Result<Self, &'static str> {
        let (kind, cells) = if is_text {
            let counts = categories::count(column, rows);
            let cells = counts.iter().map(|(_, count)| count).sum();
            if is_near_unique(counts.len(), cells) {
                return Err("its texts nearly all differ");
            }
            let common = counts.into_iter().take(MAX_CATEGORIES);
            let mut names: Vec<_> = common.map(|(name, _)| name).collect();
            names.sort();
            (Kind::Categories(names), cells)
        } else {
            let values = rows.iter().filter_map(|&row| column.number(row)).map(f64::from);
            (Kind::Number(Standardization::from_moments([moments(values.clone())])), values.count())
        };
        if cells == 0 {
            return Err("it has no values");
        }
        Ok(Self {
            name: column.name.clone(),
            column: at,
            kind,
            flags_missing: cells < rows.len(),
            unit: column.unit.filter(|_| !is_text),
        })
    }

    fn width(&self) -> usize {
        let values = match &self.kind {
            Kind::Number(_) => 1,
            Kind::Categories(names) => names.len(),
        };
        values + usize::from(self.flags_missing)
    }

    /// Says how many cells of `column` have a category that it does not know, if any do.
    fn unseen(&self, column: &Column, rows: usize) -> Option<String> {
        let Kind::Categories(names) = &self.kind else { return None };
        let lookup = Lookup::new(names);
        let mut unseen = (0..rows).filter_map(|row| column.text(row));
        let first = unseen.find(|text| lookup.position(text).is_none())?;
        let count = 1 + unseen.filter(|text| lookup.position(text).is_none()).count();
        Some(format!(
            "rows whose {} the model does not know, such as {}, count as none of its categories: {count}",
            quoted(&self.name),
            quoted(&first)
        ))
    }

    /// Writes the cell at `row` to `inputs`, which are this feature's and are zero.
    #[inline(always)]
    fn write(&self, column: &Column, row: usize, lookup: &Lookup, inputs: &mut [f32]) {
        let written = match &self.kind {
            Kind::Number(scale) => column.number(row).map(|x| inputs[0] = scale.apply(0, x.into())),
            Kind::Categories(_) => column.text(row).map(|text| {
                if let Some(at) = lookup.position(&text) {
                    inputs[at] = 1.0;
                }
            }),
        };
        if written.is_none() && self.flags_missing {
            inputs[self.width() - 1] = 1.0;
        }
    }
}

impl Encoding {
    /// Fits the columns of `data` on the examples `train`.
    pub fn fit(
        data: &Labelled,
        train: &[usize],
        options: &LoadOptions,
        notes: &mut Vec<String>,
    ) -> Result<Self, String> {
        let Labelled { table, target, .. } = data;
        let chosen = |names: &[String]| -> Result<Vec<_>, String> {
            names.iter().map(|name| table.chosen(name)).collect()
        };
        let (ignored, categorical) = (chosen(&options.ignored)?, chosen(&options.categorical)?);
        let numeric = chosen(&options.numeric)?;
        let rows: Vec<_> = train.iter().map(|&example| data.rows[example]).collect();
        // The outer error ends the reading, and the inner one leaves a column out.
        let fit = |at: usize| -> Result<Result<Feature, String>, String> {
            let column = table.column(at)?;
            // Such as the row numbers that pandas and R write, which give sorted targets away.
            if column.name.is_empty() {
                return Ok(Err(format!("column {} is left out: it has no name", at + 1)));
            }
            table.named(&column.name)?;
            let (is_categorical, is_numeric) = (categorical.contains(&at), numeric.contains(&at));
            if is_numeric {
                column.expect_numbers()?;
            }
            if !is_categorical {
                column.expect_one_kind()?;
            }
            let is_text = is_categorical || column.has_words();
            let fitted = match !is_text && !is_numeric && numbers_the_rows(at, data) {
                true => Err("it only numbers the rows (mark it as numeric to keep it)"),
                false => Feature::fit(column, at, &rows, is_text),
            };
            if is_text && fitted.is_ok() {
                column.expect_exact()?;
            }
            Ok(fitted.map_err(|why| format!("column {} is left out: {why}", quoted(&column.name))))
        };
        let used = (0..table.width()).filter(|at| at != target && !ignored.contains(at));
        let (mut features, mut left_out) = (Vec::new(), Vec::new());
        for fitted in shared_out(used, rows.len() * table.width(), fit) {
            fitted?.map_or_else(|note| left_out.push(note), |feature| features.push(feature));
        }
        if features.is_empty() {
            let why = left_out.first().map(|note| format!(" ({note})")).unwrap_or_default();
            return Err(format!(
                "it has no column of numbers or categories besides the target{why}"
            ));
        }
        notes.extend(left_out);
        Ok(Self { has_header: table.has_header, columns: table.width(), target: *target, features })
    }

    pub fn is_valid(&self) -> bool {
        let is_valid = |feature: &Feature| {
            let kind_is_valid = match &feature.kind {
                Kind::Number(scale) => scale.is_valid(1),
                Kind::Categories(names) => !names.is_empty(),
            };
            kind_is_valid && feature.column < self.columns && feature.column != self.target
        };
        self.target < self.columns
            && !self.features.is_empty()
            && self.features.iter().all(is_valid)
    }

    /// The number of inputs.
    pub fn width(&self) -> usize {
        self.features.iter().map(Feature::width).sum()
    }

    /// What standardises each input. Those of categories and of missing cells stay as they are.
    pub fn standardization(&self) -> Standardization {
        let mut all =
            Standardization { mean: vec![0.0; self.width()], std: vec![1.0; self.width()] };
        let mut at = 0;
        for feature in &self.features {
            if let Kind::Number(scale) = &feature.kind {
                (all.mean[at], all.std[at]) = (scale.mean[0], scale.std[0]);
            }
            at += feature.width();
        }
        all
    }

    pub fn feature_names(&self) -> Vec<String> {
        let mut all = Vec::new();
        for Feature { name, kind, flags_missing, .. } in &self.features {
            match kind {
                Kind::Number(_) => all.push(name.clone()),
                Kind::Categories(values) => {
                    all.extend(values.iter().map(|v| format!("{name}={v}")))
                }
            }
            all.extend(flags_missing.then(|| format!("{name} is missing")));
        }
        all
    }

    /// The inputs of some `examples` of the data that this was fitted on.
    pub fn encode_own(&self, data: &Labelled, examples: &[usize]) -> Result<Array, String> {
        let columns = self.features.iter().map(|feature| &data.table.columns[feature.column]);
        let rows: Vec<_> = examples.iter().map(|&example| data.rows[example]).collect();
        self.encode(&columns.collect::<Vec<_>>(), &rows)
    }

    /// The inputs of every row of a new table.
    pub fn read(&self, path: &Path, notes: &mut Vec<String>) -> Result<Array> {
        let names: Vec<_> = self.features.iter().map(|feature| feature.name.as_str()).collect();
        if path.is_dir() || Format::of(path)? != Format::Table {
            return Err(Error::file(
                path,
                format!("the model takes a table with {}", listed(names)),
            ));
        }
        // Nothing tells a header from a first row of text alone, so it is as in training.
        let is_text = |feature: &Feature| matches!(feature.kind, Kind::Categories(_));
        let has_header = (!self.has_header && self.features.iter().all(is_text)).then_some(false);
        let table = Table::read(path, has_header, &names)?;
        notes.extend(table.note());
        let columns = self.features.iter().map(|feature| {
            let column = table.column(self.place(feature, &table)?)?;
            notes.extend(feature.unseen(column, table.rows));
            if is_text(feature) {
                Ok(column)
            } else {
                column.expect_unit(feature.unit).map(|()| column)
            }
        });
        let columns: Result<Vec<_>, String> = columns.collect();
        columns
            .and_then(|columns| self.encode(&columns, &(0..table.rows).collect::<Vec<_>>()))
            .map_err(|problem| Error::file(path, problem))
    }

    /// Where `feature` is in `table`: by its name, or by its place if either table has no header.
    fn place(&self, feature: &Feature, table: &Table) -> Result<usize, String> {
        if self.has_header && table.has_header {
            return table.named(&feature.name);
        }
        let place = |width: usize| match self.columns.checked_sub(width)? {
            0 => Some(feature.column),
            1 => Some(feature.column - usize::from(feature.column > self.target)),
            _ => None,
        };
        place(table.columns.len()).or_else(|| place(table.width())).ok_or_else(|| {
            format!(
                "it has {} columns, but with no names to match it needs the {} of the training table, or all but the target",
                table.width(),
                self.columns
            )
        })
    }

    fn encode(&self, columns: &[&Column], rows: &[usize]) -> Result<Array, String> {
        let width = self.width();
        let count = element_count(&[rows.len(), width])?;
        let mut inputs = try_vec_with_room(count).map_err(|error| error.to_string())?;
        inputs.resize(count, 0.0);
        let lookups = self.features.iter().map(|feature| match &feature.kind {
            Kind::Number(_) => Lookup::new(&[]),
            Kind::Categories(names) => Lookup::new(names),
        });
        let lookups: Vec<_> = lookups.collect();
        let blocks = rows.chunks(BLOCK_ROWS).zip(inputs.chunks_mut(BLOCK_ROWS * width));
        shared_out(blocks, count, |(rows, block)| {
            let mut start = 0;
            for ((feature, column), lookup) in self.features.iter().zip(columns).zip(&lookups) {
                for (&row, inputs) in rows.iter().zip(block.chunks_mut(width)) {
                    feature.write(column, row, lookup, &mut inputs[start..]);
                }
                start += feature.width();
            }
        });
        Ok(Array::new(inputs, [rows.len(), width]))
    }
}
