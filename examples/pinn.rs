//! A physics-informed network: L-BFGS solves Poisson's equation on the unit square from its residual.
//!
//! `cargo run --release --example pinn -- [ITERATIONS]`

use std::f32::consts::PI;
use std::time::Instant;

use wgrad::prelude::*;

const POINTS: usize = 1024;
const WIDTH: usize = 32;

/// `sin πx · sin πy`, which is zero on the border and whose Laplacian is -2π² times itself.
fn exact(points: &Tensor) -> Tensor {
    let sines = (points * PI).sin();
    sines.select(1, 0) * sines.select(1, 1)
}

/// The sum of the second derivatives of `u`, each of whose values depends on its own point alone.
fn laplacian(u: &Tensor, points: &Tensor) -> Tensor {
    let slopes = grad(&u.sum(..), &[points]).remove(0);
    let curvature =
        |axis| grad(&slopes.select(1, axis).sum(..), &[points]).remove(0).select(1, axis);
    curvature(0) + curvature(1)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let iterations: usize = std::env::args().nth(1).map_or(Ok(500), |count| count.parse())?;
    let device = wgrad::device("auto")?;
    let net = Sequential::new()
        .append(Linear::new(2, WIDTH, &device))
        .append(Tanh)
        .append(Linear::new(WIDTH, WIDTH, &device))
        .append(Tanh)
        .append(Linear::new(WIDTH, WIDTH, &device))
        .append(Tanh)
        .append(Linear::new(WIDTH, 1, &device));
    let u = |points: &Tensor| net.forward(points).squeeze(1);
    let inside = Tensor::rand([POINTS, 2], &device).requires_grad();
    let along = Tensor::rand([POINTS / 8], &device);
    let side = Tensor::rand([POINTS / 8], &device).round();
    let border =
        Tensor::cat(&[Tensor::stack(&[&along, &side], 1), Tensor::stack(&[&side, &along], 1)], 0);
    let source = no_grad(|| -2.0 * PI * PI * exact(&inside));

    let (start, mut evaluations) = (Instant::now(), 0);
    LBFGS::new(&net, 1.0).strong_wolfe(true).max_iter(iterations).history_size(50).step(|| {
        evaluations += 1;
        mse_loss(&laplacian(&u(&inside), &inside), &source) + 100 * u(&border).square().mean(..)
    })?;
    let time = start.elapsed() / evaluations;

    let points = Tensor::rand([10_000, 2], &device);
    let error = (u(&points) - exact(&points)).abs().amax(..).item()?;
    println!("largest error {error:.4} after {evaluations} evaluations, {time:.2?} each");
    Ok(())
}
