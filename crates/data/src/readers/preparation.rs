//! What was fitted to the training data, to be saved with a model.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use wgrad_core::{Device, Result, Tensor};

use super::Task;
use super::arrays::Layout;
use super::table::Encoding;
use super::target::Outputs;
use crate::Standardization;
use crate::dataset::model_inputs;

/// How files become a model's inputs, and what its outputs mean.
///
/// [`load`](super::load) fits it. Save it with the model through serde, which refuses a damaged one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Fitted", into = "Fitted")]
pub struct Preparation(pub(super) Fitted);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Fitted {
    pub inputs: Inputs,
    pub target: String,
    pub outputs: Outputs,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Inputs {
    Array(Layout),
    Table(Encoding),
}

impl From<Preparation> for Fitted {
    fn from(preparation: Preparation) -> Self {
        preparation.0
    }
}

impl TryFrom<Fitted> for Preparation {
    type Error = &'static str;

    fn try_from(fitted: Fitted) -> Result<Self, Self::Error> {
        let inputs_are_valid = match &fitted.inputs {
            Inputs::Array(layout) => layout.is_valid(),
            Inputs::Table(encoding) => encoding.is_valid(),
        };
        let outputs_are_valid = match &fitted.outputs {
            Outputs::Classes(names) => !names.is_empty(),
            Outputs::Scale(scale) => !scale.mean.is_empty() && scale.is_valid(scale.mean.len()),
        };
        match (inputs_are_valid, outputs_are_valid) {
            (false, _) => Err("the preparation of the inputs is damaged"),
            (_, false) => Err("the preparation of the outputs is damaged"),
            _ => Ok(Self(fitted)),
        }
    }
}

/// New input, ready for a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prepared {
    /// One row for each example, as f32.
    pub inputs: Tensor,
    /// The file of each row if they are images, and otherwise empty.
    pub files: Vec<PathBuf>,
    /// What was left out or not known, in a line each, for the user to see.
    pub notes: Vec<String>,
}

impl Preparation {
    /// The shape of one example's input.
    pub fn input_shape(&self) -> Vec<usize> {
        match &self.0.inputs {
            Inputs::Array(layout) => layout.shape.clone(),
            Inputs::Table(encoding) => vec![encoding.width()],
        }
    }

    /// For a table, what each input is: `mass`, `mass is missing` or `island=Dream`. Otherwise empty.
    pub fn feature_names(&self) -> Vec<String> {
        match &self.0.inputs {
            Inputs::Array(_) => Vec::new(),
            Inputs::Table(encoding) => encoding.feature_names(),
        }
    }

    /// Whether the model picks a class or gives numbers.
    pub fn task(&self) -> Task {
        if self.classes().is_some() { Task::Classification } else { Task::Regression }
    }

    /// How many outputs the model needs: one for each class, or for each number.
    pub fn outputs(&self) -> usize {
        match &self.0.outputs {
            Outputs::Classes(names) => names.len(),
            Outputs::Scale(scale) => scale.mean.len(),
        }
    }

    /// The name of the target's column or array. Where it has none, `class` or `target`.
    pub fn target_name(&self) -> &str {
        &self.0.target
    }

    /// The names of the classes in the order of their labels, unless this is regression.
    pub fn classes(&self) -> Option<&[String]> {
        match &self.0.outputs {
            Outputs::Classes(names) => Some(names),
            Outputs::Scale(_) => None,
        }
    }

    /// What the targets were standardised by, if this is regression.
    pub fn target_scale(&self) -> Option<&Standardization> {
        match &self.0.outputs {
            Outputs::Classes(_) => None,
            Outputs::Scale(scale) => Some(scale),
        }
    }

    /// Brings predictions or targets of shape `[N, outputs]` back to the data's own units.
    ///
    /// A classifier's are returned as they are.
    #[track_caller]
    pub fn unscale(&self, outputs: &Tensor) -> Tensor {
        let Some(Standardization { mean, std }) = self.target_scale() else {
            return outputs.clone();
        };
        let (shape, count) = (outputs.shape(), mean.len());
        assert!(shape.last() == Some(&count), "unscale: shape {shape:?} does not end in {count}");
        let row = |values: &[f32]| Tensor::from_slice(values, [count], outputs.device());
        outputs * row(std) + row(mean)
    }

    /// Standardises a batch of examples that are in the data's own units. For a table, those are
    /// the values that [`Self::feature_names`] lists.
    #[track_caller]
    pub fn standardize(&self, raw: &Tensor) -> Tensor {
        let (shape, given) = (self.input_shape(), raw.shape());
        assert!(
            given.get(1..) == Some(&shape),
            "standardize: shape {given:?} is no batch of examples of shape {shape:?}"
        );
        let statistics = match &self.0.inputs {
            Inputs::Array(layout) => layout.standardization.clone(),
            Inputs::Table(encoding) => encoding.standardization(),
        };
        let affine = statistics.affine(&shape, raw.device()).expect("a preparation is valid");
        model_inputs(raw.clone(), Some(&affine))
    }

    /// Reads new input, and prepares it as the training data was.
    ///
    /// A model of a table takes a table, whose columns are matched by name. Other models take an
    /// array or an IDX file, a table of numbers, an image, or a folder of images.
    pub fn inputs(&self, path: impl AsRef<Path>, device: &Device) -> Result<Prepared> {
        let (path, mut notes) = (path.as_ref(), Vec::new());
        let (inputs, files) = match &self.0.inputs {
            Inputs::Array(layout) => {
                let (array, files) = layout.read(path, &mut notes)?;
                (self.standardize(&array.to_tensor(device)), files)
            }
            Inputs::Table(encoding) => {
                (encoding.read(path, &mut notes)?.to_tensor(device), Vec::new())
            }
        };
        Ok(Prepared { inputs, files, notes })
    }
}
