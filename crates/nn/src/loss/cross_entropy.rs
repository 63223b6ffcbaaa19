//! The cross-entropy of a softmax.

use wgrad_core::composite::{Call, Operation, Reads, Record, checked_index, settings};
use wgrad_core::internal::TensorInternals;
use wgrad_core::{DType, Tensor, keepdim};

use super::Reduction;
use super::divisors::report_divisor;

#[derive(Clone, Copy)]
struct Labels {
    ignore_index: i32,
}
settings!(Labels { ignore_index });

/// Of `[rows, classes]` logits and `[rows]` labels: whether each label counts, and each row's class.
fn classes(c: &Call<Labels>) -> (Tensor, Tensor) {
    let labels = c.inputs[1].unsqueeze(1);
    let count = c.inputs[0].size(1);
    let counts = labels.ne(c.settings.ignore_index);
    let is_label =
        checked_index(&counts.if_else(labels, 0), count).eq(Tensor::arange(count, c.device));
    (counts, is_label)
}

/// The logits less their row's largest, their exponentials, and the sums of those.
fn softmax_parts(c: &Call<Labels>) -> [Tensor; 3] {
    let shifted = &c.inputs[0] - c.inputs[0].amax(keepdim(1));
    let weights = shifted.exp();
    [shifted, weights.clone(), weights.sum(keepdim(1))]
}

/// Each row's loss.
static ROW_LOSSES: Operation<Labels> = Operation::composite("cross_entropy", |c| {
    let (counts, is_label) = classes(c);
    let [shifted, _, total] = softmax_parts(c);
    counts.if_else(total.log() - is_label.if_else(shifted, 0).sum(keepdim(1)), 0).squeeze(1)
})
.gradient(Reads::Inputs, |b, _| {
    Record::with(&SLOPES, b.settings, b.inputs[0].shape()).of(&[&b.inputs[0], &b.inputs[1], b.grad])
});

/// The gradient of [`ROW_LOSSES`], given that of each row. It checks the labels again, since the
/// loss itself is never computed if nobody holds it.
static SLOPES: Operation<Labels> = Operation::<Labels>::composite("cross_entropy", |c| {
    let (counts, is_label) = classes(c);
    let [_, weights, total] = softmax_parts(c);
    counts.if_else((weights / total - is_label) * c.inputs[2].unsqueeze(1), 0)
})
.gradient(Reads::Inputs, |b, input| {
    let counts = b.inputs[1].ne(b.settings.ignore_index).unsqueeze(1);
    let softmax = b.inputs[0].softmax(1);
    let grad = counts.if_else(b.grad, 0);
    if input == 0 {
        b.inputs[2].unsqueeze(1) * &softmax * (&grad - (&grad * &softmax).sum(keepdim(1)))
    } else {
        (grad * (softmax - b.inputs[1].unsqueeze(1).eq(Tensor::arange(b.shape[1], b.device))))
            .sum(1)
    }
});

/// Of the row losses and the labels: their sum over the number of labels that count.
static MEAN: Operation<Labels> = Operation::<Labels>::composite("cross_entropy", |c| {
    c.inputs[0].sum(..) / c.inputs[1].ne(c.settings.ignore_index).sum(..)
})
.gradient(Reads::Inputs, |b, _| Record::with(&MEAN, b.settings, &[]).of(&[b.grad, &b.inputs[1]]));

/// The cross-entropy between the softmax of logits and a target.
///
/// Logits have their classes on axis 1 (or are one vector). The target is either integer labels,
/// shaped as the logits without that axis, or probabilities, shaped as the logits. A label out of
/// range is an error from the next step or read.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let logits = Tensor::zeros([2, 4], &device);
/// let labels = Tensor::from_slice(&[3, 0], [2], &device);
/// let loss = CrossEntropyLoss::default().label_smoothing(0.1).forward(&logits, &labels);
/// assert!((loss.item()? - 4f32.ln()).abs() < 1e-6);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CrossEntropyLoss {
    weight: Option<Tensor>,
    ignore_index: i32,
    label_smoothing: f32,
    reduction: Reduction,
}

impl Default for CrossEntropyLoss {
    fn default() -> Self {
        Self { weight: None, ignore_index: -100, label_smoothing: 0.0, reduction: Reduction::Mean }
    }
}

/// [`CrossEntropyLoss`] with its defaults: the mean over the batch.
#[track_caller]
pub fn cross_entropy(logits: &Tensor, target: &Tensor) -> Tensor {
    CrossEntropyLoss::default().forward(logits, target)
}

impl CrossEntropyLoss {
    /// A weight for each class. With labels, the mean divides by the sum of their weights.
    pub fn weight(self, weight: &Tensor) -> Self {
        Self { weight: Some(weight.clone()), ..self }
    }

    /// A label that adds nothing to the loss or to the mean's divisor. Default: -100.
    pub fn ignore_index(self, ignore_index: i32) -> Self {
        Self { ignore_index, ..self }
    }

    /// The share of each target that is spread evenly over all classes. Default: 0.
    #[track_caller]
    pub fn label_smoothing(self, label_smoothing: f32) -> Self {
        assert!(
            (0.0..=1.0).contains(&label_smoothing),
            "label_smoothing: {label_smoothing} must be from 0 to 1"
        );
        Self { label_smoothing, ..self }
    }

    /// Default: the mean.
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    /// The loss of `logits` against `target`.
    #[track_caller]
    pub fn forward(&self, logits: &Tensor, target: &Tensor) -> Tensor {
        logits.expect_float("cross_entropy");
        let shape = logits.shape();
        let given = target.shape();
        let axis = usize::from(shape.len() > 1);
        let fits = shape.get(axis).is_some_and(|&classes| classes > 0)
            && match target.dtype() {
                DType::F32 => given == shape,
                _ => given.iter().eq(shape[..axis].iter().chain(&shape[axis + 1..])),
            };
        assert!(
            fits,
            "cross_entropy: logits of shape {shape:?} do not fit a target of shape {given:?} that holds {}: the classes are on axis 1, integer labels must have the logits' shape without it, and f32 probabilities their whole shape",
            target.dtype()
        );
        if let Some(weight) = &self.weight {
            assert!(
                weight.shape() == [shape[axis]],
                "cross_entropy: weights of shape {:?} do not fit logits of shape {shape:?}: each class needs one",
                weight.shape()
            );
        }
        if target.dtype() == DType::F32 {
            assert!(
                self.ignore_index < 0,
                "cross_entropy: ignore_index is {}, but a target of probabilities has no labels to ignore",
                self.ignore_index
            );
            let spread =
                target * (1.0 - self.label_smoothing) + self.label_smoothing / shape[axis] as f32;
            return self.reduction.apply(self.expected_surprise(logits, &spread, axis));
        }
        target.expect_index("cross_entropy");
        if shape.len() == 2 {
            return self.with_labels(logits, target);
        }
        let class_last: Vec<_> =
            (0..shape.len()).filter(|&other| other != axis).chain([axis]).collect();
        let loss = self.with_labels(
            &logits.permute(class_last).reshape([target.numel(), shape[axis]]),
            &target.flatten(0),
        );
        if self.reduction == Reduction::None { loss.reshape(given) } else { loss }
    }

    /// `-Σ weight · probability · log softmax` along `axis`.
    #[track_caller]
    fn expected_surprise(&self, logits: &Tensor, probabilities: &Tensor, axis: usize) -> Tensor {
        let terms = logits.log_softmax(axis) * probabilities;
        let Some(weight) = &self.weight else { return -terms.sum(axis) };
        -(terms * weight.reshape([weight.shape(), &vec![1; logits.ndim() - axis - 1]].concat()))
            .sum(axis)
    }

    #[track_caller]
    fn with_labels(&self, logits: &Tensor, labels: &Tensor) -> Tensor {
        let settings = Labels { ignore_index: self.ignore_index };
        let mut losses = Record::with(&ROW_LOSSES, settings, labels.shape()).of(&[logits, labels]);
        let mut weights = None;
        if let Some(weight) = &self.weight {
            let counts = labels.ne(self.ignore_index);
            losses *= &*weights
                .insert(counts.if_else(weight.index_select(0, &counts.if_else(labels, 0)), 0));
        }
        if self.label_smoothing > 0.0 {
            let even =
                Tensor::scalar(self.label_smoothing / logits.size(1) as f32, logits.device());
            losses = losses * (1.0 - self.label_smoothing)
                + labels.ne(self.ignore_index).if_else(self.expected_surprise(logits, &even, 1), 0);
        }
        match (self.reduction, weights) {
            (Reduction::Mean, Some(weights)) => {
                let divisor = weights.sum(..);
                report_divisor(|| divisor.clone());
                losses.sum(..) / divisor
            }
            (Reduction::Mean, None) => {
                report_divisor(|| labels.ne(self.ignore_index).float().sum(..));
                Record::with(&MEAN, settings, &[]).of(&[&losses, labels])
            }
            (reduction, _) => reduction.apply(losses),
        }
    }
}
