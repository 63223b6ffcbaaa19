//! The gradients of the classic losses, and learning from a reward.

use super::*;

#[test]
fn squares_are_a_mean_or_a_sum() {
    for device in backends() {
        let [a, d] = [(); 2].map(|()| Tensor::randn([4, 3], &device));
        assert_near(&slope(&a, |a| mse_loss(a, &d)), &((&a - &d) * 2 / 12), 1e-6);
        let sum = MSELoss::default().reduction(Reduction::Sum);
        assert_near(&slope(&a, |a| sum.forward(a, &d) * 0.5), &(&a - &d), 1e-6);
    }
}

#[test]
fn each_cross_entropy_has_the_gradient_output_less_target() {
    for device in backends() {
        let logits = vector(&[-1e30, -1000.0, -0.5, 2.0, 1000.0, 1e30], &device);
        let d = vector(&[1.0, 0.0, 0.3, 1.0, 0.0, 1.0], &device);
        let binary = BCEWithLogitsLoss::default().reduction(Reduction::None);
        assert_near(&slope(&logits, |x| binary.forward(x, &d)), &(logits.sigmoid() - &d), 1e-6);
        assert_close(&binary.forward(&logits, &d).isfinite(), &[1.0; 6], 0.0);

        let (logits, classes) = (Tensor::randn([2, 5], &device), labels(&[4, 1], &device));
        let sum = CrossEntropyLoss::default().reduction(Reduction::Sum);
        let expected = logits.softmax(1) - classes.one_hot(5);
        assert_near(&slope(&logits, |x| sum.forward(x, &classes)), &expected, 1e-6);
        assert_close(&cross_entropy(&logits.ones_like(), &classes), &[5f32.ln()], 1e-6);
    }
}

#[test]
fn the_logistic_loss_is_cross_entropy_on_twice_the_logit() {
    let (a, d) = ([-300.0, -1.0, 0.0, 0.4, 300.0], [1.0, -1.0, 1.0, -1.0, 1.0]);
    let formula = |(&a, &d): (&f32, &f32)| f64::from(-2.0 * d * a).exp().ln_1p() as f32;
    let expected: Vec<_> = a.iter().zip(&d).map(formula).collect();
    for device in backends() {
        let (a, d) = (vector(&a, &device), vector(&d, &device));
        let each = LogisticLoss::default().reduction(Reduction::None);
        assert_close(&each.forward(&a, &d), &expected, 1e-6);
        assert_near(&slope(&a, |a| each.forward(a, &d)), &(a.tanh() - &d), 1e-6);
        let binary = binary_cross_entropy_with_logits(&(&a * 2), &d.gt(0));
        assert_near(&logistic_loss(&a, &d), &binary, 1e-5);
    }
}

#[test]
fn the_reward_rule_matches_enumeration_whatever_the_baseline() {
    for device in backends() {
        let policy = vector(&[0.5, 0.3, 0.2], &device).log();
        let rewards = vector(&[1.0, -2.0, 4.0], &device);
        let exact = slope(&policy, |logits| -(logits.softmax(0) * &rewards));
        // Each action appears as often as the policy draws it.
        let actions = labels(&[0, 0, 0, 0, 0, 1, 1, 1, 2, 2], &device);
        let estimate = |logits: &Tensor, baseline: Tensor| {
            let log_prob = logits.log_softmax(0).index_select(0, &actions);
            reinforce_loss(&log_prob, &rewards.index_select(0, &actions), baseline)
        };
        assert_near(&slope(&policy, |x| estimate(x, Tensor::scalar(0.0, &device))), &exact, 1e-6);
        assert_near(&slope(&policy, |x| estimate(x, x.sum(..))), &exact, 1e-6);
    }
}

#[test]
fn rewards_teach_a_policy_its_best_action() {
    for device in backends() {
        let logits = Param::new(&Tensor::zeros([3], &device));
        let rewards = vector(&[1.0, 3.0, 2.0], &device);
        descend(&logits, 0.2, 60, || {
            let actions = Tensor::categorical(&logits.value().expand([64, 3]), &device);
            let log_prob = logits.value().log_softmax(0).index_select(0, &actions);
            reinforce_loss(&log_prob, &rewards.index_select(0, &actions), 2.0)
        });
        assert_close(&logits.value().softmax(0), &[0.0, 1.0, 0.0], 0.05);
    }
}
