//! L-BFGS against PyTorch's.

use wgrad::prelude::*;

use super::fixture::*;
use crate::common::*;

type Make = fn(&Param) -> LBFGS;

fn rosenbrock(x: &Tensor) -> Tensor {
    let (head, tail) = (x.slice(0, ..-1), x.slice(0, 1..));
    ((tail - head.square()).square() * 100 + (1.0 - head).square()).sum(..)
}

/// Runs from PyTorch's start, checks that the first ten losses are its, and returns the evaluations.
fn minimize(name: &str, steps: usize, make: Make, device: &Device) -> (Tensor, usize) {
    let case = &PYTORCH[name];
    let x = Param::new(&vector(&floats(&case["start"]), device));
    let (mut lbfgs, mut losses) = (make(&x), Vec::new());
    for _ in 0..steps {
        let evaluated = losses.len();
        let first = lbfgs.step(|| {
            losses.push(rosenbrock(&x.value()));
            losses[losses.len() - 1].clone()
        });
        assert_eq!(first.unwrap(), losses[evaluated].item().unwrap());
    }
    let ratios = Tensor::stack(&losses[..10], 0) / vector(&floats(&case["losses"]), device);
    assert_close(&ratios, &[1.0; 10], 1e-3);
    (x.value(), losses.len())
}

#[test]
fn the_line_search_solves_rosenbrock_in_about_pytorchs_evaluations() {
    let cases: [(_, Make); 2] = [
        ("rosenbrock", |x| LBFGS::new(x, 1.0).max_iter(200).strong_wolfe(true)),
        ("rosenbrock_10", |x| {
            LBFGS::new(x, 1.0)
                .max_iter(200)
                .strong_wolfe(true)
                .history_size(5)
                .tolerance_change(1e-12)
        }),
    ];
    for device in backends() {
        for (name, make) in cases {
            let (end, evaluations) = minimize(name, 1, make, &device);
            let theirs = PYTORCH[name]["evaluations"].as_u64().unwrap() as usize;
            println!("{name} on {device}: {evaluations} evaluations, and {theirs} in PyTorch");
            assert!(evaluations.abs_diff(theirs) <= theirs / 5);
            assert_close(&end, &vec![1.0; end.numel()], 1e-4);
        }
    }
}

#[test]
fn fixed_steps_follow_pytorchs() {
    let name = "rosenbrock_fixed_steps";
    for device in backends() {
        let (end, evaluations) = minimize(name, 3, |x| LBFGS::new(x, 0.5).max_iter(4), &device);
        assert_eq!(PYTORCH[name]["evaluations"], evaluations);
        assert_close(&end, &floats(&PYTORCH[name]["end"]["values"]), 1e-3);
    }
}

#[test]
fn the_line_search_backs_away_from_where_the_loss_is_undefined() {
    let x = Param::new(&vector(&[0.5], &cpu()));
    let loss = || (x.value() * 10 - x.value().log()).sum(..);
    LBFGS::new(&x, 1.0).strong_wolfe(true).step(loss).unwrap();
    assert_close(&x.value(), &[0.1], 1e-4);
}

#[test]
fn an_error_leaves_the_parameters_at_the_last_whole_iteration() {
    let device = cpu();
    let params = [(); 2].map(|()| Param::new(&vector(&[3.0], &device)));
    let (mut lbfgs, mut label) = (LBFGS::new(&params, 1.0).strong_wolfe(true), -1);
    let mut loss = || {
        label += 1;
        (params[0].value().square() * labels(&[label], &device).one_hot(1)).sum(..)
    };
    let unused = || params[0].value().sum(..);
    assert_mentions(lbfgs.step(unused).unwrap_err(), &["parameter 1 has no gradient"]);
    params[1].set_frozen(true);
    assert_mentions(lbfgs.step(&mut loss).unwrap_err(), &["index 1 is out of range"]);
    assert_mentions(lbfgs.step(|| unused() * f32::INFINITY).unwrap_err(), &["must be finite"]);
    assert_eq!(values(&params[0].value()), [3.0]);
}
