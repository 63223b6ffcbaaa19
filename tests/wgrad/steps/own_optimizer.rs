//! An optimizer of a user's own gets a whole step from its ordinary writes.

use wgrad::Result;
use wgrad::prelude::*;

use super::{batch, contents, model};
use crate::common::*;

/// It counts first, writes one parameter after another, and knows nothing of skipping.
#[derive(Module)]
pub struct Momentum {
    steps: Buffer,
    velocities: Vec<Buffer>,
    params: Vec<Param>,
    #[module(skip)]
    groups: [ParamGroup; 1],
}

impl Momentum {
    pub fn new(module: &impl Module) -> Self {
        let params = module.parameters();
        Self {
            steps: Buffer::new(&Tensor::scalar(0, params[0].value().device())),
            velocities: params.iter().map(|x| Buffer::new(&x.value().zeros_like())).collect(),
            params,
            groups: [ParamGroup::new(0.1)],
        }
    }
}

impl Optimizer for Momentum {
    fn step(&mut self, gradients: Gradients) -> Result<()> {
        self.steps.set(&(self.steps.value() + 1));
        for (param, velocity) in self.params.iter().zip(&self.velocities) {
            velocity.set(&(velocity.value() * 0.9 + gradients.get(param).unwrap()));
            param.set(&(param.value() - velocity.value() * self.lr() / self.steps.value()));
        }
        Ok(())
    }

    fn groups(&self) -> &[ParamGroup] {
        &self.groups
    }

    fn groups_mut(&mut self) -> &mut [ParamGroup] {
        &mut self.groups
    }
}

#[test]
fn its_step_is_one_run() {
    for device in backends() {
        let model = model(&device);
        let (mut momentum, x) = (Momentum::new(&model), batch(0, &device));
        assert_one_cached_run(&device, || {
            momentum.step(model.forward(&x).sin().sum(..).backward()).unwrap();
        });
    }
}

#[test]
fn a_fault_in_its_last_write_calls_off_the_first() {
    for device in devices() {
        let params = [(); 2].map(|()| Param::new(&Tensor::ones([4], &device)));
        let bad = labels(&[7], &device).one_hot(4);
        let mut gradients = Gradients::default();
        gradients.insert(&params[0], &Tensor::ones([4], &device));
        gradients.insert(&params[1], &bad.squeeze(0));
        drop(bad);
        let mut momentum = Momentum::new(&params);
        let before = contents(&momentum);
        assert!(momentum.step(gradients).and(device.synchronize()).is_err());
        assert_eq!(contents(&momentum), before, "on {device}");
    }
}

#[test]
fn one_that_heeds_the_skip_condition_can_count_skipped_steps() {
    for device in backends() {
        let weight = Param::new(&vector(&[1.0], &device));
        let skipped = Buffer::new(&Tensor::scalar(0, &device));
        for is_skipped in [true, false, true] {
            let gradients = weight.value().sum(..).backward();
            let gradients = gradients.skip_if(&Tensor::scalar(is_skipped, &device));
            let skip = gradients.skip_condition().unwrap();
            let next = weight.value() - gradients.get(&weight).unwrap();
            weight.set(&skip.if_else(weight.value(), next));
            skipped.set(&(skipped.value() + skip));
        }
        assert_eq!([values(&weight.value()), values(&skipped.value())], [[0.0], [2.0]]);
    }
}

#[test]
fn one_that_returns_early_when_it_must_skip_has_the_pass_undone() {
    for device in backends() {
        let model = model(&device);
        let before = contents(&model);
        let gradients = model.forward(&batch(0, &device)).sum(..).backward();
        let gradients = gradients.skip_if(&Tensor::scalar(true, &device));
        assert_eq!(values(gradients.skip_condition().unwrap()), [1.0]);
        drop(gradients);
        assert_eq!(contents(&model), before, "on {device}");
    }
}

#[test]
fn a_fresh_value_is_not_skipped_with_the_step_around_it() {
    for device in backends() {
        let weight = Param::new(&vector(&[1.0], &device));
        let gradients = weight.value().sum(..).backward().skip_if(&Tensor::scalar(true, &device));
        weight.set(&(weight.value() - gradients.get(&weight).unwrap()));
        assert_eq!(values(&weight.value()), [1.0]);
        weight.set(&Tensor::full([1], 5.0, &device));
        drop(gradients);
        assert_eq!(values(&weight.value()), [5.0]);
    }
}
