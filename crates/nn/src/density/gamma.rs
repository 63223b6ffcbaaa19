//! The logarithm of the gamma function, and draws from the gamma distribution.

use std::f32::consts::TAU;

use wgrad_core::Tensor;
use wgrad_core::composite::{Operation, Reads, Record};

use super::Draws;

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

/// The derivative of [`log_gamma`], in plain operations so that it has derivatives too.
fn digamma(x: &Tensor) -> Tensor {
    const SHIFT: i32 = 5;
    let shifted = x + SHIFT;
    let inverse = shifted.reciprocal();
    let series = polynomial(&inverse.square(), &[0.0, 1.0 / 12.0, -1.0 / 120.0, 1.0 / 252.0]);
    let large = shifted.log() - (inverse * 0.5 + series);
    (0..SHIFT).rev().fold(large, |sum, step| sum - (x + step).reciprocal())
}

static LOG_GAMMA: Operation = Operation::composite("log_gamma", |c| {
    let x = &c.inputs[0];
    x.lt(LARGE).if_else(small_log_gamma(&x.clamp_max(LARGE)), large_log_gamma(&x.clamp_min(LARGE)))
})
.gradient(Reads::Inputs, |b, _| b.grad * digamma(&b.inputs[0]));

/// `log Γ(x)`, to a relative error of 1e-6. It is infinite at 0, and NaN below.
#[track_caller]
pub fn log_gamma(x: &Tensor) -> Tensor {
    Record::new(&LOG_GAMMA, x.shape()).of(&[&x.float()])
}

/// Each try succeeds at least 95 times in 100, so all of these fail less than twice in 10⁸.
const TRIES: usize = 6;

impl Draws {
    #[track_caller]
    fn log_uniform(&mut self, shape: &[usize]) -> Tensor {
        (-Tensor::rand(shape, self.source())).log1p()
    }

    /// The logarithms of gamma draws, since for a small `concentration` the draws would underflow.
    ///
    /// It is Marsaglia and Tsang's rejection method for `concentration + 1`, with all tries made at
    /// once, times a uniform draw to the power `1 / concentration`.
    #[track_caller]
    pub(super) fn log_gamma(&mut self, concentration: &Tensor) -> Tensor {
        let shape = [&[TRIES], concentration.shape()].concat();
        let d = concentration + 2.0 / 3.0;
        let normal = Tensor::randn(&shape, self.source());
        // The proposal is `d (1 + t)³`. At the limit it is 0, and never accepted.
        let t = (&normal * (&d * 9).rsqrt()).clamp_min(-1);
        let log_cube = t.log1p() * 3;
        // `1 - cube + log(cube)`, in a form that keeps its digits for a small `t`.
        let shortfall = (&log_cube - &t * 3) - t.square() * (&t + 3);
        let accepted = self.log_uniform(&shape).lt(normal.square() * 0.5 + &d * shortfall);
        let first = accepted.float().argmax(0).unsqueeze(0);
        let chosen = accepted.if_else(log_cube, 0).gather(0, &first).squeeze(0);
        d.log() + chosen + self.log_uniform(concentration.shape()) / concentration
    }
}
