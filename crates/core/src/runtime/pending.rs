//! Runs pending work that has waited too long, so that unread results cannot grow memory.
//!
//! Time is read off the device's clock, which counts recorded nodes.

use std::collections::VecDeque;

use crate::device::Device;
use crate::tensor::{Tensor, WeakTensor};

/// How many nodes may be recorded before pending work runs by itself.
const BUDGET: u64 = 8192;
/// A step's backward pass and update take up to this many nodes for each of its forward pass.
const STEP_PER_PASS: u64 = 32;
/// A forward pass is cut after this many nodes, so that no plan grows without end.
const LONGEST_PASS: u64 = 1 << 17;
/// This much new memory counts as a node, so that the [`BUDGET`] is 512 MiB.
const BYTES_PER_NODE: usize = 64 << 10;

/// Advances the clock for new memory, since pending work may keep it alive.
pub(crate) fn count_new_memory(device: &Device, bytes: usize) {
    if bytes >= BYTES_PER_NODE {
        device.advance_clock((bytes / BYTES_PER_NODE) as u64);
    }
}

/// The length of the forward pass that a node recorded `now` is part of, or follows from.
pub(crate) fn pass_length(inputs: &[&Tensor], is_taped: bool, now: u64) -> u32 {
    let through = |input: &&Tensor| {
        let length = input.node().schedule.pass_length();
        if !is_taped {
            length
        } else if input.node().tape.has_rule_to_run() {
            let since = now.saturating_sub(input.recorded_at());
            (u64::from(length) + since).min(LONGEST_PASS) as u32
        } else {
            0
        }
    };
    inputs.iter().map(through).max().unwrap_or(0)
}

/// How long work may stay pending. It grows with the pass, so that a step of any size is one run.
pub(crate) fn budget(pass_length: u32, is_taped: bool) -> u64 {
    let budget = BUDGET + STEP_PER_PASS * u64::from(pass_length);
    if is_taped { budget.min(LONGEST_PASS) } else { budget }
}

/// When the oldest pending work behind `inputs` was recorded. Work past the `budget` runs first.
pub(crate) fn oldest_behind(
    inputs: &[&Tensor],
    device: &Device,
    now: u64,
    budget: u64,
) -> Option<u64> {
    let since = |input: &&Tensor| {
        input.node().schedule.pending_since().filter(|_| input.device() == device)
    };
    let oldest = inputs.iter().filter_map(since).min()?;
    if now.saturating_sub(oldest) <= budget {
        return Some(oldest);
    }
    let pending: Vec<_> = inputs.iter().copied().filter(|input| since(input).is_some()).collect();
    // A view that no run has met does not know yet that its source has run.
    if let Some(view) = pending.iter().find(|input| is_view_of_stored(input)) {
        view.node().schedule.clear_pending();
        return oldest_behind(inputs, device, now, budget);
    }
    device.engine().start(&pending);
    for input in pending {
        input.node().schedule.clear_pending();
    }
    None
}

fn is_view_of_stored(x: &Tensor) -> bool {
    let mut x = x.clone();
    while !x.is_stored() {
        let source = x.node().inputs().into_iter().next().filter(|_| x.operation().is_view);
        let Some(source) = source else { return false };
        x = source;
    }
    true
}

/// Puts `tensor` on its device's [`Watchlist`], and starts those on it that are overdue.
pub(crate) fn watch(tensor: &Tensor) {
    let device = tensor.device();
    let overdue = device.watchlist().add(tensor);
    for watched in overdue.into_iter().filter(WeakTensor::is_alive) {
        // A run counts references, so none may appear outside its lock.
        let mut engine = device.engine();
        if let Some(watched) = watched.upgrade() {
            engine.start(&[&watched]);
        }
    }
}

/// Results that may be kept but never used again, such as a list of norms, and that hold on to
/// more than their own size while they are pending.
#[derive(Default)]
pub(crate) struct Watchlist(VecDeque<(u64, WeakTensor)>);

impl Watchlist {
    /// Adds `tensor`, and returns the overdue ones. The latest is first, since it may end a chain.
    fn add(&mut self, tensor: &Tensor) -> Vec<WeakTensor> {
        let now = tensor.recorded_at();
        // Most are gone within a step, and their memory is best reused while it is in the cache.
        while self.0.front().is_some_and(|(_, watched)| !watched.is_alive()) {
            self.0.pop_front();
        }
        self.0.push_back((now, tensor.downgrade()));
        // A little late, so that a chain that is still in use runs first, and as one plan.
        let budget = budget(tensor.node().schedule.pass_length(), false);
        let is_due = now.saturating_sub(self.0[0].0) > budget + budget / 16;
        let overdue = if is_due {
            self.0.partition_point(|(recorded_at, _)| recorded_at + budget / 2 < now)
        } else {
            0
        };
        self.0.drain(..overdue).rev().map(|(_, watched)| watched).collect()
    }
}
