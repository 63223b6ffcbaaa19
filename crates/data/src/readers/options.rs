//! What [`load`](super::load) can be told.

/// What a model is to predict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// One of several classes. Targets are i32 of shape `[N]`.
    Classification,
    /// Numbers. Targets are standardised f32 of shape `[N, outputs]`.
    Regression,
}

/// The kinds of data that take different settings.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Table,
    Arrays,
    Images,
    /// IDX and CIFAR files.
    Records,
}

/// The settings of [`load`](super::load). Columns are given by name, or by number from 1.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    pub(super) target: Option<String>,
    pub(super) task: Option<Task>,
    pub(super) header: Option<bool>,
    pub(super) ignored: Vec<String>,
    pub(super) categorical: Vec<String>,
    pub(super) numeric: Vec<String>,
    pub(super) image_size: Option<[usize; 2]>,
    pub(super) channels_last: Option<bool>,
}

impl LoadOptions {
    /// An error if a setting was given that only other `kind`s of data have.
    pub(super) fn expect_only_for(&self, kind: Source) -> Result<(), String> {
        let settings = [
            ("a target", self.target.is_some(), &[Source::Table, Source::Arrays][..]),
            ("a header", self.header.is_some(), &[Source::Table]),
            ("columns to ignore", !self.ignored.is_empty(), &[Source::Table]),
            ("categorical columns", !self.categorical.is_empty(), &[Source::Table]),
            ("numeric columns", !self.numeric.is_empty(), &[Source::Table]),
            ("an image size", self.image_size.is_some(), &[Source::Images]),
            ("a place for its channels", self.channels_last.is_some(), &[Source::Arrays]),
        ];
        let misfit =
            settings.iter().find(|(_, is_given, kinds)| *is_given && !kinds.contains(&kind));
        let kind = match kind {
            Source::Table => "it is a table",
            Source::Arrays => "it holds arrays",
            Source::Images => "it holds image files",
            Source::Records => "its format is fixed",
        };
        misfit.map_or(Ok(()), |(what, ..)| Err(format!("{kind}, so it cannot be given {what}")))
    }

    /// The column or the array to predict. The default is a table's last column.
    pub fn target(self, target: impl Into<String>) -> Self {
        Self { target: Some(target.into()), ..self }
    }

    /// Classes or regression. By default the target's values decide.
    pub fn task(self, task: Task) -> Self {
        Self { task: Some(task), ..self }
    }

    /// Whether a table's first row names its columns. By default its cells decide.
    pub fn header(self, header: bool) -> Self {
        Self { header: Some(header), ..self }
    }

    /// Leaves a column out of the inputs. Call it once for each.
    pub fn ignore(mut self, column: impl Into<String>) -> Self {
        self.ignored.push(column.into());
        self
    }

    /// Reads a column as categories, although it holds numbers. Call it once for each.
    pub fn categorical(mut self, column: impl Into<String>) -> Self {
        self.categorical.push(column.into());
        self
    }

    /// Keeps a column of numbers, although it seems only to number the rows. Call it once for each.
    pub fn numeric(mut self, column: impl Into<String>) -> Self {
        self.numeric.push(column.into());
        self
    }

    /// The size that image files are cropped and scaled to; see [`ImageFolder`](super::ImageFolder).
    #[track_caller]
    pub fn image_size(self, height: usize, width: usize) -> Self {
        Self { image_size: Some(super::image_folder::checked_size(height, width)), ..self }
    }

    /// Whether the last axis of an array of inputs holds its channels. By default its shape decides.
    ///
    /// Once this is set, an array of three axes holds sequences, not grey images.
    pub fn channels_last(self, channels_last: bool) -> Self {
        Self { channels_last: Some(channels_last), ..self }
    }
}
