//! Stored values: the backend that holds them, their buffers, and the checks that they rest on.

pub mod backend;
pub(crate) mod doubt;
pub(crate) mod pool;
mod stats;

use std::sync::Arc;

pub use stats::Stats;

use self::doubt::Doubt;
use self::pool::Allocation;
use crate::dtype::Kind;
use crate::error::Error;
use crate::plan::Pattern;

/// A computed value.
#[derive(Clone)]
pub(crate) struct Storage {
    /// None if the tensor is empty.
    pub allocation: Option<Arc<Allocation>>,
    pub kind: Kind,
    /// From each element's row-major index to its address.
    pub layout: Arc<Pattern>,
    pub doubt: Option<Doubt>,
}

impl Storage {
    /// Why the value means nothing, if a check behind it is known to have failed.
    pub fn error(&self) -> Option<&Error> {
        self.doubt.as_ref()?.error()
    }
}
