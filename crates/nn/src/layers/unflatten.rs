//! The layer that makes several axes of one.

use wgrad_core::{Int, Tensor};

use crate::nn::{Layer, Module};

/// Splits one axis into several, such as a vector into an image.
#[derive(Clone, Debug, Module)]
pub struct Unflatten {
    #[module(skip)]
    axis: i64,
    sizes: Vec<usize>,
}

impl Unflatten {
    /// Splits `axis` into axes of these `sizes`.
    pub fn new(axis: impl Int, sizes: impl AsRef<[usize]>) -> Self {
        Self { axis: axis.signed(), sizes: sizes.as_ref().to_vec() }
    }
}

impl Layer for Unflatten {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let shape = x.shape();
        let sizes = &self.sizes[..];
        assert!(
            x.size(self.axis) == sizes.iter().product::<usize>(),
            "Unflatten: axis {} of shape {shape:?} cannot become {sizes:?}",
            self.axis
        );
        let axis = self.axis.rem_euclid(x.ndim() as i64) as usize;
        x.reshape([&shape[..axis], sizes, &shape[axis + 1..]].concat())
    }
}
