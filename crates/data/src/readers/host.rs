//! Rearranging and measuring arrays on the host, where every device gets the same bits.

use wgrad_core::{DType, Element};

use crate::array::with_values;
use crate::{Array, Standardization};

/// An element as a number.
fn number<T: Element>(value: T) -> f64 {
    match T::DTYPE {
        DType::F32 => f32::from_bits(value.to_word()).into(),
        _ => value.to_word().cast_signed().into(),
    }
}

/// The mean and the variance of `values`. Both are 0 if there are none.
pub(super) fn moments(values: impl Iterator<Item = f64> + Clone) -> (f64, f64) {
    let (count, sum) = values.clone().fold((0.0, 0.0), |(count, sum), x| (count + 1.0, sum + x));
    let count = f64::max(count, 1.0);
    let mean = sum / count;
    (mean, values.map(|x| (x - mean) * (x - mean)).sum::<f64>() / count)
}

impl Array {
    /// The elements as numbers.
    pub(super) fn numbers(&self) -> Vec<f64> {
        with_values!(&self.values, vector => vector.iter().copied().map(number).collect())
    }

    /// The least and the greatest element.
    pub(super) fn range(&self) -> [f32; 2] {
        let widen = |[low, high]: [f64; 2], x: f64| [low.min(x), high.max(x)];
        let none = [f64::INFINITY, f64::NEG_INFINITY];
        with_values!(&self.values, vector => vector.iter().copied().map(number).fold(none, widen))
            .map(|end| end as f32)
    }

    /// An error, if an element is NaN or infinite.
    pub(super) fn expect_finite(&self, what: &str) -> Result<(), String> {
        let floats = if self.dtype() == DType::F32 { self.values::<f32>() } else { &[] };
        match floats.iter().position(|value| !value.is_finite()) {
            Some(at) => Err(format!(
                "{what} hold {} in the row of index {}",
                floats[at],
                at / self.row_size()
            )),
            None => Ok(()),
        }
    }

    pub(super) fn row_size(&self) -> usize {
        self.shape.iter().skip(1).product()
    }

    /// The rows at `indices`.
    pub(super) fn rows(&self, indices: &[usize]) -> Self {
        let size = self.row_size();
        let shape = [&[indices.len()], &self.shape[1..]].concat();
        with_values!(&self.values, vector => {
            let rows: Vec<_> = indices.iter().map(|row| &vector[row * size..][..size]).collect();
            Self::new(rows.concat(), shape)
        })
    }

    /// The array whose axis `i` is axis `order[i]` of this one.
    pub(super) fn permuted(&self, order: &[usize]) -> Self {
        let shape: Vec<_> = order.iter().map(|&axis| self.shape[axis]).collect();
        let stride = |&axis: &usize| self.shape[axis + 1..].iter().product();
        let strides: Vec<_> = order.iter().map(stride).collect();
        with_values!(&self.values, vector => {
            let mut moved = Vec::with_capacity(vector.len());
            if !vector.is_empty() {
                gather(vector, &shape, &strides, &mut moved);
            }
            Self::new(moved, shape)
        })
    }

    /// `[N, ..., C]` as `[N, C, ...]`.
    pub(super) fn channels_first(&self) -> Self {
        let last = self.shape.len() - 1;
        self.permuted(&[0, last].into_iter().chain(1..last).collect::<Vec<_>>())
    }

    /// The statistics of each position along axis 1.
    pub(super) fn standardization(&self) -> Standardization {
        let plane = self.shape[2..].iter().product();
        with_values!(&self.values, vector => {
            Standardization::from_moments(channel_moments(vector, self.shape[1], plane))
        })
    }
}

fn gather<T: Copy>(from: &[T], shape: &[usize], strides: &[usize], to: &mut Vec<T>) {
    match shape {
        [] => to.push(from[0]),
        [extent] => to.extend(from.iter().step_by(strides[0]).take(*extent)),
        [extent, inner @ ..] => {
            (0..*extent).for_each(|at| gather(&from[at * strides[0]..], inner, &strides[1..], to));
        }
    }
}

/// [`moments`] of each channel, in the order of memory: a pass for each would be slow on wide rows.
fn channel_moments<T: Element>(values: &[T], channels: usize, plane: usize) -> Vec<(f64, f64)> {
    let count = (values.len() / channels) as f64;
    let mut moments = vec![(0.0, 0.0); channels];
    let planes = values.chunks(plane).zip((0..channels).cycle());
    for (plane, channel) in planes.clone() {
        moments[channel].0 += plane.iter().map(|&x| number(x)).sum::<f64>();
    }
    moments.iter_mut().for_each(|(mean, _)| *mean /= count);
    for (plane, channel) in planes {
        let (mean, variance) = &mut moments[channel];
        let deviations = plane.iter().map(|&x| number(x) - *mean);
        *variance += deviations.map(|deviation| deviation * deviation).sum::<f64>() / count;
    }
    moments
}
