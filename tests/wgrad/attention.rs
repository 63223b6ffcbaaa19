//! Attention as one operation, beside the same thing written out in plain ones.

use wgrad::prelude::*;

use crate::common::*;

/// Of `[query, key, value]` and perhaps a mask.
struct Case {
    inputs: Vec<Tensor>,
    causal: bool,
    dropout: f32,
}

impl Case {
    fn whole(&self) -> Tensor {
        let mut options = AttentionOptions::default().causal(self.causal).dropout(self.dropout);
        if let Some(mask) = self.inputs.get(3) {
            options = options.mask(mask);
        }
        scaled_dot_product_attention(&self.inputs[0], &self.inputs[1], &self.inputs[2], options)
    }

    fn written_out(&self) -> Tensor {
        let query = &self.inputs[0];
        let scale = 1.0 / (query.size(-1) as f32).sqrt();
        let mut scores = query.matmul(&self.inputs[1].transpose(-2, -1)) * scale;
        if self.causal {
            let visible = Tensor::full([scores.size(-2), scores.size(-1)], true, query.device());
            scores = visible.tril(0).if_else(scores, f32::NEG_INFINITY);
        }
        let weights = match self.inputs.get(3) {
            None => scores.softmax(-1),
            Some(mask) => {
                let scores = match mask.dtype() {
                    DType::Bool => mask.if_else(scores, f32::NEG_INFINITY),
                    _ => scores + mask,
                };
                let sees_no_key = scores.eq(f32::NEG_INFINITY).all(keepdim(-1));
                sees_no_key.if_else(0, sees_no_key.if_else(0, scores).softmax(-1))
            }
        };
        let weights = if self.dropout > 0.0 { weights.dropout(self.dropout) } else { weights };
        weights.matmul(&self.inputs[2])
    }

    fn leaves(&self) -> Vec<&Tensor> {
        self.inputs.iter().filter(|x| x.is_taped()).collect()
    }
}

fn cases(device: &Device) -> Vec<Case> {
    let leaf = |shape: &[usize]| Tensor::randn(shape, device).requires_grad();
    let heads = || vec![leaf(&[2, 3, 10, 8]), leaf(&[2, 3, 12, 8]), leaf(&[2, 3, 12, 6])];
    let masked = |mask: Tensor| [heads(), vec![mask]].concat();
    // The first query sees no key.
    let visible = Tensor::full([10, 12], true, device).tril(-1);
    let cases = [
        (heads(), false, 0.0),
        (heads(), true, 0.0),
        (heads(), true, 0.25),
        (masked(visible), false, 0.0),
        (masked(leaf(&[3, 1, 12])), true, 0.0),
        (vec![leaf(&[2, 10, 8]), leaf(&[12, 8]), leaf(&[12, 6])], false, 0.0),
        (vec![leaf(&[1, 10, 8]), leaf(&[3, 12, 8]), leaf(&[2, 1, 12, 6])], false, 0.0),
    ];
    let cases = cases.map(|(inputs, causal, dropout)| Case { inputs, causal, dropout });
    for case in &cases {
        wgrad::realize(&case.inputs.iter().collect::<Vec<_>>()).unwrap();
    }
    cases.into()
}

/// The loss and its gradients, and the dispatches that they take.
fn step(case: &Case, attend: fn(&Case) -> Tensor, reads_first: bool) -> (Vec<Tensor>, u64) {
    let device = case.inputs[0].device();
    device.seed(1);
    let before = device.stats().dispatches;
    let loss = attend(case).sin().sum(..);
    if reads_first {
        loss.realize().unwrap();
    }
    let gradients = loss.backward();
    let mut results: Vec<_> = gradients.iter().cloned().collect();
    results.push(loss);
    wgrad::realize(&results.iter().collect::<Vec<_>>()).unwrap();
    (results, device.stats().dispatches - before)
}

#[test]
fn it_gives_the_same_values_in_no_more_dispatches() {
    for device in backends() {
        for (number, case) in cases(&device).iter().enumerate() {
            for reads_first in [false, true] {
                let (whole, dispatches) = step(case, Case::whole, reads_first);
                let (expected, most) = step(case, Case::written_out, reads_first);
                assert_eq!(whole.len(), expected.len());
                for (whole, expected) in whole.iter().zip(&expected) {
                    assert_eq!(values(whole), values(expected), "case {number} on {device}");
                }
                assert!(dispatches <= most, "case {number} on {device}: {dispatches} > {most}");
            }
        }
    }
}

#[test]
fn its_second_derivatives_are_those_of_its_expansion() {
    let device = reference();
    for case in cases(&device) {
        let [whole, expected] = [Case::whole, Case::written_out].map(|attend| {
            device.seed(1);
            let slopes = grad(&attend(&case).sin().sum(..), &case.leaves());
            let penalty = slopes.iter().map(|slope| slope.square().sum(..)).reduce(|a, b| a + b);
            grad(&penalty.unwrap(), &case.leaves())
        });
        for (whole, expected) in whole.iter().zip(&expected) {
            assert_near(whole, expected, 1e-5);
        }
    }
}

#[test]
fn a_checkpoint_replays_it() {
    let device = reference();
    for case in cases(&device) {
        device.seed(1);
        let replayed =
            wgrad::checkpoint(&case.inputs[0], |_| case.whole().sin()).sum(..).backward();
        let (expected, _) = step(&case, Case::written_out, false);
        assert_eq!(replayed.iter().count(), case.leaves().len());
        for (replayed, expected) in replayed.iter().zip(&expected) {
            assert_near(replayed, expected, 1e-6);
        }
    }
}
