//! Steps are whole in the many ways in which people write them.

use wgrad::Result;
use wgrad::prelude::*;

use super::{batch, contents, model};
use crate::common::*;

/// A model, and a buffer for each parameter that an optimizer may use.
#[derive(Module)]
struct Parts {
    model: Sequential,
    state: Vec<Buffer>,
}

impl Parts {
    fn new(device: &Device) -> Self {
        let model = model(device);
        let state = model.parameters().iter().map(|x| Buffer::new(&x.value())).collect();
        Self { model, state }
    }

    fn pairs(&self) -> impl Iterator<Item = (Param, &Buffer)> {
        self.model.parameters().into_iter().zip(&self.state)
    }

    fn loss(&self, label: i32) -> Tensor {
        let device = self.state[0].value().device().clone();
        let logits = self.model.forward(&batch(0, &device));
        cross_entropy(&logits, &labels(&[0, 1, 2, label, 0, 1], &device))
    }
}

type Step = fn(&Parts, Gradients) -> Result<()>;

const STEPS: [(&str, Step); 9] = [
    ("removes, under no_grad", |parts, mut gradients| {
        for (param, state) in parts.pairs() {
            no_grad(|| state.set(&(state.value() + gradients.remove(&param).unwrap())));
            no_grad(|| param.set(&(param.value() - state.value())));
        }
        Ok(())
    }),
    ("realizes before it writes", |parts, gradients| {
        for (param, state) in parts.pairs() {
            state.set(&(state.value() + 1));
            let next = no_grad(|| param.value() - gradients.get(&param).unwrap());
            next.realize()?;
            param.set(&next);
        }
        Ok(())
    }),
    ("copies realized state", |parts, gradients| {
        for (param, state) in parts.pairs() {
            state.set(&(state.value() - gradients.get(&param).unwrap()));
            state.value().realize()?;
            param.set(&state.value());
        }
        Ok(())
    }),
    ("reads in the middle", |parts, gradients| {
        for (param, state) in parts.pairs() {
            state.set(&(state.value() + 1));
            let gradient = gradients.get(&param).unwrap();
            param.set(&(param.value() - gradient / (1.0 + gradient.norm(2.0, ..).item()?)));
        }
        Ok(())
    }),
    ("computes on the host", |parts, gradients| {
        for (param, _) in parts.pairs() {
            let old = param.value();
            let next = (&old - gradients.get(&param).unwrap()).to_vec::<f32>()?;
            param.set(&Tensor::from_slice(&next, old.shape(), old.device()));
        }
        Ok(())
    }),
    ("maps", |parts, gradients| {
        let mut params = parts.model.parameters().into_iter();
        drop(gradients.map(|gradient| {
            let param = params.next().unwrap();
            param.set(&(param.value() - gradient));
            gradient.clone()
        }));
        Ok(())
    }),
    ("wraps SGD", |parts, mut gradients| {
        for (param, state) in parts.pairs() {
            state.set(&(state.value() * 0.9 + gradients.get(&param).unwrap()));
            gradients.insert(&param, &state.value());
        }
        SGD::new(&parts.model, 0.1).step(gradients)
    }),
    ("has two optimizers", |parts, gradients| {
        SGD::new(&parts.model.submodule("0"), 0.1).step(gradients.clone())?;
        SGD::new(&parts.model.submodule("1"), 0.1).step(gradients)
    }),
    ("accumulates, and steps on another thread", |parts, gradients| {
        let mut total = Gradients::default();
        total.accumulate(gradients)?;
        let step = || SGD::new(&parts.model, 0.1).step(total);
        std::thread::scope(|scope| scope.spawn(step).join().unwrap())
    }),
];

#[test]
fn no_style_of_step_leaves_a_trace_of_a_bad_batch() {
    for device in backends() {
        for (style, step) in STEPS {
            let parts = Parts::new(&device);
            let before = contents(&parts);
            let loss = parts.loss(3) * f32::NAN;
            step(&parts, loss.backward().skip_if(&loss.isnan())).unwrap();
            assert_eq!(contents(&parts), before, "{style}: skipped on {device}");

            let stepped = step(&parts, parts.loss(4).backward());
            assert!(stepped.and(device.synchronize()).is_err(), "{style} on {device}");
            assert_eq!(contents(&parts), before, "{style}: a bad label on {device}");

            step(&parts, parts.loss(3).backward()).unwrap();
            for (now, before) in contents(&parts.model).iter().zip(contents(&model(&device))) {
                // Batch norm takes away the gradient of the bias before it.
                assert!(*now != before || now.0 == "0.linear.bias", "{style}: {now:?} stood still");
            }
        }
    }
}

#[test]
fn a_bad_label_leaves_no_trace_of_lbfgs() {
    for device in backends() {
        let parts = Parts::new(&device);
        let before = contents(&parts);
        assert!(LBFGS::new(&parts.model, 1.0).step(|| parts.loss(4)).is_err());
        assert_eq!(contents(&parts), before, "on {device}");
    }
}

#[test]
fn a_count_between_backward_and_a_built_in_step_stands() {
    for device in backends() {
        let (parts, batches) = (Parts::new(&device), Buffer::new(&Tensor::scalar(0, &device)));
        let gradients = parts.loss(3).backward().skip_if(&Tensor::scalar(true, &device));
        batches.set(&(batches.value() + 1));
        SGD::new(&parts.model, 0.1).step(gradients).unwrap();
        assert_eq!(values(&batches.value()), [1.0]);
    }
}

/// A first layer that writes under `no_grad`, as one does in PyTorch.
#[derive(Module)]
struct Centred {
    mean: Buffer,
    linear: Linear,
}

impl Layer for Centred {
    fn forward(&self, x: &Tensor) -> Tensor {
        no_grad(|| self.mean.set(&(self.mean.value() * 0.5 + x.detach().mean(..))));
        self.linear.forward(&(x - self.mean.value()))
    }
}

#[test]
fn a_first_layers_write_under_no_grad_is_undone_and_earlier_ones_stand() {
    for device in backends() {
        let mean = Buffer::new(&Tensor::scalar(0.0, &device));
        let net = Centred { mean, linear: Linear::new(1, 1, &device) };
        let mut sgd = SGD::new(&net, 0.1);
        let mut step = |output: Tensor| {
            let loss = output.sum(..);
            sgd.step(loss.backward().skip_if(&loss.isnan())).unwrap();
            net.mean.value().item().unwrap()
        };
        let [good, bad] = [4.0, f32::NAN].map(|x| vector(&[x], &device));
        assert_eq!(step(net.forward(&good)), 4.0);
        assert_eq!(step(net.forward(&bad)), 4.0, "on {device}");
        no_grad(|| net.forward(&good));
        assert_eq!(step(net.forward(&bad)), 6.0, "on {device}");
        no_grad(|| net.forward(&good));
        assert_eq!(step(net.linear.forward(&bad)), 7.0, "on {device}");
        assert_one_cached_run(&device, || sgd.step(net.forward(&good).sum(..).backward()).unwrap());
    }
}

#[test]
fn every_style_of_step_becomes_warm_and_keeps_its_memory() {
    for device in backends() {
        for (style, step) in STEPS {
            let parts = Parts::new(&device);
            let [warm, later] = [(); 2].map(|()| {
                for _ in 0..6 {
                    step(&parts, parts.loss(3).backward()).unwrap();
                }
                device.synchronize().unwrap();
                (device.stats().plans_built, device.stats().live_bytes)
            });
            assert_eq!(later, warm, "{style} on {device}");
        }
    }
}

#[test]
fn a_probe_along_an_earlier_gradient_is_taken_back_even_if_the_step_is_skipped() {
    for device in backends() {
        let weight = Param::new(&vector(&[1.0], &device));
        let slope = weight.value().square().sum(..).backward().remove(&weight).unwrap();
        weight.set(&(weight.value() + &slope));
        let gradients = weight.value().sum(..).backward().skip_if(&Tensor::scalar(true, &device));
        weight.set(&(weight.value() - &slope));
        SGD::new(&weight, 0.1).step(gradients).unwrap();
        assert_eq!(values(&weight.value()), [1.0]);
    }
}

#[test]
fn a_model_on_two_devices_keeps_no_trace_of_a_bad_batch() {
    for (first, second) in backends().iter().zip(backends().iter().rev()) {
        let net = (model(first), BatchNorm1d::new(4, second));
        let mut adam = Adam::new(&net, 0.1);
        let loss = |label: i32| {
            let logits = net.1.forward(&net.0.forward(&batch(0, first)).to(second));
            cross_entropy(&logits, &labels(&[0, 1, 2, label, 0, 1], second))
        };
        adam.step(loss(3).backward()).unwrap();
        let before = [contents(&net), contents(&adam)];
        let stepped = adam.step(loss(4).backward());
        assert!(stepped.and(first.synchronize()).and(second.synchronize()).is_err());
        assert_eq!([contents(&net), contents(&adam)], before, "{first}, then {second}");
        adam.step(loss(3).backward().skip_if(&Tensor::scalar(true, second))).unwrap();
        assert_eq!(contents(&net), before[0], "{first}, then {second}");
    }
}

#[test]
fn a_loop_that_ignores_errors_goes_on_learning() {
    for device in backends() {
        for (style, step) in STEPS {
            let parts = Parts::new(&device);
            let mut errors = 0;
            for number in 0..8 {
                let loss = parts.loss(if number == 1 { 4 } else { 3 });
                let stepped = step(&parts, loss.backward());
                errors += usize::from(stepped.and(loss.item()).is_err());
            }
            assert_eq!(errors, 1, "{style} on {device}");
            let (_, calls) = &parts.model.named_buffers()[0];
            assert_eq!(values(&calls.value()), [7.0], "{style} on {device}");
        }
    }
}
