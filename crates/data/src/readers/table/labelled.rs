//! A table with its target picked out.

use std::path::Path;

use wgrad_core::{Error, Result};

use super::Table;
use super::categories::{self, Lookup};
use super::column::{Cell, Column};
use super::encoding::is_near_unique;
use crate::readers::format::Parts;
use crate::readers::target::{FEW_CLASSES, Targets};
use crate::readers::{LoadOptions, Task, listed, quoted};

/// The rows of all the files of a data set.
pub(in crate::readers) struct Labelled {
    pub(super) table: Table,
    pub(super) target: usize,
    /// The table's row for each example. Rows with no target are not examples.
    pub(super) rows: Vec<usize>,
    /// Whether the rows of each class lie together, so that a row's place gives its class away.
    pub(super) is_sorted: bool,
    /// The examples that came as training, validation and test data.
    pub counts: [usize; 3],
}

impl Labelled {
    pub fn read(
        files: Parts<&Path>,
        options: &LoadOptions,
        notes: &mut Vec<String>,
    ) -> Result<(Self, Targets)> {
        let path = files.train;
        let known: Vec<_> = options.target.as_deref().into_iter().collect();
        let tables =
            files.try_map(|path| Ok((path, Table::read(path, options.header, &known)?)))?;
        let first = &tables.train.1;
        notes.extend(first.note());
        let target = match &options.target {
            Some(name) => first.chosen(name),
            None => first.width().checked_sub(1).ok_or("it has no values".into()),
        };
        let target = target.map_err(|problem| Error::file(path, problem))?;
        let ((_, table), sizes) = tables.joined(
            |(_, table)| table.rows,
            |(_, all), (path, part)| all.append(part).map_err(|problem| Error::file(path, problem)),
        )?;

        let column = &table.columns[target];
        let has_target = |&row: &usize| !matches!(column.get(row), Cell::Missing);
        let rows: Vec<_> = (0..table.rows).filter(has_target).collect();
        let before = |end: usize| rows.partition_point(|&row| row < end);
        let (train, held_in) = (before(sizes[0]), before(sizes[0] + sizes[1]));
        let counts = [train, held_in - train, rows.len() - held_in];
        let name = quoted(&column.name);
        if rows.is_empty() {
            return Err(Error::file(path, format!("the target, column {name}, has no values")));
        }
        if options.target.is_none() {
            notes.push(format!("the target is the last column, {name}"));
        }
        if rows.len() < table.rows {
            let count = table.rows - rows.len();
            notes.push(format!("rows with no value in column {name} are left out: {count}"));
        }
        let targets =
            table.column(target).and_then(|column| read_targets(column, &rows, options.task));
        let targets = targets.map_err(|problem| Error::file(path, problem))?;
        let is_sorted = matches!(&targets, Targets::Classes { names, labels }
            if labels[..counts[0]].chunk_by(|a, b| a == b).count() <= names.len());
        let data = Self { table, target, rows, is_sorted, counts };
        notes.extend(data.suspicion(&targets, options));
        Ok((data, targets))
    }

    /// What suggests that `targets` are not what the user meant.
    fn suspicion(&self, targets: &Targets, options: &LoadOptions) -> Option<String> {
        let Targets::Classes { names, labels } = targets else {
            let is_guess = options.target.is_none() && !self.table.has_header;
            let first = is_guess.then(|| read_targets(&self.table.columns[0], &self.rows, None))?;
            return matches!(first, Ok(Targets::Classes { .. }))
                .then(|| "column 1 looks like labels: if it is, make it the target".into());
        };
        let mut counts = vec![0usize; names.len()];
        labels.iter().for_each(|&label| counts[label as usize] += 1);
        let lone = names.iter().zip(counts).filter(|&(_, count)| count == 1);
        let lone: Vec<_> = lone.map(|(name, _)| name).collect();
        (!lone.is_empty()).then(|| format!("these classes have only one row: {}", listed(lone)))
    }

    pub fn target_name(&self) -> String {
        let name = &self.table.columns[self.target].name;
        if self.table.has_header && !name.is_empty() { name.clone() } else { "target".into() }
    }
}

fn read_targets(column: &Column, rows: &[usize], task: Option<Task>) -> Result<Targets, String> {
    if task == Some(Task::Regression) {
        column.expect_numbers()?;
    }
    // As with whole numbers, a few different amounts are classes.
    let are_few = (1..=FEW_CLASSES).contains(&column.word_count());
    let task =
        task.or(column.unit.map(|_| if are_few { Task::Classification } else { Task::Regression }));
    if !column.has_words() && (column.unit.is_none() || task == Some(Task::Regression)) {
        let values = rows.iter().filter_map(|&row| column.exact_number(row));
        return match Targets::from_numbers(values.collect(), task, false) {
            Targets::Classes { names, labels } => {
                column.expect_exact().map_err(|problem| problem + ", or ask for regression")?;
                let names = names.into_iter().map(|name| column.as_written(name)).collect();
                Ok(Targets::Classes { names, labels })
            }
            Targets::Numbers { values, outputs } => {
                let values = values.into_iter().map(|value| f64::from(value as f32)).collect();
                Ok(Targets::Numbers { values, outputs })
            }
        };
    }
    column.expect_exact()?;
    let mut names: Vec<_> =
        categories::count(column, rows).into_iter().map(|(name, _)| name).collect();
    if task.is_none() {
        column.expect_one_kind().or_else(|_| column.expect_numbers())?;
        if is_near_unique(names.len(), rows.len()) {
            return Err(format!(
                "the target, column {}, has {} different texts in {} rows: choose another",
                quoted(&column.name),
                names.len(),
                rows.len()
            ));
        }
    }
    // Looked up while the commonest spelling is first, so that a slip goes to that one.
    let lookup = Lookup::new(&names);
    let found: Vec<_> =
        rows.iter().filter_map(|&row| lookup.position(&column.text(row)?)).collect();
    let mut order: Vec<_> = (0..names.len()).collect();
    order.sort_by_key(|&at| &names[at]);
    let mut label_of = vec![0; names.len()];
    order.into_iter().zip(0..).for_each(|(at, label)| label_of[at] = label);
    names.sort();
    Ok(Targets::Classes { names, labels: found.into_iter().map(|at| label_of[at]).collect() })
}

impl Table {
    /// Adds the rows of `other`, whose columns are matched by name if both have a header.
    fn append(&mut self, mut other: Self) -> Result<(), String> {
        let by_name = self.has_header && other.has_header;
        if !by_name && self.width() != other.width() {
            let (own, width) = (other.width(), self.width());
            return Err(format!("it has {own} columns, but the training table has {width}"));
        }
        let mut sources = Vec::new();
        for (at, column) in self.columns[..self.width()].iter().enumerate() {
            if !column.name.is_empty() {
                let source = if by_name { other.named(&column.name)? } else { at };
                // Checked now, while a message can still name the file that the line is in.
                let cells = other.column(source)?;
                if !column.has_words() && !column.is_empty() {
                    cells.expect_unit(column.unit)?;
                }
                sources.push((at, source));
            }
        }
        for (at, source) in sources {
            self.columns[at].append(self.rows, std::mem::take(&mut other.columns[source]));
        }
        self.rows += other.rows;
        Ok(())
    }
}
