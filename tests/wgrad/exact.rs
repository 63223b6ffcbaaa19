//! Results that PyTorch gets exactly, and so must we.

mod arithmetic;
mod convolutions;
mod statistics;

use wgrad::Tensor;

use crate::common::values;

const INF: f32 = f32::INFINITY;

/// NaN passes for NaN.
#[track_caller]
fn assert_exactly(actual: &Tensor, expected: &[f32]) {
    let device = actual.device();
    let actual = values(actual);
    assert_eq!(actual.len(), expected.len(), "on {device}");
    for (i, (a, e)) in actual.iter().zip(expected).enumerate() {
        assert!(a == e || a.is_nan() && e.is_nan(), "on {device}, element {i} is {a:e}, not {e:e}");
    }
}
