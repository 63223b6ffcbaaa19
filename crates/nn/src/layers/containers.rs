//! Layers made of layers.

use wgrad_core::Tensor;

use crate::nn::{Layer, Module};

type Boxed = Box<dyn Layer + Send + Sync>;

/// Layers in a row, named by their positions.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let mlp = Sequential::new()
///     .append(Linear::new(4, 16, &device))
///     .append(ReLU)
///     .append(Linear::new(16, 3, &device));
/// assert_eq!(mlp.forward(&Tensor::randn([8, 4], &device)).shape(), [8, 3]);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[derive(Default, Module)]
pub struct Sequential {
    #[module(rename = "")]
    layers: Vec<Boxed>,
}

impl Sequential {
    /// No layers yet: the identity.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a layer at the end.
    pub fn append(mut self, layer: impl Layer + Send + Sync + 'static) -> Self {
        self.layers.push(Box::new(layer));
        self
    }

    /// The layers, in order.
    pub fn layers(&self) -> &[Box<dyn Layer + Send + Sync>] {
        &self.layers
    }
}

impl Layer for Sequential {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let mut x = x.clone();
        for layer in &self.layers {
            x = layer.forward(&x);
        }
        x
    }
}

/// `x + body(x)`.
#[derive(Module)]
pub struct Residual {
    body: Boxed,
}

impl Residual {
    /// `body` must keep the shape of its input.
    pub fn new(body: impl Layer + Send + Sync + 'static) -> Self {
        Self { body: Box::new(body) }
    }
}

impl Layer for Residual {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let y = self.body.forward(x);
        assert!(
            y.shape() == x.shape(),
            "Residual: the body turns shape {:?} into {:?}, but must keep it",
            x.shape(),
            y.shape()
        );
        x + y
    }
}
