//! A node's part in the tape.

use std::any::Any;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::origin::SourceLocation;

/// Names a parameter, or a tensor that `requires_grad`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LeafId(pub(crate) u64);

impl LeafId {
    pub(crate) fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// What a higher layer hangs on a taped node, to find it again in the backward pass.
pub(crate) type Attachment = Box<dyn Any + Send + Sync>;

#[derive(Default)]
pub(crate) struct TapeState {
    is_taped: AtomicBool,
    leaf: Option<LeafId>,
    freed_at: OnceLock<SourceLocation>,
    attachment: Option<Attachment>,
}

impl TapeState {
    /// On the tape, where gradients end.
    #[inline]
    pub fn of_leaf(leaf: LeafId) -> Self {
        Self { is_taped: true.into(), leaf: Some(leaf), ..Self::default() }
    }

    /// On the tape, with a rule to pass its gradient on.
    #[inline]
    pub fn of_operation(attachment: Option<Attachment>) -> Self {
        Self { is_taped: true.into(), attachment, ..Self::default() }
    }

    /// Off the tape. What follows from a tape that was `freed_at` some line keeps nothing alive, yet
    /// cannot pass for a constant.
    #[inline]
    pub fn off(freed_at: Option<SourceLocation>) -> Self {
        Self { freed_at: freed_at.map_or_else(OnceLock::new, OnceLock::from), ..Self::default() }
    }

    #[inline]
    pub fn is_taped(&self) -> bool {
        self.is_taped.load(Acquire)
    }

    pub fn leaf(&self) -> Option<LeafId> {
        self.leaf
    }

    pub fn is_leaf(&self) -> bool {
        self.leaf.is_some()
    }

    /// Whether a backward pass may yet pass a gradient through it.
    pub fn has_rule_to_run(&self) -> bool {
        self.is_taped() && !self.is_leaf()
    }

    /// The line of the `backward` that freed the tape behind it.
    pub fn freed_at(&self) -> Option<SourceLocation> {
        self.freed_at.get().copied()
    }

    pub fn attachment<T: Any>(&self) -> Option<&T> {
        self.attachment.as_ref()?.downcast_ref()
    }

    pub(super) fn free(&self, location: SourceLocation) {
        let _ = self.freed_at.set(location);
        self.is_taped.store(false, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::caller;

    #[test]
    fn a_leaf_is_taped_but_passes_nothing_on() {
        let leaf = TapeState::of_leaf(LeafId::fresh());
        assert!(leaf.is_taped() && !leaf.has_rule_to_run());
    }

    #[test]
    fn the_first_backward_is_the_one_that_is_blamed() {
        let state = TapeState::of_operation(None);
        assert!(state.has_rule_to_run() && state.freed_at().is_none());
        let first = caller();
        state.free(first);
        state.free(caller());
        assert!(!state.is_taped());
        assert_eq!(state.freed_at().unwrap().to_string(), first.to_string());
    }
}
