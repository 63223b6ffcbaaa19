//! RMSprop.

use wgrad_core::Tensor;

use super::{Common, Rule, Update, add_scaled, average_squares, optimizer};
use crate::nn::Module;

/// Steps along the gradient, over the root of its average square.
pub struct RMSprop {
    common: Common,
    rule: MeanSquare,
}

struct MeanSquare {
    alpha: f32,
    eps: f32,
    momentum: f32,
}

optimizer!(RMSprop);

impl RMSprop {
    /// An optimizer of the parameters of `module`, with PyTorch's defaults.
    pub fn new(module: &(impl Module + ?Sized), lr: f32) -> Self {
        Self {
            common: Common::new(module, lr, 0.0),
            rule: MeanSquare { alpha: 0.99, eps: 1e-8, momentum: 0.0 },
        }
    }

    /// The decay of the average square. Default: 0.99.
    pub fn alpha(mut self, alpha: f32) -> Self {
        self.rule.alpha = alpha;
        self
    }

    /// Added to the step's divisor. Default: 1e-8.
    pub fn eps(mut self, eps: f32) -> Self {
        self.rule.eps = eps;
        self
    }

    /// The share of the last step that is added to each. Default: 0.
    pub fn momentum(mut self, momentum: f32) -> Self {
        self.rule.momentum = momentum;
        self
    }
}

impl Rule for MeanSquare {
    fn next(&self, update: &mut Update, lr: f32) -> Tensor {
        let square = average_squares(&update.state(0), &update.gradient, self.alpha);
        update.set_state(0, &square);
        let mut direction = &update.gradient / (square.sqrt() + self.eps);
        if self.momentum != 0.0 {
            direction = add_scaled(&direction, &update.state(1), self.momentum);
            update.set_state(1, &direction);
        }
        add_scaled(&update.value, &direction, -lr)
    }
}
