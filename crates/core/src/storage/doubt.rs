//! A failed check spoils exactly the values that were computed from what it checked.

use std::sync::{Arc, OnceLock};

use smallvec::{SmallVec, smallvec};

use crate::error::Error;
use crate::plan::CheckSet;

/// Once it is known: each check of a run that failed, with its error, the earliest first.
pub(crate) type Verdict = OnceLock<Vec<(CheckSet, Error)>>;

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
    pub fn new(verdict: &Arc<Verdict>, checks: CheckSet) -> Self {
        Self(Arc::new(smallvec![(verdict.clone(), checks)]))
    }

    /// Why the value means nothing, if a check is known to have failed.
    pub fn error(&self) -> Option<&Error> {
        self.0.iter().find_map(failure)
    }

    pub fn is_cleared(&self) -> bool {
        self.0.iter().all(has_passed)
    }

    /// The doubt in what is computed from two values. It names each run once, so it stays small.
    pub fn join(first: Option<Self>, second: Option<&Self>) -> Option<Self> {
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
