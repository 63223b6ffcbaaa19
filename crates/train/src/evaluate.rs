//! Scoring a model on a data set.

use std::panic::Location;

use wgrad_core::internal::attributed;
use wgrad_core::{DType, Error, Result, Tensor, no_grad, realize};
use wgrad_data::{BatchSource, Shares};
use wgrad_nn::nn::{Layer, cross_entropy, mse_loss};

use crate::mean_loss::BatchLoss;
use crate::world::World;

/// Small enough for any model that trains at a usual batch size, since nothing is taped.
pub(crate) const BATCH_SIZE: usize = 256;

/// A model's scores on a data set. One that does not apply is NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// The mean loss.
    pub loss: f32,
    /// For classes: the share of labels whose logit is the largest, from 0 to 1. As in the loss,
    /// labels of -100 do not count.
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

/// The label that `cross_entropy` leaves out, such as that of padding.
pub(crate) const IGNORED: i32 = -100;

/// Cross-entropy for integer labels, and the mean squared error for f32 targets. An error names the
/// user's `line`.
pub(crate) fn usual_loss(
    output: &Tensor,
    target: &Tensor,
    line: &'static Location<'static>,
) -> Tensor {
    let _scope = attributed("the loss", line);
    if target.dtype() == DType::F32 {
        mse_loss(output, target)
    } else {
        cross_entropy(output, target)
    }
}

impl World {
    /// Hands `visit` the output and the targets of this rank's share of each batch, in evaluation
    /// mode and off the tape.
    pub(crate) fn each_output(
        &self,
        model: &(impl Layer + ?Sized),
        data: &(impl BatchSource + ?Sized),
        batch_size: usize,
        mut visit: impl FnMut(Tensor, Tensor) -> Result<()>,
    ) -> Result<()> {
        if data.is_empty() {
            return Err(Error::invalid("there are no examples to score"));
        }
        let _modes = model.evaluating();
        let mut batches =
            data.epoch(batch_size * self.size(), None).share(self.rank(), self.size());
        while let ([own, _], Some(batch)) = (batches.next_counts(), batches.next()) {
            let (x, y) = batch?;
            if own > 0 {
                no_grad(|| visit(model.forward(&x), y))?;
            }
        }
        Ok(())
    }

    /// The means over all examples, or all labels that count, of some means over each batch.
    ///
    /// `scores` gives those means, and the batch's weight.
    fn means<const N: usize>(
        &self,
        model: &(impl Layer + ?Sized),
        data: &(impl BatchSource + ?Sized),
        batch_size: usize,
        mut scores: impl FnMut(&Tensor, &Tensor) -> ([Tensor; N], Tensor),
    ) -> Result<[f64; N]> {
        // Kept apart and added in f64, so that many batches lose nothing and none waits for a read.
        let mut batches = Vec::new();
        self.each_output(model, data, batch_size, |output, target| {
            let (means, weight) = scores(&output, &target);
            let mut numbers = Vec::from(means.map(|mean| mean.float().reshape(())));
            numbers.push(weight);
            let stacked = Tensor::stack(&numbers, 0);
            drop((output, target, numbers));
            realize(&[&stacked])?;
            batches.push(stacked);
            Ok(())
        })?;
        let mut sums = [0.0; N];
        let mut total_weight = 0.0;
        for stacked in batches {
            let numbers = stacked.to_vec::<f32>()?;
            let weight = f64::from(numbers[N]);
            if weight == 0.0 {
                continue;
            }
            total_weight += weight;
            for (sum, mean) in sums.iter_mut().zip(numbers) {
                *sum += f64::from(mean) * weight;
            }
        }
        let [total_weight] = self.sum([total_weight])?;
        if total_weight == 0.0 {
            return Err(Error::invalid("there is no label to score: the loss ignores every one"));
        }
        Ok(self.sum(sums)?.map(|sum| sum / total_weight))
    }

    /// [`mean_score`], with the work shared among the ranks.
    pub fn mean_score(
        &self,
        model: &(impl Layer + ?Sized),
        data: &(impl BatchSource + ?Sized),
        mut score: impl FnMut(&Tensor, &Tensor) -> Tensor,
    ) -> Result<f32> {
        let [mean] = self.means(model, data, BATCH_SIZE, |output, target| {
            let batch = BatchLoss::of(target.size(0), || score(output, target));
            ([batch.mean], batch.weight)
        })?;
        Ok(mean as f32)
    }

    /// [`evaluate`], with the work shared among the ranks.
    #[track_caller]
    pub fn evaluate(
        &self,
        model: &(impl Layer + ?Sized),
        data: &(impl BatchSource + ?Sized),
    ) -> Result<Evaluation> {
        self.evaluate_by(model, data, BATCH_SIZE, Location::caller())
    }

    pub(crate) fn evaluate_by(
        &self,
        model: &(impl Layer + ?Sized),
        data: &(impl BatchSource + ?Sized),
        batch_size: usize,
        line: &'static Location<'static>,
    ) -> Result<Evaluation> {
        let [loss, accuracy] = self.means(model, data, batch_size, |output, target| {
            let batch = BatchLoss::of(target.size(0), || usual_loss(output, target, line));
            // Regression is marked by a negative accuracy, which reaches ranks that saw no batch.
            let accuracy = if target.dtype() == DType::F32 {
                Tensor::scalar(-1.0, target.device())
            } else {
                output.argmax(1).eq(target).float().sum(..) / &batch.weight
            };
            ([batch.mean, accuracy], batch.weight)
        })?;
        let scores = Evaluation::from(loss as f32);
        Ok(if accuracy < 0.0 {
            Evaluation { rmse: scores.loss.sqrt(), ..scores }
        } else {
            Evaluation { accuracy: accuracy as f32, ..scores }
        })
    }
}

/// The mean of `score(output, target)` over `data`. It must give a batch's mean, as losses do.
/// If it takes a cross-entropy, each batch weighs as much as the labels that count in it.
///
/// The model runs in evaluation mode and off the tape, and then has its modes restored.
pub fn mean_score(
    model: &(impl Layer + ?Sized),
    data: &(impl BatchSource + ?Sized),
    score: impl FnMut(&Tensor, &Tensor) -> Tensor,
) -> Result<f32> {
    World::default().mean_score(model, data, score)
}

/// Cross-entropy and accuracy for integer labels, or the mean squared error and its root for f32
/// targets. The model runs as in [`mean_score`].
#[track_caller]
pub fn evaluate(
    model: &(impl Layer + ?Sized),
    data: &(impl BatchSource + ?Sized),
) -> Result<Evaluation> {
    World::default().evaluate(model, data)
}
