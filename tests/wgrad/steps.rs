//! A step happens entirely or not at all, and an error belongs to what it spoilt.

mod bad_values;
mod buffers;
mod own_optimizer;
mod programs;

use own_optimizer::Momentum;
use wgrad::prelude::*;
use wgrad::{Error, Result};

use crate::common::*;

/// A layer of a user's own, which writes before and after its first taped operation.
#[derive(Module)]
struct Tracked {
    calls: Buffer,
    centre: Buffer,
    last: Buffer,
    linear: Linear,
}

impl Layer for Tracked {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.calls.set(&(self.calls.value() + 1));
        let y = self.linear.forward(x);
        self.centre.set(&(self.centre.value() * 0.5 + y.mean(0)));
        self.last.set(&y.amax(0).detach());
        y
    }
}

fn model(device: &Device) -> Sequential {
    device.seed(0);
    let tracked = Tracked {
        calls: Buffer::new(&Tensor::scalar(0, device)),
        centre: Buffer::new(&Tensor::zeros([4], device)),
        last: Buffer::new(&Tensor::zeros([4], device)),
        linear: Linear::new(3, 4, device),
    };
    Sequential::new().append(tracked).append(BatchNorm1d::new(4, device))
}

fn batch(number: usize, device: &Device) -> Tensor {
    let inputs: Vec<_> = (0..18).map(|i| ((i * 7 + number * 3) as f32).sin()).collect();
    Tensor::from_slice(&inputs, [6, 3], device)
}

/// Every tensor and count, as floats.
fn contents(part: &(impl Stateful + ?Sized)) -> Vec<(String, Vec<f32>)> {
    let state = part.state_dict();
    let numbers = |(name, value): (&str, &StateValue)| match value {
        StateValue::Tensor(x) => Some((name.to_owned(), values(x))),
        StateValue::Int(count) => Some((name.to_owned(), vec![*count as f32])),
        _ => None,
    };
    state.iter().filter_map(numbers).collect()
}

/// What goes wrong with one batch.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    Skipped,
    Overflow,
    StopAtNan,
    BadLabel,
    OutOfMemory,
}

/// How the loop is written.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Plain,
    ReadsFirst,
    MicroBatches,
    OwnOptimizer,
}

struct Training {
    device: Device,
    model: Sequential,
    optimizer: Box<dyn Optimizer>,
    average: AveragedModel<Sequential>,
    scaler: GradScaler,
    mishap: Mishap,
    style: Style,
}

impl Training {
    fn new(device: Device, mishap: Mishap, style: Style) -> Self {
        let model = model(&device);
        device.set_stop_at_nan(mishap == Mishap::StopAtNan);
        let optimizer: Box<dyn Optimizer> = match style {
            Style::OwnOptimizer => Box::new(Momentum::new(&model)),
            _ => Box::new(Adam::new(&model, 0.05)),
        };
        let average = AveragedModel::new(&model, 0.5);
        Self { scaler: GradScaler::new(&device), device, model, optimizer, average, mishap, style }
    }

    fn gradients(&self, number: usize, is_bad: bool) -> Result<Gradients> {
        let mishap = is_bad.then_some(self.mishap);
        let logits = self.model.forward(&batch(number, &self.device));
        if self.style == Style::ReadsFirst {
            logits.to_vec::<f32>()?;
        }
        // The batch itself is sound, so only undoing can take it out of the statistics.
        let label = if mishap == Some(Mishap::BadLabel) { 4 } else { 3 };
        let mut loss = cross_entropy(&logits, &labels(&[0, 1, 2, label, 0, 1], &self.device));
        loss *= match mishap {
            Some(Mishap::Skipped | Mishap::Overflow | Mishap::StopAtNan) => f32::NAN,
            _ => 1.0,
        };
        if mishap == Some(Mishap::OutOfMemory) {
            loss *= Tensor::ones([1 << 22], &self.device).cumsum(0).mean(..);
        }
        Ok(match self.mishap {
            Mishap::Skipped => loss.backward().skip_if(&loss.isnan()),
            Mishap::Overflow => self.scaler.backward(&loss),
            _ => loss.backward(),
        })
    }

    fn step(&mut self, number: usize, is_bad: bool) -> Result<()> {
        let mut gradients = Gradients::default();
        if self.style == Style::MicroBatches {
            gradients.accumulate(self.gradients(number + 100, false)?)?;
            gradients.accumulate(self.gradients(number + 200, false)?)?;
        }
        gradients += self.gradients(number, is_bad)?;
        let stepped = self.optimizer.step(gradients);
        self.average.update();
        stepped
    }

    /// The model, its average, and what the optimizer holds apart from counts of skipped steps.
    fn contents(&self) -> Vec<(String, Vec<f32>)> {
        let mut all = [contents(&self.model), contents(&self.average)].concat();
        let may_skip = matches!(self.mishap, Mishap::Skipped | Mishap::Overflow);
        let is_count = |name: &str| name.ends_with(".step") || name.ends_with(".skipped");
        all.extend(
            contents(&*self.optimizer).into_iter().filter(|x| !(may_skip && is_count(&x.0))),
        );
        all
    }
}

/// Four good steps, with a bad one before the step `bad`.
fn train(
    device: Device,
    mishap: Mishap,
    style: Style,
    bad: Option<usize>,
) -> Vec<(String, Vec<f32>)> {
    device.set_memory_budget(Some(1 << 20));
    let mut training = Training::new(device, mishap, style);
    for number in 0..4 {
        if bad == Some(number) {
            let outcome = training.step(50, true).and(training.device.synchronize());
            match mishap {
                Mishap::Skipped | Mishap::Overflow => outcome.unwrap(),
                Mishap::StopAtNan => assert!(matches!(outcome, Err(Error::NotANumber { .. }))),
                Mishap::BadLabel => assert!(matches!(outcome, Err(Error::IndexOutOfRange { .. }))),
                Mishap::OutOfMemory => assert!(matches!(outcome, Err(Error::OutOfMemory { .. }))),
            }
        }
        training.step(number, false).unwrap();
    }
    training.contents()
}

fn assert_no_trace(mishap: Mishap) {
    let opens: [fn() -> Option<Device>; 2] = [|| Some(cpu()), gpu];
    for style in [Style::Plain, Style::ReadsFirst, Style::MicroBatches, Style::OwnOptimizer] {
        for open in opens {
            let Some(device) = open() else { continue };
            let name = device.to_string();
            let expected = train(device, mishap, style, None);
            for bad in [0, 2] {
                let actual = train(open().unwrap(), mishap, style, Some(bad));
                assert_eq!(actual.len(), expected.len());
                for (actual, expected) in actual.iter().zip(&expected) {
                    let mut pairs = actual.1.iter().zip(&expected.1);
                    // A step that was read or skipped is fused otherwise, and so rounds otherwise.
                    assert!(
                        pairs.all(|(a, b)| (a - b).abs() <= 1e-5 * b.abs().max(0.1)),
                        "{style:?} on {name}, bad step {bad}: {actual:?}, not {expected:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_skipped_step_leaves_no_trace() {
    assert_no_trace(Mishap::Skipped);
}

#[test]
fn an_overflow_leaves_no_trace() {
    assert_no_trace(Mishap::Overflow);
}

#[test]
fn stopping_at_nan_leaves_no_trace() {
    assert_no_trace(Mishap::StopAtNan);
}

#[test]
fn a_bad_label_leaves_no_trace() {
    assert_no_trace(Mishap::BadLabel);
}

#[test]
fn a_lack_of_memory_leaves_no_trace() {
    assert_no_trace(Mishap::OutOfMemory);
}

#[test]
fn the_steps_until_a_bad_label_is_reported_count_for_nothing() {
    for device in backends() {
        for style in [Style::Plain, Style::OwnOptimizer] {
            let mut training = Training::new(device.clone(), Mishap::BadLabel, style);
            (0..3).for_each(|number| training.step(number, false).unwrap());
            let before = training.contents();
            let mut steps = (0..5).map(|number| training.step(number, number == 0));
            assert!(steps.any(|step| step.is_err()) || device.synchronize().is_err());
            assert_eq!(training.contents(), before, "{style:?} on {device}");
        }
    }
}

#[test]
fn one_nan_batch_does_no_harm_to_a_network_with_batch_norm() {
    for device in backends() {
        let (train, test) = datasets::digits(&device).unwrap();
        let net = Sequential::new()
            .append(Flatten)
            .append(Linear::new(64, 32, &device))
            .append(BatchNorm1d::new(32, &device))
            .append(Linear::new(32, 10, &device));
        let mut adam = Adam::new(&net, 1e-2);
        for (number, (x, y)) in (0..3).flat_map(|_| train.shuffled_batches(64)).enumerate() {
            let x = x * if number == 30 { f32::NAN } else { 1.0 };
            let loss = cross_entropy(&net.forward(&x), &y);
            adam.step(loss.backward().skip_if(&loss.isnan())).unwrap();
        }
        assert!(evaluate(&net, &test).unwrap().accuracy > 0.92, "on {device}");
    }
}

#[test]
fn the_scale_moves_once_in_a_step_of_many_micro_batches() {
    for device in backends() {
        let weight = Param::new(&vector(&[1.0], &device));
        let optimizers: [Box<dyn Optimizer>; 2] =
            [Box::new(SGD::new(&weight, 0.0)), Box::new(Momentum::new(&weight))];
        for mut optimizer in optimizers {
            let scaler = GradScaler::new(&device).growth_interval(2);
            let scales = [[1e36, 1e36], [1e36, 1.0], [1.0; 2], [1.0; 2]].map(|[first, rest]| {
                let mut total = Gradients::default();
                for slope in [first].into_iter().chain([rest; 15]) {
                    total.accumulate(scaler.backward(&(weight.value() * slope).sum(..))).unwrap();
                }
                optimizer.step(total).unwrap();
                scaler.scale().item().unwrap()
            });
            assert_eq!(scales, [32768.0, 16384.0, 16384.0, 32768.0], "on {device}");
        }
    }
}
