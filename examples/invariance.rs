//! Four ways to classify digits, tested on shifted and rotated ones.
//!
//! All train on the upright digits. Augmentation and tangent propagation each beat the plain network.

use std::process::ExitCode;

use wgrad::datasets::Augmentation;
use wgrad::prelude::*;
use wgrad::train::Chart;

const EPOCHS: usize = 60;
/// The distortion at strength 1, which training is told about: pixels, and degrees.
const SHIFT: f32 = 1.0;
const ROTATION: f32 = 15.0;
const STRENGTHS: [f32; 5] = [0.0, 0.5, 1.0, 1.5, 2.0];
const TANGENT_WEIGHT: f32 = 0.01;

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Plain,
    Augmented,
    Tangent,
    Convolutional,
}

fn distortion(strength: f32) -> Augmentation {
    Augmentation::new().shift(SHIFT * strength).rotation(ROTATION * strength)
}

fn network(method: Method, device: &Device) -> Sequential {
    let features = match method {
        Method::Convolutional => Sequential::new()
            .append(Conv2d::new(1, 16, 3, device).padding(1))
            .append(ReLU)
            .append(Conv2d::new(16, 64, 3, device).padding(1))
            .append(MaxPool2d::new(8))
            .append(Flatten),
        _ => Sequential::new().append(Flatten).append(Linear::new(64, 64, device)),
    };
    features.append(ReLU).append(Linear::new(64, 10, device))
}

fn loss(method: Method, net: &Sequential, x: &Tensor, y: &Tensor) -> Tensor {
    match method {
        Method::Augmented => cross_entropy(&net.forward(&distortion(1.0).apply(x)), y),
        Method::Tangent => {
            let ImageTangents { right, down, rotation, .. } = ImageTangents::new(x);
            let tangents = [right * SHIFT, down * SHIFT, rotation * ROTATION];
            let x = x.requires_grad();
            let logits = net.forward(&x);
            let penalty = tangent_penalty(&logits, &x, &tangents.each_ref());
            cross_entropy(&logits, y) + penalty * (TANGENT_WEIGHT / x.size(0) as f32)
        }
        Method::Plain | Method::Convolutional => cross_entropy(&net.forward(x), y),
    }
}

fn main() -> wgrad::Result<ExitCode> {
    let seed = std::env::args().nth(1).map_or(0, |text| text.parse().expect("a seed is a number"));
    let device = wgrad::device("auto")?;
    device.seed(seed);
    let (train, test) = datasets::digits(&device)?;
    // Five distorted copies of each test digit, the same for every method.
    let (x, y) = test.batches(test.len()).next().expect("there are test digits");
    let (x, y) = (Tensor::cat(&[&x; 5], 0), Tensor::cat(&[&y; 5], 0));
    let tests = STRENGTHS.map(|strength| TensorDataset::new(&distortion(strength).apply(&x), &y));

    println!("Test accuracy in %, by the largest shift (pixels) and rotation (degrees)");
    let headings = STRENGTHS.map(|s| format!("{:>11}", format!("{}, {}", s * SHIFT, s * ROTATION)));
    println!("{:20}{}", "", headings.concat());
    let x_label = format!("largest shift in pixels, with {ROTATION}° of rotation for each");
    let mut chart = Chart::new("Shifted and rotated digits", &x_label, "test accuracy in %");
    let mut at_full_strength = Vec::new();
    for (name, method) in [
        ("plain", Method::Plain),
        ("augmented", Method::Augmented),
        ("tangent propagation", Method::Tangent),
        ("convolutional", Method::Convolutional),
    ] {
        device.seed(seed + 1000);
        let net = network(method, &device);
        let mut adam = Adam::new(&net, 0.0);
        for epoch in 0..EPOCHS {
            adam.set_lr(0.01 * (1.0 - epoch as f32 / EPOCHS as f32));
            for (x, y) in train.shuffled_batches(64) {
                adam.step(loss(method, &net, &x, &y).backward())?;
            }
        }
        let scores = tests.iter().map(|test| Ok(100.0 * evaluate(&net, test)?.accuracy));
        let scores = scores.collect::<wgrad::Result<Vec<f32>>>()?;
        let cells: String = scores.iter().map(|score| format!("{score:11.1}")).collect();
        println!("{name:20}{cells}");
        at_full_strength.push(scores[2]);
        chart = chart.line(name, STRENGTHS.into_iter().zip(scores));
    }
    chart.save("invariance.svg")?;

    if at_full_strength[1..3].iter().all(|&score| score > at_full_strength[0]) {
        return Ok(ExitCode::SUCCESS);
    }
    eprintln!("augmentation and tangent propagation do not both beat the plain network");
    Ok(ExitCode::FAILURE)
}
