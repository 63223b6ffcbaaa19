//! Methods that move all parameters as one vector, and evaluate the loss as often as they need.

mod curvature;
mod lbfgs;
mod line_search;

pub use lbfgs::LBFGS;
pub use line_search::{LineSearch, Trial};
use wgrad_core::{Device, Error, Result, Tensor, realize};

use super::add_scaled;
use crate::nn::{Pruner, StateDict};
use crate::variables::{Variables, concatenate};

/// The loss and its gradient at a point.
pub type Objective<'a> = dyn FnMut(&Tensor) -> Result<(f64, Tensor)> + 'a;

impl Variables {
    fn move_to(&self, point: &Tensor) -> Result<()> {
        self.params().zip(self.split(point)).for_each(|(param, value)| param.set(&value));
        realize(&self.values().iter().collect::<Vec<_>>())
    }

    /// The value of `loss` and its gradient.
    fn differentiate(&self, loss: Tensor) -> Result<(f64, Tensor)> {
        let mut gradients = loss.backward();
        let parts = self.0.iter().map(|(name, param)| {
            gradients.remove(param).ok_or_else(|| Error::MissingGradient { name: name.clone() })
        });
        let gradient = concatenate(&parts.collect::<Result<Vec<_>>>()?);
        gradient.realize()?;
        Ok((loss.item()?.into(), gradient))
    }

    /// Booleans for the whole vector, true for the weights that `pruner` has left.
    pub fn mask(&self, pruner: Option<&Pruner>) -> Option<Tensor> {
        let masks = |pruner: &Pruner| self.params().map(|x| pruner.mask(x)).collect::<Vec<_>>();
        pruner.map(|pruner| concatenate(&masks(pruner)))
    }

    /// Lets `iterate` move the point, and leaves the parameters there even after an error.
    ///
    /// The gradient is zero outside `mask`, and `iterate` must not move there.
    pub fn descend(
        &self,
        mut loss: impl FnMut() -> Tensor,
        mask: Option<&Tensor>,
        iterate: impl FnOnce(&mut Tensor, &mut Objective) -> Result<f64>,
    ) -> Result<f32> {
        let mut point = self.point();
        point.realize()?;
        let outcome = iterate(&mut point, &mut |point| {
            self.move_to(point)?;
            self.differentiate(loss()).map(|(loss, gradient)| (loss, within(mask, gradient)))
        });
        let moved = self.move_to(&point);
        outcome.and_then(|first_loss| moved.map(|()| first_loss as f32))
    }
}

/// The value of a scalar.
pub fn read(scalar: Tensor) -> Result<f64> {
    scalar.item().map(f64::from)
}

/// The largest magnitude of an element.
pub fn largest(vector: &Tensor) -> Result<f64> {
    read(vector.abs().amax(..))
}

/// An error unless a line search can start from here.
pub fn expect_finite(optimizer: &str, loss: f64, slope: f64) -> Result<()> {
    if loss.is_finite() && slope.is_finite() {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{optimizer}: the loss is {loss} and its slope {slope}, but both must be finite"
    )))
}

/// A stored copy on `device` of the entry `name`.
pub fn load_vector(state: &StateDict, name: &str, device: &Device) -> Result<Tensor> {
    let vector = state.tensor(name)?.detach().to(device).contiguous();
    vector.realize().map(|()| vector)
}

/// The inner product of two vectors.
pub fn dot(a: &Tensor, b: &Tensor) -> Tensor {
    (a * b).sum(..)
}

/// `vector`, with zeros outside `mask`.
pub fn within(mask: Option<&Tensor>, vector: Tensor) -> Tensor {
    mask.map_or_else(|| vector.clone(), |mask| mask.if_else(&vector, 0.0))
}
