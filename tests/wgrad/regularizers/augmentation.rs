//! Augmentation. Ramps stay linear under interpolation, so they show where each pixel came from.

use wgrad::datasets::Augmentation;
use wgrad::prelude::*;

use crate::common::*;

const HEIGHT: usize = 9;
const WIDTH: usize = 15;

/// Images whose two channels hold each pixel's row and column, counted from the centre.
fn ramps(count: usize, device: &Device) -> Tensor {
    let rows = Tensor::linspace(-4.0, 4.0, HEIGHT, device).unsqueeze(1).expand([HEIGHT, WIDTH]);
    let columns = Tensor::linspace(-7.0, 7.0, WIDTH, device).expand([HEIGHT, WIDTH]);
    Tensor::stack(&[rows, columns], 0).round().expand([count, 2, HEIGHT, WIDTH])
}

/// For each image, where the pixel this far from the centre came from, as `[images, 2]`.
fn source(images: &Tensor, down: usize, right: usize) -> Tensor {
    images.select(3, WIDTH / 2 + right).select(2, HEIGHT / 2 + down)
}

#[track_caller]
fn assert_spans(draws: &Tensor, low: f32, high: f32) {
    let margin = 0.025 * (high - low);
    assert_close(&draws.amin(..), &[low + margin], margin * 1.001);
    assert_close(&draws.amax(..), &[high - margin], margin * 1.001);
}

#[test]
fn zero_strength_is_the_identity() {
    let none: Augmentation = "shift=0,scale=0,rotation=0,flip=0,crop=0,noise=0".parse().unwrap();
    for device in backends() {
        let images = Tensor::randn([3, 2, 5, 7], &device);
        assert_eq!(bits(&none.apply(&images)), bits(&images));
    }
}

#[test]
fn each_image_is_shifted_scaled_and_turned_by_its_own_amount_without_shear() {
    let augmentation = Augmentation::new().shift(1.0).scale(0.25).rotation(30.0);
    for device in backends() {
        let moved = augmentation.apply(&ramps(300, &device));
        let centre = source(&moved, 0, 0);
        let (down, right) = (source(&moved, 1, 0) - &centre, source(&moved, 0, 1) - &centre);
        assert_close(&(&down * &right).sum(1), &[0.0; 300], 1e-4);
        assert_close(&down.norm(2.0, 1), &values(&right.norm(2.0, 1)), 1e-4);
        assert_spans(&(1.0 / down.norm(2.0, 1)), 0.75, 1.25);
        assert_spans(&(right.select(1, 0) / right.norm(2.0, 1)), -0.5, 0.5);
        for axis in [down, right] {
            assert_spans(&((&centre * &axis).sum(1) / axis.square().sum(1)), -1.0, 1.0);
        }
    }
}

#[test]
fn crops_and_flips_move_whole_pixels_and_repeat_the_edge_or_fill_it() {
    for device in backends() {
        let images = ramps(400, &device);
        device.seed(1);
        let repeated = Augmentation::new().crop(2).apply(&images);
        let offsets = source(&repeated, 0, 0);
        let mut pairs: Vec<_> = values(&offsets).chunks(2).map(<[f32]>::to_vec).collect();
        pairs.sort_by(|a, b| a.partial_cmp(b).unwrap());
        pairs.dedup();
        assert_eq!((pairs.len(), &pairs[0], &pairs[24]), (25, &vec![-2.0; 2], &vec![2.0; 2]));
        let wanted = &images + offsets.reshape([400, 2, 1, 1]);
        let edge = vector(&[4.0, 7.0], &device).reshape([2, 1, 1]);
        assert_eq!(values(&repeated), values(&wanted.clamp(-&edge, &edge)));

        device.seed(1);
        let filled = Augmentation::new().crop(2).fill(-9.0).apply(&images);
        let is_inside = wanted.abs().le(&edge).all(1).unsqueeze(1);
        assert_eq!(values(&filled), values(&is_inside.if_else(&wanted, -9.0)));

        assert_eq!(values(&Augmentation::new().flip(1.0).apply(&images)), values(&images.flip(3)));
        let some = Augmentation::new().flip(0.25).apply(&images);
        assert_close(&source(&some, 0, 1).select(1, 1).lt(0).float().mean(..), &[0.25], 0.07);
    }
}

#[test]
fn fractions_blend_with_the_edge_or_the_fill_even_in_a_single_row_or_column() {
    for device in backends() {
        let shift = Augmentation::new().shift(0.5);
        let same_draws = |augmentation: Augmentation, images: &Tensor| {
            device.seed(2);
            augmentation.apply(images)
        };
        let offsets = source(&same_draws(shift, &ramps(100, &device)), 0, 0).split(1, 1);
        for (shape, along) in [([100, 1, 1, 3], 1), ([100, 1, 3, 1], 0)] {
            let line = vector(&[1.0, 2.0, 3.0], &device).reshape(&shape[1..]).expand(shape);
            let wanted = line.flatten(1) + &offsets[along];
            assert_close(&same_draws(shift, &line), &values(&wanted.clamp(1, 3)), 1e-5);
            let filled = same_draws(shift.fill(5.0), &line).flatten(1).slice(1, 1..2);
            let blend = wanted.slice(1, 1..2).lerp(5.0, offsets[1 - along].abs());
            assert_close(&filled, &values(&blend), 1e-5);
        }
    }
}

#[test]
fn noise_works_on_vectors() {
    for device in backends() {
        let noisy = Augmentation::new().noise(0.5).apply(&Tensor::ones([100, 100], &device));
        assert_close(&Tensor::stack(&[noisy.mean(..), noisy.std(..)], 0), &[1.0, 0.5], 0.02);
    }
}

#[test]
fn a_seed_repeats_the_draws_on_every_device_and_the_data_stay_untouched() {
    let augmentation: Augmentation = "shift,scale,rotation,flip,crop,noise".parse().unwrap();
    let mut first = None;
    for device in devices() {
        let (x, _) = datasets::digits(&device).unwrap().0.batches(8).next().unwrap();
        let before = bits(&x);
        device.seed(3);
        let changed = augmentation.apply(&x);
        assert_close(&changed, first.get_or_insert_with(|| values(&changed)), 1e-3);
        assert_ne!(bits(&augmentation.apply(&x)), bits(&changed));
        assert_eq!(bits(&x), before);
    }
}

#[test]
fn bare_names_suit_the_size_of_the_image() {
    let images = ramps(300, &cpu());
    let moved = |list: &str| source(&list.parse::<Augmentation>().unwrap().apply(&images), 0, 0);
    assert_spans(&moved("shift"), -9.0 / 16.0, 9.0 / 16.0);
    assert_spans(&moved("crop"), -2.0, 2.0);
    let parsed: Augmentation = " rotation , flip, noise = 0.2".parse().unwrap();
    assert_eq!(parsed, Augmentation::new().rotation(10.0).flip(0.5).noise(0.2));
}

#[test]
fn bad_settings_and_shapes_name_their_cause() {
    for (list, cause) in [
        ("shear", "unknown augmentation \"shear\": expected shift"),
        ("shift,", "unknown augmentation \"\""),
        ("shift=two", "shift is \"two\", not a number"),
        ("shift=-1", "shift is -1, but must be"),
        ("noise=nan", "noise is NaN"),
        ("scale=1", "below 1"),
        ("crop=1.5", "whole pixels"),
        ("flip=2", "probability"),
        ("rotation=200", "180 degrees"),
        ("fill", "needs a value"),
        ("flip,flip=1", "flip is given twice"),
    ] {
        assert_mentions(list.parse::<Augmentation>().unwrap_err(), &[cause]);
    }
    assert_mentions(panic_of(|| Augmentation::new().scale(2.0)), &["scale is 2", &here(0)]);
    let (flip, vectors) = (Augmentation::new().flip(0.5), Tensor::ones([2, 5], &cpu()));
    assert_mentions(flip.check(&[5]).unwrap_err(), &["[5]", "images"]);
    assert_mentions(panic_of(|| flip.apply(&vectors)), &["[5]", &here(0)]);
    assert_eq!(flip.apply(&Tensor::ones([0, 1, 2, 2], &cpu())).shape(), [0, 1, 2, 2]);
}
