//! Checks gradient rules against central differences.

use wgrad_classic::optim::FiniteDifference;
use wgrad_core::{Error, Result, Tensor, grad_or_zeros};

/// A power of two, so that it is exact as a scalar.
const STEP: f32 = 1.0 / (1 << 20) as f32;
/// A user's kernel twin works in f32, which so small a step would not move.
const COARSE_STEP: f32 = 1.0 / (1 << 7) as f32;
const RELATIVE: f32 = 1e-3;
const ABSOLUTE: f32 = 1e-5;

/// Compares the whole Jacobian of `f` at `inputs` with central differences, in f64 on the reference.
///
/// `f` must work on the device of its arguments, and gets the same random draws on every call.
/// The error names the first derivative that differs. It takes two calls for each input element
/// and a backward pass for each output element, so keep both few, and away from kinks.
///
/// ```
/// # use wgrad::prelude::*;
/// let x = Tensor::randn([2, 3], &wgrad::device("cpu")?);
/// wgrad::gradcheck(|inputs| inputs[0].softmax(1), &[&x])?;
/// # Ok::<(), wgrad::Error>(())
/// ```
pub fn gradcheck(f: impl Fn(&[Tensor]) -> Tensor, inputs: &[&Tensor]) -> Result<()> {
    let device = crate::device("reference")?;
    let call = |inputs: &[Tensor]| {
        device.seed(0);
        f(inputs).flatten(0)
    };
    let inputs: Vec<_> = inputs.iter().map(|x| x.detach().to(&device).requires_grad()).collect();
    let output = call(&inputs);
    let leaves = inputs.iter().collect::<Vec<_>>();
    let row = |element: usize| {
        grad_or_zeros(&output.select(0, element), &leaves)
            .iter()
            .map(Tensor::to_vec::<f32>)
            .collect::<Result<Vec<_>>>()
    };
    let by_rule = (0..output.numel()).map(row).collect::<Result<Vec<_>>>()?;

    for (number, x) in inputs.iter().enumerate() {
        for element in 0..x.numel() {
            let direction =
                Tensor::arange(x.numel(), &device).eq(element as i32).reshape(x.shape());
            let slopes = |step: f32| {
                let moved = |step: f32| {
                    call(
                        &[&inputs[..number], &[x + &direction * step], &inputs[number + 1..]]
                            .concat(),
                    )
                };
                FiniteDifference::Central(step).derivative(moved).to_vec::<f32>()
            };
            let fine = slopes(STEP)?;
            let coarse = slopes(COARSE_STEP)?;
            for (result, rule) in by_rule.iter().map(|row| row[number][element]).enumerate() {
                let agrees = |slope: f32| (rule - slope).abs() <= ABSOLUTE + RELATIVE * slope.abs();
                if !agrees(fine[result]) && !agrees(coarse[result]) {
                    let place =
                        format!("output element {result} by element {element} of input {number}");
                    let report = format!(
                        "gradcheck: the derivative of {place} is {rule} by the rules, but {} by differences",
                        fine[result]
                    );
                    return Err(Error::CheckFailed { report });
                }
            }
        }
    }
    Ok(())
}
