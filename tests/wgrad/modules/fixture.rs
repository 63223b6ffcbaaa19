//! Reads the values that `make_fixture.py` stored from PyTorch.

use std::sync::LazyLock;

use serde_json::Value;
use wgrad::prelude::*;

use crate::common::*;

pub static PYTORCH: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("pytorch.json")).unwrap());

pub fn floats(list: &Value) -> Vec<f32> {
    serde_json::from_value(list.clone()).unwrap()
}

pub fn tensor(stored: &Value, device: &Device) -> Tensor {
    let shape: Vec<usize> = serde_json::from_value(stored["shape"].clone()).unwrap();
    Tensor::from_slice(&floats(&stored["values"]), shape, device)
}

pub fn state(stored: &Value) -> StateDict {
    let device = cpu();
    stored.as_object().unwrap().iter().map(|(name, x)| (name.clone(), tensor(x, &device))).collect()
}

#[track_caller]
pub fn assert_matches(actual: &Tensor, stored: &Value) {
    assert_eq!(stored["shape"], Value::from(actual.shape()));
    assert_close(actual, &floats(&stored["values"]), 2e-5);
}

/// Every entry as bits, read from the device.
pub fn exact(state: &StateDict) -> Vec<(String, Vec<u64>)> {
    let bits_of = |value: &StateValue| match value {
        StateValue::Tensor(x) => bits(x).into_iter().map(u64::from).collect(),
        StateValue::Int(x) => vec![x.cast_unsigned()],
        StateValue::Float(x) => vec![x.to_bits()],
        _ => unreachable!(),
    };
    state.iter().map(|(name, value)| (name.to_owned(), bits_of(value))).collect()
}

/// The state as it would come from a file: row-major, and on another device.
pub fn through_file(state: &StateDict) -> StateDict {
    let device = cpu();
    let moved = |value: &StateValue| match value {
        StateValue::Tensor(x) => x.to(&device).into(),
        number => number.clone(),
    };
    state.iter().map(|(name, value)| (name.to_owned(), moved(value))).collect()
}
