//! Stochastic gradient descent.

use wgrad_core::Tensor;

use super::{Common, Rule, Update, add_scaled, optimizer};
use crate::nn::Module;

/// Gradient descent, with optional momentum.
pub struct SGD {
    common: Common,
    rule: Momentum,
}

struct Momentum {
    momentum: f32,
    nesterov: bool,
}

optimizer!(SGD);

impl SGD {
    /// Plain descent on the parameters of `module`.
    pub fn new(module: &(impl Module + ?Sized), lr: f32) -> Self {
        Self {
            common: Common::new(module, lr, 0.0),
            rule: Momentum { momentum: 0.0, nesterov: false },
        }
    }

    /// The share of the last velocity that is added to each gradient. Default: 0.
    pub fn momentum(mut self, momentum: f32) -> Self {
        self.rule.momentum = momentum;
        self
    }

    /// Whether the step looks one velocity ahead. Default: no.
    pub fn nesterov(mut self, nesterov: bool) -> Self {
        self.rule.nesterov = nesterov;
        self
    }
}

impl Rule for Momentum {
    fn next(&self, update: &mut Update, lr: f32) -> Tensor {
        if self.momentum == 0.0 {
            return add_scaled(&update.value, &update.gradient, -lr);
        }
        let earlier = update.state(0);
        let velocity = add_scaled(&update.gradient, &earlier, self.momentum);
        update.set_state(0, &velocity);
        let direction = if self.nesterov {
            add_scaled(&update.gradient, &velocity, self.momentum)
        } else {
            velocity
        };
        add_scaled(&update.value, &direction, -lr)
    }
}
