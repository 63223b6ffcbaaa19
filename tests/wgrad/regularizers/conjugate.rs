//! Conjugate gradients.

use wgrad::prelude::*;

use crate::common::*;

fn rosenbrock(point: &Param) -> Tensor {
    let (x, y) = (point.value().select(0, 0), point.value().select(0, 1));
    (1 - &x).square() + (y - x.square()).square() * 100
}

#[test]
fn exact_searches_solve_a_quadratic_in_as_many_steps_as_it_has_dimensions() {
    for device in backends() {
        // The second difference in 5 dimensions, whose condition number is 14.
        let places = Tensor::arange(5, &device);
        let matrix = Tensor::eye(5, &device) * 2 - (places.unsqueeze(1) - &places).abs().eq(1);
        let distance_after = |searches| {
            let w = Param::new(&vector(&[1.0, -2.0, 0.5, 3.0, 4.0], &device));
            let loss = || (&matrix * w.value() * w.value().unsqueeze(1)).sum(..) * 0.5;
            ConjugateGradient::new(&w).tolerance_slope(1e-4).max_iter(searches).step(loss).unwrap();
            w.value().norm(2.0, ..).item().unwrap()
        };
        assert!(distance_after(4) > 0.05, "on {device}");
        assert!(distance_after(5) < 1e-3, "on {device}");
    }
}

#[test]
fn the_loss_never_rises_on_the_way_through_rosenbrocks_valley() {
    for device in backends() {
        let point = Param::new(&vector(&[-1.2, 1.0], &device));
        let mut optimizer = ConjugateGradient::new(&point).max_iter(1);
        let losses: Vec<_> =
            (0..60).map(|_| optimizer.step(|| rosenbrock(&point)).unwrap()).collect();
        assert!(losses.is_sorted_by(|earlier, later| earlier >= later), "{losses:?}");
        assert_close(&point.value(), &[1.0, 1.0], 1e-3);
    }
}

#[test]
fn it_resumes_with_the_bits_of_an_unbroken_run() {
    for device in backends() {
        let point = Param::new(&vector(&[-1.2, 1.0], &device));
        let mut first = ConjugateGradient::new(&point).max_iter(3);
        assert!(first.state_dict().is_empty());
        first.step(|| rosenbrock(&point)).unwrap();
        let (saved, resumed, forgetful) =
            (first.state_dict(), point.deep_copy(), point.deep_copy());
        first.step(|| rosenbrock(&point)).unwrap();

        let mut second = ConjugateGradient::new(&resumed).max_iter(3);
        second.load_state_dict(&saved).unwrap();
        let mut broken = saved.clone();
        broken.insert("last_direction", Tensor::zeros([3], &device));
        assert_mentions(second.load_state_dict(&broken).unwrap_err(), &["last_direction"]);
        second.step(|| rosenbrock(&resumed)).unwrap();
        assert_eq!(weight_bits(&resumed), weight_bits(&point));

        ConjugateGradient::new(&forgetful).max_iter(3).step(|| rosenbrock(&forgetful)).unwrap();
        assert_ne!(weight_bits(&forgetful), weight_bits(&point));
    }
}

#[test]
fn it_backs_away_from_nan_and_leaves_frozen_parameters_alone() {
    let device = cpu();
    let params = [0.2, 5.0].map(|start| Param::new(&vector(&[start], &device)));
    let [x, y] = &params;
    // The first trial is beyond 0, where the logarithm is NaN.
    let loss = || (x.value() * 100 - x.value().log() + y.value().square()).sum(..);
    y.set_frozen(true);
    let mut optimizer = ConjugateGradient::new(&params);
    optimizer.step(loss).unwrap();
    assert_close(&Tensor::cat(&[x.value(), y.value()], 0), &[0.01, 5.0], 1e-4);

    y.set_frozen(false);
    let unused = optimizer.step(|| x.value().sum(..)).unwrap_err();
    assert_mentions(unused, &["parameter 1 has no gradient"]);
    x.set(&vector(&[-1.0], &device));
    assert_mentions(optimizer.step(loss).unwrap_err(), &["ConjugateGradient", "NaN"]);
    assert_eq!(values(&x.value()), [-1.0]);
}
