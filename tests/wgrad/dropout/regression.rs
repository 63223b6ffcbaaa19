//! Dropout linear regression.

use super::*;

fn model(inputs: usize, p: f32, device: &Device) -> DropoutRegression {
    DropoutRegression::new(Linear::new(inputs, 2, device), p)
}

#[test]
fn the_closed_form_is_the_mean_over_all_512_masks() {
    for device in backends() {
        let (x, y) = (Tensor::randn([3, 3], &device), Tensor::randn([3, 2], &device));
        let (model, masks) = (model(3, 0.3, &device), binary_rows(9, &device));
        let chances = probability(&masks, &Tensor::scalar(0.7f32, &device));
        let thinned = masks.reshape([512, 3, 3]) * &x / 0.7;
        let losses = (model.linear.forward(&thinned) - &y).square().mean([1, 2]);
        let expected = model.expected_loss(&x, &y);
        assert_near(&expected, &(losses * chances).sum(..), 1e-4);

        let sampled = model.forward(&x.expand([50_000, 3, 3])) - &y;
        assert_close(&(sampled.square().mean(..) / expected), &[1.0], 0.01);
    }
}

#[test]
fn dropping_whole_rows_only_scales_the_loss() {
    for device in backends() {
        let (x, y) = (Tensor::randn([3, 3], &device), Tensor::randn([3, 2], &device));
        let (model, masks) = (model(3, 0.0, &device), binary_rows(3, &device));
        let chances = probability(&masks, &Tensor::scalar(0.7f32, &device));
        let losses = (masks.unsqueeze(2) * (model.forward(&x) - &y)).square().mean([1, 2]);
        assert_near(&(losses * chances).sum(..), &(model.expected_loss(&x, &y) * 0.7), 1e-5);
    }
}

#[test]
fn the_solution_satisfies_the_ridge_equations() {
    for device in backends() {
        let (x, y) = (Tensor::randn([30, 7], &device) + 1.0, Tensor::randn([30, 2], &device) + 2.0);
        let plain = DropoutRegression::new(Linear::new(7, 2, &device).without_bias(), 0.2);
        plain.solve(&x, &y).unwrap();
        let ridged = x.t().matmul(&x) * (Tensor::eye(7, &device) * 0.25 + 1.0);
        assert_near(&ridged.linear(&plain.linear.weight.value()), &x.t().matmul(&y), 1e-3);

        let biased = model(7, 0.2, &device);
        biased.solve(&x, &y).unwrap();
        assert_close(
            &biased.expected_loss(&x, &y).backward().norm(&biased.parameters()),
            &[0.0],
            1e-4,
        );
    }
}

#[test]
fn units_and_empty_inputs_do_not_disturb_the_solution() {
    let device = cpu();
    let (x, y) = (Tensor::randn([30, 3], &device), Tensor::randn([30, 2], &device));
    let (narrow, wide) = (model(3, 0.5, &device), model(4, 0.5, &device));
    let units = vector(&[1e-5, 1.0, 1e5, 1.0], &device);
    narrow.solve(&x, &y).unwrap();
    wide.solve(&(x.pad(&[[0, 1]], 0.0) * &units), &y).unwrap();
    let expected = narrow.linear.weight.value().pad(&[[0, 1]], 0.0);
    assert_near(&(wide.linear.weight.value() * units), &expected, 1e-5);
}

#[test]
fn the_bias_takes_up_offsets_and_constant_inputs() {
    let device = cpu();
    let x = Tensor::randn([30, 1], &device).round();
    let exact = model(2, 0.0, &device);
    exact.solve(&(&x + 2000.0).pad(&[[0, 1]], 0.1), &(x * 3.0).expand([30, 2])).unwrap();
    assert_close(&exact.linear.weight.value(), &[3.0, 0.0, 3.0, 0.0], 1e-4);
    assert_close(&exact.linear.bias.unwrap().value(), &[-6000.0; 2], 0.1);
}

#[test]
fn data_without_a_solution_is_refused_and_changes_nothing() {
    let device = cpu();
    let (x, y) = (Tensor::randn([30, 2], &device), Tensor::randn([30, 2], &device));
    let repeated = x.narrow(1, 0, 1).expand([30, 2]);
    let exact = model(2, 0.0, &device);
    let before = weight_bits(&exact);
    let refusal = |x: &Tensor, y: &Tensor| exact.solve(x, y).unwrap_err();
    assert_mentions(refusal(&repeated, &y), &["combinations of others"]);
    assert_mentions(refusal(&x.log(), &y), &["NaN"]);
    assert_mentions(refusal(&x, &y.log()), &["NaN"]);
    assert_mentions(refusal(&x.narrow(0, 0, 0), &y.narrow(0, 0, 0)), &["no cases"]);
    assert_eq!(weight_bits(&exact), before);
    model(2, 0.1, &device).solve(&repeated, &y).unwrap();

    let too_wide = model(513, 0.5, &device).solve(&Tensor::ones([30, 513], &device), &y);
    assert_mentions(too_wide.unwrap_err(), &["513 inputs", "512"]);
    let message = panic_of(|| exact.expected_loss(&x, &y.select(1, 0)));
    assert_mentions(message, &["[30]", "[cases, 2]", &here(1)]);
}
