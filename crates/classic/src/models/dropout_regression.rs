//! Linear regression with dropout on its inputs.

use wgrad_core::composite::untaped;
use wgrad_core::{Error, Result, Tensor};
use wgrad_nn::nn::{Dropout, Layer, Linear, Module, mse_loss};

use crate::eigen::{self, Eigen};
use crate::layers::mask_variance;

/// A variance this far below the mean square is the rounding of a constant.
const ROUNDING: f32 = 1e-12;

/// A linear layer whose inputs are dropped one by one, with the closed form of its squared error.
///
/// As a layer it is the sampled form: `Dropout`, then `Linear`. So its weights are those to predict
/// with. The bias is never dropped.
#[derive(Debug, Module)]
pub struct DropoutRegression {
    /// The layer that is fitted.
    pub linear: Linear,
    dropout: Dropout,
    mask_variance: f32,
}

impl DropoutRegression {
    /// Drops each input of `linear` with probability `p`, which must be below 1.
    #[track_caller]
    pub fn new(linear: Linear, p: f32) -> Self {
        let mask_variance = mask_variance("DropoutRegression", p);
        Self { linear, dropout: Dropout::new(p), mask_variance }
    }

    /// The mean over all masks of `mse_loss(&self.forward(x), y)` in training.
    ///
    /// It is ridge regression, where each weight's penalty is `p / (1 - p)` times the mean square
    /// of its input. `x` is `[cases, inputs]` and `y` is `[cases, outputs]`.
    #[track_caller]
    pub fn expected_loss(&self, x: &Tensor, y: &Tensor) -> Tensor {
        self.expect_shapes(x, y);
        let ridge = x.square().mean(0) * self.mask_variance;
        let penalty = (self.linear.weight.value().square() * ridge).sum(1).mean(..);
        mse_loss(&self.linear.forward(x), y) + penalty
    }

    /// Sets the weights and the bias to the minimum of [`Self::expected_loss`].
    ///
    /// It waits for the device, and takes up to 512 inputs. An input that tells nothing gets the
    /// weight zero. If `p` is 0 and one input is a combination of others, it is an error and
    /// changes nothing.
    #[track_caller]
    pub fn solve(&self, x: &Tensor, y: &Tensor) -> Result<()> {
        self.expect_shapes(x, y);
        eigen::check_size("DropoutRegression", x.size(1), "inputs")?;
        let _scope = untaped();
        if x.size(0) == 0 {
            return Err(Error::invalid("DropoutRegression: there are no cases"));
        }
        // Centring takes the bias out of the equations.
        let has_bias = self.linear.bias.is_some();
        let centre = |z: &Tensor| if has_bias { z.mean(0) } else { z.mean(0).zeros_like() };
        let x_centre = centre(x);
        let y_centre = centre(y);
        let centred = x - &x_centre;
        let moments = |z: &Tensor| z.t().matmul(&centred) / x.size(0) as f32;

        // With a unit diagonal, the inputs' units do not decide what is singular.
        let mean_squares = x.square().mean(0);
        let diagonal = centred.square().mean(0) + &mean_squares * self.mask_variance;
        let scale = diagonal.le(mean_squares * ROUNDING).if_else(0.0, diagonal.rsqrt());
        let on_diagonal = Tensor::eye(x.size(1), x.device()).eq(1.0);
        let scaled = on_diagonal.if_else(1.0, moments(&centred) * &scale * scale.unsqueeze(1));
        let system = Eigen::of("DropoutRegression", &scaled)?;
        if !system.is_positive_definite() {
            return Err(Error::invalid(
                "DropoutRegression: some inputs are combinations of others, so no one fit is best: \
                 remove them, or raise p",
            ));
        }
        let along_axes = (moments(&(y - &y_centre)) * &scale).linear(&system.vectors);
        let weight = (along_axes / &system.values).matmul(&system.vectors) * scale;
        if !weight.to_vec::<f32>()?.iter().all(|value| value.is_finite()) {
            return Err(Error::invalid("DropoutRegression: the data gives NaN or infinity"));
        }
        self.linear.weight.set(&weight);
        if let Some(bias) = &self.linear.bias {
            bias.set(&(y_centre - (weight * x_centre).sum(1)));
        }
        Ok(())
    }

    #[track_caller]
    fn expect_shapes(&self, x: &Tensor, y: &Tensor) {
        let weight = self.linear.weight.value();
        let outputs = weight.size(0);
        let inputs = weight.size(1);
        assert!(
            x.ndim() == 2 && x.size(1) == inputs && y.shape() == [x.size(0), outputs],
            "DropoutRegression: x has shape {:?} and y {:?}, but they must be [cases, {inputs}] and \
             [cases, {outputs}]",
            x.shape(),
            y.shape()
        );
    }
}

impl Layer for DropoutRegression {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.linear.forward(&self.dropout.forward(x))
    }
}
