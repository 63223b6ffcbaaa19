//! Optimizers. A step is one run: the forward pass, the backward pass and the update, fused.

mod adam;
mod rmsprop;
mod scaler;
mod sgd;

use std::collections::HashSet;

pub use adam::{Adam, AdamW};
pub use rmsprop::RMSprop;
pub use scaler::GradScaler;
pub use sgd::SGD;
use wgrad_core::composite::{Operation, Record, untaped};
use wgrad_core::{Buffer, Error, Gradients, Param, Result, Tensor, realize};

use crate::nn::Module;

/// Turns gradients into updates of the parameters that it was made for.
pub trait Optimizer {
    /// Updates every parameter that is not frozen, and starts all pending work behind the update.
    ///
    /// It does not wait for the device. If a label or an index was out of range, that step and any
    /// after it change no parameter, and the error comes from one of the next three steps or a read.
    /// A step that cannot run, say for lack of memory, leaves everything as it was.
    #[track_caller]
    fn step(&mut self, gradients: Gradients) -> Result<()>;

    /// The learning rate.
    fn lr(&self) -> f32;

    /// Changes the learning rate. This compiles nothing.
    fn set_lr(&mut self, lr: f32);
}

static BLEND: Operation =
    Operation::composite("update", |c| &c.inputs[0] * c.float(0) + &c.inputs[1] * c.float(1));
static ADD_SCALED: Operation =
    Operation::composite("update", |c| &c.inputs[0] + &c.inputs[1] * c.float(0));
static AVERAGE_SQUARES: Operation = Operation::composite("update", |c| {
    &c.inputs[0] * c.float(0) + c.inputs[1].square() * c.float(1)
});

/// `a · a_weight + b · b_weight`, off the tape.
#[track_caller]
pub(crate) fn blend(a: &Tensor, a_weight: f32, b: &Tensor, b_weight: f32) -> Tensor {
    Record::new(&BLEND, a.shape()).words([a_weight, b_weight]).of(&[a, b])
}

#[track_caller]
fn add_scaled(a: &Tensor, b: &Tensor, scale: f32) -> Tensor {
    Record::new(&ADD_SCALED, a.shape()).words([scale]).of(&[a, b])
}

/// The next moving average of `gradient²`.
#[track_caller]
fn average_squares(average: &Tensor, gradient: &Tensor, decay: f32) -> Tensor {
    Record::new(&AVERAGE_SQUARES, average.shape())
        .words([decay, 1.0 - decay])
        .of(&[average, gradient])
}

/// A parameter with its optimizer's state.
struct Slot {
    name: String,
    param: Param,
    state: Vec<Buffer>,
    steps: i32,
}

/// One parameter's share of a step.
struct Update<'a> {
    value: Tensor,
    gradient: Tensor,
    /// How many steps the parameter has taken, this one included.
    steps: i32,
    state: &'a mut Vec<Buffer>,
    next_state: Vec<(usize, Tensor)>,
}

impl Update<'_> {
    /// The state tensor with this number, which starts at zero.
    #[track_caller]
    fn state(&mut self, number: usize) -> Tensor {
        while self.state.len() <= number {
            self.state.push(Buffer::new(&self.value.stored_zeros_like()));
        }
        self.state[number].value()
    }

    fn set_state(&mut self, number: usize, value: &Tensor) {
        self.next_state.push((number, value.clone()));
    }
}

/// What every optimizer has.
struct Common {
    slots: Vec<Slot>,
    lr: f32,
    weight_decay: f32,
    missing_as_zero: bool,
}

/// The part in which optimizers differ.
trait Rule {
    /// The parameter's next value.
    #[track_caller]
    fn next(&self, update: &mut Update, lr: f32) -> Tensor;

    /// Whether decay shrinks the weights directly, and not through the gradient.
    fn decouples_decay(&self) -> bool {
        false
    }
}

impl Common {
    fn new(module: &(impl Module + ?Sized), lr: f32, weight_decay: f32) -> Self {
        let mut seen = HashSet::new();
        let distinct =
            module.named_parameters().into_iter().filter(|(_, param)| seen.insert(param.id()));
        let slots = distinct
            .map(|(name, param)| Slot { name, param, state: Vec::new(), steps: 0 })
            .collect();
        Self { slots, lr, weight_decay, missing_as_zero: false }
    }

    #[track_caller]
    fn step(&mut self, mut gradients: Gradients, rule: &impl Rule) -> Result<()> {
        let lacks_gradient =
            |slot: &&Slot| !slot.param.is_frozen() && gradients.get(&slot.param).is_none();
        if let Some(slot) = self.slots.iter().find(lacks_gradient).filter(|_| !self.missing_as_zero)
        {
            return Err(Error::MissingGradient { name: slot.name.clone() });
        }
        let _scope = untaped();
        let mut slots: Vec<_> =
            self.slots.iter_mut().filter(|slot| !slot.param.is_frozen()).collect();
        let mut next = Vec::with_capacity(slots.len());
        for slot in &mut slots {
            let mut value = slot.param.value();
            let mut gradient = gradients.remove(&slot.param).unwrap_or_else(|| value.zeros_like());
            if self.weight_decay != 0.0 && rule.decouples_decay() {
                value = add_scaled(&value, &value, -self.lr * self.weight_decay);
            } else if self.weight_decay != 0.0 {
                gradient = add_scaled(&gradient, &value, self.weight_decay);
            }
            let steps = slot.steps.saturating_add(1);
            let mut update =
                Update { value, gradient, steps, state: &mut slot.state, next_state: Vec::new() };
            next.push((rule.next(&mut update, self.lr), update.next_state));
        }
        // The writes come last, so that each sees a fault in any part of the step.
        let mut writes = Vec::with_capacity(3 * slots.len());
        let unless_skipped = |new: Tensor, old: &dyn Fn() -> Tensor| {
            gradients.skip_if.iter().fold(new, |new, skip| skip.if_else(old(), new))
        };
        for (slot, (value, state)) in slots.iter().zip(next) {
            for (buffer, value) in
                state.into_iter().map(|(number, value)| (&slot.state[number], value))
            {
                writes.push(buffer.update(&unless_skipped(value, &|| buffer.value())));
            }
            writes.push(slot.param.update(&unless_skipped(value, &|| slot.param.value())));
        }
        // A gradient that is still held would be stored.
        drop(gradients);
        let outcome = realize(&writes.iter().collect::<Vec<_>>());
        for slot in slots {
            slot.steps = slot.steps.saturating_add(outcome.is_ok().into());
            if slot.steps == 0 {
                // The zeros themselves may be what did not fit.
                slot.state.clear();
            }
        }
        outcome
    }
}

/// Gives a struct with the fields `common` and `rule` the settings and the trait that all share.
macro_rules! optimizer {
    ($name:ident) => {
        impl $name {
            /// Adds `weight_decay` times each weight to its gradient (for `AdamW`, shrinks the weight
            /// by `lr * weight_decay` instead). Default: 0, and 0.01 for `AdamW`.
            pub fn weight_decay(mut self, weight_decay: f32) -> Self {
                self.common.weight_decay = weight_decay;
                self
            }

            /// Treats a missing gradient as zeros. By default such a step is an error.
            pub fn missing_gradients_as_zero(mut self, allowed: bool) -> Self {
                self.common.missing_as_zero = allowed;
                self
            }
        }

        impl super::Optimizer for $name {
            fn step(&mut self, gradients: wgrad_core::Gradients) -> wgrad_core::Result<()> {
                self.common.step(gradients, &self.rule)
            }

            fn lr(&self) -> f32 {
                self.common.lr
            }

            fn set_lr(&mut self, lr: f32) {
                self.common.lr = lr;
            }
        }
    };
}
use optimizer;
