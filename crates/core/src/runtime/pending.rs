//! Runs pending work that has waited too long, so that unread results cannot grow memory.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use crate::device::Device;
use crate::node::Node;
use crate::tensor::Tensor;

/// How far the device's clock may advance before pending work runs by itself. A node is one tick.
const BUDGET: u64 = 8192;
/// A step's backward pass and update take up to this many nodes for each of its forward pass.
const STEP_PER_PASS: u64 = 32;
/// A forward pass is cut after this many ticks, so that no plan grows without end.
const LONGEST_PASS: u64 = 1 << 17;
/// New memory advances the clock too, since pending work may keep it alive.
pub(crate) const BYTES_PER_TICK: usize = 64 << 10;
/// The `pending_since` of a node with no unfinished work behind it.
pub(crate) const NOTHING_PENDING: u64 = u64::MAX;

/// The length in ticks of the forward pass that a node recorded `now` is part of, or follows from.
pub(crate) fn pass_length(inputs: &[&Tensor], is_taped: bool, now: u64) -> u32 {
    let through = |input: &&Tensor| {
        let node = &input.0;
        if !is_taped {
            node.pass_length
        } else if input.is_taped() && node.leaf.is_none() {
            let since = now.saturating_sub(node.serial);
            (u64::from(node.pass_length) + since).min(LONGEST_PASS) as u32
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
pub(crate) fn oldest_behind(inputs: &[&Tensor], device: &Device, now: u64, budget: u64) -> u64 {
    let since = |input: &&Tensor| {
        if input.device() == device { input.0.pending_since.load(Relaxed) } else { NOTHING_PENDING }
    };
    let oldest = inputs.iter().map(since).min().unwrap_or(NOTHING_PENDING);
    if now.saturating_sub(oldest) <= budget {
        return oldest;
    }
    let pending = || inputs.iter().copied().filter(|input| since(input) != NOTHING_PENDING);
    // A view that no run has met does not know yet that its source has run.
    let settled: Vec<_> = pending().filter(|input| is_view_of_stored(input)).collect();
    if !settled.is_empty() {
        settled.iter().for_each(|input| input.0.pending_since.store(NOTHING_PENDING, Relaxed));
        return oldest_behind(inputs, device, now, budget);
    }
    let pending: Vec<_> = pending().collect();
    device.engine().start(&pending);
    pending.iter().for_each(|input| input.0.pending_since.store(NOTHING_PENDING, Relaxed));
    NOTHING_PENDING
}

fn is_view_of_stored(x: &Tensor) -> bool {
    let mut x = x.clone();
    while x.0.storage.get().is_none() {
        let source = x.0.inputs.lock().first().filter(|_| x.0.operation.is_view).cloned();
        let Some(source) = source else { return false };
        x = source;
    }
    true
}

/// Results that may be kept but never used again, such as a list of norms, and that hold on to
/// more than their own size while they are pending.
#[derive(Default)]
pub(crate) struct Watchlist(VecDeque<(u64, Weak<Node>)>);

impl Watchlist {
    /// Adds `tensor`, and returns the overdue ones. The latest is first, since it may end a chain.
    pub fn add(&mut self, tensor: &Tensor) -> Vec<Weak<Node>> {
        let now = tensor.0.serial;
        // Most are gone within a step, and their memory is best reused while it is in the cache.
        while self.0.front().is_some_and(|(_, node)| node.strong_count() == 0) {
            self.0.pop_front();
        }
        self.0.push_back((now, Arc::downgrade(&tensor.0)));
        // A little late, so that a chain that is still in use runs first, and as one plan.
        let budget = budget(tensor.0.pass_length, false);
        let is_due = now.saturating_sub(self.0[0].0) > budget + budget / 16;
        let overdue = if is_due {
            self.0.partition_point(|(serial, _)| serial + budget / 2 < now)
        } else {
            0
        };
        self.0.drain(..overdue).rev().map(|(_, node)| node).collect()
    }
}
