//! The log of the nodes that are recorded within a trace.
//!
//! It keeps their edges itself, since a node that runs lets go of its inputs.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use crate::context;
use crate::dtype::DType;
use crate::node::Node;
use crate::operation::{Action, Identity};
use crate::origin::Origin;
use crate::tensor::Tensor;

impl Identity {
    /// That of `x`.
    pub fn of(x: &Tensor) -> Self {
        x.leaf().map_or(Self::Other(x.address() as usize), |leaf| Self::Param(leaf.0))
    }
}

/// One operation. Its inputs are the positions of earlier steps, or tensors until they have one.
#[derive(Clone)]
pub struct Step<Input = usize> {
    /// What it does.
    pub action: Action,
    /// What it does that to.
    pub inputs: Vec<Input>,
    /// Its result, which has usually not run.
    pub result: Tensor,
}

impl<Input> Step<Input> {
    /// The bits of its scalar arguments.
    pub fn scalars(&self) -> Vec<u32> {
        self.result.node().description.scalars().iter().map(|scalar| scalar.bits()).collect()
    }

    /// The operation that the user called, and where.
    pub fn origin(&self) -> Origin {
        self.result.origin()
    }

    /// The shape of its result.
    pub fn shape(&self) -> &[usize] {
        self.result.shape()
    }

    /// The type of its result.
    pub fn dtype(&self) -> DType {
        self.result.dtype()
    }
}

struct Entry {
    step: Step<Tensor>,
    follows_input: bool,
    /// See [`summarise`].
    summarised: Option<Tensor>,
}

#[derive(Default)]
struct Log {
    entries: FxHashMap<*const Node, Entry>,
    objection: Option<String>,
}

thread_local!(static LOG: RefCell<Log> = RefCell::default());

fn with_log<T>(f: impl FnOnce(&mut Log) -> T) -> T {
    LOG.with_borrow_mut(f)
}

/// A new log. It puts the earlier one back when dropped, also by a panic.
pub(crate) struct OpenLog(Log);

impl OpenLog {
    pub fn new() -> Self {
        Self(LOG.take())
    }

    pub fn note_input(&self, input: &Tensor) {
        with_log(|log| log.add(Action::Input, &[], input));
    }

    /// The first thing that was done which no list of steps can stand for.
    pub fn take_objection(&self) -> Option<String> {
        with_log(|log| log.objection.take())
    }
}

impl Drop for OpenLog {
    fn drop(&mut self) {
        LOG.set(std::mem::take(&mut self.0));
    }
}

impl Log {
    fn object(&mut self, objection: String) {
        self.objection.get_or_insert(objection);
    }

    fn follows_input(&self, x: &Tensor) -> bool {
        self.entries.get(&x.address()).is_some_and(|entry| entry.follows_input)
    }

    fn add(&mut self, action: Action, inputs: &[&Tensor], result: &Tensor) {
        let follows_input = action == Action::Input || inputs.iter().any(|x| self.follows_input(x));
        let step = Step {
            inputs: inputs
                .iter()
                .filter(|_| action != Action::Upload)
                .map(|&x| x.clone())
                .collect(),
            action,
            result: result.clone(),
        };
        self.entries.insert(result.address(), Entry { step, follows_input, summarised: None });
    }
}

/// Logs a node that was recorded within a trace.
#[cold]
pub(crate) fn note_node(result: &Tensor, inputs: &[&Tensor]) {
    let description = &result.node().description;
    let action = match description.custom_kernel() {
        Some(kernel) => Action::Kernel(kernel.name.to_string()),
        None => description.operation().rules.action(description.settings()),
    };
    with_log(|log| {
        if action == Action::Write {
            let location = result.origin().source();
            log.object(format!("it writes a parameter or buffer at {location}"));
        }
        log.add(action, inputs, result);
    });
}

/// Whether `x` depends on the input of a trace. That may be a stand-in too large to compute on.
pub(crate) fn is_symbolic(x: &Tensor) -> bool {
    context::current().tracing && with_log(|log| log.follows_input(x))
}

/// Notes that the caller's caller reads `x`.
#[track_caller]
pub(crate) fn note_read(x: &Tensor) {
    if is_symbolic(x) {
        let objection =
            format!("it reads a value that depends on its input at {}", context::caller());
        with_log(|log| log.object(objection));
    }
}

/// Has the trace show `result` as one `action` on `input`, in place of the steps behind `whole`.
pub(crate) fn summarise(result: &Tensor, action: Action, input: &Tensor, whole: Tensor) {
    with_log(|log| {
        let entry = log.entries.get_mut(&result.address()).expect("it was just recorded");
        entry.step.action = action;
        entry.step.inputs = vec![input.clone()];
        entry.summarised = Some(whole);
    });
}

/// What `result` stands for, if it is a summary.
pub(crate) fn summarised(result: &Tensor) -> Option<Tensor> {
    with_log(|log| log.entries[&result.address()].summarised.clone())
}

/// The step that gives `x`. One from before the trace is captured.
pub(crate) fn step_of(x: &Tensor) -> Step<Tensor> {
    with_log(|log| {
        if !log.entries.contains_key(&x.address()) {
            log.add(Action::Captured(Identity::of(x)), &[], x);
        }
        log.entries[&x.address()].step.clone()
    })
}
