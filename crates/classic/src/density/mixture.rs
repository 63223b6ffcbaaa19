//! The mixture output.

use std::f32::consts::TAU;

use wgrad_core::{RandomSource, Tensor};

use super::{Draws, expect_target};

/// The ends of the open interval from 0 to 1 in f32, where a beta density is finite.
const INSIDE: [f32; 2] = [f32::MIN_POSITIVE, 1.0 - f32::EPSILON / 2.0];

#[derive(Clone, Copy, Debug)]
enum Family {
    Normal,
    Beta,
}

/// For each case, a weighted sum of densities, whose parameters are a network's outputs.
///
/// For `K` components and targets of `D` values, the last axis of the outputs has `K (1 + 2 D)`
/// elements: `K` logits of the weights, and then the components' two parameters, each as `[K, D]`.
/// Within a component the `D` values are independent. Targets and samples have the shape of the
/// outputs with a last extent of `D`.
#[derive(Clone, Debug)]
pub struct MixtureDensity {
    family: Family,
    logits: Tensor,
    /// As the network gives them, each of shape `[.., K, D]`.
    parameters: [Tensor; 2],
}

impl MixtureDensity {
    /// Normal components. Their parameters are the mean and the logarithm of the standard deviation.
    #[track_caller]
    pub fn normal(outputs: &Tensor, components: usize) -> Self {
        Self::new(Family::Normal, outputs, components)
    }

    /// Beta components, for targets from 0 to 1. Their parameters are the logarithms of α and β.
    ///
    /// A target of exactly 0 or 1 counts as the nearest number inside.
    #[track_caller]
    pub fn beta(outputs: &Tensor, components: usize) -> Self {
        Self::new(Family::Beta, outputs, components)
    }

    #[track_caller]
    fn new(family: Family, outputs: &Tensor, components: usize) -> Self {
        let (&width, cases) = outputs.shape().split_last().unwrap_or((&0, &[]));
        let values = width.checked_div(components).unwrap_or(0) / 2;
        assert!(
            values > 0 && width == components * (1 + 2 * values),
            "MixtureDensity: outputs of shape {:?} do not fit {components} components: each takes 3 outputs, and 2 more for each further value of a target",
            outputs.shape()
        );
        let size = components * values;
        let shape = [cases, &[components, values]].concat();
        let first = outputs.narrow(-1, components, size).reshape(&shape);
        let second = outputs.narrow(-1, components + size, size).reshape(&shape);
        Self { family, logits: outputs.narrow(-1, 0, components), parameters: [first, second] }
    }

    /// The weights of the components, of shape `[.., K]`.
    #[track_caller]
    pub fn weights(&self) -> Tensor {
        self.logits.softmax(-1)
    }

    /// The means of the components, of shape `[.., K, D]`.
    #[track_caller]
    pub fn means(&self) -> Tensor {
        let [first, second] = &self.parameters;
        match self.family {
            Family::Normal => first.clone(),
            Family::Beta => (first - second).sigmoid(),
        }
    }

    /// The logarithm of each case's density at its target. A beta's is -∞ outside 0 to 1.
    #[track_caller]
    pub fn log_prob(&self, target: &Tensor) -> Tensor {
        let [first, second] = &self.parameters;
        expect_target("MixtureDensity", &self.logits, first.size(-1), target);
        let y = target.float().unsqueeze(-2);
        let each = match self.family {
            Family::Normal => {
                ((y - first) * (-second).exp()).square() * -0.5 - second - TAU.ln() / 2.0
            }
            Family::Beta => {
                let alpha = first.exp();
                let beta = second.exp();
                let scale = (&alpha + &beta).lgamma() - alpha.lgamma() - beta.lgamma();
                let y = y.clamp(INSIDE[0], INSIDE[1]);
                (alpha - 1) * y.log() + (beta - 1) * (-y).log1p() + scale
            }
        };
        let mixed = (each.sum(-1) + self.logits.log_softmax(-1)).logsumexp(-1);
        match self.family {
            Family::Normal => mixed,
            Family::Beta => {
                let is_outside = target.lt(0).logical_or(target.gt(1)).any(-1);
                is_outside.if_else(f32::NEG_INFINITY, mixed)
            }
        }
    }

    /// The mean of `-log_prob`.
    #[track_caller]
    pub fn loss(&self, target: &Tensor) -> Tensor {
        -self.log_prob(target).mean(..)
    }

    /// One draw for each case, off the tape.
    #[track_caller]
    pub fn sample(&self, source: impl RandomSource) -> Tensor {
        let mut draws = Draws::new(source);
        let component = Tensor::categorical(&self.logits, draws.source());
        let shape = [component.shape(), &[1, self.parameters[0].size(-1)]].concat();
        let index = component.unsqueeze(-1).unsqueeze(-1).expand(shape);
        let chosen = |all: &Tensor| all.detach().gather(-2, &index).squeeze(-2);
        let [first, second] = self.parameters.each_ref().map(chosen);
        match self.family {
            Family::Normal => &first + second.exp() * Tensor::randn(first.shape(), draws.source()),
            // `a / (a + b)`, for two gamma draws.
            Family::Beta => {
                (draws.log_gamma(&first.exp()) - draws.log_gamma(&second.exp())).sigmoid()
            }
        }
    }
}
