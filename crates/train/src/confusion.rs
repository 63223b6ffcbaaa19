//! Which classes a classifier takes for which.

use std::collections::BTreeMap;
use std::fmt;

use wgrad_core::{DType, Error, Result};
use wgrad_data::BatchSource;
use wgrad_nn::nn::Layer;

use crate::evaluate::{BATCH_SIZE, IGNORED};
use crate::world::World;

/// Counts of examples by their actual and their predicted class. It prints with a row for each actual one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfusionMatrix {
    names: Vec<String>,
    /// Sparse, since there may be very many classes.
    counts: BTreeMap<[usize; 2], usize>,
}

/// The confusion matrix of `model` on `data`, in evaluation mode.
pub fn confusion_matrix(
    model: &(impl Layer + ?Sized),
    data: &(impl BatchSource + ?Sized),
) -> Result<ConfusionMatrix> {
    let mut counts = BTreeMap::new();
    let mut classes = 0;
    World::default().each_output(model, data, BATCH_SIZE, |logits, labels| {
        let predicted = logits.argmax(1);
        assert!(
            labels.dtype() != DType::F32 && labels.shape() == predicted.shape(),
            "confusion_matrix: logits of shape {:?} need integer labels of shape {:?}, not {} of shape {:?}",
            logits.shape(),
            predicted.shape(),
            labels.dtype(),
            labels.shape()
        );
        classes = logits.size(1);
        let labels = labels.cast(DType::I32).to_vec::<i32>()?;
        let pairs = labels.into_iter().zip(predicted.to_vec::<i32>()?);
for (label, predicted) in pairs.filter(|&(label, _)| label != IGNORED) {
            let actual = usize::try_from(label).ok().filter(|&actual| actual < classes);
            let actual = actual.ok_or_else(|| {
                Error::invalid(format!("label {label} is out of range for {classes} classes"))
            })?;
            *counts.entry([actual, predicted as usize]).or_default() += 1;
        }
        Ok(())
    })?;
    Ok(ConfusionMatrix { names: (0..classes).map(|class| class.to_string()).collect(), counts })
}

impl ConfusionMatrix {
    /// Prints the first classes by these names, and not by their numbers.
    #[must_use]
    pub fn with_names(mut self, names: &[impl AsRef<str>]) -> Self {
        for (own, name) in self.names.iter_mut().zip(names) {
            *own = name.as_ref().replace(char::is_control, " ");
        }
        self
    }

    /// The number of classes.
    pub fn classes(&self) -> usize {
        self.names.len()
    }

    /// How many examples of class `actual` were taken for `predicted`.
    pub fn count(&self, actual: usize, predicted: usize) -> usize {
        self.counts.get(&[actual, predicted]).copied().unwrap_or(0)
    }

    /// Each `(actual, predicted, count)` whose count is not zero, in order.
    pub fn entries(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        self.counts.iter().map(|(&[actual, predicted], &count)| (actual, predicted, count))
    }
}

impl fmt::Display for ConfusionMatrix {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const CORNER: &str = "actual \\ predicted";
        let length = |name: &String| name.chars().count();
        let digits = self.counts.values().max().map_or(1, |most| most.to_string().len());
        let first = self.names.iter().map(length).fold(CORNER.len(), usize::max);
        write!(f, "{CORNER:first$}")?;
        self.names.iter().try_for_each(|name| write!(f, "  {name:>digits$}"))?;
        for (actual, name) in self.names.iter().enumerate() {
            write!(f, "\n{name:first$}")?;
            for (predicted, name) in self.names.iter().enumerate() {
                write!(f, "  {:>1$}", self.count(actual, predicted), length(name).max(digits))?;
            }
        }
        Ok(())
    }
}
