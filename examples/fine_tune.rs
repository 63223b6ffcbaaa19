//! Teaches a pretrained ResNet-18 new classes, with its backbone frozen.
//!
//! `cargo run --release --example fine_tune -- WEIGHTS FOLDER [SIZE]`
//!
//! WEIGHTS is `model.safetensors` of `timm/resnet18.a1_in1k` on Hugging Face. FOLDER has a
//! subfolder of images for each class, which are scaled to squares of SIZE (by default 224).

use std::process::ExitCode;

use wgrad::datasets::{DataLoader, Dataset, ImageFolder};
use wgrad::prelude::*;

const EPOCHS: usize = 5;
const BATCH_SIZE: usize = 64;

/// Takes pixels from 0 to 255 to the scale that the weights were trained on.
fn as_imagenet(pixels: &Tensor) -> Tensor {
    let per_channel = |values: [f32; 3]| Tensor::from_slice(&values, [3, 1, 1], pixels.device());
    (pixels / 255 - per_channel([0.485, 0.456, 0.406])) / per_channel([0.229, 0.224, 0.225])
}

fn accuracy(model: &ResNet, data: &DataLoader) -> wgrad::Result<f32> {
    let (mut right, mut count) = (0.0, 0);
    for batch in data.batches(BATCH_SIZE) {
        let (x, y) = batch?;
        let guesses = no_grad(|| model.forward(&as_imagenet(&x)).argmax(1));
        right += guesses.eq(&y).sum(..).item()?;
        count += y.numel();
    }
    Ok(right / count as f32)
}

fn fine_tune(weights: &str, folder: &str, size: usize) -> wgrad::Result<()> {
    let device = wgrad::device("auto")?;
    device.seed(0);
    let images = ImageFolder::open(folder)?.channels(3).size(size, size);
    let (classes, held_out) = (images.classes().len(), images.len().div_ceil(5));
    let (train, valid) = images.random_split(held_out, &device)?;
    let (train, valid) = (DataLoader::new(train, &device), DataLoader::new(valid, &device));

    let mut model = ResNet::resnet18(1000, &device);
    load_weights(&model, weights)?;
    model.set_frozen(true);
    // Freezing stops the gradients. This stops batch norm's running statistics too.
    model.eval();
    model.fc = Linear::new(512, classes, &device);

    let mut adam = Adam::new(&model, 3e-3);
    for epoch in 1..=EPOCHS {
        for batch in train.shuffled_batches(BATCH_SIZE) {
            let (x, y) = batch?;
            let loss = cross_entropy(&model.forward(&as_imagenet(&x)), &y);
            adam.step(loss.backward())?;
        }
        println!("epoch {epoch}: accuracy {:.3} on {held_out} images", accuracy(&model, &valid)?);
    }
    Ok(())
}

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let size = args.get(2).map_or(Ok(224), |size| size.parse());
    let (2..=3, Ok(size @ 1..)) = (args.len(), size) else {
        eprintln!("usage: fine_tune WEIGHTS FOLDER [SIZE]");
        return ExitCode::FAILURE;
    };
    if let Err(error) = fine_tune(&args[0], &args[1], size) {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
