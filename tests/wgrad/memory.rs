//! Memory stays level, and running out of it is an error.

use wgrad::Error;
use wgrad::prelude::*;

use crate::common::*;

/// The second half of 5,000 steps may hold no more than the first did. Pending work comes and goes
/// in waves whose crests differ a little; one buffer or node left by each step would be far more.
#[track_caller]
fn assert_level(device: &Device, mut step: impl FnMut(usize)) {
    let mut most = [[0; 2]; 2];
    for number in 0..5000 {
        step(number);
        let (stats, most) = (device.stats(), &mut most[number / 2500]);
        *most = [most[0].max(stats.live_bytes + stats.cached_bytes), most[1].max(stats.handles)];
    }
    assert!(
        most[1][0] <= most[0][0] + 4096 && most[1][1] <= most[0][1] + 100,
        "bytes and nodes grew on {device}: {most:?}"
    );
}

fn small_problem(device: &Device) -> (Linear, Tensor, Tensor) {
    (
        Linear::new(4, 3, device),
        Tensor::from_slice(&[0.5f32, -1.0, 2.0, 0.0, 1.0, 1.0, 3.0, -2.0], [2, 4], device),
        labels(&[0, 2], device),
    )
}

#[test]
fn training_with_an_unread_sum_of_losses() {
    for device in backends() {
        let ((model, x, y), mut total) = (small_problem(&device), Tensor::zeros([], &device));
        let mut adam = Adam::new(&model, 1e-3);
        assert_level(&device, |_| {
            let loss = cross_entropy(&model.forward(&x), &y);
            adam.step(loss.backward()).unwrap();
            total += loss;
        });
        assert!(total.item().unwrap() > 0.0);
    }
}

#[test]
fn taped_forward_passes_that_are_dropped() {
    for device in backends() {
        let (model, x, _) = small_problem(&device);
        assert_level(&device, |step| {
            let output = model.forward(&x).tanh();
            if step % 2 == 0 {
                output.realize().unwrap();
            }
        });
    }
}

#[test]
fn an_unread_sum_of_detached_losses_with_no_step() {
    for device in backends() {
        let ((model, x, y), mut total) = (small_problem(&device), Tensor::zeros([], &device));
        assert_level(&device, |_| total += cross_entropy(&model.forward(&x), &y).detach());
        assert_close(&(total / 5000), &values(&cross_entropy(&model.forward(&x), &y)), 1e-3);
    }
}

#[test]
fn batch_norm_with_no_backward() {
    for device in backends() {
        let (norm, (_, x, _)) = (BatchNorm::new(4, &device), small_problem(&device));
        assert_level(&device, |_| drop(norm.forward(&x)));
        assert_close(&norm.running_mean.value(), &[0.75, 0.0, 2.5, -1.0], 1e-5);
    }
}

#[test]
fn a_new_batch_size_every_step() {
    for device in backends() {
        let weight = Param::new(&Tensor::ones([64], &device));
        // Every size is new, and each half has equally large ones.
        let batch = |step: usize| 5 + step % 2500 * 2 + usize::from(step < 2500);
        let mut held = Vec::new();
        for step in 0..5000 {
            (Tensor::rand([batch(step), 1], &device) * weight.value()).realize().unwrap();
            held.push((
                device.stats().live_bytes + device.stats().cached_bytes,
                device.stats().handles,
            ));
        }
        assert!(
            held.iter().all(|&(bytes, handles)| bytes <= 16 << 20 && handles == held[0].1),
            "on {device}: {:?}",
            held[4999]
        );
    }
}

#[test]
fn a_full_budget_is_an_error_and_loses_nothing() {
    for device in backends() {
        let kept = vector(&[1.0; 1000], &device);
        device.set_memory_budget(Some(100_000));
        let big = kept.unsqueeze(1) + &kept;
        assert!(matches!(
            big.realize(),
            Err(Error::OutOfMemory { requested: 4_000_000.., in_use: 4000..8000, .. })
        ));
        assert_mentions(
            vector(&[1.0; 30_000], &device).sum(..).item().unwrap_err(),
            &["out of memory", "100000"],
        );
        assert_eq!(kept.sum(..).item().unwrap(), 1000.0);
        device.set_memory_budget(None);
        assert_eq!(big.mean(..).item().unwrap(), 2.0);
    }
}

#[test]
fn a_step_that_cannot_run_leaves_the_model_as_it_was() {
    for device in backends() {
        let [failing, unbroken] = [true, false].map(|fails| {
            device.seed(0);
            let model = Sequential::new()
                .append(Linear::new(4, 64, &device))
                .append(BatchNorm::new(64, &device));
            let mut adam = Adam::new(&model, 0.1);
            let mut step = |x: &Tensor| adam.step(model.forward(x).sin().sum(..).backward());
            for _ in 0..2 {
                if fails {
                    device.set_memory_budget(Some(100_000));
                    let never_uploaded = Tensor::from_slice(&[1f32; 40_000], [10_000, 4], &device);
                    assert!(matches!(
                        step(&Tensor::ones([5000, 4], &device)),
                        Err(Error::OutOfMemory { .. })
                    ));
                    device.set_memory_budget(None);
                    assert!(step(&never_uploaded).is_err());
                }
                step(&Tensor::arange(12, &device).reshape([3, 4]).sin()).unwrap();
            }
            (weight_bits(&model), bits(&model.named_buffers()[0].1.value()))
        });
        assert!(failing == unbroken, "on {device}");
    }
}

#[test]
fn a_write_that_cannot_be_computed_is_reported_and_called_off() {
    for device in backends() {
        let buffer = Buffer::new(&Tensor::zeros([], &device));
        buffer.set(&Tensor::ones([1 << 40], &device).sum(..));
        assert!(matches!(Tensor::ones([], &device).item(), Err(Error::TooLarge { .. })));
        assert_eq!(buffer.value().item().unwrap(), 0.0);
    }
}

#[test]
fn unread_norms_do_not_keep_every_version_of_a_weight() {
    for device in backends() {
        let (weight, mut norms) = (Param::new(&Tensor::zeros([1 << 20], &device)), Vec::new());
        let mut sgd = SGD::new(&weight, 1.0);
        for _ in 0..300 {
            norms.push(weight.value().norm(2.0, ..).detach());
            sgd.step(weight.value().sum(..).backward()).unwrap();
            assert!(device.stats().live_bytes < 600 << 20, "on {device}");
        }
        assert_eq!(
            [0, 1, 299].map(|step| norms[step].item().unwrap().round() / 1024.0).map(f32::round),
            [0.0, 1.0, 299.0]
        );
    }
}

#[test]
fn a_tensor_past_the_largest_binding_is_an_error_with_both_sizes() {
    let minimal = gpu_with(wgrad_wgpu::Options { minimal: true, ..Default::default() });
    if let Some(device) = &minimal {
        let too_large = Tensor::rand([40_000_000], device);
        assert_mentions(too_large.realize().unwrap_err(), &["160000000", "134217728", &here(1)]);
        assert_mentions(
            Tensor::from_slice(&vec![0u8; 140_000_000], [140_000_000], device)
                .sum(..)
                .item()
                .unwrap_err(),
            &["140000000", "134217728"],
        );
        assert_eq!(
            Tensor::ones([40_000_000], device).mean(..).item().unwrap(),
            1.0,
            "what is never stored may be larger"
        );
    }
    for device in backends().into_iter().chain(minimal) {
        assert!(matches!(
            Tensor::zeros([1 << 40, 1 << 40], &device).sum(..).item(),
            Err(Error::TooLarge { .. })
        ));
        assert_eq!(Tensor::ones([3], &device).sum(..).item().unwrap(), 3.0);
    }
}
