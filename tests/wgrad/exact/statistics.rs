//! Constant rows, large offsets and ties, in reductions, norms and pools.

use wgrad::prelude::*;

use super::{INF, assert_exactly};
use crate::common::*;

#[test]
fn constant_rows_have_no_spread() {
    for device in backends() {
        for length in [3, 100, 768, 5001, 100_003] {
            let levels = vector(&[10000.1, 0.1, -12345.678, 1e8, 1e30], &device);
            let x = levels.unsqueeze(1).expand([5, length]).contiguous();
            x.realize().unwrap();
            assert_exactly(&x.std(1), &[0.0; 5]);
            assert_exactly(&x.t().var(0), &[0.0; 5]);

            let layer = LayerNorm::new([length], &device).forward(&x);
            let group = GroupNorm::new(5, 5, &device).forward(&x.unsqueeze(0));
            let batch = BatchNorm::new(5, &device).forward(&x.t().contiguous());
            for normalized in [layer, group, batch] {
                assert_exactly(&normalized.abs().amax(..), &[0.0]);
            }
        }
        assert_exactly(&vector(&[3e38; 7], &device).var(0), &[0.0]);
    }
}

#[test]
fn a_large_offset_leaves_a_variance_as_it_is() {
    for device in backends() {
        for repeats in [1, 250, 4000] {
            let steps = vector(&[0.0, 1.0, 2.0, 3.0], &device);
            let x = (steps.repeat([repeats]) + 1e7).requires_grad();
            let variance = x.var_with_correction(0, 0);
            assert_close(&variance, &[1.25], 1e-5);
            let slopes = wgrad::grad(&variance, &[&x]).remove(0) * (2 * repeats);
            assert_close(&slopes.narrow(0, 0, 4), &[-1.5, -0.5, 0.5, 1.5], 1e-5);

            let y = LayerNorm::new([4 * repeats], &device)
                .eps(0.0)
                .forward(&(steps * 2 + 1e7).repeat([repeats]));
            let expected = [-3.0, -1.0, 1.0, 3.0].map(|x| x / 5f32.sqrt());
            assert_close(&y.narrow(0, 0, 4), &expected, 1e-5);
        }
        assert_exactly(&vector(&[1e30, 0.0, 1.0], &device).var(0), &[INF]);
        assert_exactly(&vector(&[INF, INF], &device).var(0), &[f32::NAN]);
    }
}

#[test]
fn means_of_whole_numbers_are_whole() {
    for device in devices() {
        // Of three neighbours, in both directions, the mean is the middle one.
        let x = Tensor::arange(49, &device).float().reshape([1, 1, 7, 7]);
        let middles = [8.0, 10.0, 12.0, 22.0, 24.0, 26.0, 36.0, 38.0, 40.0];
        assert_exactly(&x.avg_pool2d(PoolOptions::new(3).stride(2)), &middles);
        assert_exactly(&x.adaptive_avg_pool2d(3), &middles);
        assert_exactly(&x.mean(..), &[24.0]);
        // No row of this window has a whole mean.
        let rows = vector(&[1.0, 7.0, 19.0], &device).reshape([1, 1, 3, 1]);
        let x = rows.pad(&[[0, 4], [0, 6]], 0.0);
        assert_exactly(&x.adaptive_avg_pool2d(3).flatten(0).select(0, 0), &[3.0]);
    }
}

#[test]
fn padding_never_takes_a_pools_gradient() {
    for device in devices() {
        let gradient = |options: PoolOptions| {
            let x = vector(&[-INF; 9], &device).reshape([1, 1, 3, 3]).requires_grad();
            wgrad::grad(&x.max_pool2d(options).sum(..), &[&x]).remove(0)
        };
        let firsts = [1.0, 1.0, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0];
        assert_exactly(&gradient(PoolOptions::new(2).padding(1)), &firsts);
        let overlapping = PoolOptions::new(3).stride(1).padding(1);
        assert_exactly(&gradient(overlapping), &[4.0, 2.0, 0.0, 2.0, 1.0, 0.0, 0.0, 0.0, 0.0]);
        let dilated = PoolOptions::new(2).stride(1).padding(1).dilation(2);
        assert_exactly(&gradient(dilated), &[1.0, 2.0, 0.0, 2.0, 4.0, 0.0, 0.0, 0.0, 0.0]);
    }
}
