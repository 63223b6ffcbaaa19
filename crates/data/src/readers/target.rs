//! Deciding between classes and regression, and encoding the targets.

use serde::{Deserialize, Serialize};
use wgrad_core::DType;

use super::Task;
use super::host::moments;
use crate::{Array, Standardization};

/// Up to this many different whole numbers are classes, whichever they are.
pub(super) const FEW_CLASSES: usize = 20;
const MAX_NUMBERED_CLASSES: usize = 1000;

/// What a model's outputs mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outputs {
    Classes(Vec<String>),
    Scale(Standardization),
}

/// The target of every row.
pub(super) enum Targets {
    Classes { names: Vec<String>, labels: Vec<i32> },
    Numbers { values: Vec<f64>, outputs: usize },
}

impl Targets {
    /// Targets from an array of shape `[N]`, or `[N, outputs]`, where one-hot rows are classes.
    pub fn from_array(array: &Array, task: Option<Task>) -> Result<Self, String> {
        array.expect_finite("the targets")?;
        let (values, outputs) = (array.numbers(), array.row_size());
        if array.shape.len() > 2 || outputs == 0 {
            return Err(format!(
                "the targets have shape {:?}, not [N] or [N, outputs]",
                array.shape
            ));
        }
        if outputs == 1 {
            return Ok(Self::from_numbers(values, task, array.dtype() != DType::F32));
        }
        let hot = |row: &[f64]| {
            let is_alone = row.iter().filter(|&&value| value != 0.0).count() == 1;
            row.iter().position(|&value| is_alone && value == 1.0).map(|label| label as i32)
        };
        match (values.chunks(outputs).map(hot).collect(), task) {
            (_, Some(Task::Regression)) | (None, None) => Ok(Self::Numbers { values, outputs }),
            (Some(labels), _) => {
                let names = (0..outputs).map(|label| label.to_string()).collect();
                Ok(Self::Classes { names, labels })
            }
            (None, _) => Err(format!("the targets have {outputs} columns, but are not one-hot")),
        }
    }

    /// Targets from one number a row. `has_integer_type` if the file stores them as integers.
    pub fn from_numbers(values: Vec<f64>, task: Option<Task>, has_integer_type: bool) -> Self {
        let fraction = values.iter().find(|value| value.fract() != 0.0);
        if task == Some(Task::Regression) || (task.is_none() && fraction.is_some()) {
            return Self::Numbers { values, outputs: 1 };
        }
        let mut sorted = values.clone();
        sorted.sort_unstable_by(f64::total_cmp);
        let runs = sorted.chunk_by(|a, b| a == b);
        let (distinct, counts): (Vec<_>, Vec<_>) =
            runs.map(|run| (run[0] + 0.0, run.len())).unzip();
        if task.is_none() && !are_classes(&distinct, &counts, has_integer_type) {
            return Self::Numbers { values, outputs: 1 };
        }
        let name = |&value: &f64| match value as f32 {
            narrow if f64::from(narrow) == value && value.fract() != 0.0 => narrow.to_string(),
            _ => value.to_string(),
        };
        let label = |value: &f64| distinct.partition_point(|own| own < value) as i32;
        Self::Classes {
            names: distinct.iter().map(name).collect(),
            labels: values.iter().map(label).collect(),
        }
    }

    /// The meaning of the outputs, with a scale fitted on `train`, and all the targets so encoded.
    pub fn fit(self, train: &[usize]) -> Result<(Outputs, Array), String> {
        match self {
            Self::Classes { names, .. } if names.len() < 2 => {
                Err(format!("every example has the same class, {}", super::listed(names)))
            }
            Self::Classes { names, labels } => {
                let count = labels.len();
                Ok((Outputs::Classes(names), Array::new(labels, [count])))
            }
            Self::Numbers { values, outputs } => {
                let column = |output| {
                    let values = &values;
                    moments(train.iter().map(move |row| values[row * outputs + output]))
                };
                let scale = Standardization::from_moments((0..outputs).map(column));
                let scaled = values.iter().zip((0..outputs).cycle());
                let scaled = scaled.map(|(&value, output)| scale.apply(output, value)).collect();
                Ok((Outputs::Scale(scale), Array::new(scaled, [values.len() / outputs, outputs])))
            }
        }
    }
}

/// Whether sorted, `distinct` whole numbers that occur `counts` times look like labels.
fn are_classes(distinct: &[f64], counts: &[usize], has_integer_type: bool) -> bool {
    let rows: usize = counts.iter().sum();
    let are_few = distinct.len() <= FEW_CLASSES && 2 * distinct.len() <= rows;
    let are_numbered = matches!(distinct.first(), Some(0.0 | 1.0))
        && distinct.windows(2).all(|pair| pair[1] == pair[0] + 1.0);
    // Ages and counts are numbered too, but their extremes are rare.
    let are_balanced = distinct.len() < rows
        && distinct.len() <= MAX_NUMBERED_CLASSES
        && counts.iter().all(|count| 4 * count * distinct.len() >= rows);
    are_few || (are_numbered && (has_integer_type || are_balanced))
}

impl Standardization {
    /// `value` of `channel`, standardised.
    pub(super) fn apply(&self, channel: usize, value: f64) -> f32 {
        ((value - f64::from(self.mean[channel])) / f64::from(self.std[channel])) as f32
    }

    /// Whether these are usable statistics of `channels` channels.
    pub(super) fn is_valid(&self, channels: usize) -> bool {
        [self.mean.len(), self.std.len()] == [channels; 2]
            && self.mean.iter().all(|mean| mean.is_finite())
            && self.std.iter().all(|std| std.is_normal() && *std > 0.0)
    }
}
