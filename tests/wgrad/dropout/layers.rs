//! Bernoulli and Gaussian dropout, and Monte Carlo prediction.

use super::*;

#[test]
fn dropping_nothing_is_the_identity_and_dropping_all_is_zero() {
    for device in backends() {
        let x = Tensor::randn([2, 3, 4], &device);
        assert_eq!(bits(&GaussianDropout::new(0.0).forward(&x)), bits(&x));
        for (channel, late) in [(false, false), (false, true), (true, false), (true, true)] {
            let layer = |p| Dropout::new(p).by_channel(channel).scale_in_prediction(late);
            assert_eq!(bits(&layer(0.0).forward(&x)), bits(&x));
            assert_close(&layer(1.0).forward(&x), &[0.0; 24], 0.0);
        }
    }
}

#[test]
fn the_mean_over_masks_is_the_prediction_in_both_conventions() {
    for device in backends() {
        for (late, kept) in [(false, 1.25), (true, 1.0)] {
            let dropout = Dropout::new(0.2).scale_in_prediction(late);
            let x = Tensor::ones([20_000, 3], &device);
            let mask = dropout.forward(&x);
            assert!(values(&mask).iter().all(|&value| value == 0.0 || value == kept));
            // Each case has its own mask: the eight of them come with their probabilities.
            let masks = binary_rows(3, &device);
            let chances = probability(&masks, &Tensor::scalar(0.8f32, &device));
            let seen = mask.gt(0.0).float().unsqueeze(1).eq(&masks).all(2).float().mean(0);
            assert_near(&seen, &chances, 0.015);

            let linear = Linear::new(3, 2, &device);
            let mean = (linear.forward(&(masks * kept)) * chances.unsqueeze(1)).sum(0);
            dropout.eval();
            assert_near(&linear.forward(&dropout.forward(&x.select(0, 0))), &mean, 1e-5);
        }
    }
}

#[test]
fn a_channel_is_dropped_whole_and_anew_for_each_case() {
    for device in backends() {
        for (late, kept) in [(false, 1.25), (true, 1.0)] {
            let dropout = Dropout::new(0.2).by_channel(true).scale_in_prediction(late);
            let y = dropout.forward(&Tensor::ones([5000, 2, 2, 3], &device));
            let channels = y.amax([2, 3]);
            assert_eq!(bits(&y.amin([2, 3])), bits(&channels));
            assert_close(&channels.mean(0), &[0.8 * kept; 2], 0.03);
            assert_close(&covariance(&(channels / kept)), &[0.16, 0.0, 0.0, 0.16], 0.015);
        }
    }
}

#[test]
fn gaussian_noise_has_the_moments_of_the_scaled_mask() {
    for device in backends() {
        let x = Tensor::ones([40_000, 2], &device);
        let layers: [&dyn Layer; 2] = [&GaussianDropout::new(0.2), &Dropout::new(0.2)];
        for layer in layers {
            let y = layer.forward(&x);
            assert_close(&y.mean(0), &[1.0; 2], 0.01);
            assert_close(&covariance(&y), &[0.25, 0.0, 0.0, 0.25], 0.01);
            layer.eval();
            assert_eq!(bits(&layer.forward(&x)), bits(&x));
        }
        // A normal draw is within one deviation of its mean 68.3% of the time.
        let is_near = (GaussianDropout::new(0.2).forward(&x) - 1.0).abs().lt(0.5);
        assert_close(&is_near.float().mean(..), &[0.683], 0.01);
    }
}

#[test]
fn a_case_that_dropped_a_weight_adds_zero_and_still_counts() {
    for device in backends() {
        let linear = Linear::new(3, 1, &device);
        let mask =
            Dropout::new(0.5).scale_in_prediction(true).forward(&Tensor::ones([16, 3], &device));
        let gradients = linear.forward(&mask).mean(..).backward();
        assert_close(gradients.get(&linear.weight).unwrap(), &values(&(mask.sum(0) / 16.0)), 1e-6);
    }
}

#[test]
fn gradients_match_finite_differences_under_a_fixed_mask() {
    let layers: [&dyn Layer; 4] = [
        &Dropout::new(0.4),
        &Dropout::new(0.4).scale_in_prediction(true),
        &Dropout::new(0.4).by_channel(true),
        &GaussianDropout::new(0.4),
    ];
    let x = Tensor::randn([2, 3, 2], &cpu());
    for layer in layers {
        wgrad::gradcheck(|inputs| layer.forward(&inputs[0]).tanh(), &[&x]).unwrap();
        let gradient_on = |device: &Device| {
            device.seed(0);
            let x = x.to(device).requires_grad();
            grad(&layer.forward(&x).tanh().sum(..), &[&x]).remove(0)
        };
        for device in backends() {
            assert_near(&gradient_on(&device), &gradient_on(&reference()), 1e-4);
        }
    }
}

#[test]
fn weight_scaling_is_the_geometric_mean_of_softmax_layers() {
    for device in backends() {
        let dropout = Dropout::new(0.3).scale_in_prediction(true);
        let (linear, x) = (Linear::new(4, 3, &device), Tensor::randn([4], &device) * 3.0);
        let masks = binary_rows(4, &device);
        let chances = probability(&masks, &Tensor::scalar(0.7f32, &device)).unsqueeze(1);
        let geometric = (linear.forward(&(masks * &x)).log_softmax(1) * chances).sum(0).exp();
        dropout.eval();
        let scaled = linear.forward(&dropout.forward(&x)).softmax(0);
        assert_near(&scaled, &(&geometric / geometric.sum(..)), 1e-5);
        assert_eq!(Sequential::new().append(dropout).append(linear).summary().trainable, 15);
    }
}

#[test]
fn monte_carlo_prediction_samples_dropout_and_leaves_batch_norm_alone() {
    for device in backends() {
        let net = Sequential::new()
            .append(BatchNorm1d::new(2, &device))
            .append(Dropout::new(0.2))
            .append(GaussianDropout::new(0.2));
        let x = Tensor::full([500, 2], 2f32, &device);
        let mut samples = Vec::new();
        let prediction = monte_carlo_dropout(&net, 50, || {
            samples.push(net.forward(&x));
            samples[samples.len() - 1].clone()
        })
        .unwrap();
        let samples = Tensor::stack(&samples, 0);
        assert_eq!(samples.size(0), 50);
        assert!(!prediction.mean.is_taped());
        assert_near(&prediction.mean, &samples.mean(0), 1e-5);
        assert_near(&prediction.variance, &samples.var_with_correction(0, 0), 1e-4);
        assert_close(&prediction.mean.mean(..), &[2.0], 0.03);
        assert_close(&prediction.variance.mean(..), &[4.0 * (1.25 * 1.25 - 1.0) * 0.98], 0.08);
        assert_close(&net.named_buffers()[0].1.value(), &[0.0; 2], 0.0);

        // The modes are back: in training, batch norm turns a constant into zero.
        assert_close(&net.forward(&x).abs().amax(..), &[0.0], 1e-3);
        net.eval();
        let before = net.forward(&x);
        let once = monte_carlo_dropout(&net, 1, || net.forward(&x)).unwrap();
        assert_close(&once.variance.amax(..), &[0.0], 0.0);
        assert_eq!(bits(&net.forward(&x)), bits(&before));
    }
}

#[test]
fn fifty_masks_match_weight_scaling_in_a_trained_network() {
    for device in backends() {
        let (train, test) = datasets::digits(&device).unwrap();
        let net = Sequential::new()
            .append(Flatten)
            .append(Dropout::new(0.2))
            .append(Linear::new(64, 32, &device))
            .append(ReLU)
            .append(Dropout::new(0.5))
            .append(Linear::new(32, 10, &device));
        let mut adam = Adam::new(&net, 0.01);
        for (x, y) in (0..5).flat_map(|_| train.shuffled_batches(64).drop_last()) {
            adam.step(cross_entropy(&net.forward(&x), &y).backward()).unwrap();
        }
        let (x, y) = test.batches(test.len()).next().unwrap();
        let accuracy = |samples| {
            let prediction = monte_carlo_dropout(&net, samples, || net.forward(&x).softmax(1));
            prediction.unwrap().mean.argmax(1).eq(&y).float().mean(..)
        };
        let scaled = evaluate(&net, &test).unwrap().accuracy;
        assert_close(&accuracy(50), &[scaled], 0.02);
        assert!(accuracy(1).item().unwrap() < scaled - 0.05);
    }
}

#[test]
fn misuse_names_the_cause_and_the_line() {
    let x = Tensor::ones([3], &cpu());
    let message = panic_of(|| GaussianDropout::new(1.0));
    assert_mentions(message, &["GaussianDropout", "below 1", &here(1)]);
    let message = panic_of(|| Dropout::new(f32::NAN));
    assert_mentions(message, &["Dropout", "from 0 to 1", &here(1)]);
    let message = panic_of(|| Dropout::new(0.5).by_channel(true).forward(&x));
    assert_mentions(message, &["by channel", "[3]", &here(1)]);
    let message = panic_of(|| monte_carlo_dropout(&ReLU, 0, || x.clone()));
    assert_mentions(message, &["at least one sample", &here(1)]);
}
