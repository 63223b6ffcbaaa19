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
    skip_if: Option<&'a Tensor>,
    writes: &'a mut Vec<Tensor>,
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

    #[track_caller]
    fn set_state(&mut self, number: usize, value: &Tensor) {
        let state = &self.state[number];
        self.writes.push(match self.skip_if {
            Some(skip) => state.update(&skip.if_else(state.value(), value)),
            None => state.update(value),
        });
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
        let (_scope, mut writes) = (untaped(), Vec::with_capacity(3 * self.slots.len()));
        for slot in self.slots.iter_mut().filter(|slot| !slot.param.is_frozen()) {
            let mut value = slot.param.value();
            let mut gradient = gradients.remove(&slot.param).unwrap_or_else(|| value.zeros_like());
            if self.weight_decay != 0.0 && rule.decouples_decay() {
                value = add_scaled(&value, &value, -self.lr * self.weight_decay);
            } else if self.weight_decay != 0.0 {
                gradient = add_scaled(&gradient, &value, self.weight_decay);
            }
            slot.steps = slot.steps.saturating_add(1);
            let skip_if = gradients.skip_if.as_ref();
            let mut next = rule.next(
                &mut Update {
                    value,
                    gradient,
                    steps: slot.steps,
                    state: &mut slot.state,
                    skip_if,
                    writes: &mut writes,
                },
                self.lr,
            );
            if let Some(skip) = skip_if {
                next = skip.if_else(slot.param.value(), next);
            }
            writes.push(slot.param.update(&next));
        }
        // A gradient that is still held would be stored.
        drop(gradients);
        realize(&writes.iter().collect::<Vec<_>>())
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
