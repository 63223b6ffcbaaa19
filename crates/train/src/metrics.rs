//! Named numbers, and the files of a run's folder that keep them.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use serde_json::json;
use wgrad_core::{Error, Result};
use wgrad_nn::nn::{StateDict, Stateful};

use crate::atomic::PARTIAL;
use crate::lock::FolderLock;

pub(crate) const METRICS_FILE: &str = "metrics.jsonl";

/// Named numbers from one moment of a run. It prints as a line for people.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Metrics {
    position: Option<(String, usize)>,
    values: Vec<(String, f32)>,
}

impl Metrics {
    /// Numbers that belong to no step, such as the final test scores.
    pub fn new() -> Self {
        Self::default()
    }

    /// Numbers at a position, such as `at("epoch", 3)` or `at("step", 1200)`.
    pub fn at(unit: &str, count: usize) -> Self {
        Self { position: Some((unit.into(), count)), values: Vec::new() }
    }

    /// Adds a number.
    pub fn with(mut self, name: &str, value: f32) -> Self {
        self.values.push((name.into(), value));
        self
    }

    /// Adds the scores that apply, as `prefix_loss` and so on.
    pub fn with_scores(self, prefix: &str, scores: crate::train::Evaluation) -> Self {
        let others = [("accuracy", scores.accuracy), ("rmse", scores.rmse)];
        let all = [("loss", scores.loss)]
            .into_iter()
            .chain(others.into_iter().filter(|(_, x)| !x.is_nan()));
        all.fold(self, |metrics, (name, value)| metrics.with(&format!("{prefix}_{name}"), value))
    }

    /// One JSON object on one line. A number that is not finite is `null`.
    pub fn to_json(&self) -> String {
        let position = self.position.iter().map(|(unit, count)| format!("{}:{count}", json!(unit)));
        // `json!` would widen an f32, and so give it digits that it does not have.
        let number = |x: &f32| serde_json::to_string(x).unwrap_or_default();
        let values = self.values.iter().map(|(name, x)| format!("{}:{}", json!(name), number(x)));
        format!("{{{}}}", position.chain(values).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let position = self.position.iter().map(|(unit, count)| format!("{unit} {count:>3}"));
        let values =
            self.values.iter().map(|(name, x)| format!("{} {x:.4}", name.replace('_', " ")));
        f.write_str(&position.chain(values).collect::<Vec<_>>().join("  "))
    }
}

/// Appends [`Metrics`] to `metrics.jsonl` in a folder and, with the `reports` feature, to
/// TensorBoard events there.
///
/// As a part of a checkpoint, it forgets on resuming what was recorded after that was saved.
pub struct MetricsLog {
    file: File,
    /// What the file held or was given, and how many of those lines still count.
    lines: Vec<String>,
    kept: usize,
    /// Whether the file holds exactly the lines that count.
    is_tidy: bool,
    #[cfg(feature = "reports")]
    events: Option<crate::events::EventFile>,
    /// Last, so that it outlasts the files.
    lock: FolderLock,
}

impl MetricsLog {
    /// Opens the log in `folder`, and makes both if need be. Only one log at a time has a folder.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        Self::open_locked(&FolderLock::acquire(folder)?)
    }

    /// Opens the log in a folder that the caller has locked, and has no other log open in.
    pub fn open_locked(lock: &FolderLock) -> Result<Self> {
        let folder = lock.folder();
        let open = || -> io::Result<Self> {
            let mut file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .open(folder.join(METRICS_FILE))?;
            remove_partial_files(folder)?;
            let mut text = String::new();
            file.read_to_string(&mut text)?;
            // A run that was killed may have left half a line.
            let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            let lines: Vec<_> = whole.map(str::to_owned).collect();
            Ok(Self {
                lock: lock.clone(),
                file,
                kept: lines.len(),
                lines,
                is_tidy: false,
                #[cfg(feature = "reports")]
                events: None,
            })
        };
        open().map_err(|error| Error::file(folder, error))
    }

    /// Appends one line.
    pub fn record(&mut self, metrics: &Metrics) -> Result<()> {
        self.append(metrics).map_err(|error| self.error(error))
    }

    fn error(&self, problem: io::Error) -> Error {
        Error::file(&self.lock.folder().join(METRICS_FILE), problem)
    }

    /// Cuts off the lines that no longer count.
    pub(crate) fn tidy(&mut self) -> Result<()> {
        self.truncate().map_err(|error| self.error(error))
    }

    fn truncate(&mut self) -> io::Result<()> {
        if !self.is_tidy {
            self.lines.truncate(self.kept);
            let length = self.lines.iter().map(|line| line.len() as u64).sum();
            self.file.set_len(length)?;
            io::Seek::seek(&mut self.file, io::SeekFrom::Start(length))?;
        }
        Ok(())
    }

    fn append(&mut self, metrics: &Metrics) -> io::Result<()> {
        self.truncate()?;
        // A write that fails may leave half a line.
        self.is_tidy = false;
        let line = metrics.to_json() + "\n";
        self.file.write_all(line.as_bytes())?;
        self.lines.push(line);
        self.kept = self.lines.len();
        self.is_tidy = true;
        #[cfg(feature = "reports")]
        if let Some((_, step)) = metrics.position {
            let events = match &mut self.events {
                Some(events) => events,
                none => none.insert(crate::events::EventFile::create(self.lock.folder(), step)?),
            };
            events.add_scalars(step, &metrics.values)?;
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.kept == 0
    }

    /// A chart of each of these numbers against the position called `unit`.
    #[cfg(feature = "reports")]
    pub fn chart(&self, unit: &str, names: &[&str]) -> crate::train::Chart {
        let parse = |line: &String| serde_json::from_str::<serde_json::Value>(line).ok();
        let rows: Vec<_> = self.lines[..self.kept].iter().filter_map(parse).collect();
        names.iter().fold(crate::train::Chart::new("Learning curves", unit, ""), |chart, &name| {
            let point = |row: &serde_json::Value| {
                Some((row[unit].as_f64()? as f32, row[name].as_f64()? as f32))
            };
            chart.line(name, rows.iter().filter_map(point))
        })
    }
}

/// Removes what saves that were killed have left.
fn remove_partial_files(folder: &Path) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(PARTIAL) {
            std::fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

impl Stateful for MetricsLog {
    fn state_dict(&self) -> StateDict {
        [("lines".to_owned(), self.kept as i64)].into_iter().collect()
    }

    /// The file is only cut short by the next [`Self::record`].
    fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        state.expect_like(&self.state_dict())?;
        self.kept = state.count("lines")?.min(self.lines.len());
        self.is_tidy = false;
        Ok(())
    }
}

impl std::fmt::Debug for MetricsLog {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("MetricsLog").field("folder", &self.lock.folder()).finish_non_exhaustive()
    }
}
