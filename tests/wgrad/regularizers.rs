//! Penalties, invariance, pruning and classic optimisation.

mod augmentation;
mod conjugate;
mod descent;
mod differences;
mod invariance;
mod penalties;
mod pruning;
mod search;

use wgrad::prelude::*;

use crate::common::*;

/// The gradient of `loss` for `param`.
fn slope(loss: Tensor, param: &Param) -> Tensor {
    loss.backward().remove(param).unwrap()
}

/// 3 inputs, 4 hidden units and 2 outputs.
fn small_net(activation: impl Layer + Send + Sync + 'static, device: &Device) -> Sequential {
    let (first, last) = (Linear::new(3, 4, device), Linear::new(4, 2, device));
    Sequential::new().append(first).append(activation).append(last)
}

#[track_caller]
fn assert_same_gradients(module: &impl Module, found: &Gradients, wanted: &Gradients, within: f32) {
    for param in module.parameters() {
        assert_close(found.get(&param).unwrap(), &values(wanted.get(&param).unwrap()), within);
    }
}
