//! Large models and changing batches: runs and memory.

use wgrad::prelude::*;

use crate::common::*;

fn stack(depth: usize, width: usize, device: &Device) -> Sequential {
    let block = |_| Residual::new(Linear::new(width, width, device));
    (0..depth).map(block).fold(Sequential::new(), Sequential::append)
}

fn held_bytes(device: &Device) -> usize {
    device.stats().live_bytes + device.stats().cached_bytes
}

/// The runs that a clipped step of AdamW takes.
fn step(model: &Sequential, adamw: &mut AdamW, x: &Tensor, reads_loss: bool) -> u64 {
    let before = x.device().stats().runs;
    let loss = model.forward(x).square().mean(..);
    if reads_loss {
        loss.item().unwrap();
    }
    adamw.step(loss.backward().clip_norm(&model.parameters(), 1.0)).unwrap();
    x.device().stats().runs - before
}

#[test]
fn a_step_of_very_many_layers_is_one_run() {
    let device = cpu();
    let model = stack(1200, 32, &device);
    let mut adamw = AdamW::new(&model, 1e-3);
    let x = Tensor::from_slice(&[1e-30f32; 64], [2, 32], &device);
    let runs = [false, false, true].map(|reads_loss| step(&model, &mut adamw, &x, reads_loss));
    assert_eq!(runs, [1, 1, 2]);
}

#[test]
fn a_first_step_of_many_bytes_is_one_run_in_the_memory_that_it_must_have() {
    let device = cpu();
    let model = stack(64, 1024, &device);
    let weights = held_bytes(&device);
    let x = Tensor::from_slice(&[1f32; 2048], [2, 1024], &device);
    assert_eq!(step(&model, &mut AdamW::new(&model, 1e-3), &x, false), 1);
    assert!(held_bytes(&device) < weights * 41 / 10, "{:?} for {weights}", device.stats());
}

#[test]
fn a_step_through_a_long_sequence_is_one_run() {
    for device in backends() {
        let weight = Param::new(&vector(&[0.5; 4], &device));
        let before = device.stats().runs;
        let state = (0..5000).fold(weight.value(), |state, _| (state * weight.value()).tanh());
        SGD::new(&weight, 0.1).step(state.sum(..).backward()).unwrap();
        assert_eq!(device.stats().runs - before, 1, "on {device}");
    }
}

#[test]
fn a_short_batch_and_an_evaluation_fit_in_the_memory_of_a_full_batch() {
    let device = cpu();
    let model = ResNet9::new(10, &device).width(8);
    let mut sgd = SGD::new(&model, 0.01).momentum(0.9);
    let mut most = [0; 2];
    for (batch, trains) in
        [(128, true), (128, true), (80, true), (256, false), (9, false), (128, true)]
    {
        let x = Tensor::from_slice(&vec![0.5f32; batch * 3072], [batch, 3, 32, 32], &device);
        if trains {
            sgd.step(model.forward(&x).square().mean(..).backward()).unwrap();
        } else {
            let _modes = model.evaluating();
            no_grad(|| model.forward(&x)).realize().unwrap();
        }
        most = [most[0].max(device.stats().peak_bytes), most[1].max(held_bytes(&device))];
    }
    assert!(most[0] > 32 << 20 && most[1] <= most[0] * 5 / 4, "{most:?}");
}

#[test]
fn plans_that_take_turns_keep_their_buffers() {
    let device = cpu();
    let long = Tensor::from_slice(&vec![1f32; 8 << 20], [8 << 20], &device);
    let parts = long.split(1 << 20, 0);
    let turn = || {
        long.exp().realize().unwrap();
        let results: Vec<_> = parts.iter().map(Tensor::exp).collect();
        wgrad::realize(&Vec::from_iter(&results)).unwrap();
        device.stats().buffers_created
    };
    let created = [(); 5].map(|()| turn());
    assert_eq!(created[2], created[4]);
}
