//! A restricted Boltzmann machine on the embedded digits, with and without dropout.
//!
//! `cargo run --release --example rbm`

use image::{GrayImage, Luma};
use wgrad::prelude::*;
use wgrad::train::Chart;

/// The side of a digit, and of the grid of filters.
const SIDE: usize = 8;
const HIDDEN: usize = SIDE * SIDE;
const EPOCHS: usize = 100;
const ZOOM: u32 = 5;

/// The digits as rows of pixels from 0 to 1.
fn pixels(digits: &TensorDataset) -> Tensor {
    let (x, _) = digits.batches(digits.len()).next().expect("there are digits");
    ((&x - x.amin(..)) / (x.amax(..) - x.amin(..))).flatten(1)
}

/// The mean squared error of a pixel, after one pass up and down.
fn reconstruction_error(rbm: &RBM, x: &Tensor) -> wgrad::Result<f32> {
    let _modes = rbm.evaluating();
    mse_loss(&rbm.visible_probabilities(&rbm.forward(x)), x).item()
}

/// Each hidden unit's weights as a tile, with grey for zero and a white border.
fn filters(rbm: &RBM) -> Tensor {
    let weight = rbm.weight.value();
    let shades = &weight / weight.abs().amax(keepdim(1)) * 127.5 + 127.5;
    let tiles = shades.reshape([SIDE; 4]).pad(&[[1, 0], [1, 0]], 255.0);
    let grid = tiles.permute([0, 2, 1, 3]).reshape([SIDE * (SIDE + 1); 2]);
    grid.pad(&[[0, 1], [2, 3]], 255.0)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = wgrad::device("auto")?;
    let (train, test) = datasets::digits(&device)?;
    let (train, test) = (pixels(&train), pixels(&test));
    let data = TensorDataset::new(&train, &train);
    let baseline = (&test - train.mean(0)).square().mean(..).item()?;

    let mut chart = Chart::new("RBM on the digits", "epoch", "held-out reconstruction error");
    let mut pictures = Vec::new();
    let mut learned = true;
    println!("dropout  error at first  at last  mean activity  dead units");
    for p in [0.0, 0.5] {
        device.seed(0);
        let rbm = RBM::new(SIDE * SIDE, HIDDEN, &device).dropout(p);
        let mut sgd = SGD::new(&rbm, 0.05).momentum(0.9).weight_decay(1e-4);
        let decay = LinearLR::new(EPOCHS).start_factor(1.0).end_factor(0.0);
        let mut scheduler = Scheduler::new(decay, &mut sgd);
        let mut curve = vec![(0.0, reconstruction_error(&rbm, &test)?)];
        for epoch in 1..=EPOCHS {
            for (x, _) in data.shuffled_batches(32) {
                sgd.step(rbm.contrastive_divergence(&x, 1).backward())?;
            }
            scheduler.step(&mut sgd);
            curve.push((epoch as f32, reconstruction_error(&rbm, &test)?));
        }
        let (first, last) = (curve[0].1, curve[EPOCHS].1);
        let activity = rbm.hidden_probabilities(&test);
        let mean = activity.mean(..).item()?;
        // A dead unit answers all digits alike.
        let dead = activity.std(0).lt(0.05).sum(..).item()?;
        println!("{p:7} {first:15.4} {last:8.4} {mean:14.3} {dead:11}");
        learned &= last < baseline / 2.0;
        chart = chart.line(&format!("dropout {p}"), curve);
        pictures.push(filters(&rbm));
    }
    println!("the mean digit has an error of {baseline:.4}");

    chart.log_y().save("rbm.svg")?;
    let picture = Tensor::cat(&pictures, 1);
    let (height, width) = (picture.size(0) as u32, picture.size(1) as u32);
    let shades = picture.to_vec::<f32>()?;
    let shade = |x, y| Luma([shades[(y / ZOOM * width + x / ZOOM) as usize] as u8]);
    GrayImage::from_fn(width * ZOOM, height * ZOOM, shade).save("rbm.png")?;
    if learned { Ok(()) } else { Err("the error is not below half of the mean digit's".into()) }
}
