//! Restarts, ensembles and growing.

use wgrad::prelude::*;

use super::small_net;
use crate::common::*;

#[test]
fn restarts_keep_the_deeper_of_two_minima() {
    for device in backends() {
        let train = |attempt: usize| {
            let w = Param::new(&vector(&[[1.5, -1.5, 0.8][attempt]], &device));
            let loss = || ((w.value().square() - 1).square() + w.value() * 0.3).sum(..);
            let mut sgd = SGD::new(&w, 0.05);
            (0..30).try_for_each(|_| sgd.step(loss().backward()))?;
            loss().item().map(|lowest| (w, lowest))
        };
        assert_close(&best_of_restarts(1, train).unwrap().0.value(), &[0.9601], 1e-3);
        assert_close(&best_of_restarts(3, train).unwrap().0.value(), &[-1.0356], 1e-3);
    }
    let losses = [f32::NAN, 2.0, 1.0, f32::NAN];
    let train = |attempt: usize| Ok((attempt, losses[attempt]));
    assert_eq!(best_of_restarts(4, train).unwrap(), (2, 1.0));
    assert_mentions(best_of_restarts(1, train).unwrap_err(), &["finite"]);
}

#[test]
fn the_averages_error_is_the_members_less_their_variance() {
    for device in backends() {
        let ensemble = Ensemble::new((0..5).map(|_| small_net(Tanh, &device)));
        let (x, y) = (Tensor::randn([8, 3], &device), Tensor::randn([8, 2], &device));
        let errors = ensemble.members().iter().map(|member| mse_loss(&member.forward(&x), &y));
        let mean_error = Tensor::stack(&errors.collect::<Vec<_>>(), 0).mean(..);
        let variance = ensemble.outputs(&x).var_with_correction(0, 0).mean(..);
        assert!(variance.item().unwrap() > 0.01);
        assert_close(&mse_loss(&ensemble.forward(&x), &y), &values(&(mean_error - variance)), 1e-5);
        assert_eq!(ensemble.summary().trainable, 5 * ((3 + 1) * 4 + (4 + 1) * 2));
    }
}

#[derive(Module)]
struct Growing {
    hidden: Linear,
    added: Vec<Residual>,
    output: Linear,
}

impl Growing {
    fn new(device: &Device) -> Self {
        let (hidden, output) = (Linear::new(1, 1, device), Linear::new(1, 1, device));
        Self { hidden, added: Vec::new(), output }
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        let hidden = self.hidden.forward(x).tanh();
        self.output.forward(&self.added.iter().fold(hidden, |h, layer| layer.forward(&h)))
    }
}

#[test]
fn new_units_and_layers_change_no_output_and_then_learn() {
    for device in backends() {
        let (mut net, x) = (Growing::new(&device), Tensor::randn([6, 1], &device));
        let before = values(&net.forward(&x));
        net.hidden.grow(2, &mut net.output);
        assert_eq!(net.summary().trainable, (1 + 1) * 3 + (3 + 1));
        assert_close(&net.forward(&x), &before, 1e-7);
        net.added.push(Residual::neutral(3, 5, Sigmoid, &device));
        assert_eq!(net.summary().trainable, 10 + (3 + 1) * 5 + 5 * 3);
        assert_close(&net.forward(&x), &before, 1e-7);

        let (start, mut sgd) = (weight_bits(&net).concat(), SGD::new(&net, 0.1));
        for _ in 0..3 {
            sgd.step(mse_loss(&net.forward(&x), &(x.square() + 2)).backward()).unwrap();
        }
        assert!(weight_bits(&net).concat().iter().zip(start).all(|(&now, then)| now != then));
    }
    let (mut first, mut next) = (Linear::new(1, 2, &cpu()), Linear::new(3, 1, &cpu()));
    assert_mentions(panic_of(|| first.grow(1, &mut next)), &["2 outputs", "3 inputs", &here(0)]);
}

#[test]
fn growing_stops_at_the_first_rise_and_returns_the_model_before_it() {
    let widen = |net: &mut Growing| net.hidden.grow(1, &mut net.output);
    for (rounds, units, lowest) in [(9, 3, 1.0), (1, 2, 2.0)] {
        let train = |net: &Growing| {
            let loss = [3.0, 2.0, 1.0, 1.5, 0.1][net.hidden.weight.value().numel() - 1];
            init::constant(net.output.bias.as_ref().unwrap(), loss);
            Ok(loss)
        };
        let (net, loss) = grow_while_improving(Growing::new(&cpu()), rounds, widen, train).unwrap();
        assert_eq!((net.hidden.weight.value().numel(), loss), (units, lowest));
        assert_eq!(values(&net.output.bias.unwrap().value()), [lowest]);
    }
}
