//! The operations between an input and a result, as plain data for exporters.
//!
//! A trace keeps its own log of edges, since a node that runs lets go of its inputs.

use std::cell::RefCell;
use std::panic::Location;

use rustc_hash::FxHashMap;

use crate::context;
use crate::dtype::DType;
use crate::error::{Error, Origin, Result};
use crate::node::{Extra, Node};
pub use crate::operation::{Action, Convolution, Pooling};
use crate::tensor::Tensor;

/// Tells tensors apart while they live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    /// A value of the parameter with this id.
    Param(u64),
    /// Any other tensor, by its address.
    Other(usize),
}

impl Identity {
    /// That of `x`.
    pub fn of(x: &Tensor) -> Self {
        x.0.leaf.map_or(Self::Other(x.address() as usize), |leaf| Self::Param(leaf.0))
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
    /// The bits of its run-time scalars.
    pub fn words(&self) -> Vec<u32> {
        self.result.0.words.iter().map(|word| word.bits()).collect()
    }

    /// The operation that the user called, and where.
    pub fn origin(&self) -> Origin {
        self.result.0.origin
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

impl Step<Tensor> {
    /// The same result from simpler operations, unless this one is primitive.
    pub fn expansion(&self) -> Option<Tensor> {
        let node = &*self.result.0;
        if matches!(self.action, Action::Captured(_)) {
            return None;
        }
        match node.operation.rules.expand(&node.call(&self.inputs)) {
            Some(expansion) => Some(expansion.expand(self.shape())),
            None => with_log(|log| log.entries[&self.result.address()].summarised.clone()),
        }
    }

    /// The input that it hands on unchanged, if it only steers the tape or the planner.
    fn passed_on(&self) -> Option<Tensor> {
        match self.action {
            Action::Unchanged => self.inputs.first(),
            Action::WithGradient => self.inputs.last(),
            _ => None,
        }
        .cloned()
    }
}

struct Entry {
    step: Step<Tensor>,
    follows_input: bool,
    /// See [`Tensor::summarised`].
    summarised: Option<Tensor>,
}

#[derive(Default)]
struct Log {
    entries: FxHashMap<*const Node, Entry>,
    /// The first thing that the function did which no list of steps can stand for.
    objection: Option<String>,
}

thread_local!(static LOG: RefCell<Log> = RefCell::default());

fn with_log<T>(f: impl FnOnce(&mut Log) -> T) -> T {
    LOG.with_borrow_mut(f)
}

/// Puts the earlier log back when dropped, also by a panic.
struct Restore(Log);

impl Drop for Restore {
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
    let node = &*result.0;
    let action = match node.extra.as_deref() {
        Some(Extra::Kernel(kernel)) => Action::Kernel(kernel.name.to_string()),
        _ => node.operation.rules.action(&node.settings),
    };
    with_log(|log| {
        if action == Action::Write {
            let location = node.origin.location;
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
            format!("it reads a value that depends on its input at {}", Location::caller());
        with_log(|log| log.object(objection));
    }
}

impl Tensor {
    /// Has a trace show this result of several operations as one `action` on `input`.
    #[track_caller]
    pub(crate) fn summarised(self, action: Action, input: &Self) -> Self {
        if !context::current().tracing {
            return self;
        }
        let result = self.reshape(self.shape());
        with_log(|log| {
            let entry = log.entries.get_mut(&result.address()).expect("it was just recorded");
            entry.step.action = action;
            entry.step.inputs = vec![input.clone()];
            entry.summarised = Some(self);
        });
        result
    }
}

/// The steps that `function` takes from `input` to its result, which is the last. Nothing runs.
///
/// `rewrite` may put other operations in the place of a step, such as its [`Step::expansion`].
/// A function that writes state, or reads a value that depends on `input`, is an error.
pub fn trace(
    input: &Tensor,
    function: impl FnOnce(&Tensor) -> Tensor,
    rewrite: impl Fn(&Step<Tensor>) -> Option<Tensor>,
) -> Result<Vec<Step>> {
    let _log = Restore(LOG.take());
    let _scope = context::enter(|context| {
        context.tracing = true;
        context.internal = true;
    });
    // A node of its own, in case the function also holds the caller's.
    let input = input.detach();
    with_log(|log| log.add(Action::Input, &[], &input));
    let output = function(&input);
    match with_log(|log| log.objection.take()) {
        Some(objection) => Err(Error::invalid(objection)),
        None => Ok(steps_behind(output, rewrite)),
    }
}

/// What is left to do for a tensor. A stack of these takes the place of recursion.
enum Task {
    Visit(Tensor),
    Number(Step<Tensor>),
    Equate { original: Tensor, substitute: Tensor },
}

fn steps_behind(output: Tensor, rewrite: impl Fn(&Step<Tensor>) -> Option<Tensor>) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut positions = FxHashMap::default();
    let mut tasks = vec![Task::Visit(output)];
    while let Some(task) = tasks.pop() {
        match task {
            Task::Visit(x) if positions.contains_key(&x.address()) => {}
            Task::Visit(x) => {
                let step = step_of(&x);
                let _line = context::enter(|context| context.origin = Some(step.origin()));
                if let Some(substitute) = step.passed_on().or_else(|| rewrite(&step)) {
                    tasks.push(Task::Equate { original: x, substitute: substitute.clone() });
                    tasks.push(Task::Visit(substitute));
                } else {
                    let inputs = step.inputs.clone();
                    tasks.push(Task::Number(step));
                    tasks.extend(inputs.into_iter().rev().map(Task::Visit));
                }
            }
            Task::Number(Step { action, inputs, result }) => {
                let inputs = inputs.iter().map(|x| positions[&x.address()]).collect();
                positions.insert(result.address(), steps.len());
                steps.push(Step { action, inputs, result });
            }
            Task::Equate { original, substitute } => {
                positions.insert(original.address(), positions[&substitute.address()]);
            }
        }
    }
    steps
}

fn step_of(x: &Tensor) -> Step<Tensor> {
    with_log(|log| {
        if !log.entries.contains_key(&x.address()) {
            log.add(Action::Captured(Identity::of(x)), &[], x);
        }
        log.entries[&x.address()].step.clone()
    })
}
