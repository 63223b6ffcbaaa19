//! Learning from a reward.

use wgrad_core::{Operand, Tensor};

use super::expect_same_shape;

/// The mean of `-(reward - baseline) · log_prob`. Descending it raises the expected reward.
///
/// `log_prob` is that of each action that was drawn, and `reward` has its shape. `baseline` is a
/// number, or a tensor that broadcasts to that shape; it lowers the variance, and must not depend
/// on the action. No gradient reaches the reward or the baseline.
#[track_caller]
pub fn reinforce_loss(log_prob: &Tensor, reward: &Tensor, baseline: impl Operand) -> Tensor {
    let advantage = (reward - baseline).detach();
    for other in [("reward", reward), ("reward less the baseline", &advantage)] {
        expect_same_shape("reinforce_loss", [("log-probability", log_prob), other]);
    }
    -(advantage * log_prob).mean(..)
}
