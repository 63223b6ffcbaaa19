//! The Hessian's diagonal, and pruning.

use wgrad::prelude::*;

use super::{assert_same_gradients, small_net};
use crate::common::*;

fn in_batches(x: &Tensor, y: &Tensor) -> datasets::Batches {
    TensorDataset::new(x, y).batches(4)
}

#[test]
fn saliency_is_the_exact_rise_of_a_quadratic_with_a_diagonal_hessian() {
    for device in backends() {
        let (best, curvature) = ([3.0, -1.0, 0.5, 2.0], [0.1, 4.0, 10.0, 0.5]);
        let w = Param::new(&vector(&best, &device));
        let loss = |w: Tensor| {
            ((w - vector(&best, &device)).square() * vector(&curvature, &device)).sum(-1) * 0.5
        };
        let diagonal = hessian_diagonal(&w, &loss(w.value())).unwrap();
        assert_close(diagonal.get(&w).unwrap(), &curvature, 1e-6);
        let rises = loss(w.value() * (1 - Tensor::eye(4, &device)));
        assert_close(&Pruner::saliency(&w, &diagonal), &values(&rises), 1e-6);

        let twin = w.deep_copy();
        Pruner::new(&w).by_saliency(&diagonal, 2).unwrap();
        Pruner::new(&twin).by_magnitude(2).unwrap();
        assert_eq!(values(&w.value()), [0.0, -1.0, 0.5, 0.0]);
        assert_eq!(values(&twin.value()), [3.0, 0.0, 0.0, 2.0]);
    }
}

#[test]
fn the_exact_diagonal_is_the_second_difference_of_the_loss() {
    let device = reference();
    let (net, x) = (small_net(Tanh, &device), Tensor::randn([5, 3], &device));
    let loss = || cross_entropy(&net.forward(&x), &labels(&[0, 1, 1, 0, 1], &device));
    let diagonal = hessian_diagonal(&net, &loss()).unwrap();
    let method = FiniteDifference::Central(2f32.powi(-10));
    for param in net.parameters() {
        let start = param.value().detach();
        for (position, wanted) in values(diagonal.get(&param).unwrap()).into_iter().enumerate() {
            let unit = Tensor::arange(start.numel(), &device).eq(position as i32);
            let moved = |by: f32| {
                param.set(&(&start + unit.reshape(start.shape()) * by));
                loss()
            };
            assert_close(
                &method.derivative(|a| method.derivative(|b| moved(a + b))),
                &[wanted],
                1e-5,
            );
        }
        param.set(&start);
    }
}

#[test]
fn the_gauss_newton_diagonal_is_exact_for_relu_networks_and_ignores_dropout() {
    for device in backends() {
        let net = Sequential::new()
            .append(Conv2d::new(1, 2, 2, &device))
            .append(ReLU)
            .append(Dropout::new(0.5))
            .append(Flatten)
            .append(Linear::new(8, 3, &device));
        let (x, y) = (Tensor::randn([6, 1, 3, 3], &device), Tensor::randint([6], 0, 3, &device));
        let found = gauss_newton_diagonal(&net, in_batches(&x, &y), cross_entropy).unwrap();
        assert_ne!(bits(&net.forward(&x)), bits(&net.forward(&x)), "it must be training again");
        net.eval();
        let exact = hessian_diagonal(&net, &cross_entropy(&net.forward(&x), &y)).unwrap();
        assert!(exact.iter().all(|part| part.amax(..).item().unwrap() > 1e-3));
        assert_same_gradients(&net, &found, &exact, 1e-6);
    }
}

#[test]
fn with_curved_units_it_is_exact_where_the_fit_is_perfect() {
    for device in backends() {
        let (net, x) = (small_net(Tanh, &device), Tensor::randn([6, 3], &device));
        let perfect = net.forward(&x).detach();
        let exact = |y: &Tensor| hessian_diagonal(&net, &mse_loss(&net.forward(&x), y)).unwrap();
        let found = gauss_newton_diagonal(&net, in_batches(&x, &perfect), mse_loss).unwrap();
        assert_same_gradients(&net, &found, &exact(&perfect), 1e-6);

        let (elsewhere, first) = (exact(&(perfect + 1)), &net.parameters()[0]);
        assert_same_gradients(&net.submodule("2"), &found, &elsewhere, 1e-6);
        let gap = (found.get(first).unwrap() - elsewhere.get(first).unwrap()).abs().amax(..);
        assert!(gap.item().unwrap() > 1e-2);
    }
}

#[test]
fn more_cases_need_no_more_plans() {
    let device = cpu();
    let net = small_net(Tanh, &device);
    let plans_after = |cases: usize| {
        let (x, y) = (Tensor::randn([4, 3], &device), Tensor::randint([4], 0, 2, &device));
        wgrad::realize(&[&x, &y]).unwrap();
        gauss_newton_diagonal(&net, vec![(x, y); cases / 4], cross_entropy)
            .unwrap()
            .norm(&net.parameters())
            .item()
            .unwrap();
        device.stats().plans_built
    };
    assert_eq!(plans_after(8), plans_after(80));
    assert_mentions(gauss_newton_diagonal(&net, [], mse_loss).err().unwrap(), &["no cases"]);
    let untaped = no_grad(|| weight_decay_penalty(&net));
    assert_mentions(panic_of(|| hessian_diagonal(&net, &untaped)), &["no_grad", &here(0)]);
}

#[test]
fn pruned_weights_stay_zero_under_momentum_and_conjugate_gradients() {
    for device in backends() {
        let net = small_net(Tanh, &device);
        let (x, y) = (Tensor::randn([16, 3], &device), Tensor::randn([16, 2], &device));
        let loss = || mse_loss(&net.forward(&x), &y);
        let weights = net.matching(&|name| name.ends_with("weight"));
        let pruner = Pruner::new(&weights);
        let mut adam = Adam::new(&net, 0.01).keep_pruned(&pruner);
        let mut conjugate = ConjugateGradient::new(&net).max_iter(2).keep_pruned(&pruner);
        let mut lbfgs = LBFGS::new(&net, 1.0).max_iter(2).strong_wolfe(true).keep_pruned(&pruner);
        for (keep, left) in [(99, 20), (12, 12), (15, 12), (5, 5), (0, 0)] {
            pruner.at_random(keep).unwrap();
            let before = loss().item().unwrap();
            (0..3).for_each(|_| adam.step(loss().backward()).unwrap());
            conjugate.step(loss).unwrap();
            lbfgs.step(loss).unwrap();
            assert!(loss().item().unwrap() < before);
            assert_eq!(pruner.remaining().unwrap(), left);
            for param in net.parameters() {
                assert_eq!(values(&param.value().ne(0.0)), values(&pruner.mask(&param)));
            }
        }
    }
}

#[test]
fn masks_are_saved_and_bad_scores_prune_nothing() {
    let device = cpu();
    let layer = Linear::new(3, 2, &device);
    let (pruner, mut resumed) = (Pruner::new(&layer), Pruner::new(&layer));
    pruner.by_magnitude(5).unwrap();
    let state = pruner.state_dict();
    assert_eq!(
        state.iter().map(|(name, _)| name).collect::<Vec<_>>(),
        ["bias_mask", "weight_mask"]
    );
    resumed.load_state_dict(&state).unwrap();
    assert_eq!(values(&resumed.mask(&layer.weight)), values(&layer.weight.value().ne(0.0)));

    layer.weight.set(&(layer.weight.value() * f32::NAN));
    assert_mentions(resumed.by_magnitude(1).unwrap_err(), &["not finite"]);
    assert_eq!(resumed.remaining().unwrap(), 5);
    let other = Gradients::default();
    assert_mentions(panic_of(|| pruner.by_saliency(&other, 1)), &["[2, 3]", &here(0)]);
}

#[test]
fn brain_damage_selects_the_inputs_that_matter_whatever_their_scale() {
    for device in backends() {
        // The largest weights belong to an input that is too faint to matter.
        let x = Tensor::randn([16, 4], &device) * vector(&[1e-3, 10.0, 1.0, 1.0], &device);
        let layer = Linear::new(4, 2, &device).without_bias();
        layer.weight.set(&vector(&[5.0, 0.1, 0.01, 1.0], &device).expand([2, 4]));
        let diagonal = gauss_newton_diagonal(&layer, in_batches(&x, &layer.forward(&x)), mse_loss);
        let (diagonal, start) = (diagonal.unwrap(), layer.weight.value());

        let by_weight = Pruner::new(&layer);
        by_weight.by_saliency(&diagonal, 4).unwrap();
        assert_eq!(by_weight.selected_inputs(&layer.weight).unwrap(), [1, 3]);
        layer.weight.set(&start);
        let by_input = Pruner::new(&layer);
        by_input.select_inputs(&layer.weight, &diagonal, 2).unwrap();
        assert_eq!(by_input.selected_inputs(&layer.weight).unwrap(), [1, 3]);
        assert_eq!(values(&layer.weight.value()), [0.0, 0.1, 0.0, 1.0].repeat(2));
    }
}
