//! What is particular to the CPU backend: its threads and its floating-point mode.

use wgrad::prelude::*;

use crate::common::*;

#[test]
#[cfg(target_arch = "x86_64")]
fn a_decaying_momentum_ends_at_zero_and_not_among_the_subnormals() {
    for (threads, avx2) in [(1, false), (3, true)] {
        let device = cpu_with(threads, avx2);
        let weight = Param::new(&Tensor::ones([100_000], &device));
        let mut sgd = SGD::new(&weight, 0.1).momentum(0.75);
        for step in 0..330 {
            let loss = weight.value().sum(..) * f32::from(step == 0);
            sgd.step(loss.backward()).unwrap();
        }
        let state = sgd.state_dict();
        let Some((_, StateValue::Tensor(velocity))) =
            state.iter().find(|(name, _)| name.contains("buffer"))
        else {
            panic!("{state:?}")
        };
        assert!(bits(velocity).iter().all(|&bits| bits == 0));
        // The caller's own arithmetic is left as it was, and so are subnormal inputs.
        assert!((std::hint::black_box(f32::MIN_POSITIVE) / 2.0).is_subnormal());
        assert_close(&vector(&[1e-40], &device).log(), &[-92.1034], 1e-3);
    }
}

/// A thread may do the short last block before it takes over a full one from another.
#[test]
fn a_constant_is_whole_in_whatever_order_its_blocks_are_done() {
    for threads in [3, 5, 6] {
        let device = cpu_with(threads, false);
        for value in 0..300 {
            let constant = Tensor::full([78 * 1024 + 8], value, &device);
            assert!(constant.to_vec::<i32>().unwrap().iter().all(|&x| x == value));
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn idle_threads_sleep() {
    // No other test has a pool of this size.
    let device = cpu_with(7, false);
    let x = Tensor::ones([512, 512], &device);
    assert_eq!(x.matmul(&x).mean(..).item().unwrap(), 512.0);
    let sleepers = || {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        let lines =
            tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("stat")).ok());
        lines.filter(|line| line.contains("/7) S")).count()
    };
    let all_sleep = (0..6000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        sleepers() == 6
    });
    assert!(all_sleep, "only {} of the 6 helpers sleep", sleepers());
}

#[test]
fn erf_is_accurate_throughout_and_never_passes_one() {
    let mut points: Vec<_> = (-50_000..=50_000).map(|step| step as f32 * 1e-4).collect();
    points.extend([1e-30, -1e-10, 1e10, f32::MAX, f32::NEG_INFINITY]);
    let expected = values(&vector(&points, &reference()).erf());
    for device in [cpu(), cpu_with(1, true)] {
        let found = values(&vector(&points, &device).erf());
        for ((x, found), expected) in points.iter().zip(found).zip(&expected) {
            let allowed = if x.abs() < 4.0 { 4.0 * f32::EPSILON * expected.abs() } else { 0.0 };
            assert!(
                (found - expected).abs() <= allowed && found.abs() <= 1.0,
                "erf({x}) = {found}"
            );
        }
        assert!(values(&vector(&[f32::NAN], &device).erf())[0].is_nan());
    }
}

#[test]
fn long_arrays_of_short_rows_are_added_up_rightly() {
    let (rows, length) = (3511, 301);
    let x = Tensor::arange(rows * length, &cpu()).reshape([rows, length]).ge(500_000).float();
    x.realize().unwrap();
    let ones = |row: usize| ((row + 1) * length).saturating_sub(500_000).min(length) as f32;
    assert_eq!(values(&x.sum(1)), (0..rows).map(ones).collect::<Vec<_>>());
}
