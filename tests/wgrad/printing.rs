//! Tensors print as NumPy's do, at a precision of 4.

use wgrad::prelude::*;

use crate::common::*;

#[test]
fn small_tensors_print_whole() {
    let device = cpu();
    assert_eq!(
        Tensor::from_slice(&[1.0f32, -2.5, 30.0, 0.125], [2, 2], &device).to_string(),
        "[[ 1.    -2.5  ]\n [30.     0.125]]"
    );
    assert_eq!(
        Tensor::arange(8, &device).reshape([2, 2, 2]).to_string(),
        "[[[0 1]\n  [2 3]]\n\n [[4 5]\n  [6 7]]]"
    );
    assert_eq!(vector(&[1e-5, 1.5], &device).to_string(), "[1.0e-05 1.5e+00]");
    assert_eq!(
        vector(&[f32::NAN, f32::NEG_INFINITY, 1.0], &device).to_string(),
        "[ nan -inf   1.]"
    );
    assert_eq!(format!("{:.2}", vector(&[1.0, 2.345_678], &device)), "[1.00 2.35]");
    assert_eq!(Tensor::arange(2, &device).gt(0).to_string(), "[false  true]");
    assert_eq!(Tensor::scalar(0.5, &device).to_string(), "0.5");
    assert_eq!(format!("{:?}", Tensor::zeros([0, 3], &device)), "Tensor [0, 3], f32, on cpu\n[]");
}

#[test]
fn long_rows_wrap_and_large_tensors_are_shortened() {
    let device = cpu();
    let wrapped =
        "[ 0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15 16 17 18 19 20 21 22 23\n 24 25]";
    assert_eq!(Tensor::arange(26, &device).to_string(), wrapped);
    let shortened = "[[   0    1    2 ...  597  598  599]\n [ 600  601  602 ... 1197 1198 1199]]";
    assert_eq!(Tensor::arange(1200, &device).reshape([2, 600]).to_string(), shortened);
    assert_eq!(
        Tensor::arange(2000, &device).reshape([-1, 1]).to_string(),
        "[[   0]\n [   1]\n [   2]\n ...\n [1997]\n [1998]\n [1999]]"
    );
}
