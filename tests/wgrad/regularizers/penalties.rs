//! Weight decay, weight elimination and soft weight sharing.

use wgrad::prelude::*;

use super::slope;
use crate::common::*;

#[test]
fn weight_decay_reaches_the_ridge_solution_as_a_penalty_and_in_the_optimizer() {
    for device in backends() {
        // XᵀX + 2I = [[4, 1], [1, 7]] and Xᵀy = [3, 8].
        let x = Tensor::from_slice(&[1f32, 0.0, 1.0, 1.0, 0.0, 2.0], [3, 2], &device);
        let y = vector(&[1.0, 2.0, 3.0], &device);
        for (strength, weight_decay) in [(2.0, 0.0), (0.0, 4.0)] {
            let w = Param::new(&Tensor::zeros([2], &device));
            let mut sgd = SGD::new(&w, 0.08).weight_decay(weight_decay);
            for _ in 0..40 {
                let squares = ((&x * w.value()).sum(1) - &y).square().sum(..);
                sgd.step((squares + weight_decay_penalty(&w) * strength).backward()).unwrap();
            }
            assert_close(&w.value(), &[13.0 / 27.0, 29.0 / 27.0], 1e-5);
        }
    }
}

#[test]
fn a_tied_weight_counts_once_and_a_frozen_one_not_at_all() {
    let [tied, frozen] = [3.0, 5.0].map(|start| Param::new(&vector(&[start], &cpu())));
    frozen.set_frozen(true);
    assert_close(&weight_decay_penalty(&[&tied, &frozen, &tied]), &[9.0], 0.0);
    assert_mentions(panic_of(|| weight_decay_penalty(&frozen)), &["frozen", &here(0)]);
}

#[test]
fn weight_eliminations_terms_are_bounded_and_its_pull_peaks_and_fades() {
    for device in backends() {
        let w = Param::new(&Tensor::linspace(0.0, 10.0, 1001, &device));
        let pull = slope(weight_elimination_penalty(&w, 1.0), &w);
        assert_close(&pull, &values(&(w.value() * 2 / (w.value().square() + 1).square())), 1e-5);
        assert_close(&(pull.argmax(0) * 0.01), &[1.0 / 3f32.sqrt()], 0.005);
        assert!(values(&pull)[58..].is_sorted_by(|near, far| near > far));
        for (weight, scale, term) in [(-30.0, 1.0, 900.0 / 901.0), (2.0, 2.0, 0.5)] {
            let one = Param::new(&vector(&[weight], &device));
            assert_close(&weight_elimination_penalty(&one, scale), &[term], 1e-6);
        }
    }
}

#[test]
fn one_component_at_zero_is_weight_decay() {
    for device in backends() {
        let w = Param::new(&vector(&[-1.0, 0.3, 40.0], &device));
        let penalty = SoftWeightSharing::new(&[0.0], 0.5, &device).penalty(&w);
        let decay = weight_decay_penalty(&w) / (2.0 * 0.25);
        let constant = 3.0 * (0.5 * std::f32::consts::TAU.sqrt()).ln();
        assert_close(&(&penalty - &decay), &[constant], 1e-2);
        assert_close(&slope(penalty, &w), &values(&slope(decay, &w)), 1e-3);
    }
}

#[test]
fn each_component_pulls_by_its_responsibility() {
    for device in backends() {
        let w = Param::new(&Tensor::randn([7], &device));
        let sharing = SoftWeightSharing::new(&[-1.0, 0.5], 0.7, &device);
        sharing.logits.set(&vector(&[0.2, 0.8], &device).log());
        sharing.log_excess.set(&vector(&[-1.0, 0.0], &device));
        let (offsets, s) = (w.value().unsqueeze(1) - sharing.means.value(), sharing.deviations());
        let joint = vector(&[0.2, 0.8], &device) / &s * ((&offsets / &s).square() * -0.5).exp();
        let wanted = (&joint / joint.sum(keepdim(1)) * offsets / s.square()).sum(1);
        let both: [&dyn Module; 2] = [&w, &sharing];
        assert_close(&sharing.penalty(&both), &values(&sharing.penalty(&w)), 0.0);
        assert_close(&slope(sharing.penalty(&w), &w), &values(&wanted), 1e-4);
    }
}

#[test]
fn the_mixture_learns_the_clusters_and_stops_at_its_floor() {
    for device in backends() {
        let w = Param::new(&vector(&[-1.0, 2.0, 2.0, 2.0], &device));
        let sharing = SoftWeightSharing::new(&[-0.5, 1.0], 0.6, &device).floor(0.25);
        assert_close(&sharing.deviations(), &[0.6; 2], 1e-6);
        let mut adam = Adam::new(&sharing, 0.1);
        for _ in 0..400 {
            adam.step(sharing.penalty(&w).backward()).unwrap();
        }
        assert_close(&sharing.means.value(), &[-1.0, 2.0], 0.01);
        assert_close(&sharing.logits.value().softmax(0), &[0.25, 0.75], 0.01);
        assert_close(&sharing.deviations(), &[0.255; 2], 0.005);
    }
    let sharing = SoftWeightSharing::new(&[0.0], 0.1, &cpu());
    assert_mentions(panic_of(|| sharing.floor(0.2)), &["floor is 0.2", &here(0)]);
}
