//! Backpropagation and plain gradient descent.

use wgrad::prelude::*;

use crate::common::*;

#[test]
fn backpropagation_follows_the_delta_rule() {
    for device in backends() {
        let layers = [Linear::new(3, 4, &device), Linear::new(4, 2, &device)];
        let (x, target) = (Tensor::randn([1, 3], &device), Tensor::rand([1, 2], &device));
        let hidden = layers[0].forward(&x).sigmoid();
        let output = layers[1].forward(&hidden).sigmoid();
        let gradients = ((&output - &target).square().sum(..) * 0.5).backward();

        let output_delta = (&output - &target) * &output * (1 - &output);
        let hidden_delta = &hidden * (1 - &hidden) * output_delta.matmul(&layers[1].weight.value());
        for (layer, delta, input) in [(1, output_delta, hidden), (0, hidden_delta, x)] {
            let Linear { weight, bias, .. } = &layers[layer];
            assert_close(gradients.get(weight).unwrap(), &values(&(delta.t() * input)), 1e-6);
            assert_close(gradients.get(bias.as_ref().unwrap()).unwrap(), &values(&delta), 1e-6);
        }
    }
}

#[test]
fn descent_converges_exactly_when_the_rate_is_below_two_over_the_largest_eigenvalue() {
    for device in backends() {
        // The eigenvalues are 4 and 2, and each row of `w` is a start of its own.
        let matrix = Tensor::from_slice(&[3f32, 1.0, 1.0, 3.0], [2, 2], &device);
        let starts = Tensor::randn([16, 2], &device);
        let shrinking = |lr| {
            let w = Param::new(&starts);
            let mut sgd = SGD::new(&w, lr);
            for _ in 0..200 {
                sgd.step(((w.value().matmul(&matrix) * w.value()).sum(..) * 0.5).backward())
                    .unwrap();
            }
            (w.value().norm(2.0, 1) / starts.norm(2.0, 1)).amax(..).item().unwrap()
        };
        assert!(shrinking(0.05) < 1e-3 && shrinking(0.49) < 1e-3, "on {device}");
        assert!(shrinking(0.0) > 0.99 && shrinking(0.5) > 0.9, "on {device}");
        assert!(shrinking(0.51) > 1e3, "on {device}");
    }
}

#[test]
fn full_batch_sequential_and_random_updates_all_fit_a_line() {
    for device in backends() {
        let x = Tensor::linspace(-1.0, 1.0, 8, &device).unsqueeze(1);
        let data = TensorDataset::new(&x, &(&x * 2 + 1));
        let passes: [(usize, &dyn Fn() -> datasets::Batches); 3] = [
            (120, &|| data.batches(data.len())),
            (15, &|| data.batches(1)),
            (15, &|| data.resample(data.len()).batches(1)),
        ];
        for (epochs, pass) in passes {
            let line = Linear::new(1, 1, &device);
            let mut sgd = SGD::new(&line, 0.2);
            for (x, y) in (0..epochs).flat_map(|_| pass()) {
                sgd.step(mse_loss(&line.forward(&x), &y).backward()).unwrap();
            }
            assert_close(&line.forward(&x), &values(&(&x * 2 + 1)), 1e-3);
        }
    }
}

#[test]
fn resampling_draws_evenly_and_with_replacement_from_its_own_rows() {
    for device in backends() {
        let rows = Tensor::arange(6, &device);
        let data = TensorDataset::new(&rows, &rows).subset(&labels(&[1, 2, 4, 5], &device));
        let (x, y) = data.resample(4000).batches(4000).next().unwrap();
        assert_eq!(values(&x), values(&y));
        assert_close(&y.one_hot(6).mean(0), &[0.0, 0.25, 0.25, 0.0, 0.25, 0.25], 0.03);
        assert_close(&y.slice(0, 1..).eq(y.slice(0, ..3999)).float().mean(..), &[0.25], 0.03);
    }
}

#[test]
fn standardised_inputs_need_fewer_steps_and_constant_columns_stay_finite() {
    for device in backends() {
        let plain = Tensor::randn([64, 3], &device);
        let x = &plain * vector(&[1.0, 30.0, 0.0], &device) + vector(&[0.0, 0.0, 2.0], &device);
        let raw = TensorDataset::new(&x, &plain.slice(1, ..2).sum(keepdim(1)));
        let loss_after = |data: &TensorDataset, steps| {
            let (x, y) = data.batches(64).next().unwrap();
            let line = Linear::new(3, 1, &device);
            // The trace of the Hessian bounds its largest eigenvalue.
            let trace = 2.0 * (x.square().sum(1).mean(..).item().unwrap() + 1.0);
            let mut sgd = SGD::new(&line, 1.0 / trace);
            for _ in 0..steps {
                sgd.step(mse_loss(&line.forward(&x), &y).backward()).unwrap();
            }
            mse_loss(&line.forward(&x), &y).item().unwrap()
        };
        assert!(loss_after(&raw.standardized(&raw.standardization().unwrap()), 30) < 1e-4);
        assert!(loss_after(&raw, 120) > 0.05);
    }
}
