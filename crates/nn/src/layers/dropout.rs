//! The dropout layer.

use wgrad_core::Tensor;

use crate::nn::{Layer, Mode, Module};

/// Zeroes random elements in training. By default it is [`Tensor::dropout`] in training, and the
/// identity in evaluation.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let (dropout, x) = (Dropout::new(0.5), Tensor::ones([100], &device));
/// assert_eq!(dropout.forward(&x).amax(..).item()?, 2.0);
/// dropout.eval();
/// assert_eq!(dropout.forward(&x).amax(..).item()?, 1.0);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct Dropout {
    p: f32,
    by_channel: bool,
    scale_in_prediction: bool,
    mode: Mode,
}

impl Dropout {
    /// Drops each element with probability `p`. Srivastava et al. (2014) call `1 - p` "p".
    #[track_caller]
    pub fn new(p: f32) -> Self {
        assert!(
            (0.0..=1.0).contains(&p),
            "Dropout: the probability is {p}, but must be from 0 to 1"
        );
        Self { p, by_channel: false, scale_in_prediction: false, mode: Mode::for_dropout() }
    }

    /// Whether it drops whole channels of `[cases, channels, ..]`, as PyTorch's `Dropout1d`,
    /// `Dropout2d` and `Dropout3d` do. Default: no.
    pub fn by_channel(self, by_channel: bool) -> Self {
        Self { by_channel, ..self }
    }

    /// Whether evaluation multiplies by `1 - p`, and training leaves what it keeps unscaled.
    /// Default: no, training divides by `1 - p`.
    pub fn scale_in_prediction(self, scale_in_prediction: bool) -> Self {
        Self { scale_in_prediction, ..self }
    }

    #[track_caller]
    fn mask_shape(&self, x: &Tensor) -> Vec<usize> {
        let mut shape = x.shape().to_vec();
        if self.by_channel {
            assert!(
                shape.len() >= 2,
                "Dropout: by channel, the input must be [cases, channels, ..], but has shape {shape:?}"
            );
            shape[2..].fill(1);
        }
        shape
    }
}

impl Layer for Dropout {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        if self.p == 0.0 {
            x.clone()
        } else if !self.mode.is_training() {
            if self.scale_in_prediction { x * (1.0 - self.p) } else { x.clone() }
        } else if self.scale_in_prediction {
            x * Tensor::bernoulli(self.mask_shape(x), self.p, x.device()).logical_not().float()
        } else if self.by_channel {
            x * Tensor::ones(self.mask_shape(x), x.device()).dropout(self.p)
        } else {
            x.dropout(self.p)
        }
    }
}
