//! Linear regression trained with sampled dropout masks converges to a ridge regression.
//!
//! `cargo run --release --example dropout_regression`

use wgrad::prelude::*;
use wgrad::train::Chart;

const CASES: usize = 200;
const INPUTS: usize = 8;
const STEPS: usize = 100_000;

/// The distance of one model's weights from another's, as a share of the latter's length.
fn distance(from: &DropoutRegression, to: &DropoutRegression) -> wgrad::Result<f32> {
    let target = to.linear.weight.value();
    ((from.linear.weight.value() - &target).norm(2.0, ..) / target.norm(2.0, ..)).item()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = wgrad::device("auto")?;
    device.seed(0);
    // The inputs are correlated and differ in scale, so the penalty is not a plain weight decay.
    let shared = Tensor::randn([CASES, 1], &device);
    let scales = Tensor::linspace(0.5, 1.5, INPUTS, &device);
    let x = (Tensor::randn([CASES, INPUTS], &device) + shared * 0.5) * scales;
    let y = x.matmul(&Tensor::randn([INPUTS, 1], &device)) + Tensor::randn([CASES, 1], &device);
    let model = |p| DropoutRegression::new(Linear::new(INPUTS, 1, &device), p);
    let least_squares = model(0.0);
    least_squares.solve(&x, &y)?;

    let mut chart = Chart::new("Sampled dropout", "step", "relative distance from the closed form");
    let mut converged = true;
    println!("     expected loss       distance of the sampled weights from");
    println!("  p  sampled   closed    the closed form  least squares");
    for p in [0.2, 0.5, 0.8] {
        let (sampled, closed) = (model(p), model(p));
        closed.solve(&x, &y)?;
        let mut sgd = SGD::new(&sampled, 0.0);
        let mut curve = Vec::new();
        for step in 1..=STEPS {
            // A rate that falls as 1 / step averages the masks' noise away.
            sgd.set_lr(2.0 / (step + 50) as f32);
            sgd.step(mse_loss(&sampled.forward(&x), &y).backward())?;
            if step.is_power_of_two() || step == STEPS {
                curve.push((step as f32, distance(&sampled, &closed)?));
            }
        }
        let reached = sampled.expected_loss(&x, &y).item()?;
        let least = closed.expected_loss(&x, &y).item()?;
        let (near, far) = (distance(&sampled, &closed)?, distance(&sampled, &least_squares)?);
        println!("{p} {reached:8.4} {least:8.4} {near:18.4} {far:14.4}");
        converged &= near < 0.02;
        chart = chart.line(&format!("p = {p}"), curve);
    }
    chart.log_x().log_y().save("dropout_regression.svg")?;
    if converged { Ok(()) } else { Err("the weights are not within 2% of the closed form".into()) }
}
