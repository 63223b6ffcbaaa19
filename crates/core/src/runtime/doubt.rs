//! A failed check spoils exactly the values that were computed from what it checked.

use std::sync::{Arc, OnceLock};

use smallvec::{SmallVec, smallvec};

use super::walk::Walk;
use crate::error::Error;
use crate::operation::Write;
use crate::plan::CheckSet;

/// Once it is known: each check of a run that failed, with its error, the earliest first.
pub(super) type Verdict = OnceLock<Vec<(CheckSet, Error)>>;

/// The checks that a stored value rests on, and that had not all passed when it was stored.
#[derive(Clone)]
pub(crate) struct Doubt(Arc<Grounds>);

type Grounds = SmallVec<[(Arc<Verdict>, CheckSet); 1]>;

fn failure((verdict, checks): &(Arc<Verdict>, CheckSet)) -> Option<&Error> {
    verdict.get()?.iter().find(|(failed, _)| failed & checks != 0).map(|(_, error)| error)
}

fn has_passed(ground: &(Arc<Verdict>, CheckSet)) -> bool {
    ground.0.get().is_some() && failure(ground).is_none()
}

impl Doubt {
    pub(super) fn new(verdict: &Arc<Verdict>, checks: CheckSet) -> Self {
        Self(Arc::new(smallvec![(verdict.clone(), checks)]))
    }

    /// Why the value means nothing, if a check is known to have failed.
    pub fn error(&self) -> Option<&Error> {
        self.0.iter().find_map(failure)
    }

    pub(super) fn is_cleared(&self) -> bool {
        self.0.iter().all(has_passed)
    }

    /// The doubt in what is computed from two values. It names each run once, so it stays small.
    pub(super) fn join(first: Option<Self>, second: Option<&Self>) -> Option<Self> {
        let (Some(own), Some(other)) = (&first, second) else { return first.or(second.cloned()) };
        if Arc::ptr_eq(&own.0, &other.0) {
            return first;
        }
        let mut grounds = Grounds::new();
        for (verdict, checks) in own.0.iter().chain(&**other.0).filter(|x| !has_passed(x)) {
            match grounds.iter_mut().find(|(known, _)| Arc::ptr_eq(known, verdict)) {
                Some((_, known)) => *known |= checks,
                None => grounds.push((verdict.clone(), *checks)),
            }
        }
        Some(Self(Arc::new(grounds)))
    }
}

/// The doubt that each node of a run takes over from its inputs. Empty if there is none at all.
///
/// It is an error if an input is known to mean nothing.
pub(super) fn inherit(walk: &Walk) -> Result<Vec<Option<Doubt>>, Error> {
    let mut doubts = Vec::new();
    for (number, entry) in walk.entries.iter().enumerate() {
        let node = &entry.tensor.0;
        let stored = node.storage.get().and_then(|storage| storage.doubt.as_ref());
        if let Some(doubt) = stored.filter(|doubt| !doubt.is_cleared()) {
            if let Some(error) = doubt.error() {
                return Err(error.clone());
            }
            doubts.resize(number, None);
            doubts.push(Some(doubt.clone()));
        } else if !doubts.is_empty() {
            // A write gives its fallback if a check fails. See `Write` for what a step's gives.
            let inputs = walk
                .inputs(entry)
                .iter()
                .skip(usize::from(node.operation.write == Some(Write::Single)));
            let joined = inputs.fold(None, |all, &input| Doubt::join(all, doubts[input].as_ref()));
            doubts.push(joined);
        }
    }
    Ok(doubts)
}
