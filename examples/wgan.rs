//! A Wasserstein GAN with a gradient penalty, which learns to draw the embedded digits.
//!
//! `cargo run --release --example wgan -- [STEPS]`

use std::time::Instant;

use wgrad::prelude::*;

const BATCH_SIZE: usize = 64;
const LATENT: usize = 32;
const CRITIC_STEPS: usize = 5;

/// How far the critic's slope is from 1, at random points between real and fake images.
fn gradient_penalty(critic: &Sequential, real: &Tensor, fake: &Tensor) -> Tensor {
    let share = Tensor::rand([BATCH_SIZE, 1, 1, 1], real.device());
    let between = real.lerp(fake, share).requires_grad();
    let slope = grad(&critic.forward(&between).sum(..), &[&between]).remove(0);
    (slope.norm(2.0, [1, 2, 3]) - 1).square().mean(..)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let steps: u32 = std::env::args().nth(1).map_or(Ok(2000), |steps| steps.parse())?;
    let device = wgrad::device("auto")?;
    let (digits, _) = datasets::digits(&device)?;
    let generator = Sequential::new()
        .append(ConvTranspose2d::new(LATENT, 64, 4, &device))
        .append(BatchNorm2d::new(64, &device))
        .append(ReLU)
        .append(ConvTranspose2d::new(64, 32, 4, &device).stride(2).padding(1))
        .append(ReLU)
        .append(Conv2d::new(32, 1, 3, &device).padding(1));
    let critic = Sequential::new()
        .append(Conv2d::new(1, 32, 3, &device).padding(1))
        .append(LeakyReLU::new(0.2))
        .append(Conv2d::new(32, 64, 4, &device).stride(2).padding(1))
        .append(LeakyReLU::new(0.2))
        .append(Flatten)
        .append(Linear::new(64 * 4 * 4, 1, &device));
    let mut generator_adam = Adam::new(&generator, 5e-4).betas(0.5, 0.9);
    let mut critic_adam = Adam::new(&critic, 5e-4).betas(0.5, 0.9);
    let draw = |count| generator.forward(&Tensor::randn([count, LATENT, 1, 1], &device));
    let mut batches =
        std::iter::repeat_with(|| digits.shuffled_batches(BATCH_SIZE).drop_last()).flatten();

    let start = Instant::now();
    for step in 1..=steps {
        let mut distance = Tensor::zeros([], &device);
        for (real, _) in batches.by_ref().take(CRITIC_STEPS) {
            let fake = no_grad(|| draw(BATCH_SIZE));
            distance = critic.forward(&real).mean(..) - critic.forward(&fake).mean(..);
            let loss = 10 * gradient_penalty(&critic, &real, &fake) - &distance;
            critic_adam.step(loss.backward())?;
        }
        let loss = -critic.forward(&draw(BATCH_SIZE)).mean(..);
        generator_adam.step(loss.backward())?;
        if step % 200 == 0 || step == steps {
            let (distance, time) = (distance.item()?, start.elapsed() / step);
            println!("step {step}: distance {distance:.3}, {time:.2?} a step");
        }
    }

    generator.eval();
    // Five images side by side, with the standardised pixels as five shades.
    let shades = (draw(5).permute([2, 0, 1, 3]) * 1.6 + 1.5).clamp(0.0, 4.0).cast(DType::I32);
    for row in shades.to_vec::<i32>()?.chunks(5 * 8) {
        println!(
            "{}",
            String::from_iter(
                row.iter().map(|&shade| ["  ", "░░", "▒▒", "▓▓", "██"][shade as usize])
            )
        );
    }
    Ok(())
}
