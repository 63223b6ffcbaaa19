//! Schedules against PyTorch.

use wgrad::prelude::*;

use super::fixture::*;
use crate::common::*;

fn two_groups() -> SGD {
    let layer = Linear::new(1, 1, &cpu());
    SGD::new(&layer, 0.5).momentum(0.5).group(&layer.bias, ParamGroup::new(0.125))
}

/// Each epoch is one step, after which the run is saved and resumed in a fresh scheduler.
#[track_caller]
fn compare<S: Schedule + 'static>(name: &str, make: impl Fn() -> S) {
    let mut sgd = two_groups();
    let mut scheduler = Scheduler::new(make(), &mut sgd);
    for (step, loss) in floats(&PYTORCH["plateau_losses"]).into_iter().enumerate() {
        let actual = [sgd.lr(), sgd.groups()[1].lr, *sgd.momentum_mut().unwrap()];
        let expected = floats(&PYTORCH["rates"][name][step]);
        let agrees = (0..3).all(|i| (actual[i] - expected[i]).abs() <= 2e-7 * expected[i]);
        assert!(agrees, "{name} gives {actual:?} at step {step}, not {expected:?}");
        scheduler.step(&mut sgd);
        scheduler.end_epoch(&mut sgd, loss);

        let saved = [sgd.state_dict(), scheduler.state_dict()];
        sgd = two_groups();
        scheduler = Scheduler::new(make(), &mut sgd);
        sgd.load_state_dict(&saved[0]).unwrap();
        scheduler.load_state_dict(&saved[1]).unwrap();
    }
}

fn plateau() -> ReduceLROnPlateau {
    ReduceLROnPlateau::new().factor(0.25).patience(1).cooldown(2).min_lr(0.01)
}

#[test]
fn schedules_match_pytorch_though_resumed_at_every_step() {
    compare("step", || StepLR::new(6).gamma(0.5));
    compare("cosine", || CosineAnnealingLR::new(16).eta_min(0.01));
    compare("linear", || LinearLR::new(7));
    compare("warm_cosine", || LinearLR::new(5).start_factor(0.1).then(CosineAnnealingLR::new(15)));
    compare("one_cycle", || OneCycleLR::new(20));
    compare("linear_cycle", || {
        let cycle = OneCycleLR::new(20).pct_start(0.22).div_factor(10.0).final_div_factor(100.0);
        cycle.linear(true).momentum_range(0.7, 0.9)
    });
    compare("plateau", plateau);
    compare("plateau", || LinearLR::new(0).then(plateau()));
}

#[test]
fn a_warm_up_in_steps_joins_a_schedule_in_epochs() {
    let mut sgd = two_groups();
    let schedule = LinearLR::new(2).start_factor(0.5).then(StepLR::new(1).gamma(0.5).per_epoch());
    let (mut scheduler, mut rates) = (Scheduler::new(schedule, &mut sgd), Vec::new());
    for _ in 0..2 {
        for _ in 0..3 {
            rates.push(sgd.lr());
            scheduler.step(&mut sgd);
        }
        scheduler.end_epoch(&mut sgd, None);
    }
    assert_eq!(rates, [0.25, 0.375, 0.5, 0.25, 0.25, 0.25]);
}

#[test]
fn a_cycle_of_any_length_stays_between_zero_and_its_peak() {
    for (length, rising) in (1..12).flat_map(|n| [0.0, 0.1, 0.5, 1.0].map(|share| (n, share))) {
        let mut sgd = two_groups();
        let mut scheduler = Scheduler::new(OneCycleLR::new(length).pct_start(rising), &mut sgd);
        for _ in 0..length + 2 {
            assert!(sgd.lr() > 0.0 && sgd.lr() <= 0.5, "{} for {length} and {rising}", sgd.lr());
            scheduler.step(&mut sgd);
        }
    }
}

#[test]
fn a_function_of_the_step_is_a_schedule() {
    let mut sgd = SGD::new(&Linear::new(1, 1, &cpu()), 0.5);
    let mut scheduler = Scheduler::new(LambdaLR::new(|step| 1.0 / (step + 2) as f64), &mut sgd);
    assert_eq!(sgd.lr(), 0.25);
    (0..2).for_each(|_| scheduler.step(&mut sgd));
    assert_eq!(sgd.lr(), 0.125);
}

/// The schedule of this name among the fixture's `composed_rates`.
fn named(name: &str) -> Box<dyn Schedule> {
    if let Some(next) = name.strip_prefix("ramp then ") {
        return LinearLR::new(4).start_factor(0.25).end_factor(0.5).then(named(next));
    }
    match name {
        "step" => Box::new(StepLR::new(6).gamma(0.5)),
        "cosine" => Box::new(CosineAnnealingLR::new(12).eta_min(0.01)),
        "linear" => Box::new(LinearLR::new(7)),
        "lambda" => Box::new(LambdaLR::new(|step| 1.0 / (2 + step.min(9)) as f64)),
        _ => Box::new(ReduceLROnPlateau::new().factor(0.25).patience(1).min_lr(0.001)),
    }
}

#[test]
fn schedules_compose_as_pytorchs_do_though_made_after_loading() {
    let cases = PYTORCH["composed_rates"].as_object().unwrap();
    assert_eq!(cases.len(), 29);
    for (name, expected) in cases {
        let make = |sgd: &mut SGD| -> Vec<_> {
            name.split(" and ").map(|part| Scheduler::new(named(part), sgd)).collect()
        };
        let mut sgd = two_groups();
        let mut schedulers = make(&mut sgd);
        let losses = floats(&PYTORCH["plateau_losses"]);
        for (step, (loss, expected)) in losses.into_iter().zip(floats(expected)).enumerate() {
            if step == 2 && schedulers.len() == 1 {
                sgd.set_lr(0.75);
            }
            let rate = sgd.groups()[1].lr;
            let agrees = (rate - expected).abs() <= 2e-6 * expected.abs();
            assert!(agrees, "{name} gives {rate} at step {step}, not {expected}");
            for scheduler in &mut schedulers {
                scheduler.step(&mut sgd);
                scheduler.end_epoch(&mut sgd, loss);
            }

            let saved = sgd.state_dict();
            let positions: Vec<_> = schedulers.iter().map(Scheduler::state_dict).collect();
            sgd = two_groups();
            sgd.load_state_dict(&saved).unwrap();
            schedulers = make(&mut sgd);
            for (scheduler, position) in schedulers.iter_mut().zip(&positions) {
                scheduler.load_state_dict(position).unwrap();
            }
            assert_eq!(exact(&sgd.state_dict()), exact(&saved), "{name} at step {step}");
        }
    }
}

#[test]
fn a_new_schedule_starts_from_the_current_rate_and_a_restart_from_the_initial_one() {
    let mut trained = two_groups();
    trained.set_lr(2.0);
    let mut scheduler = Scheduler::new(StepLR::new(1).gamma(0.5), &mut trained);
    scheduler.step(&mut trained);
    let mut sgd = two_groups();
    sgd.load_state_dict(&trained.state_dict()).unwrap();
    Scheduler::new(CosineAnnealingLR::new(4), &mut sgd);
    assert_eq!(sgd.lr(), 1.0);
    Scheduler::new(LinearLR::new(4).start_factor(0.25), &mut sgd);
    assert_eq!(sgd.lr(), 0.25);
    Scheduler::restart(CosineAnnealingLR::new(4), &mut sgd);
    assert_eq!(sgd.lr(), 2.0);
}
