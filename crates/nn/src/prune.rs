//! Removing weights, and inputs with them.

use wgrad_core::internal::StateInternals;
use wgrad_core::{Buffer, DType, Error, Gradients, Param, Result, Tensor, realize};

use crate::nn::{Copier, Module, Visitor};
use crate::optim::{Rule, RuleOptimizer};
use crate::variables::{Variables, concatenate};

/// Sets the least useful weights to 0, and remembers which they are.
///
/// Each way of pruning ranks all its weights together and leaves the best `keep`. A removed weight
/// never returns. Its state is one mask for each parameter, `NAME_mask`, as in PyTorch.
pub struct Pruner {
    weights: Variables,
    masks: Vec<Buffer>,
}

impl Module for Pruner {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for ((name, _), mask) in self.weights.0.iter().zip(&self.masks) {
            let joint = if name.is_empty() { "" } else { "_" };
            visitor.child(&format!("{name}{joint}mask"), mask);
        }
    }

    fn copy_with(&self, copier: &mut Copier) -> Result<Self> {
        let weights =
            self.weights.0.iter().map(|(name, param)| (name.clone(), copier.param(param)));
        Ok(Self { weights: Variables(weights.collect()), masks: copier.each(&self.masks)? })
    }
}

/// True for the `keep` highest of the `scores` that are `present`. Ties go to the later ones.
fn best(scores: &Tensor, present: &Tensor, keep: usize) -> Result<Tensor> {
    if present.if_else(scores, 0.0).isfinite().all(..).item()? == 0.0 {
        return Err(Error::invalid("pruning: a weight or its curvature is not finite"));
    }
    let ranks = present.if_else(scores, f32::NEG_INFINITY).argsort(0).argsort(0);
    Ok(ranks.ge(scores.numel().saturating_sub(keep) as i32).logical_and(present))
}

impl Pruner {
    /// A pruner of the trainable parameters of `part`; [`Module::matching`] can leave out the biases.
    #[track_caller]
    pub fn new(part: &(impl Module + ?Sized)) -> Self {
        let weights = Variables::of("Pruner", part);
        let masks = weights.params().map(|param| Buffer::new(&all_of(param))).collect();
        Self { weights, masks }
    }

    fn position(&self, param: &Param) -> Option<usize> {
        self.weights.params().position(|known| known.id() == param.id())
    }

    /// Booleans of the shape of `param`, true for the weights that are left.
    pub fn mask(&self, param: &Param) -> Tensor {
        self.position(param).map_or_else(|| all_of(param), |number| self.masks[number].value())
    }

    fn present(&self) -> Tensor {
        concatenate(&self.masks.iter().map(Buffer::value).collect::<Vec<_>>())
    }

    /// How many weights are left.
    pub fn remaining(&self) -> Result<usize> {
        Ok(self.present().sum(..).to_vec::<i32>()?[0] as usize)
    }

    /// `½ H w²` for each weight of `param`: at a minimum, what setting it to 0 would add to the loss.
    ///
    /// `diagonal` is from [`gauss_newton_diagonal`](fn.gauss_newton_diagonal.html) or
    /// [`hessian_diagonal`](fn.hessian_diagonal.html).
    #[track_caller]
    pub fn saliency(param: &Param, diagonal: &Gradients) -> Tensor {
        let Some(curvature) = diagonal.get(param) else {
            panic!(
                "saliency: the diagonal lacks a parameter of shape {:?}: it is frozen, or of another model",
                param.value().shape()
            );
        };
        param.value().detach().square() * curvature * 0.5
    }

    /// Optimal brain damage: leaves the `keep` weights of the highest [`Self::saliency`].
    #[track_caller]
    pub fn by_saliency(&self, diagonal: &Gradients, keep: usize) -> Result<()> {
        let mut scores = Vec::new();
        for param in self.weights.params() {
            scores.push(Self::saliency(param, diagonal));
        }
        self.by_scores(&concatenate(&scores), keep)
    }

    /// Leaves the `keep` largest weights.
    pub fn by_magnitude(&self, keep: usize) -> Result<()> {
        self.by_scores(&self.weights.point().abs(), keep)
    }

    /// Leaves `keep` weights, drawn with the device's generator.
    pub fn at_random(&self, keep: usize) -> Result<()> {
        let point = self.weights.point();
        self.by_scores(&Tensor::randperm(point.numel(), point.device()).float(), keep)
    }

    fn by_scores(&self, scores: &Tensor, keep: usize) -> Result<()> {
        let left = best(scores, &self.present(), keep)?;
        self.set_masks(self.weights.split(&left).into_iter().enumerate())
    }

    /// Sets the masks with these numbers, and zeroes what they leave out.
    fn set_masks(&self, masks: impl IntoIterator<Item = (usize, Tensor)>) -> Result<()> {
        let mut writes = Vec::new();
        for (number, mask) in masks {
            let param = &self.weights.0[number].1;
            let buffer = &self.masks[number];
            let value = param.conform(&mask.if_else(param.value().detach(), 0.0));
            writes.push((param, value, buffer, buffer.conform(&mask)));
        }
        // Whatever can fail comes before the first write.
        realize(&writes.iter().flat_map(|(_, value, _, mask)| [value, mask]).collect::<Vec<_>>())?;
        for (param, value, buffer, mask) in writes {
            param.set(&value);
            buffer.set(&mask);
        }
        Ok(())
    }

    /// Feature selection: leaves the `keep` inputs of a layer whose links have the highest total
    /// saliency, and removes all links of the others. `weight` is `[outputs, inputs, ..]`.
    #[track_caller]
    pub fn select_inputs(&self, weight: &Param, diagonal: &Gradients, keep: usize) -> Result<()> {
        let Some(number) = self.position(weight) else {
            panic!("select_inputs: the weight is not one of this pruner's");
        };
        let mask = self.mask(weight);
        let present = by_input(&mask).any(1);
        let scores = by_input(&Self::saliency(weight, diagonal)).sum(1);
        let left = best(&scores, &present, keep)?;
        let mut shape = vec![1; mask.ndim()];
        shape[1] = left.numel();
        self.set_masks([(number, mask.logical_and(left.reshape(shape)))])
    }

    /// The inputs of a layer that still have a link. `weight` is `[outputs, inputs, ..]`.
    #[track_caller]
    pub fn selected_inputs(&self, weight: &Param) -> Result<Vec<usize>> {
        let has_link = by_input(&self.mask(weight)).any(1).to_vec::<bool>()?;
        Ok((0..has_link.len()).filter(|&input| has_link[input]).collect())
    }
}

/// Another handle to the same weights and masks.
pub fn share_pruner(pruner: &Pruner) -> Pruner {
    Pruner { weights: Variables(pruner.weights.0.clone()), masks: pruner.masks.clone() }
}

fn all_of(param: &Param) -> Tensor {
    param.value().ones_like().cast(DType::Bool)
}

/// One row for each input, with all its links.
#[track_caller]
fn by_input(links: &Tensor) -> Tensor {
    let shape = links.shape();
    assert!(shape.len() >= 2, "pruning: a weight of shape {shape:?} is not [outputs, inputs, ..]");
    links.transpose(0, 1).flatten(1)
}

impl<R: Rule> RuleOptimizer<R> {
    /// Leaves at 0 the weights that `pruner` has removed, or removes later. It is a constraint for
    /// each of the pruner's parameters, so call it before one that bounds their norm.
    #[track_caller]
    pub fn keep_pruned(mut self, pruner: &Pruner) -> Self {
        for (param, mask) in pruner.weights.params().zip(pruner.masks.iter().cloned()) {
            self = self.constrain(param, move |next| mask.value().if_else(next, 0.0));
        }
        self
    }
}
