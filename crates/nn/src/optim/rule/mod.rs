//! The step that all optimizers share: groups, decay, constraints and writes around a rule.

mod adam;
mod rmsprop;
mod sgd;
mod state;

use std::collections::HashSet;
use std::sync::Arc;

pub use adam::{Adam, AdamW};
pub use rmsprop::RMSprop;
pub use sgd::SGD;
use wgrad_core::composite::{Operation, Record, untaped};
use wgrad_core::internal::{GradientsInternals, StateInternals};
use wgrad_core::{Buffer, Error, Gradients, Param, Result, Tensor};

use super::count::StepCount;
use super::{Optimizer, ParamGroup, Resumption, add_scaled};
use crate::module::distinct_parameters;
use crate::nn::Module;

/// How one parameter moves in one step. [`RuleOptimizer`] makes an optimizer of it.
pub trait Rule {
    /// The names of the tensors that it keeps for each parameter. They start at zero.
    fn state_names(&self) -> &[&str] {
        &[]
    }

    /// The parameter's next value. It also puts the next state into `update.state`.
    #[track_caller]
    fn next(&self, update: &mut Update) -> Tensor;

    /// Whether decay shrinks the weights directly, and not through the gradient. Default: no.
    fn decouples_decay(&self) -> bool {
        false
    }

    /// See [`Optimizer::momentum_mut`]. A rule that has this also has [`Self::momentum`].
    fn momentum_mut(&mut self) -> Option<&mut f32> {
        None
    }

    /// That momentum, which is saved with the state.
    fn momentum(&self) -> Option<f32> {
        None
    }
}

/// One parameter's share of a step. Weight decay is already in `value` or in `gradient`.
#[derive(Debug)]
pub struct Update<'a> {
    /// The parameter's value.
    pub value: Tensor,
    /// Its gradient.
    pub gradient: Tensor,
    /// A tensor of its shape for each of [`Rule::state_names`].
    pub state: &'a mut [Tensor],
    /// The learning rate of its group.
    pub lr: f32,
    /// Its steps so far, this one and those of [`Self::skipped_steps`] included.
    pub steps: usize,
    skipped: &'a mut Option<Buffer>,
    may_skip: bool,
}

impl Update<'_> {
    /// If steps can be skipped, as by a [`GradScaler`](crate::optim::GradScaler): how many were, as an
    /// i32 scalar.
    pub fn skipped_steps(&mut self) -> Option<Tensor> {
        if self.may_skip && self.skipped.is_none() {
            *self.skipped = Some(Buffer::new(&Tensor::from_slice(&[0], [], self.value.device())));
        }
        self.skipped.as_ref().map(Buffer::value)
    }
}

/// What a step does with a trainable parameter that has no gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MissingGradient {
    /// The step is an error, and changes nothing.
    Refuse,
    /// The parameter and its state stay as they are, as in PyTorch.
    Skip,
    /// The gradient is zero, so momentum and weight decay still move the parameter.
    Zero,
}

type Constraint = Arc<dyn Fn(&Tensor) -> Tensor + Send + Sync>;

/// What an optimizer remembers of a parameter. It holds no memory before the first step.
#[derive(Default)]
struct Memory {
    pub steps: StepCount,
    pub state: Vec<Buffer>,
    pub skipped: Option<Buffer>,
}

struct Slot {
    pub name: String,
    pub param: Param,
    pub memory: Memory,
    group: usize,
    constraints: Vec<Constraint>,
}

/// An optimizer that applies a [`Rule`] to each parameter. `SGD`, `Adam` and `RMSprop` are such.
pub struct RuleOptimizer<R> {
    rule: R,
    slots: Vec<Slot>,
    groups: Vec<ParamGroup>,
    missing: MissingGradient,
    loaded: Option<state::Loaded>,
}

impl<R: Rule> RuleOptimizer<R> {
    /// An optimizer of the parameters of `module`.
    #[track_caller]
    pub fn with_rule(module: &(impl Module + ?Sized), lr: f32, rule: R) -> Self {
        let slot = |(name, param)| Slot {
            name,
            param,
            memory: Memory::default(),
            group: 0,
            constraints: Vec::new(),
        };
        let slots: Vec<_> = distinct_parameters(module).map(slot).collect();
        assert!(!slots.is_empty(), "an optimizer needs a parameter, but the module has none");
        let groups = vec![ParamGroup::new(lr)];
        Self { rule, slots, groups, missing: MissingGradient::Refuse, loaded: None }
    }

    /// Adds `weight_decay` times each weight to its gradient (for `AdamW`, shrinks the weight
    /// by `lr * weight_decay` instead). Default: 0, and 0.01 for `AdamW`.
    #[track_caller]
    pub fn weight_decay(mut self, weight_decay: f32) -> Self {
        self.groups[0] = self.groups[0].weight_decay(weight_decay);
        self
    }

    /// What a step does with a parameter that the loss does not depend on. Default: it refuses.
    pub fn missing_gradients(self, missing: MissingGradient) -> Self {
        Self { missing, ..self }
    }

    /// Gives the parameters of `part` their own settings. [`Module::matching`] picks some by name.
    #[track_caller]
    pub fn group(mut self, part: &(impl Module + ?Sized), settings: ParamGroup) -> Self {
        let number = self.groups.len();
        self.groups.push(settings);
        for slot in self.slots_of("group", part) {
            assert!(slot.group == 0, "group: {} is in group {} already", slot.name, slot.group);
            slot.group = number;
        }
        self
    }

    /// Passes each new value of the parameters of `part` through `constraint`, in the step's own run.
    #[track_caller]
    pub fn constrain(
        mut self,
        part: &(impl Module + ?Sized),
        constraint: impl Fn(&Tensor) -> Tensor + Send + Sync + 'static,
    ) -> Self {
        let constraint: Constraint = Arc::new(constraint);
        for slot in self.slots_of("constrain", part) {
            slot.constraints.push(constraint.clone());
        }
        self
    }

    #[track_caller]
    fn slots_of(&mut self, operation: &str, part: &(impl Module + ?Sized)) -> Vec<&mut Slot> {
        let mut ids: HashSet<_> = part.parameters().iter().map(Param::id).collect();
        assert!(!ids.is_empty(), "{operation}: the part has no parameters");
        let slots = self.slots.iter_mut().filter(|slot| ids.remove(&slot.param.id())).collect();
        if let Some((name, _)) = distinct_parameters(part).find(|(_, x)| ids.contains(&x.id())) {
            panic!("{operation}: the part's parameter {name:?} is not one of the optimizer's");
        }
        slots
    }
}

impl Slot {
    /// The parameter's next value. Its next state is appended to `state`.
    #[track_caller]
    fn next(
        &mut self,
        rule: &impl Rule,
        groups: &[ParamGroup],
        gradient: Option<Tensor>,
        may_skip: bool,
        state: &mut Vec<Tensor>,
    ) -> Tensor {
        let ParamGroup { lr, weight_decay, .. } = groups[self.group];
        let decay = weight_decay.or(groups[0].weight_decay).unwrap_or(0.0);
        let mut value = self.param.value();
        let mut gradient = gradient.unwrap_or_else(|| value.zeros_like());
        if decay != 0.0 && rule.decouples_decay() {
            value = add_scaled(&value, &value, -lr * decay);
        } else if decay != 0.0 {
            gradient = add_scaled(&gradient, &value, decay);
        }
        let memory = &mut self.memory;
        let first = state.len();
        let zeros = || Buffer::new(&self.param.stored_zeros());
        memory.state.resize_with(rule.state_names().len(), zeros);
        state.extend(memory.state.iter().map(Buffer::value));
        let next = rule.next(&mut Update {
            value,
            gradient,
            state: &mut state[first..],
            lr,
            steps: memory.steps.get() + 1,
            skipped: &mut memory.skipped,
            may_skip,
        });
        self.constraints.iter().fold(next, |next, constraint| constraint(&next))
    }
}

impl<R: Rule> Optimizer for RuleOptimizer<R> {
    fn step(&mut self, mut gradients: Gradients) -> Result<()> {
        self.resume_rates();
        self.loaded = None;
        let mut step = gradients.begin_step();
        let mut slots: Vec<_> =
            self.slots.iter_mut().filter(|slot| !slot.param.is_frozen()).collect();
        let has_gradient = |slot: &&mut Slot| gradients.peek(&slot.param).is_some();
        match (self.missing, slots.iter().find(|slot| !has_gradient(slot))) {
            (MissingGradient::Refuse, Some(slot)) => {
                return Err(Error::MissingGradient { name: slot.name.clone() });
            }
            (MissingGradient::Skip, _) => slots.retain(has_gradient),
            _ => {}
        }
        let _scope = untaped();
        let skip = step.skip_condition().cloned();
        let mut values = Vec::with_capacity(slots.len());
        let mut states = Vec::with_capacity(2 * slots.len());
        for slot in &mut slots {
            let gradient = gradients.take(&slot.param);
            values.push(slot.next(&self.rule, &self.groups, gradient, skip.is_some(), &mut states));
        }
        let mut states = states.into_iter();
        for (slot, value) in slots.iter().zip(values) {
            for (buffer, value) in slot.memory.state.iter().zip(&mut states) {
                step.write(buffer, &value);
            }
            step.write(&slot.param, &value);
            if let (Some(skipped), Some(skip)) = (&slot.memory.skipped, &skip) {
                let count = skipped.value();
                step.write_even_if_skipped(skipped, &(&count + skip.to(count.device())));
            }
        }
        // A gradient that is still held would be stored.
        drop(gradients);
        let outcome = step.commit();
        for Slot { memory, .. } in slots {
            match &outcome {
                Ok(outcome) => memory.steps.add(Some(outcome)),
                // The zeros themselves may be what did not fit.
                Err(_) if memory.steps.get() == 0 => *memory = Memory::default(),
                Err(_) => {}
            }
        }
        outcome.map(drop)
    }

    fn groups(&self) -> &[ParamGroup] {
        self.resumed().map_or(&self.groups, |loaded| &loaded.groups)
    }

    fn groups_mut(&mut self) -> &mut [ParamGroup] {
        self.resume_rates();
        &mut self.groups
    }

    fn momentum_mut(&mut self) -> Option<&mut f32> {
        self.resume_rates();
        self.rule.momentum_mut()
    }

    fn resumption(&self) -> Option<Resumption> {
        self.loaded.as_ref().map(|loaded| loaded.resumption.clone())
    }
}

static AVERAGE_SQUARES: Operation = Operation::composite("update", |c| {
    &c.inputs[0] * c.float(0) + c.inputs[1].square() * c.float(1)
});

/// The next moving average of `gradient²`.
#[track_caller]
fn average_squares(average: &Tensor, gradient: &Tensor, decay: f32) -> Tensor {
    Record::new(&AVERAGE_SQUARES, average.shape())
        .scalars([decay, 1.0 - decay])
        .of(&[average, gradient])
}

impl<R> std::fmt::Debug for RuleOptimizer<R> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("RuleOptimizer").field("groups", &self.groups).finish_non_exhaustive()
    }
}
