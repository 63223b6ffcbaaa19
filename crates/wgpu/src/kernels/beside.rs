//! Plain sums that ride on the product before them, and so save a dispatch and a pass over memory.

use wgrad_core::plan::{Id, Kernel, Lines, Product, Register};

use super::{Hardware, Placement};

/// A kernel whose sum a product takes over.
#[derive(Clone, Copy)]
pub(crate) enum Rider<'a> {
    /// Sums this register of the epilogue down the columns, as batch norm's mean does.
    OfResults(&'a Kernel, Register),
    /// Sums the left operand over the depth, as a bias gradient does beside its weight's.
    OfLeft(&'a Kernel),
}

impl<'a> Rider<'a> {
    /// `next` as a rider on `kernel`, if it is such a sum and one shader can hold both.
    pub fn find(
        kernel: &Kernel,
        product: &Product,
        next: &'a Kernel,
        placement: &Placement,
        hardware: &Hardware,
    ) -> Option<Self> {
        let ((summed, lines), [batches, rows, columns, _]) = (next.plain_sum()?, product.sizes());
        if let Some(store) = kernel.stores.iter().find(|store| store.value == summed) {
            let is_columns =
                batches == 1 && lines == Lines { outer: 1, length: rows, inner: columns };
            let has_room = kernel.sources().len() + kernel.stores.len() + 2 <= hardware.bindings;
            return (is_columns && has_room).then_some(Self::OfResults(next, store.register));
        }
        let slots = |values: Vec<Id>| {
            values.into_iter().map(|value| placement.slot(value)).collect::<Vec<_>>()
        };
        let [reads, writes] =
            [Kernel::sources, |k: &Kernel| k.stores.iter().map(|store| store.value).collect()]
                .map(|of| [kernel, next].map(|k| slots(of(k))));
        // The plan gave out slots for one kernel after the other.
        let clashes = |own: usize| {
            writes[own]
                .iter()
                .any(|slot| reads[1 - own].contains(slot) || writes[1 - own].contains(slot))
        };
        let bound: std::collections::HashSet<_> = reads.iter().chain(&writes).flatten().collect();
        let fits = bound.len() + 2 <= hardware.bindings
            && kernel.words().len() + next.words().len() <= hardware.words;
        let is_safe = !clashes(0) && !clashes(1) && !kernel.traps() && !next.traps();
        (product.sums_left_as(summed, lines) && fits && is_safe).then_some(Self::OfLeft(next))
    }
}
