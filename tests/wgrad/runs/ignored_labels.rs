//! Batches in which few labels count, or none.

use wgrad::Error;
use wgrad::train::{Epoch, Event, mean_score};

use super::*;
use crate::common::*;

/// Twelve sequences of three places. Only three have labels that are not `ignored`: 1, 2 and 3 of them.
fn sequences(ignored: i32, device: &Device) -> (Tensor, Tensor) {
    device.seed(0);
    let mut targets = [ignored; 36];
    for (place, class) in [(0, 1), (15, 2), (16, 1), (33, 2), (34, 2), (35, 1)] {
        targets[place] = class;
    }
    (Tensor::uniform([12, 3, 3], -2.0, 2.0, device), labels(&targets, device).reshape([12, 3]))
}

/// The epochs of a run in batches of two, of which at least half have no label.
fn epochs(
    trainer: Trainer,
    model: &Linear,
    lr: f32,
    data: &TensorDataset,
    loss: impl Fn(&Tensor, &Tensor) -> Tensor,
) -> wgrad::Result<Vec<Epoch>> {
    let mut epochs = Vec::new();
    trainer.batch_size(2).fit_with(
        model,
        &mut SGD::new(model, lr),
        data,
        |x, y| loss(&model.forward(x), y),
        || Ok(0.0.into()),
        |event| {
            if let Event::Epoch(epoch) = event {
                epochs.push(epoch);
            }
            Ok::<_, Error>(())
        },
    )?;
    Ok(epochs)
}

#[test]
fn a_batch_with_no_label_is_no_divergence_and_the_mean_is_over_the_labels() {
    for device in backends() {
        let weighted = CrossEntropyLoss::default().weight(&vector(&[1.0, 2.0, 5.0], &device));
        let losses = [
            (-100, CrossEntropyLoss::default()),
            (0, CrossEntropyLoss::default().ignore_index(0).label_smoothing(0.1)),
            (-100, weighted),
        ];
        for (ignored, loss) in losses {
            let (x, y) = sequences(ignored, &device);
            let data = TensorDataset::new(&x, &y);
            let model = Linear::new(3, 3, &device);
            let whole = loss.forward(&model.forward(&x), &y);
            let loss = |logits: &Tensor, y: &Tensor| loss.forward(logits, y);
            for epoch in epochs(Trainer::new(2), &model, 0.0, &data, loss).unwrap() {
                assert_close(&whole, &[epoch.train_loss], 1e-5);
            }
            let trained = epochs(Trainer::new(9).clip_norm(5.0), &model, 0.1, &data, loss).unwrap();
            assert!(trained[8].train_loss < trained[0].train_loss);
        }
    }
}

#[test]
fn fit_and_a_loss_of_several_terms_go_on_too() {
    let device = cpu();
    let (x, y) = sequences(-100, &device);
    let data = TensorDataset::new(&x, &y);
    let model = Linear::new(3, 3, &device);
    let before = evaluate(&model, &data).unwrap().loss;
    for mixed_precision in [false, true] {
        let trainer = Trainer::new(3).batch_size(2).mixed_precision(mixed_precision);
        trainer.fit(&model, &mut SGD::new(&model, 0.1), &data, &data).unwrap();
    }
    let two_heads = |logits: &Tensor, y: &Tensor| {
        cross_entropy(logits, y) + cross_entropy(&logits.select(2, 2), &y.select(1, 2))
    };
    assert!(epochs(Trainer::new(1), &model, 0.1, &data, two_heads).unwrap()[0].train_loss > 0.0);
    assert!(evaluate(&model, &data).unwrap().loss < before);
}

#[test]
fn a_run_with_such_batches_still_stops_when_it_diverges() {
    let device = cpu();
    let (x, y) = sequences(-100, &device);
    let data = TensorDataset::new(&x, &y);
    let ruins: [fn(Tensor) -> Tensor; 3] =
        [|loss| loss * f32::NAN, |loss| loss + f32::NAN, |loss| loss + f32::INFINITY];
    for ruin in ruins {
        for mixed_precision in [false, true] {
            let trainer = Trainer::new(1).mixed_precision(mixed_precision);
            let loss = |logits: &Tensor, y: &Tensor| ruin(cross_entropy(logits, y));
            let outcome = epochs(trainer, &Linear::new(3, 3, &device), 0.1, &data, loss);
            assert!(matches!(outcome, Err(Error::Diverged { epoch: 1, .. })), "{outcome:?}");
        }
    }
}

#[test]
fn a_score_passes_over_batches_with_no_label_and_needs_one_somewhere() {
    for device in backends() {
        // Three batches: of one label, of none, and of two.
        let mut targets = [-100; 514];
        targets[0] = 0;
        targets[512..].copy_from_slice(&[1, 1]);
        let logits = vector(&[1.0, 0.0], &device).expand([514, 2]);
        let targets = labels(&targets, &device);
        let data = TensorDataset::new(&logits, &targets);
        let model = Sequential::new();
        let scores = evaluate(&model, &data).unwrap();
        let mean = mean_score(&model, &data, cross_entropy).unwrap();
        assert_close(&cross_entropy(&logits, &targets).expand([2]), &[scores.loss, mean], 1e-6);
        assert!((scores.accuracy - 1.0 / 3.0).abs() < 1e-6);

        let unlabelled = TensorDataset::new(&logits, &labels(&[-100; 514], &device));
        assert_mentions(evaluate(&model, &unlabelled).unwrap_err(), &["no label to score"]);
    }
}
