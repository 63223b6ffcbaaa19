//! Examples that live on the device, and are shuffled, cut into batches and standardised there.

use wgrad_core::{DType, Device, Result, Tensor};

/// The mean and standard deviation of each channel, or of each feature of plain vectors.
#[derive(Clone, Debug, PartialEq)]
pub struct Standardization {
    /// What is subtracted.
    pub mean: Vec<f32>,
    /// What is then divided by. It is 1 for a constant channel.
    pub std: Vec<f32>,
}

/// Inputs and targets with one example in each row. Clones and subsets share them.
#[derive(Clone)]
pub struct TensorDataset {
    inputs: Tensor,
    targets: Tensor,
    /// The rows that belong to this set.
    rows: Tensor,
    /// The shift and the scale of the inputs.
    affine: Option<[Tensor; 2]>,
}

impl TensorDataset {
    /// A set of all rows. Inputs may be stored as `u8`: batches are f32 either way.
    #[track_caller]
    pub fn new(inputs: &Tensor, targets: &Tensor) -> Self {
        let (x, y) = (inputs.shape(), targets.shape());
        assert!(
            !x.is_empty() && x.first() == y.first(),
            "TensorDataset: inputs of shape {x:?} and targets of shape {y:?} must have equally many rows"
        );
        let rows = Tensor::arange(x[0], inputs.device());
        Self {
            inputs: stored(inputs.detach()),
            targets: stored(targets.detach()),
            rows: stored(rows),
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
        &self.inputs.shape()[1..]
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

    /// The statistics of these examples as they are stored.
    pub fn standardization(&self) -> Result<Standardization> {
        let x = self.inputs.index_select(0, &self.rows).float().reshape([
            self.len(),
            self.channels(),
            self.input_shape().iter().skip(1).product(),
        ]);
        let (mean, variance) = (x.mean([0, 2]), x.var_with_correction([0, 2], 0));
        // Held, the gathered copy would be stored: four times the size of byte pixels.
        drop(x);
        wgrad_core::realize(&[&mean, &variance])?;
        let (mean, variance) = (mean.to_vec::<f32>()?, variance.to_vec::<f32>()?);
        // Rounding leaves a constant channel a tiny spread, which must not be blown up.
        let spread = |(variance, mean): (&f32, &f32)| {
            if variance.sqrt() > 1e-5 * mean.abs() { variance.sqrt() } else { 1.0 }
        };
        Ok(Standardization { std: variance.iter().zip(&mean).map(spread).collect(), mean })
    }

    /// The same examples, whose stored inputs are standardised by `statistics` as batches are made.
    #[track_caller]
    pub fn standardized(&self, statistics: &Standardization) -> Self {
        let shape: Vec<_> = (0..self.input_shape().len())
            .map(|axis| if axis == 0 { self.channels() } else { 1 })
            .collect();
        let scale: Vec<_> = statistics.std.iter().map(|std| 1.0 / std).collect();
        let affine = [
            Tensor::from_slice(&statistics.mean, &shape, self.device()),
            Tensor::from_slice(&scale, &shape, self.device()),
        ];
        Self { affine: Some(affine), ..self.clone() }
    }

    fn channels(&self) -> usize {
        self.input_shape().first().copied().unwrap_or(1)
    }

    /// One pass in order, as `(inputs, targets)`. The last batch may be short.
    #[track_caller]
    pub fn batches(&self, batch_size: usize) -> Batches {
        assert!(batch_size > 0, "batches: the batch size must be positive");
        Batches { data: self.clone(), batch_size, next: 0 }
    }

    /// One pass in a new random order, drawn from the device's generator.
    #[track_caller]
    pub fn shuffled_batches(&self, batch_size: usize) -> Batches {
        self.subset(&Tensor::randperm(self.len(), self.device())).batches(batch_size)
    }
}

/// Computes `x` now, so that every step that reads it has the same plan.
fn stored(x: Tensor) -> Tensor {
    x.start();
    x
}

/// One pass over a [`TensorDataset`].
pub struct Batches {
    data: TensorDataset,
    batch_size: usize,
    next: usize,
}

impl Iterator for Batches {
    type Item = (Tensor, Tensor);

    fn next(&mut self) -> Option<Self::Item> {
        let count = self.batch_size.min(self.data.len() - self.next);
        let rows = (count > 0).then(|| self.data.rows.narrow(0, self.next, count))?;
        self.next += count;
        let mut inputs = self.data.inputs.index_select(0, &rows).float();
        if let Some([mean, scale]) = &self.data.affine {
            inputs = (inputs - mean) * scale;
        }
        Some((inputs, self.data.targets.index_select(0, &rows)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = (self.data.len() - self.next).div_ceil(self.batch_size);
        (left, Some(left))
    }
}

impl ExactSizeIterator for Batches {}
