//! Finite differences.

use FiniteDifference::{Central, Forward};
use wgrad::prelude::*;

use super::{assert_same_gradients, small_net};
use crate::common::*;

#[test]
fn halving_the_step_divides_the_errors_by_two_and_by_four() {
    for device in devices() {
        let w = Param::new(&vector(&[-0.5, 0.0, 0.5], &device));
        let error = |method: FiniteDifference| {
            let gradients = method.gradients(&w, || w.value().exp().sum(..)).unwrap();
            gradients.get(&w).unwrap() - w.value().exp()
        };
        assert_close(&(error(Forward(0.02)) / error(Forward(0.01))), &[2.0; 3], 0.05);
        assert_close(&(error(Central(0.25)) / error(Central(0.125))), &[4.0; 3], 0.05);
    }
}

#[test]
fn backpropagation_agrees_with_central_differences_in_f64() {
    let device = reference();
    let net = small_net(Sigmoid, &device);
    let (x, target) = (Tensor::randn([5, 3], &device), Tensor::rand([5, 2], &device));
    for output in [Tensor::sigmoid, |x: &Tensor| x.softmax(1)] {
        let loss = || (output(&net.forward(&x)) - &target).square().sum(..) * 0.5;
        let by_differences = Central(2f32.powi(-17)).gradients(&net, loss).unwrap();
        assert_same_gradients(&net, &by_differences, &loss().backward(), 1e-7);
    }
}

#[test]
fn every_evaluation_has_the_same_draws_and_the_state_is_that_of_one() {
    for device in backends() {
        let net = Sequential::new()
            .append(BatchNorm1d::new(3, &device))
            .append(Dropout::new(0.5))
            .append(Linear::new(3, 1, &device));
        let (twin, x) = (net.deep_copy(), Tensor::randn([6, 3], &device));
        let mut evaluations = 0;
        device.seed(5);
        let found = Central(0.01).gradients(&net, || {
            evaluations += 1;
            net.forward(&x).square().mean(..)
        });
        let next_draw = bits(&Tensor::rand([2], &device));
        assert_eq!(evaluations, 1 + 2 * 10);
        assert_eq!(weight_bits(&net), weight_bits(&twin));

        device.seed(5);
        let wanted = twin.forward(&x).square().mean(..).backward();
        assert_eq!(bits(&Tensor::rand([2], &device)), next_draw);
        for (found, wanted) in found.unwrap().iter().zip(wanted.iter()) {
            assert_close(found, &values(wanted), 1e-3);
        }
        for ((_, found), (_, wanted)) in net.named_buffers().iter().zip(twin.named_buffers()) {
            assert_close(&found.value(), &values(&wanted.value()), 1e-6);
        }
    }
}

#[test]
fn forward_differences_evaluate_once_a_weight_with_a_few_plans() {
    let device = cpu();
    let (w, mut evaluations) = (Param::new(&Tensor::zeros([100], &device)), 0);
    let before = device.stats().plans_built;
    let gradients = Forward(0.5).gradients(&w, || {
        evaluations += 1;
        (w.value() * 3).sum(..)
    });
    assert_eq!(values(gradients.unwrap().get(&w).unwrap()), [3.0; 100]);
    assert_eq!(evaluations, 101);
    assert!(device.stats().plans_built - before < 10);
    let loss = || w.value().sum(..);
    assert_mentions(panic_of(|| Central(0.0).gradients(&w, loss)), &["step is 0", &here(0)]);
    assert_mentions(panic_of(|| Central(0.1).gradients(&w, || w.value())), &["[100]", &here(0)]);
}
