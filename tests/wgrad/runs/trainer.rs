//! The ready-made loop.

use std::cell::RefCell;
use std::time::Duration;

use wgrad::Error;
use wgrad::prelude::*;
use wgrad::train::{Event, Fitted, FolderLock, confusion_matrix, mean_score, read_checkpoint};

use super::*;
use crate::common::*;

/// A run of a fresh model, which ends with an error once `stop` steps are done.
fn fit(trainer: &Trainer, device: &Device, stop: usize) -> (Sequential, wgrad::Result<Fitted>) {
    device.seed(0);
    let (data, model) = (images(device), model(device));
    let outcome = trainer.fit_with(
        &model,
        &mut SGD::new(&model, 0.1).momentum(0.9),
        &data,
        |x, y| cross_entropy(&model.forward(x), y),
        || evaluate(&model, &data),
        |event| match event {
            Event::Step { done, .. } if done == stop => {
                Err(Error::Invalid { message: "stop".into() })
            }
            _ => Ok(()),
        },
    );
    (model, outcome)
}

#[test]
fn a_resumed_run_has_the_bits_and_the_log_of_an_unbroken_one() {
    for device in backends() {
        let folder = tempfile::tempdir().unwrap();
        // 22 examples in batches of 7 leave one over.
        let trainer = |name: &str| {
            let trainer = Trainer::new(4).batch_size(7).schedule(|_| ReduceLROnPlateau::default());
            trainer.clip_norm(1.0).early_stopping(9).folder(folder.path().join(name))
        };
        let (unbroken, fitted) = fit(&trainer("unbroken"), &device, 0);
        assert_eq!(fitted.unwrap().epochs, 4);
        assert_mentions(fit(&trainer("unbroken"), &device, 0).1.unwrap_err(), &["earlier run"]);

        let resuming = trainer("broken").resume(true).save_every(Duration::ZERO);
        for stop in [2, 4, 6, 11] {
            assert_mentions(fit(&resuming, &device, stop).1.unwrap_err(), &["stop"]);
        }
        let (resumed, fitted) = fit(&resuming, &device, 1);
        assert_eq!((fitted.unwrap().epochs, state_bits(&resumed)), (4, state_bits(&unbroken)));
        let read =
            |run: &str, file: &str| std::fs::read(folder.path().join(run).join(file)).unwrap();
        for file in ["checkpoint.safetensors", "curves.svg"] {
            assert!(read("broken", file) == read("unbroken", file), "{file} differs on {device}");
        }
    }
}

#[test]
fn a_run_ends_with_the_weights_of_its_best_epoch_if_it_is_to_keep_them() {
    for device in backends() {
        // With the epochs that each runs, and the one that it keeps.
        let trainers = [
            (Trainer::new(7).early_stopping(2), 6, Some(4)),
            (Trainer::new(7).early_stopping(2).keep_best(false), 6, None),
            (Trainer::new(6).keep_best(true), 6, Some(4)),
            (Trainer::new(6), 6, None),
        ];
        for (trainer, epochs, best_epoch) in trainers {
            let (data, model) = (images(&device), model(&device));
            let (losses, seen) = ([0.9, 0.5, 0.7, 0.4, 0.4, 0.6, 0.1], RefCell::new(Vec::new()));
            let validate = || {
                seen.borrow_mut().push(state_bits(&model));
                Ok(losses[seen.borrow().len() - 1].into())
            };
            let loss = |x: &Tensor, y: &Tensor| cross_entropy(&model.forward(x), y);
            let mut adam = Adam::new(&model, 0.1);
            let fitted = trainer
                .fit_with(&model, &mut adam, &data, loss, validate, |_| Ok::<_, Error>(()))
                .unwrap();
            assert_eq!((fitted.epochs, fitted.best_epoch), (epochs, best_epoch));
            assert!(state_bits(&model) == seen.borrow()[best_epoch.unwrap_or(epochs) - 1]);
            assert!(seen.borrow()[3] != seen.borrow()[5]);
        }
    }
}

#[test]
fn a_locked_folder_serves_its_holder_alone() {
    let folder = tempfile::tempdir().unwrap();
    let lock = FolderLock::acquire(folder.path()).unwrap();
    let (_, refused) = fit(&Trainer::new(1).folder(folder.path()), &cpu(), 0);
    assert_mentions(refused.unwrap_err(), &["another run"]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    fit(&Trainer::new(1).locked_folder(&lock), &cpu(), 0).1.unwrap();
    assert!(FolderLock::acquire(folder.path()).is_err());
    drop(lock);

    // As a run of wgrad 0.1.0 holds its folder.
    let log = std::fs::File::open(folder.path().join("metrics.jsonl")).unwrap();
    log.lock().unwrap();
    assert_mentions(FolderLock::acquire(folder.path()).unwrap_err(), &["another run"]);
    log.unlock().unwrap();
    assert!(FolderLock::acquire(folder.path()).is_ok());
}

#[test]
fn a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint() {
    for device in backends() {
        let (data, model, folder) = (images(&device), model(&device), tempfile::tempdir().unwrap());
        let mut steps = 0;
        let loss = |x: &Tensor, y: &Tensor| {
            steps += 1;
            cross_entropy(&model.forward(x), y) * if steps == 4 { f32::INFINITY } else { 1.0 }
        };
        let trainer =
            Trainer::new(9).batch_size(11).folder(folder.path()).save_every(Duration::ZERO);
        let validate = || evaluate(&model, &data);
        let outcome = trainer.fit_with(
            &model,
            &mut Adam::new(&model, 0.1),
            &data,
            loss,
            validate,
            |_| Ok(()),
        );
        assert!(matches!(outcome, Err(Error::Diverged { epoch: 2, .. })), "{outcome:?}");
        let state = read_checkpoint(folder.path().join("checkpoint.safetensors"), &device).unwrap();
        assert_eq!(state.count("progress.steps").unwrap(), 3);
        assert!(values(state.tensor("model.0.weight").unwrap()).iter().all(|x| x.is_finite()));
    }
}

#[test]
fn a_run_that_fails_keeps_every_epoch_that_it_finished() {
    for device in backends() {
        let (data, model, folder) = (images(&device), model(&device), tempfile::tempdir().unwrap());
        let mut steps = 0;
        let loss = |x: &Tensor, y: &Tensor| {
            steps += 1;
            cross_entropy(&model.forward(x), y) * if steps == 8 { f32::NAN } else { 1.0 }
        };
        // These epochs of one step are too fast to be saved each.
        let mut validated = Vec::new();
        let validate = || {
            validated.push(state_bits(&model));
            Ok(1.0.into())
        };
        let mut adam = Adam::new(&model, 0.1);
        let trainer = Trainer::new(9).folder(folder.path());
        let outcome = trainer.fit_with(&model, &mut adam, &data, loss, validate, |_| Ok(()));
        assert!(matches!(outcome, Err(Error::Diverged { epoch: 8, .. })), "{outcome:?}");
        let state = read_checkpoint(folder.path().join("checkpoint.safetensors"), &device).unwrap();
        assert_eq!(state.count("progress.epochs").unwrap(), 7);
        let mut saved = super::model(&device);
        saved.load_state_dict(&state.nested("model")).unwrap();
        assert!(state_bits(&saved) == validated[6]);
    }
}

#[test]
fn f32_targets_are_fitted_by_their_squared_error_and_a_step_is_one_run() {
    for device in backends() {
        let x = Tensor::uniform([300, 3], -1.0, 1.0, &device);
        let data = TensorDataset::new(&x, &(x.sum(keepdim(1)) * 2 + 1));
        let model = Linear::new(3, 1, &device);
        let (trainer, before) = (Trainer::new(3).batch_size(5), device.stats().runs);
        trainer.fit(&model, &mut SGD::new(&model, 0.1), &data, &data).unwrap();
        let (runs, scores) = (device.stats().runs - before, evaluate(&model, &data).unwrap());
        assert!(scores.rmse < 1e-3 && scores.accuracy.is_nan(), "{scores:?}");
        assert_close(&model.weight.value(), &[2.0; 3], 1e-3);
        // 60 steps and 15 batches of validation an epoch, and a few runs to shuffle and to count.
        assert!((225..245).contains(&runs), "{runs} runs on {device}");
    }
}

#[test]
fn scores_weigh_a_short_last_batch_rightly() {
    for device in backends() {
        // The logits pick class 0 for the first 200 of 300, whose labels go 0, 1, 2, 0, ...
        let number = Tensor::arange(300, &device);
        let logits = number.ge(200).unsqueeze(1).eq(Tensor::arange(3, &device)).float();
        let labels = labels(&(0..300).map(|i| i % 3).collect::<Vec<_>>(), &device);
        let (data, model) = (TensorDataset::new(&logits, &labels), Sequential::new());
        let scores = evaluate(&model, &data).unwrap();
        assert!((scores.accuracy - 100.0 / 300.0).abs() < 1e-6 && scores.rmse.is_nan());
        assert!((scores.loss - ((1f32.exp() + 2.0).ln() - 1.0 / 3.0)).abs() < 1e-5);
        let share = mean_score(&model, &data, |logits, _| logits.select(1, 1).mean(..)).unwrap();
        assert!((share - 100.0 / 300.0).abs() < 1e-6);
        let matrix = confusion_matrix(&model, &data).unwrap().with_names(&["cat", "dog"]);
        let expected = "\
actual \\ predicted  cat  dog   2
cat                  67   33   0
dog                  67   33   0
2                    66   34   0";
        assert_eq!(matrix.to_string(), expected);
    }
}

#[test]
fn scores_leave_out_ignored_labels_and_a_bad_one_names_the_users_line() {
    let device = cpu();
    // The first batch has one label that counts, and the last has two.
    let mut targets = [-100; 258];
    (targets[0], targets[256], targets[257]) = (0, 0, 1);
    let logits = vector(&[1.0, 0.0], &device).expand([258, 2]);
    let data = TensorDataset::new(&logits, &labels(&targets, &device));
    let scores = evaluate(&Sequential::new(), &data).unwrap();
    let loss = cross_entropy(&logits, &labels(&targets, &device));
    assert_close(&loss, &[scores.loss], 1e-6);
    assert!((scores.accuracy - 2.0 / 3.0).abs() < 1e-6);
    let confusion = wgrad::train::confusion_matrix(&Sequential::new(), &data).unwrap();
    assert_eq!(Vec::from_iter(confusion.entries()), [(0, 0, 2), (1, 0, 1)]);

    let bad = TensorDataset::new(&logits, &labels(&[7; 258], &device));
    let model = Linear::new(2, 2, &device);
    let fitted = Trainer::new(1).fit(&model, &mut SGD::new(&model, 0.1), &bad, &bad);
    assert_mentions(fitted.unwrap_err(), &["index 7", &here(1)]);
}
