//! Turning a table's columns into a model's inputs.

use std::path::Path;

use serde::{Deserialize, Serialize};
use wgrad_core::{Device, Error, Result, Tensor};

use super::categories::Lookup;
use super::column::{Cell, Column};
use super::feature::{Feature, Kind};
use super::identifiers::numbers_the_rows;
use super::{Labelled, Table};
use crate::array::{element_count, with_room};
use crate::one_hot::OneHot;
use crate::readers::format::Format;
use crate::readers::threads::shared_out;
use crate::readers::{LoadOptions, OTHER_DATA, listed, quoted};
use crate::{Array, Standardization};

/// In all columns together. Each is an input, so each adds weights that every step must update.
const MAX_CATEGORIES: usize = 30_000;
/// Rows are encoded in blocks that stay in the cache while each column is written.
const BLOCK_ROWS: usize = 512;
/// Up to this many different texts are categories, however rare each is.
const FEW_TEXTS: usize = 20;

/// Whether so many different texts are names or notes, from which nothing general is learnt.
pub(super) fn is_near_unique(distinct: usize, cells: usize) -> bool {
    distinct > FEW_TEXTS && 2 * distinct > cells
}

/// How the columns of a table become inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::readers) struct Encoding {
    pub has_header: bool,
    /// The number of columns in the training table, and which was the target, from 0.
    columns: usize,
    target: usize,
    features: Vec<Feature>,
}

impl Encoding {
    /// Fits the columns of `data` on the examples `train`.
    pub fn fit(
        data: &mut Labelled,
        train: &[usize],
        options: &LoadOptions,
        notes: &mut Vec<String>,
    ) -> Result<Self, String> {
        let chosen = |names: &[String]| -> Result<Vec<_>, String> {
            names.iter().map(|name| data.table.chosen(name)).collect()
        };
        let ignored = chosen(&options.ignored)?;
        let categorical = chosen(&options.categorical)?;
        let numeric = chosen(&options.numeric)?;
        let is_used = |at: &usize| *at != data.target && !ignored.contains(at);
        let used: Vec<_> = (0..data.table.width()).filter(is_used).collect();
        for at in used.iter().filter(|at| !categorical.contains(at)) {
            let column = &mut data.table.columns[*at];
            if !column.name.is_empty() {
                column.read_any_dates()?;
            }
        }
        let data = &*data;
        let Labelled { table, target, .. } = data;
        let rows = data.rows_of(train);
        // The outer error ends the reading, and the inner one leaves a column out.
        let fit = |at: usize| -> Result<Result<Feature, String>, String> {
            let column = table.column(at)?;
            // Such as the row numbers that pandas and R write, which give sorted targets away.
            if column.name.is_empty() {
                return Ok(Err(format!("column {} is left out: it has no name", at + 1)));
            }
            table.named(&column.name)?;
            let is_categorical = categorical.contains(&at);
            let is_numeric = numeric.contains(&at);
            if is_numeric {
                column.expect_numbers()?;
            }
            if !is_categorical {
                column.expect_one_kind()?;
            }
            let is_text = is_categorical || column.has_words();
            let left_out =
                |why| Ok(Err(format!("column {} is left out: {why}", quoted(&column.name))));
            if !is_text && !is_numeric && numbers_the_rows(at, data) {
                return left_out("it only numbers the rows (mark it as numeric to keep it)");
            }
            let fit = if is_text { Feature::of_categories } else { Feature::of_numbers };
            let (feature, cells) = fit(column, at, &rows);
            if cells == 0 {
                return left_out("it has no values");
            }
            if !is_categorical && is_near_unique(feature.categories().len(), cells) {
                return left_out("its texts nearly all differ (mark it as categorical to keep it)");
            }
            if is_text {
                column.expect_exact()?;
            }
            Ok(Ok(feature))
        };
        let mut features = Vec::new();
        let mut left_out = Vec::new();
        for fitted in shared_out(used, rows.len() * table.width(), fit) {
            fitted?.map_or_else(|note| left_out.push(note), |feature| features.push(feature));
        }
        if features.is_empty() {
            let why = left_out.first().map(|note| format!(" ({note})")).unwrap_or_default();
            return Err(format!(
                "it has no column of numbers or categories besides the target{why}"
            ));
        }
        expect_few_categories(&features)?;
        notes.extend(left_out);
        Ok(Self { has_header: table.has_header, columns: table.width(), target: *target, features })
    }

    /// This encoding, if it was fitted on the examples `train` of `data`.
    pub fn reused(&self, data: &mut Labelled, train: &[usize]) -> Result<Self, String> {
        if (data.table.width(), data.target) != (self.columns, self.target) {
            return Err(OTHER_DATA.into());
        }
        let rows = data.rows_of(train);
        for feature in &self.features {
            let column = data.table.read_as(feature.column, feature)?;
            if column.name != feature.name || !feature.was_fitted_on(column, &rows) {
                return Err(OTHER_DATA.into());
            }
        }
        Ok(self.clone())
    }

    pub fn is_valid(&self) -> bool {
        let is_valid = |feature: &Feature| {
            feature.is_valid() && feature.column < self.columns && feature.column != self.target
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
        self.features.iter().flat_map(Feature::input_names).collect()
    }

    /// The name of each column that is used, and what it is read as.
    pub fn columns(&self) -> Vec<(String, String)> {
        self.features.iter().map(|feature| (feature.name.clone(), feature.description())).collect()
    }

    /// The columns of `data` that are neither used nor the target. One with no name has its number.
    pub fn left_out(&self, data: &Labelled) -> Vec<String> {
        let mut is_used = vec![false; self.columns];
        is_used[self.target] = true;
        self.features.iter().for_each(|feature| is_used[feature.column] = true);
        let name = |at: usize| match &data.table.columns[at].name {
            name if name.is_empty() => (at + 1).to_string(),
            name => name.clone(),
        };
        (0..self.columns).filter(|&at| !is_used[at]).map(name).collect()
    }

    /// What makes inputs of stored rows, unless they are the inputs already.
    pub fn one_hot(&self, device: &Device) -> Option<OneHot> {
        let mut columns = Vec::new();
        let mut codes = Vec::new();
        for (at, count) in self.features.iter().flat_map(Feature::stored).enumerate() {
            // A plain number has the one code 0.
            codes.extend((count.min(1)..=count).map(|code| code as f32));
            columns.resize(codes.len(), at as i32);
        }
        codes.contains(&1.0).then(|| OneHot {
            columns: Tensor::from_slice(&columns, [codes.len()], device),
            codes: Tensor::from_slice(&codes, [codes.len()], device),
        })
    }

    /// Says which spellings of `data` are merged, and which held-out categories are not known.
    pub fn notes_on_own(&self, data: &Labelled, examples: &[Vec<usize>; 3]) -> Vec<String> {
        let held_out = data.rows_of(&examples[1..].concat());
        let mut notes = Vec::new();
        for feature in self.features.iter().filter(|feature| !feature.categories().is_empty()) {
            let lookup = Lookup::new(feature.categories(), &data.table.columns[feature.column]);
            notes.extend(lookup.merges());
            notes.extend(feature.unknown(&lookup, &held_out, "held-out rows"));
        }
        notes
    }

    /// The stored rows of some `examples` of the data that this was fitted on.
    pub fn encode_own(&self, data: &Labelled, examples: &[usize]) -> Result<Array, String> {
        let columns = self.features.iter().map(|feature| &data.table.columns[feature.column]);
        self.encode(&columns.collect::<Vec<_>>(), &data.rows_of(examples))
    }

    /// The stored form of every row of a new table.
    pub fn read(&self, path: &Path, notes: &mut Vec<String>) -> Result<Array> {
        let names: Vec<_> = self.features.iter().map(|feature| feature.name.as_str()).collect();
        if path.is_dir() || Format::of(path)? != Format::Table {
            return Err(Error::file(
                path,
                format!("the model takes a table with {}", listed(names)),
            ));
        }
        // Nothing tells a header from a first row of text alone, so it is as in training.
        let is_text =
            |feature: &Feature| !feature.categories().is_empty() || feature.dates.is_some();
        let has_header = (!self.has_header && self.features.iter().all(is_text)).then_some(false);
        let table = Table::read_all_rows(path, has_header, &names)?;
        notes.extend(table.notes());
        self.encode_new(table, notes).map_err(|problem| Error::file(path, problem))
    }

    fn encode_new(&self, mut table: Table, notes: &mut Vec<String>) -> Result<Array, String> {
        table.expect_room()?;
        let mut places = Vec::new();
        for feature in &self.features {
            let place = self.place(feature, &table)?;
            table.read_as(place, feature)?;
            places.push(place);
        }
        let columns: Vec<_> = places.into_iter().map(|place| &table.columns[place]).collect();
        let rows: Vec<_> = (0..table.rows).collect();
        let mut empty = Vec::new();
        let mut with_gaps = Vec::new();
        for (feature, column) in self.features.iter().zip(&columns) {
            let gaps = rows.iter().filter(|&&row| matches!(column.get(row), Cell::Missing));
            if column.is_empty() {
                empty.push(&feature.name);
            } else if !feature.flags_missing && gaps.count() > table.blank_rows {
                with_gaps.push(&feature.name);
            }
            notes.extend(feature.far(column, &rows));
            if !feature.categories().is_empty() {
                let lookup = Lookup::new(feature.categories(), column);
                notes.extend(lookup.merges());
                notes.extend(feature.unknown(&lookup, &rows, "rows"));
            }
        }
        if !empty.is_empty() {
            let names = listed(empty);
            notes.push(format!(
                "these columns are wholly empty, so predictions do without them: {names}"
            ));
        }
        if !with_gaps.is_empty() {
            let names = listed(with_gaps);
            notes
                .push(format!("these columns have empty cells, though training had none: {names}"));
        }
        self.encode(&columns, &rows)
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
        let width = self.features.iter().flat_map(Feature::stored).count();
        let count = element_count(&[rows.len(), width])?;
        let mut inputs = with_room(count)?;
        inputs.resize(count, 0.0);
        let lookups = self.features.iter().zip(columns);
        let lookups: Vec<_> =
            lookups.map(|(feature, column)| Lookup::new(feature.categories(), column)).collect();
        let blocks = rows.chunks(BLOCK_ROWS).zip(inputs.chunks_mut(BLOCK_ROWS * width));
        shared_out(blocks, count, |(rows, block)| {
            let mut start = 0;
            for ((feature, column), lookup) in self.features.iter().zip(columns).zip(&lookups) {
                for (&row, inputs) in rows.iter().zip(block.chunks_mut(width)) {
                    feature.write(column, row, lookup, &mut inputs[start..]);
                }
                start += feature.stored().count();
            }
        });
        Ok(Array::new(inputs, [rows.len(), width]))
    }
}

fn expect_few_categories(features: &[Feature]) -> Result<(), String> {
    let count = |feature: &Feature| feature.categories().len();
    let total: usize = features.iter().map(count).sum();
    match features.iter().max_by_key(|feature| count(feature)) {
        Some(widest) if total > MAX_CATEGORIES => Err(format!(
            "it has {total} categories, but may have {MAX_CATEGORIES}: ignore column {}, or group its {} values",
            quoted(&widest.name),
            count(widest)
        )),
        _ => Ok(()),
    }
}

impl Table {
    /// The column at `at`, read as that of `feature` was in training.
    fn read_as(&mut self, at: usize, feature: &Feature) -> Result<&Column, String> {
        self.column(at)?;
        let column = &mut self.columns[at];
        match feature.dates {
            Some(order) => column.read_dates(order)?,
            None if feature.categories().is_empty() => column.expect_unit(feature.unit)?,
            None => {}
        }
        Ok(column)
    }
}
