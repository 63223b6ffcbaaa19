//! Histogram and mixture outputs, and the log-gamma function behind the beta.

use super::*;

/// By Stirling's series in f64, far from where it is inexact.
fn exact_log_gamma(x: f64) -> f64 {
    let z = x + 40.0;
    let series = 1.0 / (12.0 * z) - 1.0 / (360.0 * z.powi(3)) + 1.0 / (1260.0 * z.powi(5));
    let shift: f64 = (0..40).map(|step| (x + f64::from(step)).ln()).sum();
    (z - 0.5) * z.ln() - z + std::f64::consts::TAU.ln() / 2.0 + series - shift
}

#[test]
fn log_gamma_and_its_gradient_are_accurate() {
    let powers = (-120..=120).map(|n| 1.7f32.powi(n));
    let near_zeros = [0.9999, 1.0001, 1.9999, 2.0001];
    let points: Vec<_> = (1..1000u16).map(|n| f32::from(n) / 97.0).chain(powers).collect();
    let points = [&points[..], &near_zeros].concat();
    for device in backends() {
        let x = vector(&points, &device);
        let results = values(&x.lgamma()).into_iter().zip(values(&slope(&x, Tensor::lgamma)));
        for (&x, (value, derivative)) in points.iter().zip(results) {
            let (x, step) = (f64::from(x), f64::from(x) * 1e-5);
            let exact = exact_log_gamma(x);
            let error = (f64::from(value) - exact).abs();
            assert!(
                error <= 1e-6 * exact.abs() + 1e-13,
                "on {device} at {x}: {value}, not {exact}"
            );
            let exact = (exact_log_gamma(x + step) - exact_log_gamma(x - step)) / (2.0 * step);
            let error = (f64::from(derivative) - exact).abs();
            assert!(error <= 1e-6 * exact.abs().max(1.0), "on {device} at {x}: slope {derivative}");
        }
        let edges = values(&vector(&[1.0, 2.0, 0.0, f32::INFINITY, -3.0], &device).lgamma());
        assert_eq!(edges, [0.0, 0.0, f32::INFINITY, f32::INFINITY, f32::INFINITY]);
    }
    let x = vector(&[0.3, 1.0, 7.0], &cpu());
    wgrad::gradcheck(|x| grad(&x[0].lgamma().sum(..), &[&x[0]]).remove(0), &[&x]).unwrap();
}

const SAMPLES: usize = 20_000;

/// Checks that a density on 0 to 1 integrates to 1, and that `samples` fall in tenths as it says.
#[track_caller]
fn assert_density(log_prob: impl Fn(&Tensor) -> Tensor, samples: &Tensor) {
    let device = samples.device();
    let grid = (Tensor::arange(SAMPLES, device).unsqueeze(1) + 0.5) / SAMPLES as f32;
    let masses = log_prob(&grid).exp().reshape([10, -1]).sum(1) / SAMPLES as f32;
    assert_close(&masses.sum(..), &[1.0], 1e-4);
    assert!(!samples.is_taped());
    let shares = (samples * 10).floor().eq(Tensor::arange(10, device)).float().mean(0);
    // Four standard errors, where they are largest.
    assert_near(&shares, &masses, 2.0 / (SAMPLES as f32).sqrt());
}

fn repeated(outputs: &[f32], device: &Device) -> Tensor {
    vector(outputs, device).requires_grad().expand([SAMPLES, outputs.len()])
}

#[test]
fn each_density_integrates_to_one_and_is_that_of_its_samples() {
    for device in backends() {
        let histogram = HistogramDensity::new(&repeated(&[0.0, 2.0, -1.0, 1.0], &device), 0.1, 0.9);
        assert_density(|y| histogram.log_prob(y), &histogram.sample(&device));
        let normal =
            MixtureDensity::normal(&repeated(&[0.0, 1.0, 0.3, 0.7, -2.7, -3.0], &device), 2);
        let beta = MixtureDensity::beta(&repeated(&[0.0, 1.0, 0.0, 3.0, 2.0, 1.0], &device), 2);
        for mixture in [normal, beta] {
            let samples = mixture.sample(&device);
            assert_density(|y| mixture.log_prob(y), &samples);
            let mean = (mixture.weights() * mixture.means().squeeze(2)).sum(1).mean(..);
            assert_near(&samples.mean(..), &mean, 0.01);
        }
    }
}

#[test]
fn beta_samples_have_the_right_moments_at_extreme_concentrations() {
    for device in backends() {
        for (a, b) in [(0.001f32, 0.003f32), (0.5, 0.5), (0.2, 30.0), (1e5, 3e5)] {
            let beta = MixtureDensity::beta(&repeated(&[0.0, a.ln(), b.ln()], &device), 1);
            let mean = a / (a + b);
            let deviation = (mean * (1.0 - mean) / (a + b + 1.0)).sqrt();
            let standard = (beta.sample(&device) - mean) / deviation;
            assert_close(&standard.mean(..), &[0.0], 0.03);
            assert_close(&standard.std(..), &[1.0], 0.07);
        }
    }
}

#[test]
fn one_unit_normal_costs_half_squares_plus_a_constant() {
    for device in backends() {
        let [mean, y] = [(); 2].map(|()| Tensor::randn([4, 3], &device));
        let mixture = MixtureDensity::normal(&mean.pad(&[[1, 3]], 0.0), 1);
        let expected = (&y - &mean).square().sum(1) * 0.5 + 1.5 * std::f32::consts::TAU.ln();
        assert_near(&-mixture.log_prob(&y), &expected, 1e-5);
        assert_near(&mixture.loss(&y), &expected.mean(..), 1e-5);
    }
}

#[test]
fn the_losses_have_the_gradients_of_their_values() {
    let device = cpu();
    let (outputs, y) =
        (Tensor::randn([2, 10], &device), Tensor::uniform([2, 2], 0.1, 0.9, &device));
    let losses: [fn(&Tensor, &Tensor) -> Tensor; 3] = [
        |outputs, y| MixtureDensity::normal(outputs, 2).loss(y),
        |outputs, y| MixtureDensity::beta(outputs, 2).loss(y),
        |outputs, y| HistogramDensity::new(outputs, 0.0, 1.0).loss(&y.narrow(1, 0, 1)),
    ];
    for loss in losses {
        wgrad::gradcheck(|x| loss(&x[0], &y.to(x[0].device())), &[&outputs]).unwrap();
    }
}

#[test]
fn two_branched_data_gives_two_modes() {
    for device in backends() {
        let y = Tensor::bernoulli([200, 1], 0.5, &device).if_else(0.8, 0.2)
            + Tensor::randn([200, 1], &device) * 0.03;
        y.realize().unwrap();
        let probes = vector(&[0.2, 0.5, 0.8], &device).unsqueeze(1);
        let families = [MixtureDensity::normal, MixtureDensity::beta];
        // Broad components with one joint mode. Equal ones would stay equal.
        let starts = [[0.0, 0.0, 0.35, 0.65, -1.5, -1.5], [0.0, 0.0, 0.7, 1.2, 1.2, 0.7]];
        for (family, start) in families.into_iter().zip(starts) {
            let outputs = Param::new(&vector(&start, &device));
            let mixture = |cases: usize| family(&outputs.value().expand([cases, 6]), 2);
            descend(&outputs, 0.1, 200, || mixture(200).loss(&y));
            let density = values(&mixture(3).log_prob(&probes).exp());
            assert!(density[0] > 3.0 && density[1] < 0.01 && density[2] > 3.0, "{density:?}");
        }
    }
}

#[test]
fn the_ends_of_a_range_count_and_what_is_outside_does_not() {
    for device in backends() {
        let outputs = Tensor::zeros([4, 3], &device);
        let y = vector(&[0.0, 1.0, -0.01, 1.01], &device).unsqueeze(1);
        let histogram = HistogramDensity::new(&outputs, 0.0, 1.0);
        for log_prob in [histogram.log_prob(&y), MixtureDensity::beta(&outputs, 1).log_prob(&y)] {
            assert_close(&log_prob.exp(), &[1.0, 1.0, 0.0, 0.0], 1e-6);
        }
        let error = histogram.loss(&y).item();
        assert_mentions(error.unwrap_err(), &["index -1", &here(1)]);
    }
}
