//! Recurrent layers on sequences that are long enough to run in stretches.

use wgrad::prelude::*;

use crate::common::*;

/// What `lstm` gives when it is fed one step at a time.
fn step_by_step(lstm: &LSTM, steps: Vec<Tensor>, first: &(Tensor, Tensor)) -> Vec<Tensor> {
    let mut state = first.clone();
    let mut outputs = Vec::new();
    for step in steps {
        let output;
        (output, state) = lstm.run(&step, Some(state));
        outputs.push(output);
    }
    vec![Tensor::cat(&outputs, 0), state.0, state.1]
}

/// Each result, the gradients of its squares, and the gradients of theirs.
fn derivatives(results: Vec<Tensor>, inputs: &[Tensor]) -> Vec<Tensor> {
    let inputs: Vec<_> = inputs.iter().collect();
    let mut all = Vec::new();
    for result in results {
        let slopes = grad(&result.square().sum(..), &inputs);
        all.extend(grad(&slopes[0].square().sum(..), &inputs));
        all.extend(slopes);
        all.push(result);
    }
    all
}

fn assert_all_near(actual: &[Tensor], expected: &[Tensor]) {
    assert_eq!(actual.len(), expected.len());
    for (actual, expected) in actual.iter().zip(expected) {
        let size = expected.abs().amax(..).item().unwrap();
        assert!(size > 0.0);
        assert_near(&(actual / size), &(expected / size), 1e-4);
    }
}

#[test]
fn a_long_sequence_gives_what_its_single_steps_do() {
    let device = cpu();
    let lstm = LSTM::new(3, 4, &device).num_layers(2);
    for length in [17, 32, 37] {
        let x = Tensor::randn([length, 2, 3], &device).requires_grad();
        let first = [(); 2].map(|()| Tensor::randn([2, 2, 4], &device).requires_grad());
        let mut inputs = vec![x.clone()];
        inputs.extend(first.clone());
        inputs.extend(lstm.parameters().iter().map(Param::value));
        let (outputs, (hidden, memory)) = lstm.run(&x, Some(first.clone().into()));
        let expected = step_by_step(&lstm, x.split(1, 0), &first.into());
        assert_all_near(
            &derivatives(vec![outputs, hidden, memory], &inputs),
            &derivatives(expected, &inputs),
        );
    }
}

#[test]
fn a_long_sequence_runs_backward_in_time_and_under_a_checkpoint() {
    for device in backends() {
        let both = GRU::new(3, 4, &device).bidirectional(true);
        let reverse = GRU::new(3, 4, &device);
        for (own, given) in reverse.parameters().iter().zip(&both.parameters()[4..]) {
            own.set(&given.value());
        }
        let x = Tensor::randn([35, 2, 3], &device).requires_grad();
        let mut state = None;
        let mut steps = x.split(1, 0);
        for step in steps.iter_mut().rev() {
            let (output, hidden) = reverse.run(step, state);
            (*step, state) = (output, Some(hidden));
        }
        let results = |y: Tensor, weight: &Param| {
            let mut results = grad(&y.square().sum(..), &[&x, &weight.value()]);
            results.push(y);
            results
        };
        let expected = results(Tensor::cat(&steps, 0), &reverse.parameters()[1]);
        for y in [both.forward(&x), wgrad::checkpoint(&x, |x| both.forward(x))] {
            assert_all_near(&results(y.narrow(2, 4, 4), &both.parameters()[5]), &expected);
        }
    }
}

#[test]
fn a_new_length_builds_only_the_plans_around_a_recurrent_layer() {
    let device = cpu();
    let lstm = LSTM::new(3, 4, &device);
    let mut adam = Adam::new(&lstm, 1e-3);
    let mut plans_for = |length: usize| {
        let before = device.stats().plans_built;
        let x = Tensor::from_slice(&vec![0.5f32; length * 6], [length, 2, 3], &device);
        adam.step(lstm.forward(&x).square().mean(..).backward()).unwrap();
        device.stats().plans_built - before
    };
    plans_for(53);
    plans_for(53);
    // One splits the input, and one joins the outputs and splits their gradient.
    assert_eq!([69, 245, 53].map(plans_for), [2, 2, 0]);
}

#[test]
fn a_bad_label_after_a_long_sequence_calls_its_step_off() {
    for device in backends() {
        let gru = GRU::new(3, 4, &device);
        let before = weight_bits(&gru);
        let logits = gru.forward(&Tensor::randn([40, 2, 3], &device)).mean([0]);
        let gradients = cross_entropy(&logits, &labels(&[1, 4], &device)).backward();
        let stepped = Adam::new(&gru, 0.1).step(gradients).and_then(|()| device.synchronize());
        assert_mentions(stepped.unwrap_err(), &["cross_entropy", "4"]);
        assert_eq!(weight_bits(&gru), before, "on {device}");
    }
}
