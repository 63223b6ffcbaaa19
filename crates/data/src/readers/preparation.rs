//! What was fitted to the training data, to be saved with a model.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use wgrad_core::{Device, Error, Result, Tensor};

use super::arrays::Layout;
use super::table::Encoding;
use super::target::{Outputs, Target};
use super::{LoadOptions, Loaded, Task};
use crate::Standardization;
use crate::array::element_count;
use crate::dataset::{Affine, model_inputs};
use crate::one_hot::OneHot;

/// How files become a model's inputs, and what its outputs mean.
///
/// [`load`](super::load) fits it. Save it with the model through serde, which refuses a damaged one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Fitted", into = "Fitted")]
pub struct Preparation(pub(super) Fitted);

/// The default of each field that format 1 lacks prepares input as that format did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Fitted {
    pub inputs: Inputs,
    #[serde(flatten)]
    pub target: Target,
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
        match (inputs_are_valid, fitted.target.is_valid()) {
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

/// New input that is made ready a batch at a time, since thousands of categories make wide rows.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PreparedBatches {
    /// As [`Prepared::files`].
    pub files: Vec<PathBuf>,
    /// As [`Prepared::notes`].
    pub notes: Vec<String>,
    stored: Tensor,
    one_hot: Option<OneHot>,
    affine: Option<Affine>,
}

impl PreparedBatches {
    /// The number of examples.
    pub fn rows(&self) -> usize {
        self.stored.size(0)
    }

    /// The inputs of the examples in `rows`, as f32.
    #[track_caller]
    pub fn inputs(&self, rows: Range<usize>) -> Tensor {
        let stored = self.stored.narrow(0, rows.start, rows.len());
        match &self.one_hot {
            Some(one_hot) => one_hot.expand(&stored),
            None => model_inputs(stored, self.affine.as_ref()),
        }
    }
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

    /// For a table, the name of each column that is used, and what it is read as: `numbers`,
    /// `dates` or `3 categories`. Otherwise empty.
    pub fn columns(&self) -> Vec<(String, String)> {
        match &self.0.inputs {
            Inputs::Array(_) => Vec::new(),
            Inputs::Table(encoding) => encoding.columns(),
        }
    }

    /// For a table, whether its first row was taken to name its columns.
    pub fn has_header(&self) -> Option<bool> {
        match &self.0.inputs {
            Inputs::Array(_) => None,
            Inputs::Table(encoding) => Some(encoding.has_header),
        }
    }

    /// What each channel of an array is counted from, if f32 is too coarse for one in its own units.
    /// Otherwise empty. For a table, [`Self::feature_names`] tells.
    pub fn input_origins(&self) -> &[f64] {
        match &self.0.inputs {
            Inputs::Array(layout) => &layout.origins,
            Inputs::Table(_) => &[],
        }
    }

    /// Whether the model picks a class or gives numbers.
    pub fn task(&self) -> Task {
        self.0.target.task()
    }

    /// How many outputs the model needs: one for each class, or for each number.
    pub fn outputs(&self) -> usize {
        match &self.0.target.outputs {
            Outputs::Classes(names) => names.len(),
            Outputs::Scale(scale) => scale.mean.len(),
        }
    }

    /// The name of the target's column or array. Where it has none, `class` or `target`.
    pub fn target_name(&self) -> &str {
        &self.0.target.name
    }

    /// The names of the classes in the order of their labels, unless this is regression.
    pub fn classes(&self) -> Option<&[String]> {
        match &self.0.target.outputs {
            Outputs::Classes(names) => Some(names),
            Outputs::Scale(_) => None,
        }
    }

    /// What the targets were standardised by, if this is regression.
    pub fn target_scale(&self) -> Option<&Standardization> {
        match &self.0.target.outputs {
            Outputs::Classes(_) => None,
            Outputs::Scale(scale) => Some(scale),
        }
    }

    /// The means of [`Self::target_scale`] in full, if f32 is too coarse for one of the targets, as
    /// it is for Unix times. Otherwise empty. A prediction is then `origin + output * std`, in f64.
    pub fn target_origins(&self) -> &[f64] {
        &self.0.target.origins
    }

    /// Brings predictions or targets of shape `[N, outputs]` back to the data's own units.
    ///
    /// A classifier's are returned as they are.
    #[track_caller]
    pub fn unscale(&self, outputs: &Tensor) -> Tensor {
        let Some(Standardization { mean, std }) = self.target_scale() else {
            return outputs.clone();
        };
        let shape = outputs.shape();
        let count = mean.len();
        assert!(shape.last() == Some(&count), "unscale: shape {shape:?} does not end in {count}");
        let row = |values: &[f32]| Tensor::from_slice(values, [count], outputs.device());
        outputs * row(std) + row(mean)
    }

    /// Standardises a batch of examples that are in the data's own units, less any
    /// [`Self::input_origins`]. For a table, they are the values that [`Self::feature_names`] lists.
    #[track_caller]
    pub fn standardize(&self, raw: &Tensor) -> Tensor {
        let shape = self.input_shape();
        let given = raw.shape();
        assert!(
            given.get(1..) == Some(&shape),
            "standardize: shape {given:?} is no batch of examples of shape {shape:?}"
        );
        model_inputs(raw.clone(), Some(&self.affine(raw.device())))
    }

    fn affine(&self, device: &Device) -> Affine {
        let statistics = match &self.0.inputs {
            Inputs::Array(layout) => layout.standardization.clone(),
            Inputs::Table(encoding) => encoding.standardization(),
        };
        statistics.affine(&self.input_shape(), device).expect("a preparation is valid")
    }

    /// [`load`](super::load) for the data that this was fitted on, to go on training with it.
    ///
    /// Nothing is fitted anew, so a model keeps its inputs even if `load` would now choose others.
    /// The options and the device's seed must be as they were. Other data is an error.
    pub fn reload(
        &self,
        path: impl AsRef<Path>,
        options: LoadOptions,
        device: &Device,
    ) -> Result<Loaded> {
        super::load::load_with(path.as_ref(), options, Some(&self.0), device)
    }

    /// Reads new input, and prepares it as the training data was.
    ///
    /// A model of a table takes a table, whose columns are matched by name. Other models take an
    /// array or an IDX file, a table of numbers, an image, or a folder of images.
    pub fn inputs(&self, path: impl AsRef<Path>, device: &Device) -> Result<Prepared> {
        let path = path.as_ref();
        let all = self.input_batches(path, device)?;
        let shape = [&[all.rows()], &self.input_shape()[..]].concat();
        element_count(&shape).map_err(|problem| Error::file(path, problem))?;
        Ok(Prepared { inputs: all.inputs(0..all.rows()), files: all.files, notes: all.notes })
    }

    /// [`Self::inputs`], for input that is to go through a model a batch at a time.
    pub fn input_batches(
        &self,
        path: impl AsRef<Path>,
        device: &Device,
    ) -> Result<PreparedBatches> {
        let path = path.as_ref();
        let mut notes = Vec::new();
        Ok(match &self.0.inputs {
            Inputs::Array(layout) => {
                let (array, files) = layout.read(path, &mut notes)?;
                let stored = array.to_tensor(device);
                let affine = Some(self.affine(device));
                PreparedBatches { files, notes, stored, one_hot: None, affine }
            }
            Inputs::Table(encoding) => {
                let stored = encoding.read(path, &mut notes)?.to_tensor(device);
                let one_hot = encoding.one_hot(device);
                PreparedBatches { files: Vec::new(), notes, stored, one_hot, affine: None }
            }
        })
    }
}
