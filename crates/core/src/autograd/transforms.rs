//! Derivatives that stay on the tape, and so compose.

use super::tape::Tape;
use crate::context;
use crate::tensor::Tensor;

/// The gradient of `seed · y` for each of `inputs` that `y` depends on.
#[track_caller]
pub(super) fn pull_back(y: &Tensor, inputs: &[&Tensor], seed: &Tensor) -> Vec<Option<Tensor>> {
    // A clock only orders the nodes of one device, and a path may cross to another and back.
    let is_past = |x: &Tensor| {
        inputs
            .iter()
            .all(|input| input.device() == x.device() && x.recorded_at() <= input.recorded_at())
    };
    let is_target =
        |x: &Tensor| x.is_taped() && inputs.iter().any(|input| input.address() == x.address());
    let mut grads = vec![None; inputs.len()];
    Tape::behind(y, is_target, is_past).propagate(seed.clone(), None, |target, grad| {
        for (slot, _) in
            grads.iter_mut().zip(inputs).filter(|(_, x)| x.address() == target.address())
        {
            *slot = Some(grad.clone());
        }
    });
    grads
}

/// The gradients of `inputs` through `function`, which this records on the tape, in a gradient rule.
pub(super) fn pull_back_through(
    inputs: &[Tensor],
    grad: &Tensor,
    function: impl FnOnce(&[Tensor]) -> Tensor,
) -> Vec<Option<Tensor>> {
    let is_differentiable = context::is_taping();
    let scope = context::enter(|context| context.taping = true);
    // Fresh views stop the walk: one input may well descend from another.
    let ends: Vec<_> = inputs.iter().map(Tensor::alias).collect();
    let result = function(&ends);
    drop(scope);
    let grads = pull_back(&result, &ends.iter().collect::<Vec<_>>(), grad).into_iter();
    let kept = |grad: Tensor| if is_differentiable { grad } else { grad.detach() };
    grads.map(|grad| grad.map(kept)).collect()
}

fn or_zeros(grads: Vec<Option<Tensor>>, inputs: &[&Tensor]) -> Vec<Tensor> {
    grads.into_iter().zip(inputs).map(|(grad, x)| grad.unwrap_or_else(|| x.zeros_like())).collect()
}

#[track_caller]
fn unit_seed(operation: &str, y: &Tensor) -> Tensor {
    assert!(
        y.numel() == 1,
        "{operation}: the result has shape {:?}, but must be one number",
        y.shape()
    );
    y.ones_like()
}

#[track_caller]
fn expect_shapes(operation: &str, directions: &[&Tensor], of: &[&Tensor]) {
    let [given, needed] =
        [directions, of].map(|all| all.iter().map(|x| x.shape()).collect::<Vec<_>>());
    assert!(
        given == needed,
        "{operation}: vectors of shapes {given:?} were given for tensors of shapes {needed:?}: they must be equal"
    );
}

/// The gradient of the scalar `y` for each of `inputs`. It keeps the tape and is differentiable.
///
/// Panics if `y` does not depend on an input; [`grad_or_zeros`] allows that.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let x = Tensor::scalar(2.0, &device).requires_grad();
/// let slope = grad(&(&x * &x * &x), &[&x]).remove(0);
/// assert_eq!(slope.item()?, 12.0);
/// assert_eq!(grad(&(slope * &x), &[&x])[0].item()?, 36.0);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[track_caller]
pub fn grad(y: &Tensor, inputs: &[&Tensor]) -> Vec<Tensor> {
    vjp(y, inputs, &unit_seed("grad", y))
}

/// As [`grad`], with zeros for an input that `y` does not depend on.
#[track_caller]
pub fn grad_or_zeros(y: &Tensor, inputs: &[&Tensor]) -> Vec<Tensor> {
    or_zeros(pull_back(y, inputs, &unit_seed("grad_or_zeros", y)), inputs)
}

/// The vector-Jacobian product: [`grad`] of `(y * vector).sum(..)`.
#[track_caller]
pub fn vjp(y: &Tensor, inputs: &[&Tensor], vector: &Tensor) -> Vec<Tensor> {
    expect_shapes("vjp", &[vector], &[y]);
    let grads = pull_back(y, inputs, vector);
    if let Some(number) = grads.iter().position(Option::is_none) {
        panic!(
            "grad: the result does not depend on input {number}, of shape {:?}, through the tape: \
             call `requires_grad` before using the input, or accept zeros with `grad_or_zeros`",
            inputs[number].shape()
        );
    }
    grads.into_iter().flatten().collect()
}

/// The Jacobian-vector product: how `y` changes as `inputs` move along `tangents`.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let x = Tensor::from_slice(&[1f32, 2.0], [2], &device).requires_grad();
/// let change = wgrad::jvp(&x.square(), &[&x], &[&x.ones_like()]);
/// assert_eq!(change.to_vec::<f32>()?, [2.0, 4.0]);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[track_caller]
pub fn jvp(y: &Tensor, inputs: &[&Tensor], tangents: &[&Tensor]) -> Tensor {
    expect_shapes("jvp", tangents, inputs);
    // The vector-Jacobian product is linear in its vector, and its transpose is the map wanted.
    let _scope = context::enter(|context| context.taping = true);
    let vector = y.zeros_like().requires_grad();
    let along = dot(&vjp(y, inputs, &vector), tangents);
    grad_or_zeros(&along, &[&vector]).remove(0)
}

/// The product of the scalar `y`'s Hessian with `vectors`, one part for each of `inputs`.
#[track_caller]
pub fn hvp(y: &Tensor, inputs: &[&Tensor], vectors: &[&Tensor]) -> Vec<Tensor> {
    expect_shapes("hvp", vectors, inputs);
    let mut sums: Vec<_> = inputs.iter().map(|x| x.zeros_like()).collect();
    // Seeding with the vectors treats them as constants even if they depend on the inputs.
    for (slope, vector) in grad(y, inputs).iter().zip(vectors) {
        for (sum, share) in sums.iter_mut().zip(pull_back(slope, inputs, vector)) {
            *sum = share.map_or(sum.clone(), |share| &*sum + share);
        }
    }
    sums
}

/// The derivative of each element of `y` by each of `x`, with `y`'s axes and then `x`'s.
///
/// It takes one backward pass for each element of `y`.
#[track_caller]
pub fn jacobian(y: &Tensor, x: &Tensor) -> Tensor {
    let shape = [y.shape(), x.shape()].concat();
    let positions = Tensor::arange(y.numel(), y.device()).reshape(y.shape());
    let mut rows = Vec::with_capacity(y.numel());
    for position in 0..y.numel() {
        rows.extend(vjp(y, &[x], &positions.eq(position as i32).float()));
    }
    if rows.is_empty() {
        Tensor::zeros(shape, x.device())
    } else {
        Tensor::stack(&rows, 0).reshape(shape)
    }
}

#[track_caller]
fn dot(left: &[Tensor], right: &[&Tensor]) -> Tensor {
    let terms = left.iter().zip(right).map(|(a, &b)| (a * b).sum(..));
    terms.reduce(|sum, term| sum + term).expect("jvp: there are no inputs")
}
