//! Max-norm, for each unit and over all weights.

use super::*;

/// A step that leaves only the constraint to act.
fn step_in_place(optimizer: &mut impl Optimizer, model: &impl Module) {
    let mut gradients = Gradients::default();
    for param in model.parameters() {
        gradients.insert(&param, &param.value().zeros_like());
    }
    optimizer.step(gradients).unwrap();
}

#[test]
fn long_units_keep_their_direction_and_short_ones_their_bits() {
    for device in backends() {
        for shape in [&[3, 2][..], &[3, 2, 1, 1], &[3, 1, 1, 2]] {
            let weight = vector(&[3.0, -4.0, 0.3, 1.7, 0.0, 0.0], &device).reshape(shape);
            let model = [Param::new(&weight), Param::new(&vector(&[9.0; 3], &device))];
            step_in_place(&mut SGD::new(&model, 0.1).max_norm(&model, 2.0), &model);
            assert_close(&model[0].value(), &[1.2, -1.6, 0.3, 1.7, 0.0, 0.0], 1e-6);
            assert_eq!(bits(&model[0].value())[2..], bits(&weight)[2..]);
            assert_close(&model[1].value(), &[9.0; 3], 0.0);
        }
    }
}

#[test]
fn the_total_norm_scales_all_trainable_weights_alike() {
    for device in backends() {
        let model = [&[1.0, 2.0][..], &[-2.0], &[100.0]].map(|x| Param::new(&vector(x, &device)));
        model[2].set_frozen(true);
        let before = weight_bits(&model);
        step_in_place(&mut MaxTotalNorm::new(SGD::new(&model, 0.1), &model, 3.5), &model);
        assert_eq!(weight_bits(&model), before);
        step_in_place(&mut MaxTotalNorm::new(SGD::new(&model, 0.1), &model, 1.5), &model);
        let after = Tensor::cat(&model.each_ref().map(Param::value), 0);
        assert_close(&after, &[0.5, 1.0, -1.0, 100.0], 1e-6);
    }
}

#[test]
fn both_bounds_hold_after_every_step_and_cost_no_run() {
    for device in backends() {
        let x = Tensor::randn([8, 3], &device);
        let linear = Linear::new(3, 2, &device).without_bias();
        let net = Sequential::new()
            .append(Dropout::new(0.1).by_channel(true).scale_in_prediction(true))
            .append(GaussianDropout::new(0.1));
        let loss = || -linear.forward(&net.forward(&x)).square().sum(..);

        let mut by_unit = SGD::new(&linear, 1.0).max_norm(&linear, 0.5);
        for _ in 0..3 {
            by_unit.step(loss().backward()).unwrap();
            assert_close(&linear.weight.value().norm(2.0, 1), &[0.5; 2], 1e-5);
        }
        assert_one_cached_run(&device, || by_unit.step(loss().backward()).unwrap());

        let mut total = MaxTotalNorm::new(SGD::new(&linear, 1.0), &linear, 0.25);
        for _ in 0..3 {
            total.step(loss().backward()).unwrap();
            assert_close(&linear.weight.value().norm(2.0, ..), &[0.25], 1e-5);
        }
        assert_one_cached_run(&device, || total.step(loss().backward()).unwrap());
    }
}

#[test]
fn the_wrapped_optimizer_keeps_its_settings_and_state() {
    let linear = Linear::new(2, 2, &cpu());
    let bounded = || MaxTotalNorm::new(SGD::new(&linear, 0.1).momentum(0.9), &linear, 1.0);
    let (mut first, mut second) = (bounded(), bounded());
    first.set_lr(0.5);
    *first.momentum_mut().unwrap() = 0.25;
    second.load_state_dict(&first.state_dict()).unwrap();
    assert_eq!((second.lr(), second.momentum_mut().copied()), (0.5, Some(0.25)));
}

#[test]
fn misuse_names_the_cause_and_the_line() {
    let linear = Linear::new(2, 2, &cpu());
    let message = panic_of(|| SGD::new(&linear, 0.1).max_norm(&linear, 0.0));
    assert_mentions(message, &["max_norm", "above 0", &here(1)]);
    let message = panic_of(|| SGD::new(&linear, 0.1).max_norm(&linear.bias, 1.0));
    assert_mentions(message, &["two or more axes", &here(1)]);
    let message = panic_of(|| MaxTotalNorm::new(SGD::new(&linear, 0.1), &ReLU, 1.0));
    assert_mentions(message, &["no parameters", &here(1)]);
}
