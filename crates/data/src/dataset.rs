//! Examples that live on the device, and are shuffled, cut into batches and standardised there.

use serde::{Deserialize, Serialize};
use wgrad_core::internal::TensorInternals;
use wgrad_core::{DType, Device, Generator, Result, Tensor};

use crate::batches::{BatchSource, Batches, EpochBatches};
use crate::one_hot::OneHot;

/// A deviation of this share of the mean is about a hundred roundings of f32.
const ROUNDING_SPREAD: f32 = 1e-5;

/// The mean and standard deviation of each channel, or of each feature of plain vectors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standardization {
    /// What is subtracted.
    pub mean: Vec<f32>,
    /// What is then divided by. It is 1 for a constant channel.
    pub std: Vec<f32>,
}

impl Standardization {
    /// Statistics from each channel's mean and variance.
    pub(crate) fn from_moments(moments: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let (mean, std) = moments
            .into_iter()
            .map(|(mean, variance)| {
                let mean = mean as f32;
                let std = variance.sqrt() as f32;
                // Rounding leaves a constant channel a tiny spread, which must not be blown up.
                let is_constant = std <= ROUNDING_SPREAD * mean.abs() || !std.is_normal();
                (mean, if is_constant { 1.0 } else { std })
            })
            .unzip();
        Self { mean, std }
    }

    /// The shift and the scale, shaped for examples of `shape`.
    #[track_caller]
    pub(crate) fn affine(&self, shape: &[usize], device: &Device) -> Result<Affine, String> {
        let channels = shape.first().copied().unwrap_or(1);
        if self.mean.len() != channels || self.std.len() != channels {
            return Err(format!(
                "{} means and {} deviations cannot standardise examples of shape {shape:?}",
                self.mean.len(),
                self.std.len()
            ));
        }
        let shape: Vec<_> =
            (0..shape.len()).map(|axis| if axis == 0 { channels } else { 1 }).collect();
        let scale: Vec<_> = self.std.iter().map(|std| 1.0 / std).collect();
        Ok([&self.mean, &scale].map(|values| Tensor::from_slice(values, &shape, device)))
    }
}

/// What is subtracted from inputs, and what they are then multiplied by.
pub(crate) type Affine = [Tensor; 2];

/// Stored inputs as a model takes them: f32, except for plain i32, which may be tokens.
pub(crate) fn model_inputs(stored: Tensor, affine: Option<&Affine>) -> Tensor {
    match affine {
        Some([mean, scale]) => (stored.float() - mean) * scale,
        None if stored.dtype() == DType::I32 => stored,
        None => stored.float(),
    }
}

/// Inputs and targets with one example in each row. Clones and subsets share them.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let inputs = Tensor::randn([100, 4], &device);
/// let data = TensorDataset::new(&inputs, &Tensor::randint([100], 0, 3, &device));
/// let (train, _validation) = data.random_split(20);
/// let sizes: Vec<_> = train.shuffled_batches(32).map(|(x, _y)| x.size(0)).collect();
/// assert_eq!(sizes, [32, 32, 16]);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[derive(Clone)]
pub struct TensorDataset {
    inputs: Tensor,
    targets: Tensor,
    /// The rows that belong to this set.
    rows: Tensor,
    /// What spreads out the inputs, if some are stored as the codes of categories.
    pub(crate) one_hot: Option<OneHot>,
    affine: Option<Affine>,
}

impl TensorDataset {
    /// A set of all rows. Inputs stored as `u8` or `bool` come as f32 in batches.
    #[track_caller]
    pub fn new(inputs: &Tensor, targets: &Tensor) -> Self {
        let x = inputs.shape();
        let y = targets.shape();
        assert!(
            !x.is_empty() && x.first() == y.first(),
            "TensorDataset: inputs of shape {x:?} and targets of shape {y:?} must have equally many rows"
        );
        let rows = Tensor::arange(x[0], inputs.device());
        Self {
            inputs: stored(inputs.detach()),
            targets: stored(targets.detach()),
            rows: stored(rows),
            one_hot: None,
            affine: None,
        }
    }

    /// The number of examples.
    pub fn len(&self) -> usize {
        self.rows.numel()
    }

    /// Whether there are no examples.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The shape of one example's input.
    pub fn input_shape(&self) -> &[usize] {
        match &self.one_hot {
            Some(one_hot) => one_hot.shape(),
            None => &self.inputs.shape()[1..],
        }
    }

    /// The device that holds the examples.
    pub fn device(&self) -> &Device {
        self.inputs.device()
    }

    /// The number of classes: one more than the largest label.
    pub fn classes(&self) -> Result<usize> {
        let labels = self.targets.index_select(0, &self.rows).cast(DType::I32).to_vec::<i32>()?;
        Ok(labels
            .into_iter()
            .max()
            .and_then(|largest| usize::try_from(largest).ok())
            .map_or(0, |largest| largest + 1))
    }

    /// The examples at the positions in the vector `indices`.
    #[track_caller]
    pub fn subset(&self, indices: &Tensor) -> Self {
        Self { rows: stored(self.rows.index_select(0, indices)), ..self.clone() }
    }

    /// Deals the examples out at random, with the device's generator: the rest, and `count` held out.
    #[track_caller]
    pub fn random_split(&self, count: usize) -> (Self, Self) {
        assert!(
            count <= self.len(),
            "random_split: {count} examples cannot be held out of {}",
            self.len()
        );
        let order = Tensor::randperm(self.len(), self.device());
        (self.subset(&order.slice(0, count..)), self.subset(&order.slice(0, ..count)))
    }

    /// `count` examples drawn with replacement, with the device's generator: a bootstrap sample.
    ///
    /// Its batches are independent of each other, as those of a shuffled pass are not.
    #[track_caller]
    pub fn resample(&self, count: usize) -> Self {
        assert!(!self.is_empty(), "resample: there are no examples to draw from");
        self.subset(&Tensor::randint([count], 0, self.len() as i32, self.device()))
    }

    /// The statistics of these examples as they are stored.
    pub fn standardization(&self) -> Result<Standardization> {
        let x = self.inputs_at(&self.rows).float().reshape([
            self.len(),
            self.channels(),
            self.input_shape().iter().skip(1).product(),
        ]);
        let mean = x.mean([0, 2]);
        let variance = x.var_with_correction([0, 2], 0);
        // Held, the gathered copy would be stored: four times the size of byte pixels.
        drop(x);
        wgrad_core::realize(&[&mean, &variance])?;
        let mean = mean.to_vec::<f32>()?;
        let variance = variance.to_vec::<f32>()?;
        let moments = mean.into_iter().map(f64::from).zip(variance.into_iter().map(f64::from));
        Ok(Standardization::from_moments(moments))
    }

    /// The same examples, whose stored inputs are standardised by `statistics` as batches are made.
    #[track_caller]
    pub fn standardized(&self, statistics: &Standardization) -> Self {
        match statistics.affine(self.input_shape(), self.device()) {
            Ok(affine) => Self { affine: Some(affine), ..self.clone() },
            Err(problem) => panic!("standardized: {problem}"),
        }
    }

    fn inputs_at(&self, rows: &Tensor) -> Tensor {
        let inputs = self.inputs.index_select(0, rows);
        match &self.one_hot {
            Some(one_hot) => one_hot.expand(&inputs),
            None => inputs,
        }
    }

    fn channels(&self) -> usize {
        self.input_shape().first().copied().unwrap_or(1)
    }

    /// One pass in order, as `(inputs, targets)`. The last batch may be short.
    #[track_caller]
    pub fn batches(&self, batch_size: usize) -> Batches {
        Batches::new(self.clone(), batch_size)
    }

    /// One pass in a new random order, drawn from the device's generator.
    #[track_caller]
    pub fn shuffled_batches(&self, batch_size: usize) -> Batches {
        self.subset(&Tensor::randperm(self.len(), self.device())).batches(batch_size)
    }

    /// The inputs and targets at these positions.
    pub(crate) fn batch(&self, positions: std::ops::Range<usize>) -> (Tensor, Tensor) {
        let rows = self.rows.narrow(0, positions.start, positions.len());
        let inputs = model_inputs(self.inputs_at(&rows), self.affine.as_ref());
        (inputs, self.targets.index_select(0, &rows))
    }
}

impl BatchSource for TensorDataset {
    fn len(&self) -> usize {
        self.len()
    }

    fn device(&self) -> &Device {
        self.device()
    }

    #[track_caller]
    fn epoch(&self, batch_size: usize, shuffle: Option<Generator>) -> EpochBatches {
        let data = match shuffle {
            Some(mut generator) => {
                self.subset(&Tensor::randperm(self.len(), (self.device(), &mut generator)))
            }
            None => self.clone(),
        };
        EpochBatches::stored(data, batch_size)
    }
}

/// Computes `x` now, so that every step that reads it has the same plan.
fn stored(x: Tensor) -> Tensor {
    x.start();
    x
}

impl std::fmt::Debug for TensorDataset {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("TensorDataset")
            .field("len", &self.len())
            .field("input_shape", &self.input_shape())
            .field("device", &self.device())
            .finish_non_exhaustive()
    }
}
