//! Gives each stored value a slot: a whole buffer, reused by lifetime and overwritten in place.

use std::collections::BTreeSet;

use super::{Code, Id, Kernel, Primitive, Slot, Store, Value, Work};
use crate::dtype::Kind;

struct Planner<'a> {
    values: &'a [Value],
    slots: Vec<Slot>,
    slot_of: Vec<usize>,
    is_output: Vec<bool>,
    /// The last kernel that reads each value.
    last_read: Vec<usize>,
    overwritable: &'a [bool],
    /// Slots whose values are dead, as `(bytes, slot)`.
    free: BTreeSet<(usize, usize)>,
}

/// The slots, and the slot of each stored value. `overwritable` says which inputs die in this run.
pub(super) fn assign(
    values: &[Value],
    kernels: &[Kernel],
    outputs: &[Id],
    overwritable: &[bool],
) -> (Vec<Slot>, Vec<usize>) {
    let mut planner = Planner {
        values,
        slots: Vec::new(),
        slot_of: vec![usize::MAX; values.len()],
        is_output: vec![false; values.len()],
        last_read: vec![0; values.len()],
        overwritable,
        free: BTreeSet::new(),
    };
    outputs.iter().for_each(|&id| planner.is_output[id] = true);
    for (time, kernel) in kernels.iter().enumerate() {
        kernel.sources().into_iter().for_each(|source| planner.last_read[source] = time);
    }
    for (id, value) in values.iter().enumerate() {
        if let Primitive::Input(number) = value.primitive {
            planner.slot_of[id] = planner.slots.len();
            planner.slots.push(Slot { bytes: value.bytes(), input: Some(number), is_kept: true });
        }
    }
    kernels.iter().enumerate().for_each(|(time, kernel)| planner.run(time, kernel));
    (planner.slots, planner.slot_of)
}

impl Planner<'_> {
    fn run(&mut self, time: usize, kernel: &Kernel) {
        let mut dying = kernel.sources();
        dying.retain(|&source| {
            let ours = self.slots[self.slot_of[source]]
                .input
                .is_none_or(|number| self.overwritable[number]);
            ours && self.last_read[source] == time && !self.is_output[source]
        });
        for store in &kernel.stores {
            // An update lands on the value that it replaces, so each step binds the same buffers.
            let inputs = &self.values[store.value].inputs;
            let fitting =
                (0..dying.len()).filter(|&at| self.can_overwrite(kernel, store, dying[at]));
            self.slot_of[store.value] = match fitting.min_by_key(|&at| !inputs.contains(&dying[at]))
            {
                Some(at) => self.slot_of[dying.remove(at)],
                None => self.claim(store.value),
            };
        }
        for slot in dying.into_iter().map(|source| self.slot_of[source]) {
            if self.slots[slot].input.is_none() {
                self.free.insert((self.slots[slot].bytes, slot));
            }
        }
    }

    /// Whether each element of `old` is read only where `store` writes the same element.
    fn can_overwrite(&self, kernel: &Kernel, store: &Store, old: Id) -> bool {
        let new = &self.values[store.value];
        let value = &self.values[old];
        let comparable = !matches!(kernel.work, Work::Opaque(..))
            && value.count == new.count
            && value.kind != Kind::Byte
            && !kernel.operands().contains(&old);
        // Outputs outlive the run, so they keep away from the slots of temporaries.
        let from_input = self.slots[self.slot_of[old]].input.is_some();
        let mut reads = kernel.program.iter().filter(|step| step.code.source() == Some(old));
        comparable
            && from_input == self.is_output[store.value]
            && reads.all(|step| {
                let aligned = matches!(&step.code, Code::Load(_, pattern) if pattern.is_identity());
                aligned && step.level == kernel.program[store.register].level
            })
    }

    fn claim(&mut self, id: Id) -> usize {
        let bytes = self.values[id].bytes();
        // A far larger slot is kept for a far larger value.
        let roomy = self.free.range((bytes, 0)..(bytes.saturating_mul(8), 0)).next();
        let reusable = roomy.or_else(|| self.free.range(..(bytes, 0)).next_back()).copied();
        if let Some((size, slot)) = reusable.filter(|_| !self.is_output[id]) {
            self.free.remove(&(size, slot));
            self.slots[slot].bytes = size.max(bytes);
            return slot;
        }
        self.slots.push(Slot { bytes, input: None, is_kept: self.is_output[id] });
        self.slots.len() - 1
    }
}
