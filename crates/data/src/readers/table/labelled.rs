//! A table with its target picked out.

use std::collections::HashSet;
use std::path::Path;

use wgrad_core::{Error, Result};

use super::categories::{self, Found, Lookup};
use super::column::{Cell, Column};
use super::encoding::is_near_unique;
use super::{Encoding, Table, cells};
use crate::files;
use crate::readers::format::Parts;
use crate::readers::target::{FEW_CLASSES, Outputs, Target, Targets};
use crate::readers::{LoadOptions, OTHER_DATA, Task, listed, quoted};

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
    /// With what was fitted `earlier`, the header, the task and the classes are as they were then.
    pub fn read(
        files: Parts<&Path>,
        options: &LoadOptions,
        earlier: Option<(&Encoding, &Target)>,
        notes: &mut Vec<String>,
    ) -> Result<(Self, Targets)> {
        let path = files.train;
        let known: Vec<_> = options.target.as_deref().into_iter().collect();
        let tables = files.try_map(|own| {
            let had_header = earlier.filter(|_| own == path).map(|(fitted, _)| fitted.has_header);
            let table = Table::read(own, had_header.or(options.header), &known)?;
            let in_file =
                |note| if own == path { note } else { format!("{}: {note}", own.display()) };
            notes.extend(table.notes().into_iter().map(in_file));
            Ok((own, table))
        })?;
        let first = &tables.train.1;
        let target = match &options.target {
            Some(name) => first.chosen(name),
            None => first.width().checked_sub(1).ok_or("it has no values".into()),
        };
        let target = target.map_err(|problem| Error::file(path, problem))?;
        let ((_, mut table), sizes) = tables.joined(
            |(_, table)| table.rows,
            |(_, all), (path, part)| {
                all.append(part, path).map_err(|problem| Error::file(path, problem))
            },
        )?;
        table.expect_room().map_err(|problem| Error::file(path, problem))?;

        let column = &table.columns[target];
        let has_target = |&row: &usize| !matches!(column.get(row), Cell::Missing);
        let rows: Vec<_> = (0..table.rows).filter(has_target).collect();
        let before = |end: usize| rows.partition_point(|&row| row < end);
        let train = before(sizes[0]);
        let held_in = before(sizes[0] + sizes[1]);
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
        let earlier = earlier.map(|(_, target)| target);
        let targets = table
            .column(target)
            .and_then(|column| read_targets(column, &rows, train, options.task, earlier));
        let targets = targets.map_err(|problem| Error::file(path, problem))?;
        if let Targets::Classes { names, .. } = &targets {
            notes.extend(Lookup::new(names, column).merges());
        }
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
            let first = &self.table.columns[0];
            let first =
                is_guess.then(|| read_targets(first, &self.rows, self.counts[0], None, None))?;
            return matches!(first, Ok(Targets::Classes { .. }))
                .then(|| "column 1 looks like labels: if it is, make it the target".into());
        };
        let mut counts = vec![0usize; names.len()];
        labels.iter().for_each(|&label| counts[label as usize] += 1);
        let lone = names.iter().zip(counts).filter(|&(_, count)| count == 1);
        let lone: Vec<_> = lone.map(|(name, _)| name).collect();
        (!lone.is_empty()).then(|| format!("these classes have only one row: {}", listed(lone)))
    }

    /// The table's row for each of `examples`.
    pub(super) fn rows_of(&self, examples: &[usize]) -> Vec<usize> {
        examples.iter().map(|&example| self.rows[example]).collect()
    }

    pub fn target_name(&self) -> String {
        let name = &self.table.columns[self.target].name;
        if self.table.has_header && !name.is_empty() { name.clone() } else { "target".into() }
    }
}

/// The targets of `rows`, of which the first `train` came as training data.
fn read_targets(
    column: &Column,
    rows: &[usize],
    train: usize,
    task: Option<Task>,
    earlier: Option<&Target>,
) -> Result<Targets, String> {
    let task = earlier.map(Target::task).or(task);
    if task == Some(Task::Regression) {
        column.expect_numbers()?;
    }
    // As with whole numbers, a few different amounts are classes.
    let are_few = (1..=FEW_CLASSES).contains(&column.words().len());
    let task =
        task.or(column.unit.map(|_| if are_few { Task::Classification } else { Task::Regression }));
    if !column.has_words() && (column.unit.is_none() || task == Some(Task::Regression)) {
        let values = rows.iter().filter_map(|&row| column.number(row));
        return match Targets::from_numbers(values.collect(), task, false) {
            Targets::Classes { names, labels } => {
                column.expect_exact().map_err(|problem| problem + ", or ask for regression")?;
                let names = names.into_iter().map(|name| column.as_written(name)).collect();
                Ok(Targets::Classes { names, labels })
            }
            numbers => Ok(numbers),
        };
    }
    column.expect_exact()?;
    let mut names = match earlier.map(|target| &target.outputs) {
        Some(Outputs::Classes(known)) => {
            let known: HashSet<_> = known.iter().collect();
            let spellings = categories::spellings(column, rows).into_iter();
            spellings.map(|(name, _)| name).filter(|name| known.contains(name)).collect()
        }
        _ => class_names(column, rows, train),
    };
    if task.is_none() {
        column.expect_one_kind().or_else(|_| column.expect_numbers())?;
        let name = quoted(&column.name);
        if names.len() > FEW_CLASSES && column.looks_dated() {
            return Err(format!(
                "the target, column {name}, holds dates: choose another, or write them as numbers"
            ));
        }
        if is_near_unique(names.len(), rows.len()) {
            return Err(format!(
                "the target, column {name}, has {} different texts in {} rows: choose another",
                names.len(),
                rows.len()
            ));
        }
    }
    // Looked up while the commonest spelling is first, so that a slip goes to that one.
    let lookup = Lookup::new(&names, column);
    let mut order: Vec<_> = (0..names.len()).collect();
    order.sort_by_key(|&at| &names[at]);
    let mut label_of = vec![0; names.len()];
    order.into_iter().zip(0..).for_each(|(at, label)| label_of[at] = label);
    let label = |&row: &usize| match lookup.find(row) {
        Found::At(at) => Ok(label_of[at]),
        _ => Err(OTHER_DATA),
    };
    let labels = rows.iter().map(label).collect::<Result<_, _>>()?;
    names.sort();
    Ok(Targets::Classes { names, labels })
}

/// The classes of the training data, commonest first, and then those that only other parts have.
fn class_names(column: &Column, rows: &[usize], train: usize) -> Vec<String> {
    let names_in = |rows| categories::count(column, rows).into_iter().map(|(name, _)| name);
    let mut names: Vec<_> = names_in(&rows[..train]).collect();
    let lookup = Lookup::new(&names, column);
    let others = rows[train..].iter().copied().filter(|&row| lookup.find(row) == Found::Unknown);
    let others: Vec<_> = others.collect();
    names.extend(names_in(&others));
    names
}

impl Table {
    /// Adds the rows of `other` from `path`, whose columns are matched by name if both have a header.
    fn append(&mut self, mut other: Self, path: &Path) -> Result<(), String> {
        let by_name = self.has_header && other.has_header;
        if !by_name && self.width() != other.width() {
            let own = other.width();
            let width = self.width();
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
        cells::make_room(&mut self.columns, other.rows)?;
        for (at, source) in sources {
            let column = &mut self.columns[at];
            column.later_files.push((column.words().len(), files::name(path)));
            column.append(self.rows, std::mem::take(&mut other.columns[source]));
        }
        self.rows += other.rows;
        Ok(())
    }
}
