//! What can go wrong at run time.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::origin::Origin;

/// The result of anything that depends on files, devices, memory or data.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure that the program's text alone does not decide. Misuse, such as a wrong shape, panics.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    #[error("unknown device {name:?}: expected auto, cpu, gpu, gpu:N, reference or checked:DEVICE")]
    UnknownDevice { name: String },
    #[error("no GPU: {reason}")]
    NoAdapter { reason: String },
    #[error("out of memory: {requested} bytes were asked for{}{}{}",
        origin.map(|origin| format!(" by {origin}")).unwrap_or_default(),
        if *in_use > 0 || budget.is_some() { format!(", with {in_use} in use") } else { String::new() },
        budget.map(|bytes| format!(" and a budget of {bytes}")).unwrap_or_default())]
    OutOfMemory { requested: usize, in_use: usize, budget: Option<usize>, origin: Option<Origin> },
    #[error("{origin} needs a tensor of {bytes} bytes, but this device allows at most {limit}")]
    TooLarge { origin: Origin, bytes: usize, limit: usize },
    #[error("the device was lost: {reason}")]
    DeviceLost { reason: String },
    #[error("{message}")]
    Backend { message: String },
    #[error("{origin}: index {index} is out of range for size {size}")]
    IndexOutOfRange { origin: Origin, index: i32, size: usize },
    #[error("{origin} produced a NaN")]
    NotANumber { origin: Origin },
    #[error(
        "{origin}: the result does not fit an i32: take `float()` first, or add up smaller parts"
    )]
    Overflow { origin: Origin },
    #[error("{report}")]
    CheckFailed { report: String },
    #[error("{} has no gradient: use it in the loss, freeze it, or set the optimizer's `missing_gradients`",
if name.is_empty() { "the parameter".into() } else { format!("parameter {name}") })]
    MissingGradient { name: String },
    #[error("the {what} is {value} in epoch {epoch}: try a lower learning rate")]
    Diverged { what: &'static str, value: f32, epoch: usize },
    #[error("interrupted: the run is saved in {}", checkpoint.display())]
    Interrupted { checkpoint: PathBuf },
    #[error("another rank has stopped")]
    RankStopped,
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    #[error("{message}")]
    Invalid { message: String },
}

/// The message, since this is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    /// Names the operation in a lack of memory that names none.
    pub(crate) fn needed_by(mut self, needer: Origin) -> Self {
        if let Self::OutOfMemory { origin, .. } = &mut self {
            origin.get_or_insert(needer);
        }
        self
    }

    /// An [`Error::File`], for a reader of your own.
    pub fn file(path: &Path, problem: impl fmt::Display) -> Self {
        Self::File { path: path.to_owned(), problem: problem.to_string() }
    }

    /// An [`Error::Invalid`], for a data set or a state of your own.
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::Invalid { message: message.to_string() }
    }
}

/// An error of a backend's own.
pub fn failure(message: String) -> Error {
    Error::Backend { message }
}
