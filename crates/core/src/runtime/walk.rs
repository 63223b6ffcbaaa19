//! Finds the pending graph behind some tensors, decides what to store, and spells out its key.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use crate::operation::Reads;
use crate::tensor::{Tensor, WeakTensor};

/// A node of the run.
pub(crate) struct Entry {
    pub tensor: Tensor,
    /// Whether it was stored before the run.
    pub is_input: bool,
    /// Whether the run stores it.
    pub store: bool,
    /// Whether it does so only because something outside the run holds it.
    pub is_only_held: bool,
    /// Whether it is an input that nothing will refer to afterwards.
    pub overwritable: bool,
    /// Where its scalar arguments begin among the run's.
    pub first_scalar: usize,
    /// Where its part of the key begins.
    key_start: usize,
    edges: Range<usize>,
    /// References from other nodes of the run.
    references: usize,
    /// Whether something that outlives the run refers to it.
    survives: bool,
    /// Whether that something will want its value.
    wanted: bool,
}

/// The graph of one run, inputs before their users. It is reused, so that a run allocates little.
#[derive(Default)]
pub(crate) struct Walk {
    pub entries: Vec<Entry>,
    /// The bits of the scalar arguments.
    pub scalars: Vec<u32>,
    /// Everything that the plan depends on.
    pub key: Vec<usize>,
    edges: Vec<usize>,
    /// Nodes that wait for their inputs, whose numbers gather in `finished` from the given place on.
    stack: Vec<(Tensor, usize)>,
    finished: Vec<usize>,
    /// Other outputs of the operations that were met.
    siblings: Vec<WeakTensor>,
}

impl Walk {
    pub fn inputs(&self, entry: &Entry) -> &[usize] {
        &self.edges[entry.edges.clone()]
    }

    pub fn contains(&self, tensor: &Tensor) -> bool {
        let entry = self.entries.get(tensor.node().schedule.walk_number());
        entry.is_some_and(|entry| entry.tensor.address() == tensor.address())
    }

    /// Lets go of the nodes, users first, so that those that die are dropped one at a time.
    pub fn clear(&mut self) {
        while let Some(entry) = self.entries.pop() {
            entry.tensor.recycle();
        }
        self.scalars.clear();
        self.key.clear();
        self.edges.clear();
        self.stack.clear();
        self.finished.clear();
        self.siblings.clear();
    }

    /// Adds `root`, which the run will store, and the pending work behind it.
    pub fn add(&mut self, root: &Tensor) {
        let number = self.number(root);
        self.entries[number].store = !self.entries[number].is_input;
        // An operation runs once, so each of its outputs that is held is stored now.
        while let Some(sibling) = self.siblings.pop() {
            if let Some(sibling) = sibling.upgrade().filter(|sibling| !sibling.is_stored()) {
                self.number(&sibling);
            }
        }
    }

    /// The number of `root`, after those of all that lies behind it.
    fn number(&mut self, root: &Tensor) -> usize {
        if !self.visit(root) {
            self.stack.push((root.clone(), self.finished.len()));
        }
        while let Some((tensor, first_input)) = self.stack.pop() {
            // SAFETY: only pending nodes are on the stack, and a walk holds the engine's lock.
            let inputs = unsafe { tensor.node().pending_inputs() };
            let mut rest = inputs[self.finished.len() - first_input..].iter();
            if let Some(pending) = rest.find(|input| !self.visit(input)).cloned() {
                self.stack.push((tensor, first_input));
                self.stack.push((pending, self.finished.len()));
            } else {
                self.finish(tensor, first_input);
            }
        }
        self.finished.pop().expect("the root was visited")
    }

    /// Numbers `tensor` if that needs no look at its inputs, and says whether it did.
    fn visit(&mut self, tensor: &Tensor) -> bool {
        if self.contains(tensor) {
            self.finished.push(tensor.node().schedule.walk_number());
        } else if tensor.is_stored() || tensor.node().description.failure().is_some() {
            self.finish(tensor.clone(), self.finished.len());
        } else {
            return false;
        }
        true
    }

    #[inline(always)]
    fn finish(&mut self, tensor: Tensor, first_input: usize) {
        let first_edge = self.edges.len();
        for input in self.finished.drain(first_input..) {
            self.entries[input].references += 1;
            self.edges.push(input);
        }
        let is_input = tensor.is_stored();
        let first_scalar = self.scalars.len();
        if !is_input {
            let description = &tensor.node().description;
            self.scalars.extend(description.scalars().iter().map(|scalar| scalar.bits()));
            if let Some(siblings) = description.siblings() {
                self.siblings.extend(siblings.lock().iter().cloned());
            }
        }
        tensor.node().schedule.set_walk_number(self.entries.len());
        self.finished.push(self.entries.len());
        self.entries.push(Entry {
            tensor,
            is_input,
            store: false,
            is_only_held: false,
            overwritable: false,
            first_scalar,
            key_start: 0,
            edges: first_edge..self.edges.len(),
            references: 0,
            survives: false,
            wanted: false,
        });
    }

    /// Stores what the user holds or the tape will need, and finds the inputs that die.
    ///
    /// Afterwards these hold:
    /// - Every root is stored, and so is every node but a view that is held from outside the run or
    ///   that a surviving node's gradient rule reads. For such a view, its source is.
    /// - A node survives if it is held, or if a survivor keeps it as an input: one that is still on
    ///   the tape, or is not stored.
    /// - An input is overwritable only if it does not survive and no other tensor shares its memory.
    ///
    /// Another thread can reach a node only through one of its users, so looking at users first
    /// cannot miss a reference that is on its way down.
    pub fn decide(&mut self) {
        for number in (0..self.entries.len()).rev() {
            let (earlier, rest) = self.entries.split_at_mut(number);
            let entry = &mut rest[0];
            let node = entry.tensor.node();
            let operation = node.description.operation();
            let held = entry.store || entry.tensor.references() > entry.references + 1;
            fence(Acquire);
            entry.survives |= held;
            if let Some(storage) = node.storage() {
                let sole_owner =
                    storage.allocation.as_ref().is_some_and(|a| Arc::strong_count(a) == 1);
                entry.overwritable = !entry.survives && sole_owner;
                continue;
            }
            let taped = entry.survives && node.tape.has_rule_to_run();
            let reads = if taped { operation.reads } else { Reads::Nothing };
            let needed =
                entry.store || entry.wanted || matches!(reads, Reads::Output | Reads::Both);
            let wanted = held || needed;
            entry.is_only_held = held && !needed && !operation.is_view;
            entry.store |= wanted && !operation.is_view;
            let keeps_inputs = entry.survives && (taped || !entry.store);
            let wants_inputs =
                matches!(reads, Reads::Inputs | Reads::Both) || (wanted && !entry.store);
            for &input in &self.edges[entry.edges.clone()] {
                earlier[input].survives |= keeps_inputs;
                earlier[input].wanted |= wants_inputs;
            }
        }
    }

    /// Writes [`Self::key`]. Each list in it follows its length, so no two graphs have the same.
    pub fn spell_key(&mut self) {
        let key = &mut self.key;
        for entry in &mut self.entries {
            entry.key_start = key.len();
            let node = entry.tensor.node();
            let description = &node.description;
            let flags =
                [entry.is_input, entry.store, entry.overwritable, node.schedule.is_replayed()];
            let dtype = description.dtype() as usize;
            let flags = flags.iter().fold(dtype, |bits, &flag| bits << 1 | usize::from(flag));
            let shape = description.shape();
            key.push(flags | shape.len() << 8 | description.output() << 16);
            key.extend_from_slice(shape);
            if let Some(storage) = node.storage() {
                key.push(storage.kind as usize | storage.layout.dims.len() << 8);
                key.extend(
                    storage.layout.dims.iter().flat_map(|dim| [dim.extent, dim.stride as usize]),
                );
                continue;
            }
            let settings = description.settings();
            let lengths =
                description.scalars().len() | settings.len() << 8 | entry.edges.len() << 16;
            key.extend([description.operation().id(), lengths]);
            key.extend_from_slice(settings);
            key.extend_from_slice(&self.edges[entry.edges.clone()]);
        }
    }

    /// Says why a plan is new, given where its key departs from every cached one.
    pub fn explain_miss(&self, position: usize) -> String {
        let at = self.entries.partition_point(|entry| entry.key_start <= position) - 1;
        let entry = &self.entries[at];
        let what = match position - entry.key_start {
            0 => "is new here, or has another type or rank, or is now held or dropped",
            place if place <= entry.tensor.ndim() => "has a new shape",
            _ if entry.is_input => "has a new layout",
            _ => "is new here, or has other settings or inputs",
        };
        format!("{}, of shape {:?}, {what}", entry.tensor.origin(), entry.tensor.shape())
    }
}
