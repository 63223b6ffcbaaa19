//! Choosing among trained models by their validation loss.

use wgrad_core::{Error, Result};
use wgrad_nn::nn::Module;

/// Calls `train` with `0..count`, and returns the model with the lowest validation loss, and that loss.
///
/// Each call makes and trains a model, from a new start or on other rows or features. One whose
/// loss is not finite never wins. To average the models instead, see [`Ensemble`](crate::nn::Ensemble).
#[track_caller]
pub fn best_of_restarts<M>(
    count: usize,
    mut train: impl FnMut(usize) -> Result<(M, f32)>,
) -> Result<(M, f32)> {
    assert!(count > 0, "best_of_restarts: the count must be positive");
    let mut best: Option<(M, f32)> = None;
    for attempt in 0..count {
        let (model, loss) = train(attempt)?;
        if loss.is_finite() && best.as_ref().is_none_or(|&(_, lowest)| loss < lowest) {
            best = Some((model, loss));
        }
    }
    best.ok_or_else(|| {
        Error::invalid(format!("best_of_restarts: none of the {count} losses is finite"))
    })
}

/// Trains `model`, and then grows and trains it again, up to `rounds` times, while that lowers the
/// validation loss that `train` returns. The result is the last model that improved, and its loss.
///
/// `grow` gets a deep copy, for [`Linear::grow`](wgrad_nn::nn::Linear::grow) or to add a
/// [`Residual::neutral`](wgrad_nn::nn::Residual::neutral). So `train` must make its own optimizer.
#[track_caller]
pub fn grow_while_improving<M: Module>(
    mut model: M,
    rounds: usize,
    mut grow: impl FnMut(&mut M),
    mut train: impl FnMut(&M) -> Result<f32>,
) -> Result<(M, f32)> {
    let mut lowest = train(&model)?;
    if !lowest.is_finite() {
        return Err(Error::invalid(format!("grow_while_improving: the first loss is {lowest}")));
    }
    for _ in 0..rounds {
        let mut larger = model.deep_copy();
        grow(&mut larger);
        match train(&larger)? {
            loss if loss.is_finite() && loss < lowest => (model, lowest) = (larger, loss),
            _ => break,
        }
    }
    Ok((model, lowest))
}
