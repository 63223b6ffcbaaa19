//! Which writes to buffers a step undoes, and which stand.

use wgrad::prelude::*;

use super::{batch, contents, model};
use crate::common::*;

fn skip(model: &impl Module, output: &Tensor) {
    let gradients = output.sum(..).backward().skip_if(&Tensor::scalar(true, output.device()));
    SGD::new(model, 0.1).step(gradients).unwrap();
}

#[test]
fn writes_that_no_step_uses_stand() {
    type Prelude = fn(&Sequential, &Tensor);
    let preludes: [Prelude; 5] = [
        |model, x| drop(model.forward(x)),
        |model, x| drop(no_grad(|| model.forward(x))),
        |model, x| drop(model.forward(x).sum(..).backward()),
        |model, _| {
            for (_, buffer) in model.named_buffers() {
                buffer.set(&buffer.value().full_like(3));
            }
        },
        |model, x| {
            let other = model.deep_copy();
            other.forward(x);
            let mut model = model;
            model.load_state_dict(&other.state_dict()).unwrap();
        },
    ];
    for device in backends() {
        for (number, prelude) in preludes.into_iter().enumerate() {
            let (skipping, plain) = (model(&device), model(&device));
            let fresh = contents(&plain);
            prelude(&plain, &batch(0, &device));
            let expected = contents(&plain);
            assert_ne!(expected, fresh);
            skipping.parameters();
            prelude(&skipping, &batch(0, &device));
            skip(&skipping, &skipping.forward(&batch(1, &device)));
            for (actual, expected) in contents(&skipping).iter().zip(&expected) {
                let mut pairs = actual.1.iter().zip(&expected.1);
                assert!(pairs.all(|(a, b)| (a - b).abs() < 1e-6), "prelude {number}: {actual:?}");
            }
        }
    }
}

#[test]
fn a_step_undoes_its_own_models_pass_and_not_anothers() {
    for device in backends() {
        let models = [(); 2].map(|()| model(&device));
        let before = contents(&models[0]);
        models.parameters();
        let outputs = models.each_ref().map(|model| model.forward(&batch(0, &device)));
        skip(&models[0], &outputs[0]);
        SGD::new(&models[1], 0.1).step(outputs[1].sum(..).backward()).unwrap();
        assert_eq!(contents(&models[0]), before, "on {device}");
        for ((name, now), (_, before)) in contents(&models[1]).iter().zip(&before) {
            assert!(name.contains("weight") || name.contains("bias") || now != before, "{name}");
        }
    }
}

#[test]
fn frozen_repeated_and_checkpointed_layers_are_undone_too() {
    for device in backends() {
        let (trunk, norm) = (model(&device), BatchNorm1d::new(4, &device));
        trunk.set_frozen(true);
        let all = (&trunk, &norm);
        let before = contents(&all);
        let features = trunk.forward(&batch(0, &device));
        skip(&all, &wgrad::checkpoint(&features, |x| norm.forward(&norm.forward(x))));
        let is_updated = |(name, _): &&(String, _)| !name.ends_with("last");
        let after = contents(&all);
        assert!(after.iter().filter(is_updated).eq(before.iter().filter(is_updated)), "{after:?}");
    }
}

#[test]
fn what_is_loaded_between_a_pass_and_its_step_stands() {
    for device in backends() {
        let (mut norm, other) = (BatchNorm1d::new(3, &device), BatchNorm1d::new(3, &device));
        other.forward(&batch(1, &device));
        let output = norm.forward(&batch(0, &device));
        norm.load_state_dict(&other.state_dict()).unwrap();
        skip(&norm, &output);
        assert_eq!(contents(&norm), contents(&other), "on {device}");
    }
}

#[test]
fn a_step_that_lacks_a_gradient_changes_nothing() {
    for device in backends() {
        let all = (model(&device), Param::new(&vector(&[1.0], &device)));
        let before = contents(&all);
        let gradients = all.0.forward(&batch(0, &device)).sum(..).backward();
        assert!(SGD::new(&all, 0.1).step(gradients).is_err());
        assert_eq!(contents(&all), before, "on {device}");
    }
}

#[test]
fn statistics_that_are_not_finite_are_never_stored() {
    for device in backends() {
        for outlier in [1e30, f32::INFINITY, f32::NAN] {
            let norm = BatchNorm1d::new(2, &device);
            norm.forward(&Tensor::from_slice(&[outlier, 1.0, 0.0, 5.0], [2, 2], &device));
            assert_close(&norm.running_mean.value(), &[0.0, 0.3], 1e-6);
            assert_close(&norm.running_var.value(), &[1.0, 1.7], 1e-6);
        }
    }
}
