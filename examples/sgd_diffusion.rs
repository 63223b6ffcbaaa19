//! How far SGD wanders about the minimum of a logistic regression, measured and predicted.
//!
//! `cargo run --release --example sgd_diffusion`

use wgrad::prelude::*;
use wgrad::train::Chart;

const CASES: usize = 500;
const WEIGHTS: usize = 3;
const CHAINS: usize = 2000;
const SNAPSHOTS: usize = 10;

/// Each case's loss, with some weight decay. Leading axes of the arguments run over chains.
fn losses(weights: &Tensor, x: &Tensor, y: &Tensor) -> Tensor {
    let logits = (x * weights).sum(-1);
    logits.softplus() - logits * y + weights.square().sum(-1) * 0.05
}

/// The covariance of the weights in many runs of SGD, side by side, that start at `minimum`.
fn measure(
    minimum: &Tensor,
    (x, y): (&Tensor, &Tensor),
    lr: f32,
    batch_size: usize,
) -> wgrad::Result<Tensor> {
    let chains = Param::new(&minimum.expand([CHAINS, 1, WEIGHTS]));
    let mut sgd = SGD::new(&chains, lr);
    // The decay alone gives a curvature of 0.1, so a chain forgets most of its past in this many steps.
    let memory = (10.0 / lr) as usize;
    let mut snapshots = Vec::new();
    for step in 1..=(SNAPSHOTS + 1) * memory {
        let rows = Tensor::randint([CHAINS * batch_size], 0, CASES as i32, x.device());
        let x = x.index_select(0, &rows).reshape([CHAINS, batch_size, WEIGHTS]);
        let y = y.index_select(0, &rows).reshape([CHAINS, batch_size]);
        sgd.step(losses(&chains.value(), &x, &y).mean(1).sum(..).backward())?;
        if step > memory && step % memory == 0 {
            snapshots.push(chains.value().detach().squeeze(1));
        }
    }
    let samples = Tensor::cat(&snapshots, 0);
    let deviations = &samples - samples.mean(0);
    Ok(deviations.t().matmul(&deviations) / samples.size(0) as f32)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = wgrad::device("auto")?;
    device.seed(0);
    let x = Tensor::randn([CASES, WEIGHTS], &device) + Tensor::randn([CASES, 1], &device);
    let truth = Tensor::from_slice(&[1f32, -1.0, 0.5], [WEIGHTS], &device);
    let y = Tensor::rand([CASES], &device).lt((&x * truth).sum(1).sigmoid()).float();

    let weights = Param::new(&Tensor::zeros([WEIGHTS], &device));
    let mut lbfgs = LBFGS::new(&weights, 1.0).strong_wolfe(true);
    lbfgs.step(|| losses(&weights.value(), &x, &y).mean(..))?;
    let theory = SGDDiffusion::new(&weights, &losses(&weights.value(), &x, &y))?.replacement(true);

    let trace = |matrix: &Tensor| (matrix * Tensor::eye(WEIGHTS, &device)).sum(..).item();
    let (mut measured_points, mut limit_points) = (Vec::new(), Vec::new());
    let mut finite_points = Vec::new();
    let mut agrees = true;
    println!("              total variance       error of the whole matrix, %");
    println!("rate batch  measured predicted    finite steps  continuous");
    for (lr, batch_size) in [(0.05, 2), (0.05, 16), (0.2, 4), (0.2, 32), (0.8, 32), (0.8, 64)] {
        let measured = measure(&weights.value(), (&x, &y), lr, batch_size)?;
        let error = |predicted: &Tensor| {
            (100.0 * (&measured - predicted).norm(2.0, ..) / predicted.norm(2.0, ..)).item()
        };
        let predicted = theory.stationary_covariance(lr, batch_size)?;
        let finite = error(&predicted)?;
        let limit = theory.continuous_covariance(lr, batch_size)?;
        let continuous = error(&limit)?;
        let (seen, expected) = (trace(&measured)?, trace(&predicted)?);
        println!("{lr:4} {batch_size:5} {seen:9.5} {expected:9.5} {finite:15.1} {continuous:11.1}");
        agrees &= finite < 10.0;
        measured_points.push((lr / batch_size as f32, seen));
        finite_points.push((lr / batch_size as f32, expected));
        limit_points.push((lr / batch_size as f32, trace(&limit)?));
    }
    limit_points.sort_by(|a, b| a.0.total_cmp(&b.0));
    Chart::new("SGD about a minimum", "learning rate / batch size", "total variance")
        .line("Ornstein-Uhlenbeck limit", limit_points)
        .scatter("finite steps", finite_points)
        .scatter("measured", measured_points)
        .log_x()
        .log_y()
        .save("sgd_diffusion.svg")?;
    if agrees { Ok(()) } else { Err("a covariance is not within 10% of its prediction".into()) }
}
