//! State dictionaries: strict loading, and the bits of an unbroken run.

use wgrad::prelude::*;

use super::fixture::*;
use super::optimizers::Lion;
use crate::common::*;

fn convolutional(device: &Device) -> Sequential {
    Sequential::new()
        .append(Conv2d::new(3, 4, 3, device))
        .append(BatchNorm::new(4, device))
        .append(Tanh)
        .append(Flatten)
        .append(Linear::new(16, 2, device))
}

/// A loss that depends on nothing but the model and the number of the step.
fn loss(model: &Sequential, step: usize, device: &Device) -> Tensor {
    let pixels: Vec<_> = (0..96).map(|i| ((i * i + 7 * step) as f32).sin()).collect();
    model.forward(&Tensor::from_slice(&pixels, [2, 3, 4, 4], device)).sin().sum(..)
}

type Make = fn(&Sequential) -> Box<dyn Optimizer>;

struct Training {
    model: Sequential,
    optimizer: Box<dyn Optimizer>,
    scheduler: Scheduler,
    scaler: Option<GradScaler>,
    average: AveragedModel<Sequential>,
    device: Device,
}

impl Training {
    fn new(make: Make, scaled: bool, seed: u64, device: &Device) -> Self {
        device.seed(seed);
        let model = convolutional(device);
        let mut optimizer = make(&model);
        Self {
            scheduler: Scheduler::new(OneCycleLR::new(10), &mut *optimizer),
            scaler: scaled.then(|| GradScaler::new(device).growth_interval(2)),
            average: AveragedModel::new(&model, 0.9),
            device: device.clone(),
            model,
            optimizer,
        }
    }

    fn run(&mut self, steps: std::ops::Range<usize>) {
        for step in steps {
            let loss = loss(&self.model, step, &self.device);
            let gradients = match &self.scaler {
                Some(scaler) => scaler.backward(&(loss * if step == 1 { 1e37 } else { 1.0 })),
                None => loss.backward(),
            };
            // The norm sums in the order of memory.
            self.optimizer.step(gradients.clip_norm(&self.model.parameters(), 0.5)).unwrap();
            self.scheduler.step(&mut *self.optimizer);
            self.average.update();
        }
    }

    fn parts(&mut self) -> [(&str, &mut dyn Stateful); 5] {
        [
            ("model", &mut self.model),
            ("optimizer", &mut *self.optimizer),
            ("scheduler", &mut self.scheduler),
            ("scaler", &mut self.scaler),
            ("average", &mut self.average),
        ]
    }

    fn state(&mut self) -> StateDict {
        let mut state = StateDict::new();
        for (name, part) in self.parts() {
            state.insert_nested(name, part.state_dict());
        }
        state
    }
}

fn assert_resumes(make: Make, scaled: bool) {
    for device in backends() {
        let [mut unbroken, mut stopped, mut resumed] =
            [1, 1, 2].map(|seed| Training::new(make, scaled, seed, &device));
        unbroken.run(0..6);
        let expected = exact(&unbroken.state());
        stopped.run(0..3);
        let saved = through_file(&stopped.state());
        for (name, part) in resumed.parts() {
            part.load_state_dict(&saved.nested(name)).unwrap();
        }
        assert_eq!(exact(&resumed.state()), exact(&saved), "on {device}");
        let plans = device.stats().plans_built;
        resumed.run(3..6);
        // Only the first step may differ, in that no average is pending.
        assert!(device.stats().plans_built <= plans + 1, "a layout has changed on {device}");
        assert_eq!(exact(&resumed.state()), expected, "on {device}");
    }
}

#[test]
fn sgd_and_rmsprop_resume_with_the_bits_of_an_unbroken_run() {
    assert_resumes(|model| Box::new(SGD::new(model, 0.1).nesterov(true).weight_decay(0.1)), false);
    assert_resumes(|model| Box::new(RMSprop::new(model, 0.1)), false);
}

#[test]
fn adam_resumes_with_the_bits_of_an_unbroken_run() {
    assert_resumes(|model| Box::new(Adam::new(model, 0.1)), true);
    assert_resumes(
        |model| Box::new(AdamW::new(model, 0.1).group(&model.submodule("4"), ParamGroup::new(0.3))),
        false,
    );
}

#[test]
fn a_users_rule_resumes_with_the_bits_of_an_unbroken_run() {
    assert_resumes(|model| Box::new(RuleOptimizer::with_rule(model, 0.1, Lion)), false);
}

#[test]
fn lbfgs_resumes_with_the_bits_of_an_unbroken_run() {
    for device in backends() {
        let start = |seed| {
            device.seed(seed);
            let model = convolutional(&device);
            let lbfgs = LBFGS::new(&model, 1.0).max_iter(3).history_size(2).strong_wolfe(true);
            (model, lbfgs)
        };
        let (model, mut lbfgs) = start(1);
        lbfgs.step(|| loss(&model, 0, &device)).unwrap();
        let saved = [model.state_dict(), lbfgs.state_dict()].map(|state| through_file(&state));
        assert!(saved[1].count("history_length").unwrap() > 0);
        lbfgs.step(|| loss(&model, 0, &device)).unwrap();

        let (mut resumed, mut resumed_lbfgs) = start(2);
        resumed.load_state_dict(&saved[0]).unwrap();
        resumed_lbfgs.load_state_dict(&saved[1]).unwrap();
        resumed_lbfgs.step(|| loss(&resumed, 0, &device)).unwrap();
        assert_eq!(exact(&resumed.state_dict()), exact(&model.state_dict()), "on {device}");
        assert_eq!(exact(&resumed_lbfgs.state_dict()), exact(&lbfgs.state_dict()), "on {device}");

        let mut false_length = saved[1].clone();
        false_length.insert("history_length", i64::MAX);
        assert_mentions(lbfgs.load_state_dict(&false_length).unwrap_err(), &["missing: history."]);
    }
}

#[test]
fn a_written_value_takes_the_layout_of_its_cell() {
    for device in backends() {
        let weight = Conv2d::new(3, 4, 2, &device).weight;
        let buffer = Buffer::new(&Tensor::randn([2, 6], &device).t().reshape([3, 4]));
        let plans_after_use = || {
            wgrad::realize(&[&weight.value(), &buffer.value()]).unwrap();
            let before = device.stats().plans_built;
            (weight.value().detach().sum(..) + buffer.value().sum(..)).realize().unwrap();
            device.stats().plans_built - before
        };
        assert_eq!(plans_after_use(), 1);
        let counted: Vec<_> = (0..48).map(|i| i as f32).collect();
        let stored = Tensor::from_slice(&counted, [4, 3, 2, 2], &device);
        for value in [stored.clone(), &stored + 1, stored.zeros_like(), stored.transpose(2, 3)] {
            weight.set(&value);
            buffer.set(&Tensor::randn([4, 3], &device).t());
            assert_eq!(plans_after_use(), 0, "on {device}");
            assert_eq!(bits(&weight.value()), bits(&value));
        }
    }
}

#[test]
fn a_state_that_does_not_fit_is_listed_and_changes_nothing() {
    let device = cpu();
    let make: Make = |model| Box::new(Adam::new(model, 0.1));
    let [mut source, mut target] = [1, 2].map(|seed| Training::new(make, true, seed, &device));
    source.run(0..3);
    target.run(0..1);
    let (saved, before) = (source.state(), exact(&target.state()));
    for (name, part) in target.parts() {
        let whole = saved.nested(name);
        for (entry, _) in whole.iter().filter(|(entry, _)| !entry.ends_with("skipped")) {
            let mut state = whole.clone();
            state.insert(entry, Tensor::zeros([7], &device));
            let error = part.load_state_dict(&state).unwrap_err();
            assert_mentions(error, &[&format!("misshapen: {entry} is [7] of f32 but must be ")]);
            state.remove(entry);
            state.insert("stray", 1);
            let error = part.load_state_dict(&state).unwrap_err();
            assert_mentions(error, &[&format!("missing: {entry}; extra: "), "stray"]);
        }
    }
    let mut negative = saved.nested("optimizer");
    negative.insert("state.4.bias.step", -1);
    assert_mentions(target.optimizer.load_state_dict(&negative).unwrap_err(), &["at least 0"]);
    assert_eq!(exact(&target.state()), before);
}

#[test]
fn a_load_that_runs_out_of_memory_changes_nothing() {
    let device = cpu();
    let make = || [Conv2d::new(2, 2, 1, &device), Conv2d::new(64, 64, 3, &device)];
    let (mut state, mut model) = (make().state_dict(), make());
    state.insert("1.weight", Tensor::from_slice(&[1f32; 64 * 64 * 9], [64, 64, 3, 3], &device));
    let before = exact(&model.state_dict());
    device.set_memory_budget(Some(device.stats().live_bytes));
    assert_mentions(model.load_state_dict(&state).unwrap_err(), &["out of memory"]);
    device.set_memory_budget(None);
    assert_eq!(exact(&model.state_dict()), before);
}

#[test]
fn a_lenient_load_reports_what_it_skipped() {
    let device = cpu();
    let source = [Linear::new(2, 2, &device), Linear::new(2, 3, &device).without_bias()];
    let target = [Linear::new(2, 2, &device).without_bias(), Linear::new(2, 4, &device)];
    let (mut state, head) = (source.state_dict(), weight_bits(&target[1]));
    state.insert("0.num_batches_tracked", 5);
    let skipped = target.load_matching(&state).unwrap();
    assert_eq!(
        skipped.to_string(),
        "missing: 1.bias; extra: 0.bias; misshapen: 1.weight is [3, 2] of f32 but must be [4, 2] of f32"
    );
    assert_eq!(skipped.misshapen, ["1.weight"]);
    assert_eq!(weight_bits(&target[0].weight), weight_bits(&source[0].weight));
    assert_eq!(weight_bits(&target[1]), head);
}

#[test]
fn a_frozen_parameter_has_no_moments_to_save() {
    let device = cpu();
    let model = convolutional(&device);
    model.submodule("0").set_frozen(true);
    let mut adam = Adam::new(&model, 0.1);
    adam.step(loss(&model, 0, &device).backward()).unwrap();
    let state = adam.state_dict();
    assert_eq!(state.nested("state.0.weight").len(), 1);
    assert_eq!(state.tensor("state.4.weight.exp_avg_sq").unwrap().shape(), [2, 16]);
    Adam::new(&model, 0.1).load_state_dict(&state).unwrap();
}
