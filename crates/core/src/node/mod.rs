//! The nodes of the recorded graph. Each of a node's concerns is a type of its own.

mod description;
mod inputs;
mod schedule;
pub(crate) mod spare;
mod tape;

use std::sync::OnceLock;

pub(crate) use description::{CustomRule, Description, Extra, Siblings};
pub(crate) use inputs::Inputs;
pub(crate) use schedule::Schedule;
pub use tape::LeafId;
pub(crate) use tape::{Attachment, TapeState};

use self::inputs::Edges;
use crate::device::Device;
use crate::operation::Call;
use crate::origin::{Origin, SourceLocation};
use crate::storage::Storage;
use crate::tensor::Tensor;

/// One result of one operation.
///
/// It keeps its inputs until it is both stored and off the tape. The methods that store it and take
/// it off the tape see to that, under the inputs' lock, since two threads may do one each.
pub(crate) struct Node {
    pub description: Description,
    pub device: Device,
    pub origin: Origin,
    pub schedule: Schedule,
    pub tape: TapeState,
    inputs: Edges,
    storage: OnceLock<Storage>,
}

impl Node {
    #[inline(always)]
    pub fn new(
        description: Description,
        device: &Device,
        origin: Origin,
        schedule: Schedule,
        tape: TapeState,
        inputs: &[&Tensor],
        storage: Option<Storage>,
    ) -> Self {
        let needs_inputs = storage.is_none() || tape.has_rule_to_run();
        let inputs = Edges::new(if needs_inputs { inputs } else { &[] });
        let storage = storage.map_or_else(OnceLock::new, OnceLock::from);
        let device = device.clone();
        Self { description, device, origin, schedule, tape, inputs, storage }
    }

    /// Its value, once it has run.
    pub fn storage(&self) -> Option<&Storage> {
        self.storage.get()
    }

    pub fn is_stored(&self) -> bool {
        self.storage().is_some()
    }

    /// Its inputs, or none if it has let go of them.
    pub fn inputs(&self) -> Inputs {
        self.inputs.lock().clone()
    }

    /// Its inputs, without their lock, which would be a twentieth of a small step.
    ///
    /// # Safety
    ///
    /// The node must be pending, and the caller must hold its engine's lock while it uses the result.
    pub unsafe fn pending_inputs(&self) -> &[Tensor] {
        // SAFETY: only a stored node's inputs change, and only the engine stores a node.
        unsafe { self.inputs.unlocked() }
    }

    /// The inputs that its gradient rule needs, or the line of the `backward` that freed them.
    pub fn taped_inputs(&self) -> Result<Inputs, SourceLocation> {
        let inputs = self.inputs.lock();
        match self.tape.freed_at() {
            Some(location) => Err(location),
            None if self.tape.is_taped() => Ok(inputs.clone()),
            None => Ok(Inputs::new()),
        }
    }

    /// Gives it its value, unless it has one.
    pub fn store(&self, storage: Storage) {
        let _ = self.storage.set(storage);
        self.schedule.clear_pending();
        let mut inputs = self.inputs.lock();
        if !self.tape.has_rule_to_run() {
            inputs.clear();
        }
    }

    /// Takes it off the tape, for the `backward` at `location`.
    pub fn leave_tape(&self, location: SourceLocation) {
        let mut inputs = self.inputs.lock();
        self.tape.free(location);
        if self.is_stored() {
            inputs.clear();
        }
    }

    /// This use of its operation, given its `inputs`.
    pub fn call<'a>(&'a self, inputs: &'a [Tensor]) -> Call<'a, &'a [usize]> {
        let description = &self.description;
        Call {
            inputs: description.operands(inputs),
            settings: description.settings(),
            scalars: description.scalars(),
            shape: description.shape(),
            device: &self.device,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    #[test]
    fn inputs_are_kept_until_the_node_is_stored_and_off_the_tape() {
        let leaf = stored(&[], &idle()).requires_grad();
        let stored_first = leaf.exp();
        stored_first.realize().unwrap();
        assert_eq!(stored_first.node().inputs().len(), 1);
        drop(stored_first.backward());
        assert!(stored_first.node().inputs().is_empty());

        let freed_first = leaf.sin();
        drop(freed_first.backward());
        assert_eq!(freed_first.node().inputs().len(), 1);
        assert!(freed_first.node().taped_inputs().is_err());
        freed_first.realize().unwrap();
        assert!(freed_first.node().inputs().is_empty());
    }
}
