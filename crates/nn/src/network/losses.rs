//! The logistic loss, and learning from a reward.

use wgrad_core::{Operand, Tensor};

use crate::nn::{BCEWithLogitsLoss, Reduction};

#[track_caller]
fn expect_paired(loss: &str, [first, second]: [(&str, &[usize]); 2]) {
    assert!(
        first.1 == second.1,
        "{loss}: the {} has shape {:?} and the {} {:?}, but they must be equal: reshape one",
        first.0,
        first.1,
        second.0,
        second.1
    );
}

/// `log(1 + exp(-2 · target · prediction))`, for targets of -1 and 1.
///
/// `tanh(prediction)` estimates the target. PyTorch's `SoftMarginLoss` lacks the 2.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct LogisticLoss(BCEWithLogitsLoss);

impl LogisticLoss {
    /// Default: the mean over all elements.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self(self.0.reduction(reduction))
    }

    /// The loss of `prediction` against a `target` of the same shape.
    #[track_caller]
    pub fn forward(&self, prediction: &Tensor, target: &Tensor) -> Tensor {
        let shapes = [("prediction", prediction.shape()), ("target", target.shape())];
        expect_paired("logistic_loss", shapes);
        self.0.forward(&(prediction * 2.0), &((target + 1.0) * 0.5))
    }
}

/// [`LogisticLoss`] with its defaults.
#[track_caller]
pub fn logistic_loss(prediction: &Tensor, target: &Tensor) -> Tensor {
    LogisticLoss::default().forward(prediction, target)
}

/// The mean of `-(reward - baseline) · log_prob`. Descending it raises the expected reward.
///
/// `log_prob` is that of each action that was drawn, and `reward` has its shape. `baseline` is a
/// number, or a tensor that broadcasts to that shape; it lowers the variance, and must not depend
/// on the action. No gradient reaches the reward or the baseline.
#[track_caller]
pub fn reinforce_loss(log_prob: &Tensor, reward: &Tensor, baseline: impl Operand) -> Tensor {
    let advantage = (reward - baseline).detach();
    for other in [("reward", reward.shape()), ("reward less the baseline", advantage.shape())] {
        expect_paired("reinforce_loss", [("log-probability", log_prob.shape()), other]);
    }
    -(advantage * log_prob).mean(..)
}
