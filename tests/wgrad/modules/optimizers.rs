//! Rules, groups, constraints and the moving average.

use wgrad::prelude::*;

use super::fixture::*;
use crate::common::*;

/// An optimizer as a user would write it.
pub struct Lion;

impl Rule for Lion {
    fn state_names(&self) -> &[&str] {
        &["exp_avg"]
    }

    fn next(&self, update: &mut Update) -> Tensor {
        let direction = update.state[0].lerp(&update.gradient, 0.1).sign();
        update.state[0] = update.state[0].lerp(&update.gradient, 0.01);
        &update.value - direction * update.lr
    }

    fn decouples_decay(&self) -> bool {
        true
    }
}

#[test]
fn a_users_rule_gets_state_decay_and_skipped_steps() {
    for device in backends() {
        let weight = Param::new(&vector(&[4.0], &device));
        let mut lion = RuleOptimizer::with_rule(&weight, 0.5, Lion).weight_decay(1.0);
        let scaler = GradScaler::new(&device);
        // The last gradient is outweighed by the state.
        for (slope, expected) in [(100.0, 1.5), (1e36, 1.5), (-1.0, 0.25)] {
            lion.step(scaler.backward(&(weight.value() * slope).sum(..))).unwrap();
            assert_eq!(values(&weight.value()), [expected], "on {device}");
        }
        assert_close(lion.state_dict().tensor("state.exp_avg").unwrap(), &[0.98], 1e-6);
    }
}

#[test]
fn groups_clipping_and_moving_averages_match_pytorch() {
    let case = &PYTORCH["training"];
    for device in backends() {
        let mut model =
            Sequential::new().append(BatchNorm::new(3, &device)).append(Linear::new(3, 2, &device));
        model.load_state_dict(&state(&case["state"])).unwrap();
        let own = ParamGroup::new(0.02).weight_decay(0.0);
        let mut adamw = AdamW::new(&model, 0.1).group(&model.layers()[1], own).weight_decay(0.5);
        let mut averages =
            [false, true].map(|all| AveragedModel::new(&model, 0.7).use_buffers(all));
        let (x, mut norms) = (tensor(&case["input"], &device), Vec::new());
        for _ in 0..4 {
            let gradients = model.forward(&x).sin().sum(..).backward();
            norms.push(gradients.norm(&model.parameters()));
            adamw.step(gradients.clip_norm(&model.parameters(), 1.0)).unwrap();
            averages.iter_mut().for_each(AveragedModel::update);
        }
        assert_close(&Tensor::stack(&norms, 0), &floats(&case["norms"]), 2e-5);
        let modules = [&model, averages[0].module(), averages[1].module()];
        for (module, key) in modules.into_iter().zip(["trained", "average", "average_with_buffers"])
        {
            let state = module.state_dict();
            for (name, expected) in case[key].as_object().unwrap() {
                assert_matches(state.tensor(name).unwrap(), expected);
            }
        }
    }
}

#[test]
fn a_scheduled_clipped_constrained_and_averaged_step_is_one_cached_run() {
    for device in backends() {
        let layer = Conv2d::new(2, 3, 2, &device);
        let max_norm = |w: &Tensor| w * (0.1 / w.norm(2.0, keepdim([1, 2, 3]))).clamp_max(1.0);
        let mut sgd = SGD::new(&layer, 0.5)
            .group(&layer.bias, ParamGroup::new(0.1))
            .constrain(&layer.weight, max_norm);
        let mut scheduler = Scheduler::new(OneCycleLR::new(10), &mut sgd);
        let mut average = AveragedModel::new(&layer as &dyn Layer, 0.9);
        let (x, mut stats) = (Tensor::from_slice(&[0.5f32; 18], [1, 2, 3, 3], &device), Vec::new());
        for _ in 0..10 {
            let gradients = layer.forward(&x).sum(..).backward();
            sgd.step(gradients.clip_norm(&layer.parameters(), 5.0)).unwrap();
            scheduler.step(&mut sgd);
            average.update();
            stats.push(device.stats());
        }
        assert_eq!(stats[9].runs - stats[0].runs, 9, "on {device}");
        assert_eq!(stats[9].plans_built, stats[3].plans_built, "on {device}");
        assert_close(&layer.weight.value().norm(2.0, [1, 2, 3]), &[0.1; 3], 1e-6);
        assert_ne!(bits(&average.module().forward(&x)), bits(&layer.forward(&x)));
    }
}

#[test]
fn groups_keep_their_proportions_and_refuse_mistakes() {
    let device = cpu();
    let (layer, other) = (Linear::new(1, 1, &device), Linear::new(1, 1, &device));
    let grouped = || SGD::new(&layer, 0.5).group(&layer.submodule("bias"), ParamGroup::new(0.125));
    let mut sgd = grouped();
    sgd.set_lr(0.0);
    sgd.set_lr(2.0);
    assert_eq!([sgd.lr(), sgd.groups()[1].lr], [2.0, 0.5]);
    let add = |part: &dyn Module| panic_of(|| grouped().group(part, ParamGroup::new(1.0)));
    assert_mentions(add(&layer), &["bias is in group 1 already", &here(1)]);
    assert_mentions(add(&other), &["\"weight\" is not one of the optimizer's"]);
    assert_mentions(add(&ReLU), &["no parameters"]);
}

#[test]
fn a_step_that_the_scaler_skips_does_not_count_for_adam() {
    for device in backends() {
        let [scaled, plain] = [(); 2].map(|()| Param::new(&vector(&[1.0, -2.0], &device)));
        let [mut skipping, mut adam] = [&scaled, &plain].map(|weight| Adam::new(weight, 0.1));
        let scaler = GradScaler::new(&device);
        for factor in [1e36, 1e36, 1.0, 1e36, 2.0, 3.0] {
            let loss = |weight: &Param| weight.value().square().sum(..) * factor;
            skipping.step(scaler.backward(&loss(&scaled))).unwrap();
            if factor < 10.0 {
                adam.step(loss(&plain).backward()).unwrap();
            }
            assert_close(&scaled.value(), &values(&plain.value()), 1e-6);
        }
    }
}
