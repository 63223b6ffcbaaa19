//! Whether a step has happened, which a GPU tells a few runs later.

use std::sync::{Arc, OnceLock, Weak};

use crate::tensor::Tensor;

struct Shared {
    called_off: OnceLock<bool>,
    skip: Option<Tensor>,
}

/// What became of a step. Counts on the host follow it.
#[derive(Clone)]
pub struct Outcome(Arc<Shared>);

impl Outcome {
    pub(crate) fn new(skip: Option<Tensor>) -> Self {
        Self(Arc::new(Shared { called_off: OnceLock::new(), skip }))
    }

    /// Whether an error has called it off. None until its indices and labels have been checked.
    pub fn called_off(&self) -> Option<bool> {
        self.0.called_off.get().copied()
    }

    /// The bool scalar that has it skipped, if it can be. Only the device knows that.
    pub fn skip_condition(&self) -> Option<&Tensor> {
        self.0.skip.as_ref()
    }

    pub(super) fn reporter(&self) -> Reporter {
        Reporter(Arc::downgrade(&self.0))
    }
}

/// The engine's end of an [`Outcome`]. It holds no tensor, which would keep its own device alive.
pub(super) struct Reporter(Weak<Shared>);

impl Reporter {
    pub fn report(&self, called_off: bool) {
        if let Some(shared) = self.0.upgrade() {
            shared.called_off.get_or_init(|| called_off);
        }
    }

    pub fn is_of(&self, outcome: &Outcome) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&outcome.0)
    }
}
