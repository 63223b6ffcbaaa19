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

/// The settings of [`load`](super::load). Columns are given by name, or by number from 1.
#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    pub(super) target: Option<String>,
    pub(super) task: Option<Task>,
    pub(super) header: Option<bool>,
    pub(super) ignored: Vec<String>,
    pub(super) categorical: Vec<String>,
    pub(super) image_size: Option<[usize; 2]>,
    pub(super) channels_last: Option<bool>,
}

impl LoadOptions {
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
