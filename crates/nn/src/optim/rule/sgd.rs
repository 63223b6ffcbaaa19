//! Stochastic gradient descent.

use wgrad_core::Tensor;

use super::{Rule, RuleOptimizer, Update, add_scaled};
use crate::nn::Module;
use crate::optim::at_least_zero;

/// Gradient descent, with optional momentum.
///
/// Make it with `SGD::new(&module, lr)`. Its settings are listed with [`RuleOptimizer`].
pub type SGD = RuleOptimizer<Momentum>;

/// The rule of [`SGD`].
#[derive(Debug)]
pub struct Momentum {
    momentum: f32,
    nesterov: bool,
}

impl SGD {
    /// Plain descent on the parameters of `module`.
    #[track_caller]
    pub fn new(module: &(impl Module + ?Sized), lr: f32) -> Self {
        Self::with_rule(module, lr, Momentum { momentum: 0.0, nesterov: false })
    }

    /// The share of the last velocity that is added to each gradient. Default: 0.
    #[track_caller]
    pub fn momentum(mut self, momentum: f32) -> Self {
        self.rule.momentum = at_least_zero("momentum", momentum);
        self
    }

    /// Whether the step looks one velocity ahead, which needs a momentum. Default: no.
    pub fn nesterov(mut self, nesterov: bool) -> Self {
        self.rule.nesterov = nesterov;
        self
    }
}

impl Rule for Momentum {
    fn state_names(&self) -> &[&str] {
        if self.momentum == 0.0 { &[] } else { &["momentum_buffer"] }
    }

    fn next(&self, update: &mut Update) -> Tensor {
        assert!(
            !self.nesterov || self.momentum > 0.0,
            "SGD: the momentum is 0, but `nesterov` needs one above 0"
        );
        let mut direction = update.gradient.clone();
        if let [velocity] = update.state {
            *velocity = add_scaled(&direction, velocity, self.momentum);
            direction = if self.nesterov {
                add_scaled(&direction, velocity, self.momentum)
            } else {
                velocity.clone()
            };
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
