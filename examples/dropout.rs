//! Dropout on MNIST, after Srivastava et al. (2014): errors, sparsity, and the size of the data.
//!
//! `cargo run --release --example dropout DIR [EPOCHS]`, with MNIST's four IDX files in DIR.

use wgrad::prelude::*;
use wgrad::train::Chart;

const WIDTH: usize = 800;
const BATCH: usize = 128;
const RATE: f32 = 0.05;
const SIZES: [usize; 5] = [100, 500, 1000, 5000, 10_000];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    Plain,
    Bernoulli,
    BernoulliMaxNorm,
    Gaussian,
}

/// Each with the paper's error in percent, for wider nets and a million updates.
const METHODS: [(Method, f32); 4] = [
    (Method::Plain, 1.60),
    (Method::Bernoulli, 1.25),
    (Method::BernoulliMaxNorm, 1.06),
    (Method::Gaussian, 0.95),
];

fn network(method: Method, device: &Device) -> Sequential {
    let noisy = |net: Sequential, p| match method {
        Method::Plain => net,
        Method::Bernoulli | Method::BernoulliMaxNorm => net.append(Dropout::new(p)),
        Method::Gaussian => net.append(GaussianDropout::new(p)),
    };
    let mut body = noisy(Sequential::new(), 0.2);
    for inputs in [784, WIDTH] {
        body = noisy(body.append(Linear::new(inputs, WIDTH, device)).append(ReLU), 0.5);
    }
    Sequential::new().append(body).append(Linear::new(WIDTH, 10, device))
}

fn train(method: Method, data: &TensorDataset, steps: usize) -> wgrad::Result<Sequential> {
    data.device().seed(0);
    let net = network(method, data.device());
    let mut sgd = SGD::new(&net, RATE).momentum(0.95);
    if method == Method::BernoulliMaxNorm {
        sgd = sgd.max_norm(&net, 2.0);
    }
    let decay = LinearLR::new(steps).start_factor(1.0).end_factor(0.0);
    let mut scheduler = Scheduler::new(decay, &mut sgd);
    let epochs =
        std::iter::repeat_with(|| data.shuffled_batches(BATCH.min(data.len())).drop_last());
    for (x, y) in epochs.flatten().take(steps) {
        sgd.step(cross_entropy(&net.forward(&x), &y).backward())?;
        scheduler.step(&mut sgd);
    }
    net.eval();
    Ok(net)
}

/// Joins sets into rows of pixels from 0 to 1, and their labels.
fn pixels(sets: &[&TensorDataset]) -> (Tensor, Tensor) {
    let (x, y): (Vec<_>, Vec<_>) = sets.iter().flat_map(|set| set.batches(set.len())).unzip();
    let x = Tensor::cat(&x, 0).flatten(1);
    ((&x - x.amin(..)) / (x.amax(..) - x.amin(..)), Tensor::cat(&y, 0))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let usage = "usage: dropout DIR [EPOCHS], with MNIST in DIR and at least one epoch";
    let folder = std::env::args().nth(1).ok_or(usage)?;
    let epochs = std::env::args().nth(2).map_or(Ok(32), |text| text.parse::<usize>());
    let epochs = epochs.ok().filter(|&epochs| epochs > 0).ok_or(usage)?;
    let device = wgrad::device("auto")?;
    device.seed(0);
    let mnist = datasets::load(folder, Default::default(), &device)?;
    let (x, y) = pixels(&[&mnist.train, &mnist.validation]);
    let (test_x, test_y) = pixels(&[&mnist.test]);
    if x.size(1) != 784 || x.size(0) < SIZES[4] {
        return Err(usage.into());
    }
    let (all, test) = (TensorDataset::new(&x, &y), TensorDataset::new(&test_x, &test_y));
    let error = |net: &Sequential| evaluate(net, &test).map(|score| 100.0 * (1.0 - score.accuracy));
    let steps = epochs * (all.len() / BATCH);

    println!("method            error %  paper  last hidden layer: mean  active %");
    let (mut errors, mut means) = (Vec::new(), Vec::new());
    for (method, paper) in METHODS {
        let net = train(method, &all, steps)?;
        let hidden = no_grad(|| net.layers()[0].forward(&test_x));
        let mean = hidden.mean(..).item()?;
        let active = 100.0 * hidden.gt(0.0).float().mean(..).item()?;
        let (name, error) = (format!("{method:?}"), error(&net)?);
        println!("{name:17} {error:7.2} {paper:6.2} {mean:24.3} {active:9.1}");
        errors.push(error);
        means.push(mean);
    }

    println!("\ncases  plain %  dropout with max-norm %");
    let (mut plain, mut dropout) = (Vec::new(), Vec::new());
    let mut helps_on_few_cases = true;
    for size in SIZES {
        let some = all.subset(&Tensor::arange(size, &device));
        let without = error(&train(Method::Plain, &some, steps / 10)?)?;
        let with = error(&train(Method::BernoulliMaxNorm, &some, steps / 10)?)?;
        println!("{size:5} {without:8.2} {with:24.2}");
        // The paper finds no gain on the two smallest sets.
        helps_on_few_cases &= size < 1000 || with < without;
        plain.push((size as f32, without));
        dropout.push((size as f32, with));
    }
    plain.push((all.len() as f32, errors[0]));
    dropout.push((all.len() as f32, errors[2]));
    let chart = Chart::new("Dropout on MNIST", "training cases", "test error, %").log_x().log_y();
    chart.line("plain", plain).line("dropout with max-norm", dropout).save("dropout.svg")?;

    if !means[1..].iter().all(|&mean| mean < means[0]) {
        return Err("dropout did not lower the mean activation".into());
    }
    if !helps_on_few_cases {
        return Err("dropout did not help on 1,000 to 10,000 cases: try more epochs".into());
    }
    Ok(())
}
