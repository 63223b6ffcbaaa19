//! Scoring a classifier.

use wgrad_core::{Result, Tensor, no_grad};
use wgrad_data::TensorDataset;
use wgrad_nn::nn::{CrossEntropyLoss, Layer, Reduction};

/// Small enough for any model that trains at a usual batch size, since nothing is taped.
const BATCH_SIZE: usize = 256;

/// A classifier's scores on a data set.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// The mean cross-entropy.
    pub loss: f32,
    /// The share of examples whose largest logit is the right one, from 0 to 1.
    pub accuracy: f32,
}

/// Scores `model` in evaluation mode and off the tape, and then restores its modes.
pub fn evaluate(model: &(impl Layer + ?Sized), data: &TensorDataset) -> Result<Evaluation> {
    let (_modes, total_loss) =
        (model.evaluating(), CrossEntropyLoss::default().reduction(Reduction::Sum));
    let (mut loss, mut right) =
        (Tensor::zeros([], data.device()), Tensor::scalar(0, data.device()));
    for (x, y) in data.batches(BATCH_SIZE) {
        let logits = no_grad(|| model.forward(&x));
        loss += total_loss.forward(&logits, &y);
        right += logits.argmax(1).eq(&y).sum(..);
        wgrad_core::realize(&[&loss, &right])?;
    }
    Ok(Evaluation {
        loss: loss.item()? / data.len() as f32,
        accuracy: right.item()? / data.len() as f32,
    })
}
