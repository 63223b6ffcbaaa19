//! The second derivative of a loss by each single weight.

use wgrad_core::{Error, Gradients, Result, Tensor, grad, grad_or_zeros, realize};
use wgrad_nn::internal::Variables;
use wgrad_nn::nn::{Layer, Module};

use crate::elements::{element_by_element, only_at};

/// The gradient of `y · weights`, with `weights` held constant, off the tape.
fn pulled_back(y: &Tensor, weights: &Tensor, inputs: &[&Tensor]) -> Vec<Tensor> {
    let gradients = grad_or_zeros(&(y * weights).sum(..), inputs);
    gradients.iter().map(Tensor::detach).collect()
}

#[track_caller]
fn expect_taped(operation: &str, y: &Tensor) {
    assert!(
        y.is_taped(),
        "{operation}: the result is not on the tape: it depends on no trainable `Param`, or was computed under `no_grad`"
    );
}

/// The exact diagonal of the Hessian of the scalar `loss`, for each trainable parameter of `module`.
///
/// It takes a Hessian-vector product for every weight. [`gauss_newton_diagonal`] is much faster.
#[track_caller]
pub fn hessian_diagonal(module: &(impl Module + ?Sized), loss: &Tensor) -> Result<Gradients> {
    expect_taped("hessian_diagonal", loss);
    let mut diagonal = Gradients::default();
    for param in Variables::of("hessian_diagonal", module).params() {
        let value = param.value();
        let slope = grad_or_zeros(loss, &[&value]).remove(0);
        let second = |here: &Tensor| {
            here.if_else(pulled_back(&slope, here, &[&value]).remove(0), 0.0).sum(..)
        };
        diagonal.insert(param, &element_by_element(&value, second)?);
    }
    Ok(diagonal)
}

/// The diagonal of the Gauss-Newton matrix `JᵀHJ` of the mean loss over all cases in `batches`, for
/// each trainable parameter. `J` is the Jacobian of the outputs, `H` the Hessian of `loss` by them.
///
/// That is the Hessian's diagonal without the curvature of the network itself. So it is never
/// negative for a convex loss, and it is exact where the fit is perfect, for a linear last layer,
/// and for all of a ReLU network that uses each weight in one layer.
///
/// `loss(output, target)` gets batches of one case, with the model in evaluation mode. Each output
/// of each case takes two backward passes of that size, so time grows as cases × outputs × weights.
#[track_caller]
pub fn gauss_newton_diagonal(
    model: &(impl Layer + ?Sized),
    batches: impl IntoIterator<Item = (Tensor, Tensor)>,
    loss: impl Fn(&Tensor, &Tensor) -> Tensor,
) -> Result<Gradients> {
    let variables = Variables::of("gauss_newton_diagonal", model);
    let _modes = model.evaluating();
    let values = variables.values();
    let weights: Vec<_> = values.iter().collect();
    let mut sums: Vec<_> = values.iter().map(Tensor::zeros_like).collect();
    let mut cases = 0;
    for (inputs, targets) in batches {
        assert!(
            inputs.ndim() > 0 && inputs.shape().first() == targets.shape().first(),
            "gauss_newton_diagonal: inputs of shape {:?} and targets of shape {:?} must have equally many rows",
            inputs.shape(),
            targets.shape()
        );
        realize(&[&inputs, &targets])?;
        for case in 0..inputs.size(0) {
            let output = model.forward_for_caller(&inputs.narrow(0, case, 1));
            expect_taped("gauss_newton_diagonal", &output);
            let free = output.detach().requires_grad();
            let slope = grad(&loss(&free, &targets.narrow(0, case, 1)), &[&free]).remove(0);
            for position in 0..output.numel() {
                // The diagonal of JᵀHJ is the sum over the rows of J times those of HJ.
                let unit = only_at(position, &output);
                let curvature = pulled_back(&slope, &unit, &[&free]).remove(0);
                let rows = [unit, curvature].map(|row| pulled_back(&output, &row, &weights));
                let [plain, curved] = rows.map(Vec::into_iter);
                for (sum, (plain, curved)) in sums.iter_mut().zip(plain.zip(curved)) {
                    *sum += plain * curved;
                }
                realize(&sums.iter().collect::<Vec<_>>())?;
            }
        }
        cases += inputs.size(0);
    }
    if cases == 0 {
        return Err(Error::invalid("gauss_newton_diagonal: there are no cases"));
    }
    let mut diagonal = Gradients::default();
    for (param, sum) in variables.params().zip(sums) {
        diagonal.insert(param, &(sum / cases as f32));
    }
    Ok(diagonal)
}
