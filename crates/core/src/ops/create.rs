//! Constants and ramps. They take no memory until something stores them.

use super::Operand;
use super::elementwise::expect_in_range;
use crate::device::Device;
use crate::dtype::{DType, Element, Kind};
use crate::operation::{Action, Call, Operation};
use crate::plan::Primitive;
use crate::plan::ScalarArg;
use crate::record::Record;
use crate::tensor::Tensor;

static FULL: Operation =
    Operation::view("full", |builder, step| builder.fill(step.scalars[0], step.shape, step.kind))
        .action(|()| Action::Full);
static IOTA: Operation = Operation::view("arange", |builder, step| {
    builder.add(Primitive::Iota, &[], step.shape, Kind::Int)
})
.action(|()| Action::Arange);

/// f32 holds every whole number up to this one.
const LARGEST_WHOLE: f64 = (1 << f32::MANTISSA_DIGITS) as f64;

/// The step of a ramp, as a numerator and a denominator. Where it can, it is in whole numbers that
/// are small enough for only the last division to round.
fn step_as_fraction(start: f32, end: f32, intervals: usize) -> (f32, f32) {
    let span = f64::from(end) - f64::from(start);
    let intervals = intervals as f64;
    if start.fract() == 0.0 && end.fract() == 0.0 {
        let common = greatest_common_divisor(span.abs(), intervals);
        let run = intervals / common;
        if f64::from(start.abs().max(end.abs())) * run <= LARGEST_WHOLE {
            return ((span / common) as f32, run as f32);
        }
    }
    // The one step between the largest numbers would overflow, though it is never taken.
    (((span / intervals) as f32).clamp(f32::MIN, f32::MAX), 1.0)
}

fn greatest_common_divisor(a: f64, b: f64) -> f64 {
    if b == 0.0 { a } else { greatest_common_divisor(b, a % b) }
}

impl<S> Call<'_, S> {
    /// The scalar argument at `index` as an f32 tensor.
    pub fn float(&self, index: usize) -> Tensor {
        Tensor::from_scalar(self.scalars[index], DType::F32, &[], self.device)
    }

    /// The scalar argument at `index` as an i32 tensor.
    pub fn int(&self, index: usize) -> Tensor {
        Tensor::from_scalar(self.scalars[index], DType::I32, &[], self.device)
    }

    /// A number of elements as a scalar f32 tensor. See [`ScalarArg::Size`].
    pub fn size(&self, count: usize) -> Tensor {
        Tensor::from_scalar(ScalarArg::Size((count as f32).to_bits()), DType::F32, &[], self.device)
    }
}

impl Tensor {
    #[track_caller]
    pub(crate) fn from_scalar(
        scalar: ScalarArg,
        dtype: DType,
        shape: &[usize],
        device: &Device,
    ) -> Self {
        Record::new(&FULL, shape).dtype(dtype).scalars([scalar]).source(device)
    }

    /// A size as a scalar i32 tensor. See [`ScalarArg::Size`].
    #[track_caller]
    pub(crate) fn from_size(size: usize, device: &Device) -> Self {
        Self::from_scalar(ScalarArg::Size(size as u32), DType::I32, &[], device)
    }

    /// `value` everywhere. Its type sets the tensor's.
    #[track_caller]
    pub fn full<T: Element>(shape: impl AsRef<[usize]>, value: T, device: &Device) -> Self {
        Self::from_scalar(ScalarArg::Value(value.to_word()), T::DTYPE, shape.as_ref(), device)
    }

    /// A tensor of rank 0.
    #[track_caller]
    pub fn scalar<T: Element>(value: T, device: &Device) -> Self {
        Self::full([], value, device)
    }

    /// f32 zeros.
    #[track_caller]
    pub fn zeros(shape: impl AsRef<[usize]>, device: &Device) -> Self {
        Self::full(shape, 0f32, device)
    }

    /// f32 ones.
    #[track_caller]
    pub fn ones(shape: impl AsRef<[usize]>, device: &Device) -> Self {
        Self::full(shape, 1f32, device)
    }

    /// Zeros of this shape and type.
    #[track_caller]
    pub fn zeros_like(&self) -> Self {
        Self::from_scalar(ScalarArg::Value(0), self.dtype(), self.shape(), self.device())
    }

    /// Ones of this shape and type.
    #[track_caller]
    pub fn ones_like(&self) -> Self {
        let one = if self.dtype() == DType::F32 { 1f32.to_bits() } else { 1 };
        Self::from_scalar(ScalarArg::Value(one), self.dtype(), self.shape(), self.device())
    }

    /// `value` everywhere, in this shape and type.
    #[track_caller]
    pub fn full_like(&self, value: impl Operand) -> Self {
        expect_in_range("full_like", &value, self.dtype());
        value.as_tensor(self.dtype(), self.device()).expand(self.shape())
    }

    /// The i32 values `0..count`.
    #[track_caller]
    pub fn arange(count: usize, device: &Device) -> Self {
        Self::iota(&[count], device)
    }

    /// `count` evenly spaced f32 values from `start` to `end`, both included.
    ///
    /// The ends are exact, and so are whole numbers between whole ends.
    #[track_caller]
    pub fn linspace(start: f32, end: f32, count: usize, device: &Device) -> Self {
        let intervals = count.max(2) - 1;
        let (rise, run) = step_as_fraction(start, end, intervals);
        let from_start = Self::arange(count, device);
        let from_end = -&from_start + intervals;
        // Each half is measured from its own end.
        let first_half = &from_start * rise + start * run;
        let second_half = end * run - &from_end * rise;
        from_start.lt(&from_end).if_else(first_half, second_half) / run
    }

    /// The f32 identity matrix.
    #[track_caller]
    pub fn eye(size: usize, device: &Device) -> Self {
        Self::iota(&[size, 1], device).eq(Self::arange(size, device)).float()
    }

    /// Each element's row-major index.
    #[track_caller]
    pub(crate) fn iota(shape: &[usize], device: &Device) -> Self {
        Record::new(&IOTA, shape).dtype(DType::I32).source(device)
    }

    /// The coordinate along `axis` of `shape`, in a tensor that broadcasts to `shape`.
    #[track_caller]
    pub(crate) fn coordinate(shape: &[usize], axis: usize, device: &Device) -> Self {
        let ones = crate::shape::Shape::from_elem(1, shape.len());
        Self::iota(&crate::shape::with_extent(&ones, axis, shape[axis]), device)
    }
}
