//! The logarithm of the gamma function.

use std::f32::consts::{PI, TAU};

use super::math::functions;
use crate::dtype::DType;
use crate::operation::{Operation, Reads};
use crate::tensor::Tensor;

/// The Taylor series of `log Γ(2 + z) / z`: `1 - γ`, and then `(-1)ᵏ (ζ(k) - 1) / k` from `k = 2`.
const AROUND_TWO: [f32; 12] = [
    4.2278434e-01,
    3.2246703e-01,
    -6.73523e-02,
    2.0580808e-02,
    -7.385551e-03,
    2.8905103e-03,
    -1.1927539e-03,
    5.0966952e-04,
    -2.2315476e-04,
    9.945751e-05,
    -4.4926237e-05,
    2.0507213e-05,
];
/// From here on, three terms of Stirling's series are exact to f32.
const LARGE: f32 = 4.5;

/// The coefficients are from the lowest power up.
fn polynomial(x: &Tensor, coefficients: &[f32]) -> Tensor {
    let (&highest, rest) = coefficients.split_last().expect("there is a coefficient");
    rest.iter().rev().fold(Tensor::scalar(highest, x.device()), |sum, &next| sum * x + next)
}

/// Up to [`LARGE`]. `Γ(x + 1) = x Γ(x)` leads to within ½ of 2, so the zeros at 1 and 2 keep their digits.
fn small_log_gamma(x: &Tensor) -> Tensor {
    let nearest = x.round();
    let z = x - &nearest;
    let below = nearest.lt(2).if_else(&z, 0).log1p() + nearest.lt(1).if_else(x, 1).log();
    let above = nearest.gt(2).if_else(x - 1, 1) * nearest.gt(3).if_else(x - 2, 1);
    &z * polynomial(&z, &AROUND_TWO) - below + above.log()
}

fn large_log_gamma(x: &Tensor) -> Tensor {
    let inverse = x.reciprocal();
    let series = polynomial(&inverse.square(), &[1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0]) * inverse;
    (x - 0.5) * (x.log() - 1) + (series + (TAU.ln() - 1.0) / 2.0)
}

/// The derivative of `log Γ` above 0, in plain operations so that it has derivatives too.
fn digamma(x: &Tensor) -> Tensor {
    const SHIFT: i32 = 5;
    let shifted = x + SHIFT;
    let inverse = shifted.reciprocal();
    let series = polynomial(&inverse.square(), &[0.0, 1.0 / 12.0, -1.0 / 120.0, 1.0 / 252.0]);
    let large = shifted.log() - (inverse * 0.5 + series);
    (0..SHIFT).rev().fold(large, |sum, step| sum - (x + step).reciprocal())
}

/// `Γ(x) Γ(1 - x) = π / sin(πx)` leads to the positive side: the argument there, and `πx` within ±π/2.
fn reflected(x: &Tensor) -> (Tensor, Tensor) {
    (x.lt(0).if_else(1 - x, x), x.lt(0).if_else(x - x.round(), 0.5) * PI)
}

functions! {
    /// `log |Γ(x)|`. Above 0 its relative error is within 1e-6.
    lgamma(F32) = Operation::composite("lgamma", |c| {
        let (x, angle) = reflected(&c.inputs[0]);
        let small = small_log_gamma(&x.clamp_max(LARGE));
        let large = large_log_gamma(&x.clamp_min(LARGE));
        let positive = x.lt(LARGE).if_else(small, large);
        let is_reflected = c.inputs[0].lt(0) & c.inputs[0].isfinite();
        is_reflected.if_else((PI / angle.sin().abs()).log() - &positive, positive)
    })
    .gradient(Reads::Inputs, |b, _| {
        let (x, angle) = reflected(&b.inputs[0]);
        b.grad * (digamma(&x) - b.inputs[0].lt(0).if_else(angle.cos() / angle.sin() * PI, 0))
    });
}
