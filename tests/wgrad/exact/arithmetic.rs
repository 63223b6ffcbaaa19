//! Whole numbers, end points and infinities, element by element.

use wgrad::Error;
use wgrad::prelude::*;

use super::{INF, assert_exactly};
use crate::common::*;

/// Each pair of one number from each list.
fn pairs(left: &[f32], right: &[f32]) -> (Vec<f32>, Vec<f32>) {
    left.iter().flat_map(|&a| right.iter().map(move |&b| (a, b))).unzip()
}

/// Seeded positive numbers of all sizes from `2^-range` to `2^range`.
fn scattered(count: usize, range: f32, seed: u64) -> Vec<f32> {
    let device = cpu();
    device.seed(seed);
    let size = (Tensor::uniform([count], -range, range, &device) * 2f32.ln()).exp();
    values(&(size * Tensor::uniform([count], 0.9, 1.0, &device)))
}

#[test]
fn linspace_hits_its_ends_and_whole_numbers() {
    for device in devices() {
        let down = Tensor::linspace(999.0, 0.0, 1000, &device).cast(DType::I32);
        assert!(down.to_vec::<i32>().unwrap().into_iter().eq((0..1000).rev()), "on {device}");
        for (start, end, count) in
            [(-1.0, 1.0, 7), (0.0, 1.0, 11), (3.0, 1e5, 99_998), (0.0, 70.0, 491)]
        {
            let at = |i| (start + (end - start) * i as f64 / (count - 1) as f64) as f32;
            let ramp = Tensor::linspace(start as f32, end as f32, count, &device);
            assert_exactly(&ramp, &(0..count).map(at).collect::<Vec<_>>());
        }
        for (start, end) in [(0.1, 0.7), (1e8, 1.0), (-3e38, 3e38), (1e-30, 1e-30)] {
            let ends = Tensor::linspace(start, end, 50, &device).slice_step(0, 0.., 49);
            assert_exactly(&ends, &[start, end]);
            assert_exactly(&Tensor::linspace(start, end, 2, &device), &[start, end]);
            assert_exactly(&Tensor::linspace(start, end, 1, &device), &[start]);
        }
    }
}

#[test]
fn interpolation_gives_its_ends_and_keeps_infinities() {
    for device in devices() {
        let (x, y) = (vector(&[1e8, 1.0], &device), vector(&[1.0, 1e8], &device));
        assert_exactly(&x.lerp(&y, 1.0), &[1.0, 1e8]);
        assert_exactly(&x.lerp(&y, 0.0), &[1e8, 1.0]);
        assert_exactly(
            &vector(&[INF, 1.0], &device)
                .lerp(vector(&[1.0, -INF], &device), vector(&[0.75, 0.25], &device)),
            &[INF, -INF],
        );

        let resized = |row: &[f32], width: usize, aligned: bool| {
            let options = SampleOptions::default().align_corners(aligned);
            vector(row, &device).reshape((1, 1, 1, -1)).resize_bilinear([1, width], options)
        };
        assert_exactly(&resized(&[1e8, 1.0], 3, true), &[1e8, 5e7, 1.0]);
        assert_exactly(&resized(&[1.0, -INF, 3.0], 6, false).narrow(3, 1, 4), &[-INF; 4]);
        assert_exactly(&resized(&[1.0, INF, 3.0], 3, false), &[1.0, INF, 3.0]);
        assert_exactly(&resized(&[10000.1; 3], 7, false), &[10000.1; 7]);
    }
}

#[test]
fn quotients_and_roots_are_rounded_once() {
    let whole: Vec<_> = (1..100u8).map(f32::from).collect();
    let (quotients, divisors) = pairs(&whole, &whole);
    let products: Vec<_> = quotients.iter().zip(&divisors).map(|(q, d)| q * d).collect();
    let special = [0.0, -0.0, 1.0, -3.0, 3e38, 2e-38, INF, -INF, f32::NAN];
    for device in backends() {
        let (x, y) = (vector(&products, &device), vector(&divisors, &device));
        assert_exactly(&(x / y), &quotients);
        let roots: Vec<_> = (0..4096u16).map(f32::from).collect();
        assert_exactly(&vector(&roots, &device).square().sqrt(), &roots);

        for (a, b) in
            [(scattered(4001, 60.0, 1), scattered(4001, 60.0, 2)), pairs(&special, &special)]
        {
            let flushed = |x: f32| if x.is_subnormal() { 0.0 } else { x };
            let expected: Vec<_> = a.iter().zip(&b).map(|(a, b)| flushed(a / b)).collect();
            let actual = vector(&a, &device) / vector(&b, &device);
            assert_exactly(&actual.abs().lt(f32::MIN_POSITIVE).if_else(0, &actual), &expected);
            let roots: Vec<_> = a.iter().map(|a| a.sqrt()).collect();
            assert_exactly(&vector(&a, &device).sqrt(), &roots);
        }
    }
}

#[test]
fn powers_that_f32_can_hold_are_exact() {
    let bases: Vec<_> =
        (-40..=4100i16).map(f32::from).chain([0.5, 0.25, 1.5, 6561.0, 65536.0]).collect();
    let exponents: Vec<_> =
        (-8..=30i8).map(f32::from).chain([0.5, -0.5, 1.5, 0.25, 0.125, 127.0, -126.0]).collect();
    let (x, y) = pairs(&bases, &exponents);
    let powers = x.into_iter().zip(y).map(|(x, y)| (x, y, f64::from(x).powf(y.into())));
    let fits = |power: f64| f64::from(power as f32) == power && (power as f32).is_normal();
    let (x, (y, expected)): (Vec<_>, (Vec<_>, Vec<_>)) =
        powers.filter(|case| fits(case.2)).map(|(x, y, power)| (x, (y, power as f32))).unzip();
    for device in devices() {
        assert_exactly(&vector(&x, &device).pow(vector(&y, &device)), &expected);
        assert_eq!(
            Tensor::scalar(2f32, &device).pow(15.0).cast(DType::I32).to_vec::<i32>().unwrap(),
            [32768]
        );
        let x = vector(&[4.0, 16.0, 0.25], &device);
        assert_exactly(&x.pow(0.5), &[2.0, 4.0, 0.5]);
        assert_exactly(&x.pow(-0.5), &[0.5, 0.25, 2.0]);
        assert_exactly(&x.pow(-1), &[0.25, 0.0625, 4.0]);
        assert_exactly(
            &vector(&[3.0, -5.0, 255.0], &device).pow(3.0),
            &[27.0, -125.0, 16_581_375.0],
        );

        let tens = Tensor::scalar(10f32, &device).pow(Tensor::arange(76, &device) - 37);
        let literals: Vec<f32> =
            (-37..39).map(|power| format!("1e{power}").parse().unwrap()).collect();
        assert_exactly(&tens, &literals);
    }
}

#[test]
fn other_powers_are_within_one_rounding() {
    let special = [0.0, -0.0, 1.0, -1.0, 0.5, -2.0, 3.0, 1e30, INF, -INF, f32::NAN];
    let (x, y) = pairs(&special, &special);
    let expected: Vec<_> = x.iter().zip(&y).map(|(x, &y)| x.powf(y)).collect();
    for device in backends() {
        assert_exactly(&vector(&x, &device).pow(vector(&y, &device)), &expected);
        for range in [0.01, 1.0, 100.0] {
            // Exponents that spread the results over all of f32.
            let x = scattered(2000, range, 3);
            let y: Vec<_> =
                (-1000..1000i16).zip(&x).map(|(i, x)| f32::from(i) / 8.0 / x.log2()).collect();
            let actual = values(&vector(&x, &device).pow(vector(&y, &device)));
            for ((&x, &y), &actual) in x.iter().zip(&y).zip(&actual) {
                let error = (f64::from(actual) / f64::from(x).powf(y.into()) - 1.0).abs();
                assert!(error < f32::EPSILON.into(), "on {device}, {x} ^ {y} is {actual}");
            }
        }
    }
}

#[test]
fn integer_sums_are_true_or_an_error() {
    for device in devices() {
        let read = |x: Tensor| x.to_vec::<i32>();
        let overflows = |x: Tensor| matches!(read(x), Err(Error::Overflow { .. }));
        let ints = |values: &[i32]| labels(values, &device);
        assert_eq!(read(ints(&[i32::MAX - 1, 1]).sum(0)).unwrap(), [i32::MAX]);
        assert_eq!(read(ints(&[i32::MAX, 5, i32::MIN, i32::MIN, i32::MAX]).sum(0)).unwrap(), [3]);
        assert_eq!(read(ints(&[i32::MIN + 1, -1, 9]).cumsum(0)).unwrap()[1], i32::MIN);
        assert!(overflows(ints(&[i32::MAX, 1]).sum(0)), "on {device}");
        assert!(overflows(ints(&[i32::MIN, -1, 1]).cumsum(0)), "on {device}");
        // This one wraps to a plausible zero.
        assert!(overflows(ints(&[1 << 22; 1024]).sum(0)), "on {device}");
        assert!(overflows(ints(&[1 << 22; 1024]).cumsum(0).select(0, -1)), "on {device}");
    }
    for device in backends() {
        let bytes = |count: usize| Tensor::from_slice(&[255u8], [1], &device).expand([count]);
        let most = i32::MAX as usize / 255;
        assert_eq!(bytes(most).sum(..).to_vec::<i32>().unwrap(), [most as i32 * 255]);
        let error = bytes(most + 1).sum(..).to_vec::<i32>().unwrap_err();
        assert_mentions(error, &["sum", &here(1), "does not fit an i32", "float()"]);
        let last = bytes(most + 1).cumsum(0).select(0, -1);
        assert!(matches!(last.to_vec::<i32>(), Err(Error::Overflow { .. })), "on {device}");
        // Bytes widen in arithmetic.
        assert_eq!((bytes(1) + bytes(1)).to_vec::<i32>().unwrap(), [510]);
    }
}

#[test]
fn categorical_shares_ties_among_large_logits() {
    for device in backends() {
        for logits in [[12e7, 12e7, 3e7], [-3e30, -3e30, -4e30], [INF, INF, 0.0]] {
            let draws = Tensor::categorical(&vector(&logits, &device).expand([4000, 3]), &device);
            assert_close(&draws.one_hot(3).mean(0), &[0.5, 0.5, 0.0], 0.03);
        }
    }
}
