//! What all elementwise operations share: numbers as operands, broadcasting and promotion.

use std::borrow::Cow;

use crate::device::Device;
use crate::dtype::DType;
use crate::operation::{Action, Operation};
use crate::plan::ScalarArg;
use crate::plan::{Binary, Unary};
use crate::record::Record;
use crate::shape;
use crate::tensor::Tensor;

/// The other side of an elementwise operation: a tensor, by value or by reference, or a number.
///
/// A number is run-time data: changing it compiles nothing.
pub trait Operand {
    #[doc(hidden)]
    fn own_dtype(&self) -> DType;
    #[doc(hidden)]
    #[track_caller]
    fn as_tensor(&self, dtype: DType, device: &Device) -> Cow<'_, Tensor>;
    #[doc(hidden)]
    fn as_number(&self) -> Option<f64> {
        None
    }
}

impl Operand for Tensor {
    fn own_dtype(&self) -> DType {
        self.dtype()
    }

    fn as_tensor(&self, dtype: DType, _: &Device) -> Cow<'_, Tensor> {
        if self.dtype() == dtype { Cow::Borrowed(self) } else { Cow::Owned(self.cast(dtype)) }
    }
}

impl<T: Operand> Operand for &T {
    fn own_dtype(&self) -> DType {
        T::own_dtype(self)
    }

    fn as_tensor(&self, dtype: DType, device: &Device) -> Cow<'_, Tensor> {
        T::as_tensor(self, dtype, device)
    }

    fn as_number(&self) -> Option<f64> {
        T::as_number(self)
    }
}

macro_rules! numbers {
    ($($type:ty: $dtype:ident, $widen:expr);*) => {$(
        impl Operand for $type {
            fn own_dtype(&self) -> DType {
                DType::$dtype
            }

            fn as_tensor(&self, dtype: DType, device: &Device) -> Cow<'_, Tensor> {
                let number: f64 = $widen(*self);
                let bits = match dtype {
                    DType::F32 => (number as f32).to_bits(),
                    DType::Bool => u32::from(number != 0.0),
                    DType::U8 => u32::from(number as u8),
                    DType::I32 => {
                        assert!(number <= i32::MAX.into(), "the number {number} does not fit in an i32");
                        (number as i32).cast_unsigned()
                    }
                };
                Cow::Owned(Tensor::from_scalar(ScalarArg::Value(bits), dtype, &[], device))
            }

            fn as_number(&self) -> Option<f64> {
                Some($widen(*self))
            }
        }
    )*};
}

numbers!(f32: F32, f64::from; f64: F32, f64::from; i32: I32, f64::from; usize: I32, |n| n as f64; bool: Bool, f64::from);

/// Panics if `value` is a number beyond the range of `dtype`, to which it would be cut.
#[track_caller]
pub(super) fn expect_in_range(operation: &str, value: impl Operand, dtype: DType) {
    let range = match dtype {
        DType::I32 => f64::from(i32::MIN)..=f64::from(i32::MAX),
        DType::U8 => 0.0..=255.0,
        DType::F32 | DType::Bool => return,
    };
    if let Some(number) = value.as_number().filter(|number| !range.contains(number)) {
        panic!(
            "{operation}: the value {number} does not fit the tensor's type, {dtype}: `cast` it first"
        );
    }
}

static TO_FLOAT: Operation = Operation::unary("cast", Unary::ToFloat);
static TO_INT: Operation = Operation::unary("cast", Unary::ToInt);
static LOW_BYTE: Operation = Operation::binary("cast", Binary::And);
/// Booleans and bytes are integers already.
static WIDEN: Operation =
    Operation::view("cast", |_, step| step.inputs[0].clone()).action(|()| Action::Widen);

/// Records an elementwise operation on two operands, after promoting them to at least `least`.
#[track_caller]
pub(crate) fn binary(
    operation: &'static Operation,
    a: impl Operand,
    b: impl Operand,
    least: DType,
    device: &Device,
) -> Tensor {
    let dtype = a.own_dtype().max(b.own_dtype()).max(least);
    broadcast(operation, &[&a.as_tensor(dtype, device), &b.as_tensor(dtype, device)], dtype)
}

/// Records an elementwise operation on tensors that have the types it needs.
#[track_caller]
pub(crate) fn broadcast(operation: &'static Operation, inputs: &[&Tensor], dtype: DType) -> Tensor {
    let mut shape = shape::Shape::from_slice(inputs[0].shape());
    for input in &inputs[1..] {
        let Some(both) = shape::broadcast(&shape, input.shape()) else {
            panic!(
                "{}: shapes {shape:?} and {:?} do not broadcast: from the last axis on, extents must be equal or 1",
                operation.name,
                input.shape()
            );
        };
        shape = both;
    }
    Record::new(operation, &shape).dtype(dtype).of(inputs)
}

impl Tensor {
    /// The elements as another type. Floats truncate toward zero, and anything but zero is `true`.
    #[track_caller]
    pub fn cast(&self, dtype: DType) -> Self {
        let record = |operation| Record::new(operation, self.shape()).dtype(dtype);
        match (self.dtype(), dtype) {
            (from, to) if from == to => self.clone(),
            (_, DType::Bool) => self.ne(0),
            (_, DType::F32) => record(&TO_FLOAT).of(&[self]),
            (DType::F32, DType::I32) => record(&TO_INT).of(&[self]),
            (from, to) if from < to => record(&WIDEN).of(&[self]),
            _ => record(&LOW_BYTE).of(&[&self.cast(DType::I32), &Self::scalar(255, self.device())]),
        }
    }

    /// The elements as f32.
    #[track_caller]
    pub fn float(&self) -> Self {
        self.cast(DType::F32)
    }

    /// Records a function of each element, after promoting it to at least `least`.
    #[track_caller]
    pub(crate) fn map(&self, operation: &'static Operation, least: DType) -> Self {
        Record::new(operation, self.shape())
            .of(&[&self.as_tensor(self.dtype().max(least), self.device())])
    }
}
