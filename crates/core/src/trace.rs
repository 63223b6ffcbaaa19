//! The operations between an input and a result, as plain data for exporters.

use rustc_hash::FxHashMap;

use crate::context;
use crate::error::{Error, Result};
pub use crate::operation::{Action, Convolution, Identity, Pooling};
pub use crate::record::log::Step;
use crate::record::log::{self, OpenLog, step_of};
use crate::tensor::Tensor;

impl Step<Tensor> {
    /// The same result from simpler operations, unless this one is primitive.
    pub fn expansion(&self) -> Option<Tensor> {
        let node = self.result.node();
        if matches!(self.action, Action::Captured(_)) {
            return None;
        }
        match node.description.operation().rules.expand(&node.call(&self.inputs)) {
            Some(outputs) => Some(outputs[node.description.output()].expand(self.shape())),
            None => log::summarised(&self.result),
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

/// The steps that `function` takes from `input` to its result, which is the last. Nothing runs.
///
/// `rewrite` may put other operations in the place of a step, such as its [`Step::expansion`].
/// A function that writes state, or reads a value that depends on `input`, is an error.
pub fn trace(
    input: &Tensor,
    function: impl FnOnce(&Tensor) -> Tensor,
    rewrite: impl Fn(&Step<Tensor>) -> Option<Tensor>,
) -> Result<Vec<Step>> {
    let log = OpenLog::new();
    let _scope = context::enter(|context| {
        context.tracing = true;
        context.internal = true;
    });
    // A node of its own, in case the function also holds the caller's.
    let input = input.detach();
    log.note_input(&input);
    let output = function(&input);
    match log.take_objection() {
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
