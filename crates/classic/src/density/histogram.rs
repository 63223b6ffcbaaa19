//! The histogram output.

use wgrad_core::{DType, RandomSource, Tensor};

use super::{Draws, expect_target};

/// For each case, a density that is constant within each of some equal bins.
///
/// Targets and samples have the shape of the logits with a last extent of 1.
#[derive(Clone, Debug)]
pub struct HistogramDensity {
    logits: Tensor,
    low: f32,
    high: f32,
}

impl HistogramDensity {
    /// The softmax of the last axis of `logits` gives the probabilities of bins from `low` to `high`.
    #[track_caller]
    pub fn new(logits: &Tensor, low: f32, high: f32) -> Self {
        assert!(
            logits.shape().last().is_some_and(|&bins| bins > 0),
            "HistogramDensity: logits of shape {:?} have no bins on their last axis",
            logits.shape()
        );
        assert!(
            low < high && (high - low).is_finite(),
            "HistogramDensity: the range from {low} to {high} must be finite and not empty"
        );
        Self { logits: logits.clone(), low, high }
    }

    /// The logarithm of each case's density at its target, which is -∞ outside the range.
    #[track_caller]
    pub fn log_prob(&self, target: &Tensor) -> Tensor {
        let inside = self.log_prob_of_bin(target, 0);
        self.covers(target).if_else(inside, f32::NEG_INFINITY).squeeze(-1)
    }

    /// The mean of `-log_prob`. A target outside the range has bin -1, which as with a bad label is
    /// an error from the next step or read.
    #[track_caller]
    pub fn loss(&self, target: &Tensor) -> Tensor {
        -self.log_prob_of_bin(target, -1).mean(..)
    }

    /// One draw for each case, off the tape.
    #[track_caller]
    pub fn sample(&self, source: impl RandomSource) -> Tensor {
        let mut draws = Draws::new(source);
        let bin = Tensor::categorical(&self.logits, draws.source()).unsqueeze(-1);
        let within = Tensor::rand(bin.shape(), draws.source());
        ((bin + within) * self.bin_width() + self.low).clamp_max(self.high)
    }

    fn bin_width(&self) -> f32 {
        (self.high - self.low) / self.logits.size(-1) as f32
    }

    #[track_caller]
    fn covers(&self, target: &Tensor) -> Tensor {
        target.ge(self.low).logical_and(target.le(self.high))
    }

    /// A target outside the range counts as bin `outside`.
    #[track_caller]
    fn log_prob_of_bin(&self, target: &Tensor, outside: i32) -> Tensor {
        expect_target("HistogramDensity", &self.logits, 1, target);
        let last = (self.logits.size(-1) - 1) as f32;
        let place = ((target.detach() - self.low) / self.bin_width()).clamp_max(last);
        let bin = self.covers(target).if_else(place, outside).cast(DType::I32);
        self.logits.log_softmax(-1).gather(-1, &bin) - self.bin_width().ln()
    }
}
