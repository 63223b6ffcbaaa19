//! Finds the pending graph behind some tensors, decides what to store, and spells out its key.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;

use crate::node::Extra;
use crate::operation::Reads;
use crate::tensor::Tensor;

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
    pub first_word: usize,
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
    pub words: Vec<u32>,
    /// Everything that the plan depends on.
    pub key: Vec<usize>,
    edges: Vec<usize>,
    /// Nodes that wait for their inputs, whose numbers gather in `finished` from the given place on.
    stack: Vec<(Tensor, usize)>,
    finished: Vec<usize>,
}

impl Walk {
    pub fn inputs(&self, entry: &Entry) -> &[usize] {
        &self.edges[entry.edges.clone()]
    }

    pub fn contains(&self, tensor: &Tensor) -> bool {
        let entry = self.entries.get(tensor.0.number.load(Relaxed));
        entry.is_some_and(|entry| entry.tensor.address() == tensor.address())
    }

    /// Lets go of the nodes, users first, so that those that die are dropped one at a time.
    pub fn clear(&mut self) {
        while let Some(entry) = self.entries.pop() {
            crate::spare::release(entry.tensor.0);
        }
        self.words.clear();
        self.key.clear();
        self.edges.clear();
        self.stack.clear();
        self.finished.clear();
    }

    /// Adds `root`, which the run will store, and the pending work behind it.
    pub fn add(&mut self, root: &Tensor) {
        self.visit(root);
        while let Some((tensor, first_input)) = self.stack.pop() {
            // SAFETY: a pending node's inputs change only under its engine's lock, which a walk
            // holds. The node's own lock would be a twentieth of a small step.
            let (inputs, depth) = (unsafe { &*tensor.0.inputs.data_ptr() }, self.stack.len());
            let mut rest = inputs[self.finished.len() - first_input..].iter();
            let is_complete = rest.all(|input| self.visit(input));
            if is_complete {
                self.finish(tensor, first_input)
            } else {
                self.stack.insert(depth, (tensor, first_input))
            }
        }
        let root = &mut self.entries[self.finished.pop().expect("the root was visited")];
        root.store = !root.is_input;
    }

    /// Numbers `tensor` at once if it can, and otherwise puts it on the stack and returns false.
    fn visit(&mut self, tensor: &Tensor) -> bool {
        if self.contains(tensor) {
            self.finished.push(tensor.0.number.load(Relaxed));
        } else if tensor.0.storage.get().is_some()
            || matches!(tensor.0.extra.as_deref(), Some(Extra::Failure(_)))
        {
            self.finish(tensor.clone(), self.finished.len());
        } else {
            self.stack.push((tensor.clone(), self.finished.len()));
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
        let (is_input, first_word) = (tensor.0.storage.get().is_some(), self.words.len());
        if !is_input {
            self.words.extend(tensor.0.words.iter().map(|word| word.bits()));
        }
        tensor.0.number.store(self.entries.len(), Relaxed);
        self.finished.push(self.entries.len());
        self.entries.push(Entry {
            tensor,
            is_input,
            store: false,
            is_only_held: false,
            overwritable: false,
            first_word,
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
            let node = &entry.tensor.0;
            let held = entry.store || Arc::strong_count(node) > entry.references + 1;
            fence(Acquire);
            entry.survives |= held;
            if let Some(storage) = node.storage.get() {
                let sole_owner =
                    storage.allocation.as_ref().is_some_and(|a| Arc::strong_count(a) == 1);
                entry.overwritable = !entry.survives && sole_owner;
                continue;
            }
            let taped = entry.survives && node.leaf.is_none() && entry.tensor.is_taped();
            let reads = if taped { node.operation.reads } else { Reads::Nothing };
            let needed =
                entry.store || entry.wanted || matches!(reads, Reads::Output | Reads::Both);
            let wanted = held || needed;
            entry.is_only_held = held && !needed && !node.operation.is_view;
            entry.store |= wanted && !node.operation.is_view;
            let keeps_inputs = entry.survives && (taped || !entry.store);
            let wants_inputs =
                matches!(reads, Reads::Inputs | Reads::Both) || (wanted && !entry.store);
            for &input in &self.edges[entry.edges.clone()] {
                earlier[input].survives |= keeps_inputs;
                earlier[input].wanted |= wants_inputs;
            }
        }
    }

    pub fn spell_key(&mut self) {
        let key = &mut self.key;
        for entry in &mut self.entries {
            entry.key_start = key.len();
            let node = &*entry.tensor.0;
            let flags = [entry.is_input, entry.store, entry.overwritable, node.replayed];
            let flags =
                flags.iter().fold(node.dtype as usize, |bits, &flag| bits << 1 | usize::from(flag));
            key.push(flags | node.shape.len() << 8);
            key.extend_from_slice(&node.shape);
            if let Some(storage) = node.storage.get() {
                key.push(storage.kind as usize | storage.layout.dims.len() << 8);
                key.extend(
                    storage.layout.dims.iter().flat_map(|dim| [dim.extent, dim.stride as usize]),
                );
                continue;
            }
            let lengths = node.words.len() | node.settings.len() << 8 | entry.edges.len() << 16;
            key.extend([node.operation.id(), lengths]);
            key.extend_from_slice(&node.settings);
            key.extend_from_slice(&self.edges[entry.edges.clone()]);
        }
    }

    /// Says why a plan is new, given where its key departs from every cached one.
    pub fn explain_miss(&self, position: usize) -> String {
        let at = self.entries.partition_point(|entry| entry.key_start <= position) - 1;
        let (entry, node) = (&self.entries[at], &self.entries[at].tensor.0);
        let what = match position - entry.key_start {
            0 => "is new here, or has another type or rank, or is now held or dropped",
            place if place <= node.shape.len() => "has a new shape",
            _ if entry.is_input => "has a new layout",
            _ => "is new here, or has other settings or inputs",
        };
        format!("{}, of shape {:?}, {what}", node.origin, node.shape)
    }
}
