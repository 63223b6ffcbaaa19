//! A machine of three visible and three hidden units, against the table of all its states.

use super::*;

fn machine(p: f32, device: &Device) -> RBM {
    let rbm = RBM::new(3, 3, device).dropout(p);
    rbm.parameters().iter().for_each(|param| init::normal(param, 0.0, 1.0));
    rbm
}

/// `exp(hᵀWv + aᵀh + bᵀv)`, with a row for each `v` and a column for each `h`.
fn joint(rbm: &RBM, states: &Tensor) -> Tensor {
    let coupling = states.linear(&rbm.weight.value()).linear(states);
    let hidden = (states * rbm.hidden_bias.value()).sum(1);
    let visible = (states * rbm.visible_bias.value()).sum(keepdim(1));
    (coupling + hidden + visible).exp()
}

fn normalized_rows(table: &Tensor) -> Tensor {
    table / table.sum(keepdim(-1))
}

#[test]
fn conditionals_and_free_energy_follow_from_the_joint() {
    for device in backends() {
        let (rbm, states) = (machine(0.0, &device), binary_rows(3, &device));
        let joint = joint(&rbm, &states);
        assert_near(&rbm.forward(&states), &normalized_rows(&joint).matmul(&states), 1e-5);
        let visible = normalized_rows(&joint.t()).matmul(&states);
        assert_near(&rbm.visible_probabilities(&states), &visible, 1e-5);
        assert_near(&rbm.free_energy(&states), &-joint.sum(1).log(), 1e-4);
    }
}

#[test]
fn a_dropped_unit_is_off_and_a_kept_one_is_free() {
    for device in backends() {
        let rbm = machine(0.25, &device);
        let v = Tensor::ones([10_000, 3], &device);
        let (free, thinned) = (rbm.hidden_probabilities(&v), rbm.forward(&v));
        assert_near(&thinned, &(&free * thinned.gt(0.0).float()), 1e-6);
        assert_close(&thinned.eq(0.0).float().mean(0), &[0.25; 3], 0.02);
        rbm.eval();
        assert_near(&rbm.forward(&v), &(free * 0.75), 1e-6);
    }
}

/// The mean of contrastive divergence's gradient for the weights, over all masks and chains.
fn exact_gradient(p: f32, rbm: &RBM, start: usize, steps: usize) -> Tensor {
    let device = cpu();
    let states = binary_rows(3, &device);
    let copy = RBM::new(3, 3, &device);
    copy.load_matching(&rbm.state_dict()).unwrap();
    let joint = joint(&copy, &states);
    let mut total = Tensor::zeros([3, 3], &device);
    for mask in states.split(1, 0) {
        let is_allowed = states.le(&mask).all(1).float();
        let up = normalized_rows(&(&joint * is_allowed));
        let transition = up.matmul(&normalized_rows(&joint.t()));
        let data = Tensor::eye(8, &device).narrow(0, start, 1);
        let end = (0..steps).fold(data.clone(), |chances, _| chances.matmul(&transition));
        let gradient = (up.matmul(&states).t() * (end - data)).matmul(&states);
        total += gradient * probability(&mask, &Tensor::scalar(1.0 - p, &device));
    }
    total
}

#[test]
fn contrastive_divergence_has_the_mean_of_the_enumerated_chains() {
    for device in backends() {
        for (p, steps) in [(0.0, 1), (0.4, 1), (0.4, 3)] {
            let rbm = machine(p, &device);
            let v = binary_rows(3, &device).select(0, 5).expand([100_000, 3]);
            let gradients = rbm.contrastive_divergence(&v, steps).backward();
            let exact = exact_gradient(p, &rbm, 5, steps);
            assert_near(gradients.get(&rbm.weight).unwrap(), &exact, 0.006);
        }
    }
}

#[test]
fn training_makes_the_data_likely() {
    for device in backends() {
        let (rbm, states) = (RBM::new(3, 3, &device).dropout(0.1), binary_rows(3, &device));
        let data = states.index_select(0, &labels(&[1, 6].repeat(16), &device));
        let mut sgd = SGD::new(&rbm, 0.5);
        let mut step = || sgd.step(rbm.contrastive_divergence(&data, 1).backward()).unwrap();
        assert_one_cached_run(&device, &mut step);
        (0..300).for_each(|_| step());
        let chances = values(&(-rbm.free_energy(&states)).softmax(0));
        assert!(chances[1] + chances[6] > 0.9, "on {device}: {chances:?}");
        let message = panic_of(|| rbm.contrastive_divergence(&data, 0));
        assert_mentions(message, &["at least one Gibbs step", &here(1)]);
    }
}
