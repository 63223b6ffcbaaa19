//! Bounds on the length of weight vectors.

use wgrad_core::{Tensor, keepdim};

use crate::nn::Module;
use crate::optim::{Rule, RuleOptimizer};

/// Panics unless `limit` can bound a length.
#[track_caller]
pub fn expect_limit(operation: &str, limit: f32) {
    assert!(limit > 0.0, "{operation}: the limit is {limit}, but must be above 0");
}

/// `min(1, limit / length)`. It is exactly 1 within the limit, however the device divides.
pub fn shrinkage(squared_length: &Tensor, limit: f32) -> Tensor {
    squared_length.gt(limit * limit).if_else(squared_length.rsqrt() * limit, 1.0)
}

impl<R: Rule> RuleOptimizer<R> {
    /// Shortens each unit's incoming weights to a length of at most `limit`, in the step's own run.
    ///
    /// A unit is an index on the first axis: a row of a `Linear`, or a filter of a `Conv2d`.
    /// Parameters of `part` with under two axes, such as biases, are left alone. For another
    /// layout, such as that of `ConvTranspose2d`, use [`Self::constrain`].
    #[track_caller]
    pub fn max_norm(self, part: &(impl Module + ?Sized), limit: f32) -> Self {
        expect_limit("max_norm", limit);
        let mut weights = part.parameters();
        weights.retain(|param| param.value().ndim() >= 2);
        assert!(!weights.is_empty(), "max_norm: the part has no parameter with two or more axes");
        self.constrain(&weights, move |weight| {
            let incoming: Vec<usize> = (1..weight.ndim()).collect();
            weight * shrinkage(&weight.square().sum(keepdim(&incoming[..])), limit)
        })
    }
}
