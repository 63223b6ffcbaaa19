//! Counting steps on the host, although a GPU tells only later that one was called off.

use wgrad_core::internal::Outcome;

/// The steps that were started and not called off. Those that were skipped are among them.
#[derive(Default)]
pub(super) struct StepCount {
    sure: usize,
    unsettled: Vec<Outcome>,
}

impl StepCount {
    pub fn new(steps: usize) -> Self {
        Self { sure: steps, unsettled: Vec::new() }
    }

    /// Counts a step. One with no outcome cannot be called off.
    pub fn add(&mut self, outcome: Option<&Outcome>) {
        self.unsettled.retain(|earlier| {
            let called_off = earlier.called_off();
            self.sure += usize::from(called_off == Some(false));
            called_off.is_none()
        });
        match outcome.map(|outcome| (outcome, outcome.called_off())) {
            Some((outcome, None)) => self.unsettled.push(outcome.clone()),
            Some((_, Some(true))) => {}
            _ => self.sure += 1,
        }
    }

    /// An unsettled step counts: if it is called off, so is any step that uses this number.
    pub fn get(&self) -> usize {
        self.sure + self.unsettled.iter().filter(|step| step.called_off() != Some(true)).count()
    }

    pub fn is_settled(&self) -> bool {
        self.unsettled.iter().all(|step| step.called_off().is_some())
    }
}
