//! SGD as a random process.

use super::*;

/// Correlated points, and `θ` at the origin.
fn cloud(cases: usize, device: &Device) -> (Tensor, Param) {
    let x = Tensor::randn([cases, 2], device) + Tensor::randn([cases, 1], device) + 1.0;
    (x, Param::new(&Tensor::zeros([2], device)))
}

/// `½‖x - θ‖²` for each point.
fn quadratic(x: &Tensor, theta: &Param) -> Tensor {
    (x - theta.value()).square().sum(-1) * 0.5
}

#[test]
fn the_quadratic_example_has_its_closed_forms() {
    for device in backends() {
        let (x, theta) = cloud(20, &device);
        let theory = SGDDiffusion::new(&theta, &quadratic(&x, &theta)).unwrap();
        let (noise, batch_noise) = (covariance(&x), covariance(&x) * (16.0 / 19.0 / 4.0));
        assert_near(theory.gradient(), &-x.mean(0), 1e-5);
        assert_near(theory.hessian(), &Tensor::eye(2, &device), 1e-5);
        assert_near(&theory.gradient_covariance(1).unwrap(), &noise, 1e-5);
        let finite = theory.stationary_covariance(0.5, 4).unwrap();
        assert_near(&finite, &(batch_noise * (0.5 / 1.5)), 1e-5);
        assert_near(&theory.continuous_covariance(0.5, 4).unwrap(), &(noise * (0.5 / 8.0)), 1e-5);

        let mut sgd = SGD::new(&theta, 0.5);
        (0..25).for_each(|_| sgd.step(quadratic(&x, &theta).mean(..).backward()).unwrap());
        assert_near(&theta.value(), &x.mean(0), 1e-5);
    }
}

/// A small network's losses on six cases, with enough decay to make its Hessian positive definite.
fn network_losses(net: &Sequential, x: &Tensor) -> Tensor {
    let decay = net.parameters().into_iter().map(|param| param.value().square().sum(..));
    decay.fold((net.forward(x).squeeze(1) - x.select(1, 0)).square(), |sum, term| sum + term * 3.0)
}

fn network(device: &Device) -> (Sequential, Tensor) {
    let net = Sequential::new()
        .append(Linear::new(2, 2, device))
        .append(Tanh)
        .append(Linear::new(2, 1, device));
    (net, Tensor::randn([6, 2], device))
}

#[test]
fn a_networks_noise_is_that_of_all_subsets() {
    for device in backends() {
        let (net, x) = network(&device);
        net.parameters()[1].set_frozen(true);
        let theory = SGDDiffusion::new(&net, &network_losses(&net, &x)).unwrap();
        let weights = [0, 2, 3].map(|number| net.parameters()[number].value());
        let jacobian = |y: &Tensor| {
            Tensor::cat(&weights.each_ref().map(|w| wgrad::jacobian(y, w).flatten(1)), 1)
        };
        let by_case = jacobian(&network_losses(&net, &x));
        assert_near(theory.hessian(), &jacobian(&by_case.mean(0)), 1e-4);

        let subsets = binary_rows(6, &device);
        for size in [1, 2, 5, 6] {
            let rows: Vec<_> = (0..64i32).filter(|row| row.count_ones() as usize == size).collect();
            let batches = subsets.index_select(0, &labels(&rows, &device));
            let gradients = batches.matmul(&by_case) / size as f32;
            assert_near(&gradients.mean(0), theory.gradient(), 1e-4);
            assert_near(&covariance(&gradients), &theory.gradient_covariance(size).unwrap(), 1e-4);
        }
        let pairs = ((by_case.unsqueeze(1) + &by_case) / 2.0).reshape([36, 7]);
        let with_replacement = theory.replacement(true).gradient_covariance(2).unwrap();
        assert_near(&covariance(&pairs), &with_replacement, 1e-4);
    }
}

#[test]
fn a_networks_predictions_solve_their_equations() {
    for device in backends() {
        let (net, x) = network(&device);
        let theory = SGDDiffusion::new(&net, &network_losses(&net, &x)).unwrap();
        let (a, lr) = (theory.hessian(), 0.1);
        let sigma = theory.continuous_covariance(lr, 2).unwrap();
        let source = theory.gradient_covariance(1).unwrap() * (lr / 2.0);
        assert_near(&(a.matmul(&sigma) + sigma.matmul(a)), &source, 1e-6);

        let sigma = theory.stationary_covariance(lr, 2).unwrap();
        let contraction = Tensor::eye(9, &device) - a * lr;
        let source = theory.gradient_covariance(2).unwrap() * (lr * lr);
        assert_near(&(&sigma - contraction.matmul(&sigma).linear(&contraction)), &source, 1e-7);
    }
}

/// For each of `chains`, a batch of four points drawn with replacement.
fn batches(x: &Tensor, chains: usize) -> Tensor {
    let rows = Tensor::randint([chains * 4], 0, x.size(0) as i32, x.device());
    x.index_select(0, &rows).reshape([chains, 4, 2])
}

#[test]
fn whitened_gradient_noise_has_unit_covariance() {
    for device in backends() {
        let (x, theta) = cloud(200, &device);
        let theory = SGDDiffusion::new(&theta, &quadratic(&x, &theta)).unwrap();
        let c = values(&theory.gradient_covariance(1).unwrap());
        // The inverse of C's Cholesky factor.
        let (slope, rest) = (c[1] / c[0], (c[3] - c[1] * c[1] / c[0]).sqrt());
        let inverse = vector(&[1.0 / c[0].sqrt(), 0.0, -slope / rest, 1.0 / rest], &device);
        let noise = theta.value() - batches(&x, 20_000).mean(1) - theory.gradient();
        let whitened = noise.linear(&inverse.reshape([2, 2])) * 2.0;
        assert_close(&covariance(&whitened), &[1.0, 0.0, 0.0, 1.0], 0.04);
    }
}

#[test]
fn chains_of_sgd_have_the_predicted_covariance_and_memory() {
    for device in backends() {
        let (x, theta) = cloud(50, &device);
        let theory = SGDDiffusion::new(&theta, &quadratic(&x, &theta)).unwrap().replacement(true);
        let chains = Param::new(&Tensor::zeros([20_000, 1, 2], &device));
        let mut sgd = SGD::new(&chains, 0.4);
        let mut step = || {
            sgd.step(quadratic(&batches(&x, 20_000), &chains).mean(1).sum(..).backward()).unwrap();
            chains.value().detach().squeeze(1) - x.mean(0)
        };
        (0..15).for_each(|_| drop(step()));
        let start = step();
        let predicted = theory.stationary_covariance(0.4, 4).unwrap();
        assert_close(&(covariance(&start) / predicted), &[1.0; 4], 0.06);
        for lag in 1..4 {
            let correlation = (step() * &start).mean(0) / start.square().mean(0);
            assert_close(&correlation, &[0.6f32.powi(lag); 2], 0.03);
        }
    }
}

#[test]
fn completing_the_square_takes_one_inverse() {
    for device in backends() {
        let matrix = |entries: [f32; 4]| vector(&entries, &device).reshape([2, 2]);
        let (given, inverse) = (matrix([2.0, 1.0, 1.0, 3.0]), matrix([0.6, -0.2, -0.2, 0.4]));
        let b = vector(&[1.0, -2.0], &device).unsqueeze(0);
        let form = |a: &Tensor, rows: &Tensor| (rows.matmul(a) * rows).sum(1);
        let loss = |rows: &Tensor| form(&given, rows) + (rows * &b).sum(1) + 0.7;
        let origin = Param::new(&Tensor::zeros([1, 2], &device));
        let theory = SGDDiffusion::new(&origin, &loss(&origin.value())).unwrap();
        assert_near(theory.hessian(), &(&given * 2.0), 1e-6);

        let anywhere = Tensor::randn([10, 2], &device);
        let shifted = &anywhere + b.matmul(&inverse) * 0.5;
        let completed = form(theory.hessian(), &shifted) * 0.5 + 0.7 - form(&inverse, &b) * 0.25;
        assert_near(&completed, &loss(&anywhere), 1e-4);
    }
}

#[test]
fn what_has_no_stationary_state_is_refused() {
    let device = cpu();
    let (x, theta) = cloud(5, &device);
    let measure = |losses: Tensor| SGDDiffusion::new(&theta, &losses);
    let theory = measure(quadratic(&x, &theta)).unwrap();
    assert_mentions(theory.stationary_covariance(2.01, 1).unwrap_err(), &["diverges", "2.01"]);
    assert_mentions(theory.continuous_covariance(2.01, 1).unwrap_err(), &["diverges"]);
    assert_mentions(theory.gradient_covariance(6).unwrap_err(), &["6", "5 cases"]);
    let peak = measure(-quadratic(&x, &theta)).unwrap();
    let valley = measure((&x - theta.value()).sum(1).square()).unwrap();
    let slope = measure((&x * theta.value()).sum(1)).unwrap();
    for flawed in [peak, valley, slope] {
        assert_mentions(flawed.stationary_covariance(0.1, 1).unwrap_err(), &["no strict minimum"]);
    }
    assert_mentions(measure(quadratic(&(&x * f32::NAN), &theta)).unwrap_err(), &["NaN"]);
    assert_mentions(measure(quadratic(&x.narrow(0, 0, 0), &theta)).unwrap_err(), &["no cases"]);

    let large = Param::new(&Tensor::zeros([513], &device));
    assert_mentions(SGDDiffusion::new(&large, &large.value()).unwrap_err(), &["513", "512"]);
    let message = panic_of(|| SGDDiffusion::new(&theta, &quadratic(&x, &theta).mean(..)));
    assert_mentions(message, &["must be [cases]", &here(1)]);
}
