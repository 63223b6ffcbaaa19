//! RMSprop.

use wgrad_core::Tensor;

use super::{Rule, RuleOptimizer, Update, add_scaled, average_squares};
use crate::nn::Module;
use crate::optim::at_least_zero;

/// Steps along the gradient, over the root of its average square.
///
/// Make it with `RMSprop::new(&module, lr)`. Its settings are listed with [`RuleOptimizer`].
pub type RMSprop = RuleOptimizer<MeanSquare>;

/// The rule of [`RMSprop`].
#[derive(Debug)]
pub struct MeanSquare {
    alpha: f32,
    eps: f32,
    momentum: f32,
}

impl RMSprop {
    /// An optimizer of the parameters of `module`, with PyTorch's defaults.
    #[track_caller]
    pub fn new(module: &(impl Module + ?Sized), lr: f32) -> Self {
        Self::with_rule(module, lr, MeanSquare { alpha: 0.99, eps: 1e-8, momentum: 0.0 })
    }

    /// The decay of the average square. Default: 0.99.
    #[track_caller]
    pub fn alpha(mut self, alpha: f32) -> Self {
        self.rule.alpha = at_least_zero("alpha", alpha);
        self
    }

    /// Added to the step's divisor. Default: 1e-8.
    #[track_caller]
    pub fn eps(mut self, eps: f32) -> Self {
        self.rule.eps = at_least_zero("eps", eps);
        self
    }

    /// The share of the last step that is added to each. Default: 0.
    #[track_caller]
    pub fn momentum(mut self, momentum: f32) -> Self {
        self.rule.momentum = at_least_zero("momentum", momentum);
        self
    }
}

impl Rule for MeanSquare {
    fn state_names(&self) -> &[&str] {
        if self.momentum == 0.0 { &["square_avg"] } else { &["square_avg", "momentum_buffer"] }
    }

    fn next(&self, update: &mut Update) -> Tensor {
        update.state[0] = average_squares(&update.state[0], &update.gradient, self.alpha);
        let mut direction = &update.gradient / (update.state[0].sqrt() + self.eps);
        if let [_, velocity] = update.state {
            direction = add_scaled(&direction, velocity, self.momentum);
            *velocity = direction.clone();
        }
        add_scaled(&update.value, &direction, -update.lr)
    }

    fn momentum_mut(&mut self) -> Option<&mut f32> {
        Some(&mut self.momentum)
    }

    fn momentum(&self) -> Option<f32> {
        Some(self.momentum)
    }
}
