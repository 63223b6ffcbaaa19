//! Plain sums that fuse into the product before them, and so save a dispatch and a pass over memory.

use std::collections::HashSet;

use wgrad_core::plan::{Id, Kernel, Product, Register, Rows};

use super::{Hardware, Placement};

/// The bindings that a product keeps for scratch memory and the fault record.
const SPARE_BINDINGS: usize = 2;

/// A kernel whose sum a product takes over.
#[derive(Clone, Copy)]
pub(crate) enum FusedSum<'a> {
    /// Sums this register of the epilogue down the columns, as batch norm's mean does.
    OfResults(&'a Kernel, Register),
    /// Sums the left operand over the depth, as a bias gradient does beside its weight's.
    OfLeft(&'a Kernel),
}

impl<'a> FusedSum<'a> {
    /// `next` as a part of `kernel`, if it is such a sum and one shader can hold both.
    pub fn find(
        kernel: &Kernel,
        product: &Product,
        next: &'a Kernel,
        placement: &Placement,
        hardware: &Hardware,
    ) -> Option<Self> {
        let (summed, sums) = next.plain_sum()?;
        let [batches, rows, columns, _] = product.sizes();
        if let Some(store) = kernel.stores.iter().find(|store| store.value == summed) {
            let is_columns =
                batches == 1 && sums == Rows { outer: 1, length: rows, inner: columns };
            let bindings = kernel.sources().len() + kernel.stores.len() + SPARE_BINDINGS;
            return (is_columns && bindings <= hardware.bindings)
                .then_some(Self::OfResults(next, store.register));
        }
        let fuses = product.sums_left_as(summed, sums)
            && can_run_at_once(kernel, next, placement, hardware);
        fuses.then_some(Self::OfLeft(next))
    }

    pub fn kernel(self) -> &'a Kernel {
        match self {
            Self::OfResults(kernel, _) | Self::OfLeft(kernel) => kernel,
        }
    }
}

/// The plan gave out slots for one kernel after the other, so the two may have some in common.
fn can_run_at_once(
    first: &Kernel,
    second: &Kernel,
    placement: &Placement,
    hardware: &Hardware,
) -> bool {
    let slot = |value: Id| placement.slot(value);
    let written = |kernel: &Kernel| -> HashSet<_> {
        kernel.stores.iter().map(|store| slot(store.value)).collect()
    };
    let bound = |kernel: &Kernel| -> HashSet<_> {
        kernel.sources().into_iter().map(slot).chain(written(kernel)).collect()
    };
    let are_apart =
        written(first).is_disjoint(&bound(second)) && written(second).is_disjoint(&bound(first));
    let fits = bound(first).union(&bound(second)).count() + SPARE_BINDINGS <= hardware.bindings
        && first.scalars().len() + second.scalars().len() <= hardware.scalars;
    are_apart && fits && !first.traps() && !second.traps()
}
