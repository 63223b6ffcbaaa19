//! Rearranging and measuring arrays on the host, where every device gets the same bits.

use safetensors::Dtype;
use wgrad_core::DType;

use super::origin::{NO_RANGE, origin, widened};
use crate::array::{Values, decoded, element_count, with_room, with_values};
use crate::{Array, Standardization};

/// Makes [`Values`] of the same type from `$body`, which is given their vector.
macro_rules! map_values {
    ($values:expr, $vector:ident => $body:expr) => {
        match $values {
            Values::F32($vector) => Values::F32($body),
            Values::I32($vector) => Values::I32($body),
            Values::U8($vector) => Values::U8($body),
            Values::Bool($vector) => Values::Bool($body),
            Values::F64($vector) => Values::F64($body),
        }
    };
}

/// An element as a number.
fn number(value: impl Into<f64>) -> f64 {
    value.into()
}

/// The mean and the variance of `values`. Both are 0 if there are none.
pub(super) fn moments(values: impl Iterator<Item = f64> + Clone) -> (f64, f64) {
    let (count, sum) = values.clone().fold((0.0, 0.0), |(count, sum), x| (count + 1.0, sum + x));
    let count = f64::max(count, 1.0);
    let mean = sum / count;
    (mean, values.map(|x| (x - mean) * (x - mean)).sum::<f64>() / count)
}

impl Array {
    /// [`Self::decode`], but floats of 64 bits, and integers too large for i32, become f64.
    pub(super) fn decode_wide(dtype: Dtype, shape: &[usize], bytes: &[u8]) -> Result<Self, String> {
        element_count(shape)?;
        let narrow = (dtype != Dtype::F64).then(|| Self::decode(dtype, shape, bytes));
        let values = match (dtype, narrow) {
            (_, None) => decoded(bytes, f64::from_le_bytes)?,
            (Dtype::U32, Some(Err(_))) => decoded(bytes, |word| u32::from_le_bytes(word).into())?,
            (Dtype::I64, Some(Err(_))) => decoded(bytes, |word| i64::from_le_bytes(word) as f64)?,
            (Dtype::U64, Some(Err(_))) => decoded(bytes, |word| u64::from_le_bytes(word) as f64)?,
            (_, Some(narrow)) => return narrow,
        };
        Ok(Self { shape: shape.to_vec(), values: Values::F64(values) })
    }

    fn is_wide(&self) -> bool {
        matches!(self.values, Values::F64(_))
    }

    /// The relative rounding of the elements' type.
    pub(super) fn epsilon(&self) -> f64 {
        if matches!(self.values, Values::F32(_)) { f32::EPSILON.into() } else { f64::EPSILON }
    }

    /// The elements as numbers.
    pub(super) fn numbers(&self) -> Result<Vec<f64>, String> {
        let mut numbers = with_room(self.shape.iter().product())?;
        with_values!(&self.values, vector => numbers.extend(vector.iter().copied().map(number)));
        Ok(numbers)
    }

    /// [`Self::append`], where only one of the two may have needed f64.
    pub(super) fn append_wide(&mut self, mut other: Self) -> Result<(), String> {
        if self.is_wide() != other.is_wide() {
            let narrow = if self.is_wide() { &mut other } else { &mut *self };
            narrow.values = Values::F64(narrow.numbers()?);
        }
        self.append(&other)
    }

    /// The least and the greatest element at each position along axis 1.
    pub(super) fn ranges(&self) -> Vec<[f32; 2]> {
        let widen = |ends: &mut [f64; 2], x| *ends = widened(*ends, x);
        let all = self.fold_rows(vec![NO_RANGE; self.row_size()], widen);
        let joined =
            |plane: &[[f64; 2]]| plane.as_flattened().iter().copied().fold(NO_RANGE, widened);
        all.chunks(self.plane_size()).map(|plane| joined(plane).map(|end| end as f32)).collect()
    }

    /// The [`origin`] of each position along axis 1, or nothing if all are zero.
    pub(super) fn origins(&self) -> Vec<f64> {
        if matches!(self.dtype(), DType::U8 | DType::Bool) {
            return Vec::new();
        }
        let plane = self.plane_size();
        let channels = self.shape[1];
        let origin_of = |(channel, moments)| {
            with_values!(&self.values, vector => {
                let planes = vector.chunks(plane).skip(channel).step_by(channels);
                origin(planes.flatten().copied().map(number), moments, self.epsilon())
            })
        };
        let origins: Vec<_> = self.moments().into_iter().enumerate().map(origin_of).collect();
        if origins.iter().all(|&origin| origin == 0.0) { Vec::new() } else { origins }
    }

    /// In a type that a tensor has, with each position along axis 1 counted from its origin.
    pub(super) fn counted_from(self, origins: &[f64]) -> Result<Self, String> {
        if origins.is_empty() && !self.is_wide() {
            return Ok(self);
        }
        let plane = self.plane_size();
        let origin_at = |at: usize| origins.get(at / plane).copied().unwrap_or(0.0);
        let origins: Vec<_> = (0..self.row_size()).map(origin_at).collect();
        let mut values = with_room(self.shape.iter().product())?;
        with_values!(&self.values, vector => for row in vector.chunks(origins.len()) {
            values.extend(row.iter().zip(&origins).map(|(&x, origin)| (number(x) - origin) as f32));
        });
        Ok(Self { shape: self.shape, values: Values::F32(values) })
    }

    /// Adds each row to `totals`, which has an entry for each of a row's elements. Unlike a single
    /// total, they do not wait for one another.
    fn fold_rows<T>(&self, mut totals: Vec<T>, add: impl Fn(&mut T, f64)) -> Vec<T> {
        with_values!(&self.values, vector => for row in vector.chunks(totals.len().max(1)) {
            totals.iter_mut().zip(row).for_each(|(total, &x)| add(total, number(x)));
        });
        totals
    }

    /// An error, if an element is NaN, or is infinite as an f32.
    pub(super) fn expect_finite(&self, what: &str) -> Result<(), String> {
        let odd = match &self.values {
            Values::F32(floats) => first_not_finite(floats),
            Values::F64(floats) => first_not_finite(floats),
            _ => None,
        };
        let Some((at, value)) = odd else { return Ok(()) };
        Err(format!("{what} hold {value} in the row of index {}", at / self.row_size()))
    }

    fn plane_size(&self) -> usize {
        self.shape[2..].iter().product()
    }

    pub(super) fn row_size(&self) -> usize {
        self.shape.iter().skip(1).product()
    }

    /// The rows at `indices`.
    pub(super) fn rows(&self, indices: &[usize]) -> Result<Self, String> {
        let size = self.row_size();
        let shape = [&[indices.len()], &self.shape[1..]].concat();
        let values = map_values!(&self.values, vector => {
            let mut rows = with_room(indices.len() * size)?;
            indices.iter().for_each(|row| rows.extend_from_slice(&vector[row * size..][..size]));
            rows
        });
        Ok(Self { shape, values })
    }

    /// The array whose axis `i` is axis `order[i]` of this one.
    pub(super) fn permuted(&self, order: &[usize]) -> Result<Self, String> {
        let shape: Vec<_> = order.iter().map(|&axis| self.shape[axis]).collect();
        let stride = |&axis: &usize| self.shape[axis + 1..].iter().product();
        let strides: Vec<_> = order.iter().map(stride).collect();
        let values = map_values!(&self.values, vector => {
            let mut moved = with_room(vector.len())?;
            if !vector.is_empty() {
                gather(vector, &shape, &strides, &mut moved);
            }
            moved
        });
        Ok(Self { shape, values })
    }

    /// `[N, ..., C]` as `[N, C, ...]`.
    pub(super) fn channels_first(&self) -> Result<Self, String> {
        let last = self.shape.len() - 1;
        self.permuted(&[0, last].into_iter().chain(1..last).collect::<Vec<_>>())
    }

    /// The statistics of each position along axis 1.
    pub(super) fn standardization(&self) -> Standardization {
        Standardization::from_moments(self.moments())
    }

    fn moments(&self) -> Vec<(f64, f64)> {
        let plane = self.plane_size();
        let mean = |sum: f64| sum / (self.shape[0] * plane) as f64;
        let sums = self.fold_rows(vec![0.0; self.row_size()], |sum, x| *sum += x);
        let means = sums.chunks(plane).map(|sums| mean(sums.iter().sum()));
        let start = means.flat_map(|mean| std::iter::repeat_n((mean, 0.0), plane)).collect();
        let squares = self.fold_rows(start, |(mean, sum), x| *sum += (x - *mean) * (x - *mean));
        let moments = |plane: &[(f64, f64)]| (plane[0].0, mean(plane.iter().map(|x| x.1).sum()));
        squares.chunks(plane).map(moments).collect()
    }
}

fn first_not_finite<T: Copy + Into<f64>>(floats: &[T]) -> Option<(usize, f32)> {
    let narrowed = floats.iter().map(|&x| number(x) as f32);
    // With no early exit, this pass is vectorised.
    if narrowed.clone().fold(true, |all, x| all & x.is_finite()) {
        return None;
    }
    narrowed.enumerate().find(|(_, x)| !x.is_finite())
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
