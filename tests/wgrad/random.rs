//! Random draws: their statistics, and that one seed decides them.

use wgrad::Generator;
use wgrad::prelude::*;

use crate::common::*;

const DRAWS: usize = 60_000;

/// Pearson's test of classes against their probabilities, at five standard deviations.
#[track_caller]
fn assert_distributed(classes: impl IntoIterator<Item = usize>, probabilities: &[f64]) {
    let mut counts = vec![0.0; probabilities.len()];
    classes.into_iter().for_each(|class| counts[class] += 1.0);
    let total: f64 = counts.iter().sum();
    let chi_square: f64 = counts
        .iter()
        .zip(probabilities)
        .map(|(count, p)| (count - total * p).powi(2) / (total * p))
        .sum();
    let freedom = (counts.len() - 1) as f64;
    assert!(
        chi_square < freedom + 5.0 * (2.0 * freedom).sqrt() + 8.0,
        "χ² is {chi_square} for {counts:?}"
    );
}

fn classes(x: &Tensor) -> Vec<usize> {
    values(x).into_iter().map(|class| usize::try_from(class.floor() as i64).unwrap()).collect()
}

#[test]
fn draws_follow_their_distributions() {
    for device in devices() {
        let even = |count: usize| vec![1.0 / count as f64; count];
        assert_distributed(classes(&(Tensor::rand([DRAWS], &device) * 64)), &even(64));
        assert_distributed(classes(&(Tensor::uniform([DRAWS], -3.0, 5.0, &device) + 3)), &even(8));
        assert_distributed(classes(&(Tensor::randint([DRAWS], -2, 5, &device) + 2)), &even(7));
        assert_distributed(
            classes(&(Tensor::randint([DRAWS], 0, 3 << 29, &device) / (1 << 29)).clamp_max(2)),
            &even(3),
        );
        assert_distributed(classes(&Tensor::bernoulli([DRAWS], 0.3, &device)), &[0.7, 0.3]);
        assert_distributed(
            classes(&(Tensor::ones([DRAWS], &device).dropout(0.75) / 4)),
            &[0.75, 0.25],
        );
        let normal = [0.00135, 0.02140, 0.13591, 0.34134, 0.34134, 0.13591, 0.02140, 0.00135];
        assert_distributed(
            classes(&(Tensor::randn([DRAWS], &device).clamp(-3.5, 3.5) + 4)),
            &normal,
        );
        let logits = vector(&[1.0, 2.0, 3.0, 4.0, 10.0, 0.0], &device).log().expand([DRAWS, 6]);
        assert_distributed(
            classes(&Tensor::categorical(&logits, &device)),
            &[0.05, 0.1, 0.15, 0.2, 0.5],
        );
        assert_eq!(values(&Tensor::bernoulli([DRAWS], 1.0, &device).all(..)), [1.0]);
        assert_eq!(values(&Tensor::bernoulli([DRAWS], 0.0, &device).any(..)), [0.0]);
    }
}

#[test]
fn neighbours_and_successive_draws_are_independent() {
    for device in backends() {
        let digits = || (Tensor::rand([DRAWS], &device) * 8).floor();
        let (first, second) = (digits(), digits());
        for (a, b) in
            [(first.clone(), second), (first.slice_step(0, 0.., 2), first.slice_step(0, 1.., 2))]
        {
            assert_distributed(classes(&(a * 8 + b)), &[1.0 / 64.0; 64]);
        }
    }
}

#[test]
fn permutations_are_whole_and_equally_likely() {
    for device in backends() {
        let mut order = classes(&Tensor::randperm(10_001, &device));
        assert!(!order.is_sorted());
        order.sort();
        assert!(order.into_iter().eq(0..10_001));
        let rank = |order: Vec<usize>| 2 * order[0] + usize::from(order[1] > order[2]);
        assert_distributed(
            (0..600).map(|_| rank(classes(&Tensor::randperm(3, &device)))),
            &[1.0 / 6.0; 6],
        );
    }
}

#[test]
fn a_seed_decides_the_draws_on_every_device_in_any_read_order() {
    let draws = |device: &Device, seed: u64, backwards: bool| {
        device.seed(seed);
        let mask = || Tensor::ones([9, 7], device).t().dropout(0.5);
        let mut drawn = [
            mask(),
            mask(),
            Tensor::randperm(200, device),
            Tensor::randperm(200, device),
            Tensor::randint([50], 0, 1000, device),
        ];
        if backwards {
            drawn.iter_mut().rev().for_each(|x| x.realize().unwrap());
        }
        drawn.each_ref().map(values)
    };
    let expected = draws(&reference(), 5, false);
    assert!(expected[0] != expected[1] && expected[2] != expected[3]);
    for device in backends() {
        assert!(
            draws(&device, 5, false) == expected && draws(&device, 5, true) == expected,
            "on {device}"
        );
        assert!(draws(&device, 6, false).iter().zip(&expected).all(|(a, b)| a != b));
    }
}

#[test]
fn generators_split_off_and_are_saved() {
    let device = cpu();
    let mut own = device.split_generator();
    let (saved, untouched) = (own.state(), device.generator());
    let drawn = values(&Tensor::rand([4], (&device, &mut own)));
    assert_eq!(device.generator(), untouched);
    assert_ne!(values(&Tensor::rand([4], &device)), drawn);
    assert_ne!(values(&Tensor::rand([4], (&device, &mut own))), drawn);
    assert_eq!(values(&Tensor::rand([4], (&device, &mut Generator::from_state(saved)))), drawn);
}

#[test]
fn a_draw_from_broken_logits_is_an_error() {
    for device in devices() {
        let draw =
            |logits: [f32; 2]| Tensor::categorical(&vector(&logits, &device), &device).item();
        for broken in [[1.0, f32::NAN], [f32::NEG_INFINITY; 2]] {
            assert_mentions(draw(broken).unwrap_err(), &["categorical", "NaN", &here(2)]);
        }
        assert_eq!(draw([f32::NEG_INFINITY, 0.0]).unwrap(), 1.0);
    }
}

#[test]
fn host_draws_are_uniform() {
    let mut generator = wgrad::Generator::new(1);
    let draws: Vec<_> = (0..4000).map(|_| generator.next_f32()).collect();
    for quarter in 0..4 {
        let count = draws.iter().filter(|&&x| (x * 4.0) as usize == quarter).count();
        assert!((900..1100).contains(&count), "{count} in quarter {quarter}");
    }
}
