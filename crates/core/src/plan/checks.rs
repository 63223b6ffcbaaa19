//! Checks of indices and sums, and for NaN: where they stand among a run's writes, and what rests on them.

use super::{Id, Primitive, Value};
use crate::error::Error;
use crate::origin::Origin;

/// The checks of one run that are told apart. Any further ones share the last one's slot.
pub const CHECKS_PER_RUN: usize = CheckSet::BITS as usize;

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

/// A trap, whose scalar each run sets to a number that stands for the user's line.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub scalar: usize,
    pub origin: usize,
    pub check: Check,
}

/// Some of a run's sites, one bit each. The last bit stands for all further ones too.
pub(crate) type CheckSet = u64;

pub(crate) fn check_set(site: usize) -> CheckSet {
    1 << site.min(CHECKS_PER_RUN - 1)
}

/// The checks that each value rests on. A write rests on none, since it has a fallback.
pub(super) fn behind_values(values: &[Value], sites: &[Site]) -> Vec<CheckSet> {
    let mut sets: Vec<CheckSet> = Vec::with_capacity(values.len());
    for value in values {
        let inherited = value.inputs.iter().fold(0, |set, &input| set | sets[input]);
        sets.push(match value.primitive {
            Primitive::Trap(scalar) => {
                inherited | check_set(sites.partition_point(|site| site.scalar < scalar))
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
