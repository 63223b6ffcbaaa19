//! Prediction by averaging over dropout masks.

use wgrad_core::{Result, Tensor, no_grad, realize};
use wgrad_nn::nn::Module;

/// What [`monte_carlo_dropout`] found, in the shape of one prediction.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MonteCarloPrediction {
    /// The mean over the samples.
    pub mean: Tensor,
    /// The variance over the samples, with their number as the divisor.
    pub variance: Tensor,
}

/// Calls `predict` `samples` times, off the tape, with only the dropout of `model` in training mode.
///
/// Batch norm uses its running statistics and leaves them alone. The modes are restored afterwards,
/// and memory does not grow with `samples`.
#[track_caller]
pub fn monte_carlo_dropout(
    model: &(impl Module + ?Sized),
    samples: usize,
    mut predict: impl FnMut() -> Tensor,
) -> Result<MonteCarloPrediction> {
    assert!(samples > 0, "monte_carlo_dropout: there must be at least one sample");
    let _modes = model.evaluating();
    model.train_dropout();
    let mut draw = || no_grad(&mut predict).detach().float();
    let mut mean = draw();
    let mut squares = mean.zeros_like();
    // Welford's update keeps a small variance beside a large mean.
    for count in 2..=samples {
        let deviation = draw() - &mean;
        let share = 1.0 / count as f32;
        mean += &deviation * share;
        squares += deviation.square() * (1.0 - share);
        drop(deviation);
        realize(&[&mean, &squares])?;
    }
    Ok(MonteCarloPrediction { mean, variance: squares / samples as f32 })
}
