//! Dropout by normal noise.

use wgrad_core::Tensor;
use wgrad_nn::nn::{Layer, Mode, Module};

/// Multiplies each element by a normal draw of mean 1 in training. Evaluation is the identity.
#[derive(Debug, Module)]
pub struct GaussianDropout {
    std: f32,
    mode: Mode,
}

impl GaussianDropout {
    /// Noise of variance `p / (1 - p)`, which is that of `Dropout::new(p)`.
    #[track_caller]
    pub fn new(p: f32) -> Self {
        Self { std: mask_variance("GaussianDropout", p).sqrt(), mode: Mode::for_dropout() }
    }
}

impl Layer for GaussianDropout {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        if self.mode.is_training() && self.std > 0.0 {
            x * (Tensor::randn(x.shape(), x.device()) * self.std + 1.0)
        } else {
            x.clone()
        }
    }
}

/// The variance of a mask that is 0 with probability `p`, and otherwise `1 / (1 - p)`.
#[track_caller]
pub(crate) fn mask_variance(operation: &str, p: f32) -> f32 {
    assert!(
        (0.0..1.0).contains(&p),
        "{operation}: the probability is {p}, but must be at least 0 and below 1"
    );
    p / (1.0 - p)
}
