//! Deciding between classes and regression, and encoding the targets.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use wgrad_core::DType;

use super::host::moments;
use super::origin::{as_texts, origin};
use super::{OTHER_DATA, Task, listed};
use crate::{Array, Standardization};

/// Up to this many different whole numbers are classes, whichever they are.
pub(super) const FEW_CLASSES: usize = 20;
const MAX_NUMBERED_CLASSES: usize = 1000;
/// From here on, f64 cannot tell whole numbers apart.
pub(super) const MAX_EXACT: f64 = (1u64 << 53) as f64;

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
    Numbers { values: Vec<f64>, outputs: usize, has_integer_type: bool },
}

/// What was fitted to the targets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Target {
    #[serde(rename = "target")]
    pub name: String,
    pub outputs: Outputs,
    /// The means of a regression in full, if f32 is too coarse for one of them.
    #[serde(
        default,
        rename = "target_origins",
        skip_serializing_if = "Vec::is_empty",
        with = "as_texts"
    )]
    pub origins: Vec<f64>,
}

impl Target {
    pub fn task(&self) -> Task {
        match self.outputs {
            Outputs::Classes(_) => Task::Classification,
            Outputs::Scale(_) => Task::Regression,
        }
    }

    pub fn is_valid(&self) -> bool {
        match &self.outputs {
            Outputs::Classes(names) => !names.is_empty() && self.origins.is_empty(),
            Outputs::Scale(scale) => {
                let count = scale.mean.len();
                count > 0 && scale.is_valid(count) && [0, count].contains(&self.origins.len())
            }
        }
    }

    /// `targets` as a model is trained on them.
    pub fn encode(&self, targets: Targets) -> Result<Array, String> {
        match (&self.outputs, targets) {
            (Outputs::Classes(known), Targets::Classes { names, mut labels }) => {
                let known: HashMap<_, i32> = known.iter().zip(0..).collect();
                let own: Option<Vec<_>> = names.iter().map(|name| known.get(name)).collect();
                let own = own.ok_or(OTHER_DATA)?;
                labels.iter_mut().for_each(|label| *label = *own[*label as usize]);
                let count = labels.len();
                Ok(Array::new(labels, [count]))
            }
            (Outputs::Scale(scale), Targets::Numbers { values, outputs, has_integer_type })
                if outputs == scale.mean.len() =>
            {
                let scaled = |(&value, output): (&f64, usize)| match self.origins.get(output) {
                    Some(origin) => ((value - origin) / f64::from(scale.std[output])) as f32,
                    None if has_integer_type => scale.apply(output, value),
                    None => scale.apply(output, f64::from(value as f32)),
                };
                let scaled = values.iter().zip((0..outputs).cycle()).map(scaled).collect();
                Ok(Array::new(scaled, [values.len() / outputs, outputs]))
            }
            _ => Err(OTHER_DATA.into()),
        }
    }
}

impl Targets {
    /// Targets from an array of shape `[N]`, or `[N, outputs]`, where one-hot rows are classes.
    pub fn from_array(array: &Array, task: Option<Task>) -> Result<Self, String> {
        array.expect_finite("the targets")?;
        let values = array.numbers()?;
        let outputs = array.row_size();
        let has_integer_type = array.dtype() != DType::F32;
        if array.shape.len() > 2 || outputs == 0 {
            return Err(format!(
                "the targets have shape {:?}, not [N] or [N, outputs]",
                array.shape
            ));
        }
        if outputs == 1 {
            let long = values.iter().copied().find(|value| value.abs() >= MAX_EXACT);
            return match (Self::from_numbers(values, task, has_integer_type), long) {
                (Self::Classes { .. }, Some(long)) => Err(format!(
                    "it has the label {long}, and labels of 16 digits or more may be confused: number them from 0, or ask for regression"
                )),
                (targets, _) => Ok(targets),
            };
        }
        let hot = |row: &[f64]| {
            let is_alone = row.iter().filter(|&&value| value != 0.0).count() == 1;
            row.iter().position(|&value| is_alone && value == 1.0).map(|label| label as i32)
        };
        match (values.chunks(outputs).map(hot).collect(), task) {
            (_, Some(Task::Regression)) | (None, None) => {
                Ok(Self::Numbers { values, outputs, has_integer_type })
            }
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
            return Self::Numbers { values, outputs: 1, has_integer_type };
        }
        let mut sorted = values.clone();
        sorted.sort_unstable_by(f64::total_cmp);
        let runs = sorted.chunk_by(|a, b| a == b);
        let (distinct, counts): (Vec<_>, Vec<_>) =
            runs.map(|run| (run[0] + 0.0, run.len())).unzip();
        if task.is_none() && !are_classes(&distinct, &counts, has_integer_type) {
            return Self::Numbers { values, outputs: 1, has_integer_type };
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

    /// The meaning of the outputs, with a scale fitted on `train`. `epsilon` is that of the type
    /// that the targets were stored in.
    pub fn fit(&self, name: String, train: &[usize], epsilon: f64) -> Result<Target, String> {
        let (values, outputs) = match self {
            Self::Classes { names, .. } if names.len() < 2 => {
                return Err(format!("every example has the same class, {}", listed(names)));
            }
            Self::Classes { names, .. } => {
                let outputs = Outputs::Classes(names.clone());
                return Ok(Target { name, outputs, origins: Vec::new() });
            }
            Self::Numbers { values, outputs, .. } => (values, *outputs),
        };
        let mut all_moments = Vec::new();
        let mut means = Vec::new();
        let mut is_far = false;
        for output in 0..outputs {
            let column = train.iter().map(|row| values[row * outputs + output]);
            let origin = origin(column.clone(), moments(column.clone()), epsilon);
            let (mean, variance) = moments(column.map(|value| value - origin));
            all_moments.push((mean, variance));
            means.push(origin + mean);
            is_far |= origin != 0.0;
        }
        let mut scale = Standardization::from_moments(all_moments);
        scale.mean = means.iter().map(|&mean| mean as f32).collect();
        let origins = if is_far { means } else { Vec::new() };
        Ok(Target { name, outputs: Outputs::Scale(scale), origins })
    }

    /// For the `held_out` rows, how many have each class that no row of `train` has.
    pub fn unseen_classes(&self, train: &[usize], held_out: &[usize]) -> BTreeMap<&str, usize> {
        let mut unseen = BTreeMap::new();
        if let Self::Classes { names, labels } = self {
            let mut is_seen = vec![false; names.len()];
            train.iter().for_each(|&row| is_seen[labels[row] as usize] = true);
            for label in held_out.iter().map(|&row| labels[row] as usize) {
                if !is_seen[label] {
                    *unseen.entry(names[label].as_str()).or_default() += 1;
                }
            }
        }
        unseen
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
