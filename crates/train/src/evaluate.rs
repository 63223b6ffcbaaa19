//! Scoring a model on a data set.

use wgrad_core::{DType, Error, Result, Tensor, no_grad, realize};
use wgrad_data::BatchSource;
use wgrad_nn::nn::{Layer, cross_entropy, mse_loss};

/// Small enough for any model that trains at a usual batch size, since nothing is taped.
pub(crate) const BATCH_SIZE: usize = 256;

/// A model's scores on a data set. One that does not apply is NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// The mean loss.
    pub loss: f32,
    /// For classes: the share of labels whose logit is the largest, from 0 to 1.
    pub accuracy: f32,
    /// For regression: the root of the mean squared error.
    pub rmse: f32,
}

impl From<f32> for Evaluation {
    /// A loss alone.
    fn from(loss: f32) -> Self {
        Self { loss, accuracy: f32::NAN, rmse: f32::NAN }
    }
}

/// Cross-entropy for integer labels, and the mean squared error for f32 targets.
#[track_caller]
pub(crate) fn usual_loss(output: &Tensor, target: &Tensor) -> Tensor {
    if target.dtype() == DType::F32 {
        mse_loss(output, target)
    } else {
        cross_entropy(output, target)
    }
}

/// Hands `visit` the output and the targets of each batch, in evaluation mode and off the tape.
pub(crate) fn each_output(
    model: &(impl Layer + ?Sized),
    data: &(impl BatchSource + ?Sized),
    batch_size: usize,
    mut visit: impl FnMut(Tensor, Tensor) -> Result<()>,
) -> Result<()> {
    if data.is_empty() {
        return Err(Error::invalid("there are no examples to score"));
    }
    let _modes = model.evaluating();
    data.epoch(batch_size, None).try_for_each(|batch| {
        let (x, y) = batch?;
        no_grad(|| visit(model.forward(&x), y))
    })
}

/// The means over all examples of some means over each batch.
fn means<const N: usize>(
    model: &(impl Layer + ?Sized),
    data: &(impl BatchSource + ?Sized),
    batch_size: usize,
    mut scores: impl FnMut(&Tensor, &Tensor) -> [Tensor; N],
) -> Result<[f32; N]> {
    // Kept apart and added in f64, so that many batches lose nothing and none waits for a read.
    let mut batches = Vec::new();
    each_output(model, data, batch_size, |output, target| {
        let own = Tensor::stack(
            &scores(&output, &target).map(|score| score.float().reshape([0usize; 0])),
            0,
        );
        let count = target.size(0);
        drop((output, target));
        realize(&[&own])?;
        batches.push((own, count));
        Ok(())
    })?;
    let mut sums = [0.0; N];
    for (scores, count) in batches {
        for (sum, score) in sums.iter_mut().zip(scores.to_vec::<f32>()?) {
            *sum += f64::from(score) * count as f64;
        }
    }
    Ok(sums.map(|sum| (sum / data.len() as f64) as f32))
}

/// The mean of `score(output, target)` over `data`. It must give a batch's mean, as losses do.
///
/// The model runs in evaluation mode and off the tape, and then has its modes restored.
pub fn mean_score(
    model: &(impl Layer + ?Sized),
    data: &(impl BatchSource + ?Sized),
    mut score: impl FnMut(&Tensor, &Tensor) -> Tensor,
) -> Result<f32> {
    means(model, data, BATCH_SIZE, |output, target| [score(output, target)]).map(|[mean]| mean)
}

/// Cross-entropy and accuracy for integer labels, or the mean squared error and its root for f32
/// targets. The model runs as in [`mean_score`].
pub fn evaluate(
    model: &(impl Layer + ?Sized),
    data: &(impl BatchSource + ?Sized),
) -> Result<Evaluation> {
    evaluate_by(model, data, BATCH_SIZE)
}

pub(crate) fn evaluate_by(
    model: &(impl Layer + ?Sized),
    data: &(impl BatchSource + ?Sized),
    batch_size: usize,
) -> Result<Evaluation> {
    let mut is_regression = false;
    let [loss, accuracy] = means(model, data, batch_size, |output, target| {
        is_regression = target.dtype() == DType::F32;
        let loss = usual_loss(output, target);
        let accuracy =
            if is_regression { loss.clone() } else { output.argmax(1).eq(target).float().mean(..) };
        [loss, accuracy]
    })?;
    let scores = Evaluation::from(loss);
    Ok(if is_regression {
        Evaluation { rmse: loss.sqrt(), ..scores }
    } else {
        Evaluation { accuracy, ..scores }
    })
}
