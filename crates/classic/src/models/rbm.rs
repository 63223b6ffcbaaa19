//! The restricted Boltzmann machine.

use wgrad_core::internal::named;
use wgrad_core::{Device, Param, Tensor, no_grad};
use wgrad_nn::nn::{Dropout, Layer, Module};

/// A restricted Boltzmann machine with binary units: `P(v, h) ∝ exp(hᵀWv + aᵀh + bᵀv)`.
///
/// Its input is `[cases, visible]`, with values from 0 to 1. As a layer it gives `P(h = 1 | v)`.
/// With dropout that is 0 for a dropped unit in training, and is scaled by `1 - p` in evaluation.
#[derive(Debug, Module)]
pub struct RBM {
    /// `W`, of shape `[hidden, visible]`.
    pub weight: Param,
    /// `a`, of shape `[hidden]`.
    pub hidden_bias: Param,
    /// `b`, of shape `[visible]`.
    pub visible_bias: Param,
    dropout: Dropout,
}

impl RBM {
    /// A machine with normal weights of deviation 0.01, and zero biases.
    #[track_caller]
    pub fn new(visible: usize, hidden: usize, device: &Device) -> Self {
        let _name = named("the weight of RBM");
        Self {
            weight: Param::new(&(Tensor::randn([hidden, visible], device) * 0.01)),
            hidden_bias: Param::new(&Tensor::zeros([hidden], device)),
            visible_bias: Param::new(&Tensor::zeros([visible], device)),
            dropout: Dropout::new(0.0),
        }
    }

    /// Drops each hidden unit with probability `p`, anew for every case. Default: 0.
    #[track_caller]
    pub fn dropout(self, p: f32) -> Self {
        Self { dropout: Dropout::new(p).scale_in_prediction(true), ..self }
    }

    /// `P(h = 1 | v)` for units that are not dropped.
    #[track_caller]
    pub fn hidden_probabilities(&self, visible: &Tensor) -> Tensor {
        self.hidden_input(visible).sigmoid()
    }

    /// `P(v = 1 | h)`. Of [`Layer::forward`]'s result, it is the reconstruction.
    #[track_caller]
    pub fn visible_probabilities(&self, hidden: &Tensor) -> Tensor {
        (hidden.linear(&self.weight.value().t()) + self.visible_bias.value()).sigmoid()
    }

    /// For each case, `-log P(v)` up to a constant, with no unit dropped.
    #[track_caller]
    pub fn free_energy(&self, visible: &Tensor) -> Tensor {
        self.thinned_free_energy(visible, &self.hidden_bias.value().ones_like())
    }

    /// A loss whose gradient is that of contrastive divergence with `steps` Gibbs steps, usually 1.
    ///
    /// Each case keeps one mask for its whole chain. The value is the mean gap in free energy
    /// between the data and the chain's end, which does not measure the fit.
    #[track_caller]
    pub fn contrastive_divergence(&self, visible: &Tensor, steps: usize) -> Tensor {
        assert!(steps > 0, "contrastive_divergence: there must be at least one Gibbs step");
        let mask = self.dropout.forward(&self.hidden_input(visible).ones_like());
        let mut end = visible.clone();
        for _ in 0..steps {
            end = no_grad(|| {
                let hidden = sample(&(self.hidden_probabilities(&end) * &mask));
                sample(&self.visible_probabilities(&hidden))
            });
        }
        (self.thinned_free_energy(visible, &mask) - self.thinned_free_energy(&end, &mask)).mean(..)
    }

    #[track_caller]
    fn hidden_input(&self, visible: &Tensor) -> Tensor {
        visible.linear(&self.weight.value()) + self.hidden_bias.value()
    }

    #[track_caller]
    fn thinned_free_energy(&self, visible: &Tensor, mask: &Tensor) -> Tensor {
        let from_hidden = (self.hidden_input(visible).softplus() * mask).sum(-1);
        -(from_hidden + (visible * self.visible_bias.value()).sum(-1))
    }
}

impl Layer for RBM {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.dropout.forward(&self.hidden_probabilities(x))
    }
}

fn sample(probabilities: &Tensor) -> Tensor {
    Tensor::rand(probabilities.shape(), probabilities.device()).lt(probabilities).float()
}
