//! Learns both branches of a two-valued function, where least squares finds only their average.
//!
//! `cargo run --release --example mixture_density`

use wgrad::prelude::*;
use wgrad::train::Chart;

const NOISE: f32 = 0.05;

/// The two solutions of `x = y²`, for `[cases, 1]` inputs, as `[cases, 2]`.
fn branches(x: &Tensor) -> Tensor {
    Tensor::cat(&[-x.sqrt(), x.sqrt()], 1)
}

/// A small network, trained on points that lie near either branch with equal chances.
fn fit(
    outputs: usize,
    loss: impl Fn(&Tensor, &Tensor) -> Tensor,
    device: &Device,
) -> wgrad::Result<Sequential> {
    let net = Sequential::new()
        .append(Linear::new(1, 16, device))
        .append(Tanh)
        .append(Linear::new(16, outputs, device));
    let (steps, shape) = (3000, [256, 1]);
    let mut adam = Adam::new(&net, 0.02);
    let mut scheduler = Scheduler::new(CosineAnnealingLR::new(steps), &mut adam);
    for _ in 0..steps {
        let x = Tensor::uniform(shape, 0.1, 2.0, device);
        let y = branches(&x).gather(1, &Tensor::randint(shape, 0, 2, device))
            + Tensor::randn(shape, device) * NOISE;
        let error = loss(&net.forward(&x), &y);
        adam.step(error.backward())?;
        scheduler.step(&mut adam);
    }
    Ok(net)
}

fn points(x: &Tensor, y: &Tensor) -> wgrad::Result<Vec<(f32, f32)>> {
    Ok(x.to_vec()?.into_iter().zip(y.to_vec()?).collect())
}

fn main() -> wgrad::Result<()> {
    let device = wgrad::device("auto")?;
    let x = Tensor::linspace(0.1, 2.0, 500, &device).unsqueeze(1);
    // For the lower and the upper branch, the share of `y` within three deviations of it.
    let shares = |y: &Tensor| (y - branches(&x)).abs().lt(3.0 * NOISE).float().mean(0).to_vec();

    println!("seed  model          near lower  near upper  worst component mean");
    let mut holds = true;
    for seed in 0..3 {
        device.seed(seed);
        let average = fit(1, mse_loss, &device)?.forward(&x);
        let net = fit(2 * 3, |outputs, y| MixtureDensity::normal(outputs, 2).loss(y), &device)?;
        let mixture = MixtureDensity::normal(&net.forward(&x), 2);
        let samples = mixture.sample(&device);
        let (means, _) = mixture.means().squeeze(2).sort(1);
        let worst = (&means - branches(&x)).abs().amax(..).item()?;

        let (squares, mixed): (Vec<f32>, Vec<f32>) = (shares(&average)?, shares(&samples)?);
        println!("{seed:4}  least squares  {:10.2}  {:10.2}", squares[0], squares[1]);
        println!(
            "{seed:4}  mixture        {:10.2}  {:10.2}  off by {worst:.3}",
            mixed[0], mixed[1]
        );
        holds &= squares.iter().all(|&share| share < 0.05)
            && mixed.iter().all(|&share| share > 0.4)
            && worst < NOISE;
        if seed == 0 {
            Chart::new("Both solutions of x = y²", "x", "y")
                .scatter("samples of the mixture", points(&x, &samples)?)
                .line("lower component", points(&x, &means.select(1, 0))?)
                .line("upper component", points(&x, &means.select(1, 1))?)
                .line("least squares", points(&x, &average)?)
                .save("mixture_density.svg")?;
        }
    }
    if !holds {
        eprintln!("the mixture must find both branches, and least squares neither");
        std::process::exit(1);
    }
    Ok(())
}
