//! What several optimizers are made of.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use wgrad_core::Tensor;
use wgrad_core::composite::{Operation, Record};
use wgrad_core::internal::Outcome;

/// Set when a scheduler turns out to resume the run that its optimizer was loaded from.
pub type Resumption = Arc<AtomicBool>;

static BLEND: Operation =
    Operation::composite("update", |c| &c.inputs[0] * c.float(0) + &c.inputs[1] * c.float(1));
static ADD_SCALED: Operation =
    Operation::composite("update", |c| &c.inputs[0] + &c.inputs[1] * c.float(0));

/// `a · a_weight + b · b_weight`, off the tape.
#[track_caller]
pub(super) fn blend(a: &Tensor, a_weight: f32, b: &Tensor, b_weight: f32) -> Tensor {
    Record::new(&BLEND, a.shape()).scalars([a_weight, b_weight]).of(&[a, b])
}

/// `a + b · scale`, off the tape.
#[track_caller]
pub fn add_scaled(a: &Tensor, b: &Tensor, scale: f32) -> Tensor {
    Record::new(&ADD_SCALED, a.shape()).scalars([scale]).of(&[a, b])
}

/// For a write that follows `step`: `new`, or `old` if the step was skipped.
#[track_caller]
pub fn unless_skipped(step: Option<&Outcome>, old: &Tensor, new: Tensor) -> Tensor {
    match step.and_then(Outcome::skip_condition) {
        Some(skip) => skip.to(old.device()).if_else(old, new),
        None => new,
    }
}
