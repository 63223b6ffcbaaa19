//! Trains a small convolutional network on the embedded digits.
//!
//! `cargo run --release --example digits`; `WGRAD_DEVICE=gpu` picks the device.

use wgrad::prelude::*;

#[derive(Module)]
struct Net {
    conv: Conv2d,
    dropout: Dropout,
    head: Linear,
}

impl Layer for Net {
    fn forward(&self, x: &Tensor) -> Tensor {
        let h = self.conv.forward(x).relu().max_pool2d(2).flatten(1);
        self.head.forward(&self.dropout.forward(&h))
    }
}

fn main() -> wgrad::Result<()> {
    let device = wgrad::device("auto")?;
    device.seed(0);
    let (train, test) = datasets::digits(&device)?;
    let net = Net {
        conv: Conv2d::new(1, 16, 3, &device).padding(1),
        dropout: Dropout::new(0.25),
        head: Linear::new(16 * 4 * 4, 10, &device),
    };
    let mut adam = Adam::new(&net, 1e-3);
    for _ in 0..20 {
        for (x, y) in train.shuffled_batches(64) {
            let loss = cross_entropy(&net.forward(&x), &y);
            adam.step(loss.backward())?;
        }
    }
    println!("accuracy {:.3}", evaluate(&net, &test)?.accuracy);
    Ok(())
}
