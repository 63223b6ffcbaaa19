//! The ready-made loop, checkpoints and logs.

mod checkpoints;
mod files;
mod ignored_labels;
mod logs;
#[cfg(unix)]
mod signals;
mod trainer;

use wgrad::prelude::*;

/// A model with every kind of state: weights in two layouts, running statistics and random masks.
fn model(device: &Device) -> Sequential {
    Sequential::new()
        .append(Conv2d::new(2, 3, 3, device))
        .append(BatchNorm::new(3, device))
        .append(ReLU)
        .append(Flatten)
        .append(Dropout::new(0.25))
        .append(Linear::new(12, 2, device))
}

/// 22 images, whose class is the sign of their mean.
fn images(device: &Device) -> TensorDataset {
    let x = Tensor::uniform([22, 2, 4, 4], -1.0, 1.0, device);
    TensorDataset::new(&x, &x.mean([1, 2, 3]).gt(0).cast(DType::I32))
}

fn state_bits(module: &impl Module) -> Vec<Vec<u32>> {
    let state = module.state_dict();
    state.iter().map(|(name, _)| crate::common::bits(state.tensor(name).unwrap())).collect()
}
