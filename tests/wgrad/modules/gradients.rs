//! Arithmetic on `Gradients`, and accumulation.

use wgrad::prelude::*;

use crate::common::*;

#[test]
fn gradients_add_scale_and_clip() {
    for device in backends() {
        let [a, b] = [(); 2].map(|()| Param::new(&vector(&[1.0], &device)));
        let sum = (a.value() * 2).backward() + (a.value() * 4 - b.value() * 8).backward();
        let (halved, all) = (sum.scale(0.5), [a.clone(), b.clone()]);
        let both = |x: Gradients| Tensor::cat(&[x.get(&a).unwrap(), x.get(&b).unwrap()], 0);
        assert_close(&halved.norm(&all), &[5.0], 1e-6);
        assert_close(&both(halved.clone().clip_norm(&all, 1.0)), &[0.6, -0.8], 1e-6);
        assert_close(&both(halved.clone().clip_norm(&all, 6.0)), &[3.0, -4.0], 0.0);
        assert_close(&both(halved.clip_value(3.5)), &[3.0, -3.5], 0.0);
    }
    assert_mentions(panic_of(|| Gradients::default().clip_norm(&[], f32::NAN)), &["NaN", &here(0)]);
}

#[test]
fn accumulation_gives_the_whole_batchs_gradient_in_the_memory_of_a_micro_batch() {
    for device in backends() {
        let model = Sequential::new()
            .append(Linear::new(4, 64, &device))
            .append(Tanh)
            .append(Linear::new(64, 1, &device));
        let pixels: Vec<_> = (0..1024).map(|i| (i as f32).sin()).collect();
        let loss =
            || model.forward(&Tensor::from_slice(&pixels, [256, 4], &device)).square().mean(..);
        let accumulated = |count: usize| {
            let (mut total, mut most) = (Gradients::default(), [0; 2]);
            for _ in 0..count {
                total.accumulate(loss().backward()).unwrap();
                let stats = device.stats();
                most = [most[0].max(stats.live_bytes), most[1].max(stats.peak_bytes)];
            }
            let mean = total.scale(1.0 / count as f32);
            let mean = mean.iter().map(values).collect::<Vec<_>>();
            (mean, [most[0], most[1].max(device.stats().peak_bytes)])
        };
        let ((_, few), (mean, many)) = (accumulated(2), accumulated(16));
        assert_eq!(many, few, "on {device}");
        // No activation is left: the smallest has 256 by 64 values.
        assert!(many[0] < 256 * 64 * 4, "{many:?} on {device}");
        for (whole, mean) in loss().backward().iter().zip(mean) {
            assert_close(whole, &mean, 1e-5);
        }
    }
}

#[test]
fn an_overflow_in_any_micro_batch_skips_the_step() {
    for device in backends() {
        let weight = Param::new(&vector(&[1.0], &device));
        let (mut sgd, scaler) = (SGD::new(&weight, 1.0), GradScaler::new(&device));
        for (slopes, expected) in [([1e36, 1.0], 1.0), ([1.0, 1e36], 1.0), ([1.0, 2.0], -0.5)] {
            let mut total = Gradients::default();
            for slope in slopes {
                total.accumulate(scaler.backward(&(weight.value() * slope).sum(..))).unwrap();
            }
            // Clipping makes the overflow finite, so only the flag can stop the step.
            sgd.step(total.scale(0.5).clip_value(9.0).clip_norm(&weight.parameters(), 9.0))
                .unwrap();
            assert_eq!(values(&weight.value()), [expected], "on {device}");
        }
    }
}

#[test]
fn clipping_counts_and_scales_only_the_given_parameters() {
    let device = cpu();
    let [own, other] = [&[3.0, 4.0][..], &[99.0]].map(|x| Param::new(&vector(x, &device)));
    let loss = (own.value().square().sum(..) + other.value().square().sum(..)) / 2;
    let gradients = loss.backward().clip_norm(&[own.clone(), own.clone()], 1.0);
    assert_close(gradients.get(&own).unwrap(), &[0.6, 0.8], 1e-6);
    assert_close(gradients.get(&other).unwrap(), &[99.0], 0.0);
}

#[test]
fn a_step_skips_what_it_is_told_to() {
    for device in backends() {
        let heads = (Linear::new(2, 1, &device), Linear::new(2, 1, &device));
        let mut adamw = AdamW::new(&heads, 0.1).missing_gradients(MissingGradient::Skip);
        let mut moves = |head: &Linear, skip: bool| {
            let before = [&heads.0, &heads.1].map(weight_bits);
            let gradients = head.forward(&Tensor::ones([2], &device)).backward();
            adamw.step(gradients.skip_if(&Tensor::scalar(skip, &device))).unwrap();
            [weight_bits(&heads.0) != before[0], weight_bits(&heads.1) != before[1]]
        };
        assert_eq!(moves(&heads.0, false), [true, false]);
        assert_eq!(moves(&heads.1, false), [false, true]);
        assert_eq!(moves(&heads.1, true), [false, false]);
    }
}
