//! The dropout family, max-norm, the RBM, and SGD as a random process.

mod diffusion;
mod layers;
mod max_norm;
mod rbm;
mod regression;

use wgrad::prelude::*;

use crate::common::*;

/// All `2^units` rows of zeros and ones. Bit `j` of a row's number is its entry `j`.
fn binary_rows(units: usize, device: &Device) -> Tensor {
    let row = |number: usize| (0..units).map(move |bit| ((number >> bit) & 1) as f32);
    let entries: Vec<f32> = (0..1 << units).flat_map(row).collect();
    Tensor::from_slice(&entries, [1 << units, units], device)
}

/// The probability of each row of `bits`, when its entries are independently 1 with `chance`.
fn probability(bits: &Tensor, chance: &Tensor) -> Tensor {
    bits.eq(1.0).if_else(chance, 1.0 - chance).log().sum(-1).exp()
}

/// The covariance of the columns, with the number of rows as the divisor.
fn covariance(rows: &Tensor) -> Tensor {
    let deviations = rows - rows.mean(0);
    deviations.t().matmul(&deviations) / rows.size(0) as f32
}
