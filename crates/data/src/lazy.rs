//! Data sets whose examples are loaded when they are asked for.

use std::sync::Arc;

use wgrad_core::{Device, Generator, RandomSource, Result, Tensor};

use crate::{Array, TensorDataset};

/// An input and its target.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Example {
    /// What the model is given. A `u8` or `bool` input comes as f32 in a batch.
    pub input: Array,
    /// What it should answer: for a classifier, an i32 [`Array::scalar`].
    pub target: Array,
}

impl Example {
    /// An example of these two.
    pub fn new(input: Array, target: Array) -> Self {
        Self { input, target }
    }

    /// Uploads a stack of examples.
    pub(crate) fn into_dataset(self, device: &Device) -> TensorDataset {
        TensorDataset::new(&self.input.to_tensor(device), &self.target.to_tensor(device))
    }
}

/// Examples that are loaded one at a time, by the threads of a [`DataLoader`](crate::DataLoader).
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// use wgrad::datasets::{Array, Example};
///
/// struct Squares;
///
/// impl Dataset for Squares {
///     fn len(&self) -> usize {
///         10
///     }
///
///     fn get(&self, index: usize) -> wgrad::Result<Example> {
///         let x = index as f32;
///         Ok(Example::new(Array::new(vec![x], [1]), Array::new(vec![x * x], [1])))
///     }
/// }
///
/// let (_x, y) = DataLoader::new(Squares, &device).batches(3).next().unwrap()?;
/// assert_eq!(y.to_vec::<f32>()?, [0.0, 1.0, 4.0]);
/// # Ok::<(), wgrad::Error>(())
/// ```
pub trait Dataset: Send + Sync {
    /// The number of examples.
    fn len(&self) -> usize;

    /// Whether there are no examples.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The example at `index`, which is below [`Self::len`]. All have the same shapes and types.
    fn get(&self, index: usize) -> Result<Example>;

    /// Changes an example at random. Only shuffled passes call it, so evaluation sees none of it.
    ///
    /// `generator` depends on the pass and the example's index alone. Draw numbers or tensors with it.
    fn augment(&self, example: Example, generator: Generator) -> Result<Example> {
        let _ = generator;
        Ok(example)
    }

    /// The examples at `indices`, in that order.
    #[track_caller]
    fn subset(self, indices: impl IntoIterator<Item = usize>) -> Subset
    where
        Self: Sized + 'static,
    {
        let indices: Arc<[usize]> = indices.into_iter().collect();
        if let Some(index) = indices.iter().find(|&&index| index >= self.len()) {
            panic!("subset: index {index} is out of range for {} examples", self.len());
        }
        Subset { whole: Arc::new(self), indices }
    }

    /// Deals the examples out at random: the rest, and `count` held out.
    ///
    /// `source` is `&device` for its generator, or `(&device, &mut generator)`.
    #[track_caller]
    fn random_split(self, count: usize, source: impl RandomSource) -> Result<(Subset, Subset)>
    where
        Self: Sized + 'static,
    {
        assert!(
            count <= self.len(),
            "random_split: {count} examples cannot be held out of {}",
            self.len()
        );
        let order = random_order(self.len(), source)?;
        let whole: Arc<dyn Dataset> = Arc::new(self);
        let part = |indices: &[usize]| Subset { whole: whole.clone(), indices: indices.into() };
        Ok((part(&order[count..]), part(&order[..count])))
    }
}

/// [`Tensor::randperm`] on the host, so that every kind of data set is shuffled alike.
pub(crate) fn random_order(count: usize, source: impl RandomSource) -> Result<Vec<usize>> {
    let order = Tensor::randperm(count, source).to_vec::<i32>()?;
    Ok(order.into_iter().map(|index| index as usize).collect())
}

/// Some of the examples of a [`Dataset`]. Clones share it.
#[derive(Clone)]
pub struct Subset {
    whole: Arc<dyn Dataset>,
    indices: Arc<[usize]>,
}

impl Subset {
    /// Where its examples are in the whole data set.
    pub fn indices(&self) -> &[usize] {
        &self.indices
    }
}

impl Dataset for Subset {
    fn len(&self) -> usize {
        self.indices.len()
    }

    fn get(&self, index: usize) -> Result<Example> {
        self.whole.get(self.indices[index])
    }

    fn augment(&self, example: Example, generator: Generator) -> Result<Example> {
        self.whole.augment(example, generator)
    }
}

impl std::fmt::Debug for Subset {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Subset").field("len", &self.len()).finish_non_exhaustive()
    }
}
