//! Optimizers. A step is one run: the forward pass, the backward pass and the update, fused.

mod average;
mod count;
pub(crate) mod full_batch;
pub(crate) mod max_norm;
mod rule;
mod scaler;
mod schedule;
pub(crate) mod shared;

pub use average::AveragedModel;
pub use full_batch::LBFGS;
pub use rule::{Adam, AdamW, MissingGradient, RMSprop, Rule, RuleOptimizer, SGD, Update};
pub use scaler::GradScaler;
pub use schedule::*;
use shared::{Resumption, add_scaled, blend, unless_skipped};
use wgrad_core::{Gradients, Result};

use crate::nn::Stateful;

/// Turns gradients into updates of the parameters that it was made for.
///
/// One that treats each parameter by itself is best written as a [`Rule`].
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let (net, x) = (Linear::new(2, 1, &device), Tensor::randn([32, 2], &device));
/// let loss = || mse_loss(&net.forward(&x), &x.sum(keepdim(1)));
/// let mut sgd = SGD::new(&net, 0.1).momentum(0.5);
/// for _ in 0..100 {
///     sgd.step(loss().backward())?;
/// }
/// assert!(loss().item()? < 1e-6);
/// # Ok::<(), wgrad::Error>(())
/// ```
pub trait Optimizer: Stateful {
    /// Updates every parameter that is not frozen, and starts all pending work behind the update.
    ///
    /// It does not wait for the device. If a label or an index was out of range, that step and any
    /// after it change nothing, and the error comes from one of the next three steps or a read.
    /// A step that cannot run, say for lack of memory, leaves everything as it was too.
    #[track_caller]
    fn step(&mut self, gradients: Gradients) -> Result<()>;

    /// The settings of each group. The first is for all parameters that are in no other.
    fn groups(&self) -> &[ParamGroup];

    /// The same, to change. This compiles nothing.
    fn groups_mut(&mut self) -> &mut [ParamGroup];

    /// The momentum, or Adam's first beta, for a schedule to cycle.
    fn momentum_mut(&mut self) -> Option<&mut f32> {
        None
    }

    /// If it has just been loaded: the means for a scheduler to give it back the loaded rates.
    #[doc(hidden)]
    fn resumption(&self) -> Option<Resumption> {
        None
    }

    /// The learning rate of the first group.
    fn lr(&self) -> f32 {
        self.groups()[0].lr
    }

    /// Changes that rate, and those of the other groups in their initial proportion to it.
    fn set_lr(&mut self, lr: f32) {
        let (first, others) = self.groups_mut().split_first_mut().expect("there is a group");
        first.lr = lr;
        if first.initial_lr != 0.0 {
            for group in others {
                group.lr = group.initial_lr * (lr / first.initial_lr);
            }
        }
    }
}

/// The settings of some of an optimizer's parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct ParamGroup {
    /// The learning rate of the next step.
    pub lr: f32,
    /// The rate from which schedules start: the one that it had when it got its first scheduler.
    pub initial_lr: f32,
    /// The weight decay. None means that of the first group.
    pub weight_decay: Option<f32>,
    /// Whether `initial_lr` is fixed, by a scheduler or by loading.
    is_scheduled: bool,
}

impl ParamGroup {
    /// A group with this learning rate and the optimizer's weight decay.
    #[track_caller]
    pub fn new(lr: f32) -> Self {
        at_least_zero("learning rate", lr);
        Self { lr, initial_lr: lr, weight_decay: None, is_scheduled: false }
    }

    /// Gives it a weight decay of its own.
    #[track_caller]
    pub fn weight_decay(self, weight_decay: f32) -> Self {
        Self { weight_decay: Some(at_least_zero("weight decay", weight_decay)), ..self }
    }
}

#[track_caller]
fn at_least_zero(setting: &str, value: f32) -> f32 {
    assert!(value >= 0.0, "the {setting} is {value}, but must be at least 0");
    value
}
