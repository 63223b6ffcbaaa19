//! Penalties on weights. Multiply one by its strength λ and add it to the loss.

use std::f32::consts::TAU;

use wgrad_core::{Device, Param, Tensor};
use wgrad_nn::internal::Variables;
use wgrad_nn::nn::{Module, init};

/// The sum of `term` over all elements of all `weights`, of which there is at least one.
fn total(weights: &[Tensor], term: impl Fn(&Tensor) -> Tensor) -> Tensor {
    let sums = weights.iter().map(|weight| term(weight).sum(..));
    sums.reduce(|sum, next| sum + next).expect("there is a weight")
}

/// `Σ w²` over the trainable parameters of `module`; [`Module::matching`] can leave out the biases.
///
/// With strength λ, its gradient is that of an optimizer's `weight_decay` of 2λ.
#[track_caller]
pub fn weight_decay_penalty(module: &(impl Module + ?Sized)) -> Tensor {
    total(&Variables::of("weight_decay_penalty", module).values(), Tensor::square)
}

/// `Σ w² / (scale² + w²)` over the trainable parameters of `module`. The usual `scale` is 1.
///
/// It counts the weights well above `scale`: small ones are pulled to 0, and large ones left alone.
#[track_caller]
pub fn weight_elimination_penalty(module: &(impl Module + ?Sized), scale: f32) -> Tensor {
    assert!(
        scale > 0.0 && scale.is_finite(),
        "weight_elimination_penalty: the scale is {scale}, but must be positive and finite"
    );
    total(&Variables::of("weight_elimination_penalty", module).values(), |weight| {
        let square = (weight / scale).square();
        &square / (&square + 1.0)
    })
}

/// A mixture of normal densities that draws weights into clusters (Nowlan and Hinton).
///
/// The mixture is trained with the network, so give the optimizer both, as a tuple.
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct SoftWeightSharing {
    /// The mean of each component.
    pub means: Param,
    /// The logarithm of how far each standard deviation is above the floor.
    pub log_excess: Param,
    /// Their softmax gives the share of each component.
    pub logits: Param,
    first_deviation: f32,
    floor: f32,
}

impl SoftWeightSharing {
    /// Components at these means, with equal shares and this standard deviation.
    #[track_caller]
    pub fn new(means: &[f32], deviation: f32, device: &Device) -> Self {
        assert!(
            !means.is_empty() && means.iter().all(|mean| mean.is_finite()),
            "SoftWeightSharing: the means are {means:?}, but must be finite, and at least one"
        );
        assert!(
            deviation > 0.0 && deviation.is_finite(),
            "SoftWeightSharing: the deviation is {deviation}, but must be positive and finite"
        );
        let means = Tensor::from_slice(means, [means.len()], device);
        let mixture = Self {
            log_excess: Param::new(&means.zeros_like()),
            logits: Param::new(&means.zeros_like()),
            means: Param::new(&means),
            first_deviation: deviation,
            floor: 0.0,
        };
        mixture.floor(deviation / 10.0)
    }

    /// What no deviation falls below. Without it, a component would close in on a single weight,
    /// and the penalty would fall without end. Default: a tenth of the first deviation.
    #[track_caller]
    pub fn floor(self, floor: f32) -> Self {
        let first = self.first_deviation;
        assert!(
            floor > 0.0 && floor < first,
            "SoftWeightSharing: the floor is {floor}, but must be above 0 and below the deviation {first}"
        );
        init::constant(&self.log_excess, (first - floor).ln());
        Self { floor, ..self }
    }

    /// The standard deviation of each component.
    pub fn deviations(&self) -> Tensor {
        self.log_excess.value().exp() + self.floor
    }

    /// `-Σ log p(w)` over the trainable parameters of `module`, but for the mixture's own.
    #[track_caller]
    pub fn penalty(&self, module: &(impl Module + ?Sized)) -> Tensor {
        let own: Vec<_> = self.parameters().iter().map(Param::id).collect();
        let mut weights = Variables::of("SoftWeightSharing", module);
        weights.0.retain(|(_, param)| !own.contains(&param.id()));
        assert!(!weights.0.is_empty(), "SoftWeightSharing: there are no weights but the mixture's");
        let means = self.means.value();
        let deviations = self.deviations();
        let log_peaks = self.logits.value().log_softmax(0) - (&deviations * TAU.sqrt()).log();
        -total(&weights.values(), |weight| {
            let distances = (weight.unsqueeze(-1) - &means) / &deviations;
            (&log_peaks - distances.square() * 0.5).logsumexp(-1)
        })
    }
}
