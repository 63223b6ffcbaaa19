//! Rearranging and measuring arrays on the host, where every device gets the same bits.

use wgrad_core::internal::vec_with_room;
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
        let widen = |[low, high]: &mut [f32; 2], x: f32| {
            *low = if x < *low { x } else { *low };
            *high = if x > *high { x } else { *high };
        };
        let mut all = [f32::INFINITY, f32::NEG_INFINITY];
        for ends in self.fold_rows(vec![all; self.row_size()], |ends, x| widen(ends, x as f32)) {
            all = [all[0].min(ends[0]), all[1].max(ends[1])];
        }
        all
    }

    /// Adds each row to `totals`, which has an entry for each of a row's elements. Unlike a single
    /// total, they do not wait for one another.
    fn fold_rows<T>(&self, mut totals: Vec<T>, add: impl Fn(&mut T, f64)) -> Vec<T> {
        with_values!(&self.values, vector => for row in vector.chunks(totals.len().max(1)) {
            totals.iter_mut().zip(row).for_each(|(total, &x)| add(total, number(x)));
        });
        totals
    }

    /// An error, if an element is NaN or infinite.
    pub(super) fn expect_finite(&self, what: &str) -> Result<(), String> {
        let floats = if self.dtype() == DType::F32 { self.values::<f32>() } else { &[] };
        // With no early exit, this pass is vectorised.
        if floats.iter().fold(true, |all, value| all & value.is_finite()) {
            return Ok(());
        }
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
            let mut rows = vec_with_room(indices.len() * size);
            indices.iter().for_each(|row| rows.extend_from_slice(&vector[row * size..][..size]));
            Self::new(rows, shape)
        })
    }

    /// The array whose axis `i` is axis `order[i]` of this one.
    pub(super) fn permuted(&self, order: &[usize]) -> Self {
        let shape: Vec<_> = order.iter().map(|&axis| self.shape[axis]).collect();
        let stride = |&axis: &usize| self.shape[axis + 1..].iter().product();
        let strides: Vec<_> = order.iter().map(stride).collect();
        with_values!(&self.values, vector => {
            let mut moved = vec_with_room(vector.len());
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
        let plane: usize = self.shape[2..].iter().product();
        let mean = |sum: f64| sum / (self.shape[0] * plane) as f64;
        let sums = self.fold_rows(vec![0.0; self.row_size()], |sum, x| *sum += x);
        let means = sums.chunks(plane).map(|sums| mean(sums.iter().sum()));
        let start = means.flat_map(|mean| std::iter::repeat_n((mean, 0.0), plane)).collect();
        let squares = self.fold_rows(start, |(mean, sum), x| *sum += (x - *mean) * (x - *mean));
        let moments = |plane: &[(f64, f64)]| (plane[0].0, mean(plane.iter().map(|x| x.1).sum()));
        Standardization::from_moments(squares.chunks(plane).map(moments))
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
