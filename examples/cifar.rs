//! A ResNet-9 with augmentation, a one-cycle schedule, decay on weights only, averaged weights and
//! gradient accumulation. Stop it at any time: run again, it goes on from its last epoch.
//!
//! `cargo run --release --example cifar -- DATA CHECKPOINT [EPOCHS]`
//!
//! DATA is CIFAR's binary folder, a folder of images by class, or anything else that `load` reads.

use std::path::Path;
use std::time::Instant;

use wgrad::datasets::{Augmentation, LoadOptions};
use wgrad::prelude::*;
use wgrad::train::{Progress, load_checkpoint, save_checkpoint};

const BATCH_SIZE: usize = 128;
const MICRO_BATCH: usize = 64;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [data, checkpoint, rest @ ..] = &arguments[..] else {
        return Err("usage: cifar DATA CHECKPOINT [EPOCHS]".into());
    };
    let epochs: usize = rest.first().map_or(Ok(24), |epochs| epochs.parse())?;

    let device = wgrad::device("auto")?;
    let data = datasets::load(data, LoadOptions::default(), &device)?;
    let augmentation = Augmentation::new().crop(4).flip(0.5);
    let mut net = ResNet9::new(data.preparation.outputs(), &device)
        .in_channels(data.train.input_shape()[0])
        .width(32);

    let lr = 0.05;
    let mut vectors = net.parameters();
    vectors.retain(|param| param.value().ndim() == 1);
    let mut sgd = SGD::new(&net, lr)
        .momentum(0.9)
        .nesterov(true)
        .weight_decay(5e-4)
        .group(&vectors, ParamGroup::new(lr).weight_decay(0.0));
    let steps = data.train.len() / BATCH_SIZE;
    let mut scheduler = Scheduler::new(OneCycleLR::new(epochs * steps), &mut sgd);
    let mut average = AveragedModel::new(&net, 0.9).use_buffers(true);
    let mut progress = Progress::new(&data.train, BATCH_SIZE);
    if Path::new(checkpoint).exists() {
        load_checkpoint(
            checkpoint,
            &device,
            &mut [
                ("net", &mut net),
                ("sgd", &mut sgd),
                ("scheduler", &mut scheduler),
                ("average", &mut average),
                ("progress", &mut progress),
            ],
        )?;
    }

    while progress.epochs() < epochs {
        let start = Instant::now();
        for batch in progress.batches(&data.train).drop_last() {
            let (x, y) = batch?;
            let mut gradients = Gradients::default();
            for (x, y) in x.split(MICRO_BATCH, 0).iter().zip(y.split(MICRO_BATCH, 0)) {
                let loss = cross_entropy(&net.forward(&augmentation.apply(x)), &y);
                gradients.accumulate(loss.backward())?;
            }
            sgd.step(gradients.scale(MICRO_BATCH as f32 / BATCH_SIZE as f32))?;
            scheduler.step(&mut sgd);
            average.update();
            progress.step();
        }
        progress.end_epoch();
        device.synchronize()?;
        let step_time = start.elapsed() / steps as u32;
        save_checkpoint(
            checkpoint,
            &device,
            &[
                ("net", &net),
                ("sgd", &sgd),
                ("scheduler", &scheduler),
                ("average", &average),
                ("progress", &progress),
            ],
        )?;
        let accuracy = evaluate(average.module(), &data.validation)?.accuracy;
        println!("epoch {}: accuracy {accuracy:.3}, {step_time:.2?} a step", progress.epochs());
    }
    println!("test accuracy {:.3}", evaluate(average.module(), &data.test)?.accuracy);
    Ok(())
}
