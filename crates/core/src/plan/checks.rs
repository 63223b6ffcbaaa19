//! Checks of indices and sums, and for NaN: where they stand among a run's writes, and what rests on them.

use super::{Id, Primitive, Value};
use crate::error::{Error, Origin};
use crate::operation::Write;
use crate::runtime::backend::CHECKS_PER_RUN;
use crate::runtime::walk::Walk;

/// What a trap tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Check {
    IndexBelow(usize),
    Nan,
    /// That an integer sum fits an i32.
    Overflow,
}

impl Check {
    /// The error for the bits of a value that it refused.
    pub fn error(self, origin: Origin, value: u32) -> Error {
        match self {
            Self::IndexBelow(size) => {
                Error::IndexOutOfRange { origin, index: value.cast_signed(), size }
            }
            Self::Nan => Error::NotANumber { origin },
            Self::Overflow => Error::Overflow { origin },
        }
    }
}

/// A trap, whose word each run sets to a number that stands for the user's line.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub word: usize,
    pub origin: usize,
    pub check: Check,
}

/// Some of a run's sites, one bit each. The last bit stands for all further ones too.
pub(crate) type CheckSet = u64;

pub(crate) fn check_set(site: usize) -> CheckSet {
    1 << site.min(CHECKS_PER_RUN - 1)
}

/// The order in which to lower a run's nodes.
///
/// It is that of recording, which is a good schedule: a layer's gradients lie together. But each
/// single write comes as early as it can, so that no check that it has no part in calls it off.
pub(super) fn lowering_order(walk: &Walk) -> Vec<usize> {
    let mut needed_at = vec![u64::MAX; walk.entries.len()];
    for (number, entry) in walk.entries.iter().enumerate().rev() {
        if entry.tensor.0.operation.write == Some(Write::Single) && !entry.is_input {
            needed_at[number] = entry.tensor.0.serial;
        }
        for &input in walk.inputs(entry) {
            needed_at[input] = needed_at[input].min(needed_at[number]);
        }
    }
    let mut order: Vec<_> = (0..walk.entries.len()).collect();
    order.sort_by_key(|&number| (needed_at[number], walk.entries[number].tensor.0.serial));
    order
}

/// The checks that each value rests on. A write rests on none, since it has a fallback.
pub(super) fn behind_values(values: &[Value], sites: &[Site]) -> Vec<CheckSet> {
    let mut sets: Vec<CheckSet> = Vec::with_capacity(values.len());
    for value in values {
        let inherited = value.inputs.iter().fold(0, |set, &input| set | sets[input]);
        sets.push(match value.primitive {
            Primitive::Trap(word) => {
                inherited | check_set(sites.partition_point(|site| site.word < word))
            }
            Primitive::Select if is_faulted(values, value.inputs[0]) => 0,
            _ => inherited,
        });
    }
    sets
}

fn is_faulted(values: &[Value], id: Id) -> bool {
    match values[id].primitive {
        Primitive::View(_) => is_faulted(values, values[id].inputs[0]),
        ref primitive => matches!(primitive, Primitive::Faulted(_)),
    }
}
