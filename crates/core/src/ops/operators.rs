//! Arithmetic and logical operators, on tensors by value or by reference, and on numbers.

use std::ops::{
    Add, AddAssign, BitAnd, BitOr, BitXor, Div, DivAssign, Mul, MulAssign, Neg, Not, Sub, SubAssign,
};

use super::elementwise::{Operand, binary};
use crate::device::Device;
use crate::dtype::DType;
use crate::operation::{Operation, Reads};
use crate::plan::{Binary, Unary};
use crate::tensor::Tensor;

static NEG: Operation =
    Operation::unary("neg", Unary::Neg).gradient(Reads::Nothing, |b, _| -b.grad);
static ADD: Operation =
    Operation::binary("add", Binary::Add).gradient(Reads::Nothing, |b, _| b.grad.clone());
static SUB: Operation = Operation::binary("sub", Binary::Sub)
    .gradient(Reads::Nothing, |b, input| if input == 0 { b.grad.clone() } else { -b.grad });
static MUL: Operation = Operation::binary("mul", Binary::Mul)
    .gradient(Reads::Inputs, |b, input| b.grad * &b.inputs[1 - input]);
static DIV: Operation =
    Operation::binary("div", Binary::Div).gradient(Reads::Inputs, |b, input| {
        let share = b.grad / &b.inputs[1];
        if input == 0 { share } else { -share * (&b.inputs[0] / &b.inputs[1]) }
    });

/// Bytes widen. The sum and the product of two booleans are booleans, as in PyTorch.
#[track_caller]
fn arithmetic(
    operation: &'static Operation,
    a: impl Operand,
    b: impl Operand,
    least: DType,
    device: &Device,
) -> Tensor {
    let dtype = a.own_dtype().max(b.own_dtype());
    assert!(
        dtype != DType::Bool || least != DType::I32,
        "sub: both operands hold bool, which cannot be subtracted: use `^`, or `cast` one"
    );
    let is_logic = least.max(dtype) == DType::Bool;
    let result = binary(operation, a, b, least.max(DType::I32), device);
    if is_logic { result.cast(DType::Bool) } else { result }
}

macro_rules! operator {
    ($trait:ident $method:ident, $assign_trait:ident $assign:ident, $operation:ident, $least:ident) => {
        operator!(@for Tensor, $trait $method, $operation, $least);
        operator!(@for &Tensor, $trait $method, $operation, $least);

        impl<T: Operand> $assign_trait<T> for Tensor {
            #[track_caller]
            fn $assign(&mut self, other: T) {
                *self = arithmetic(&$operation, &*self, other, DType::$least, self.device());
            }
        }
    };
    (@for $tensor:ty, $trait:ident $method:ident, $operation:ident, $least:ident) => {
        impl<T: Operand> $trait<T> for $tensor {
            type Output = Tensor;
            #[track_caller]
            fn $method(self, other: T) -> Tensor {
                arithmetic(&$operation, &self, other, DType::$least, self.device())
            }
        }

        operator!(@number f32, $tensor, $trait $method, $operation, $least);
        operator!(@number i32, $tensor, $trait $method, $operation, $least);
    };
    (@number $number:ty, $tensor:ty, $trait:ident $method:ident, $operation:ident, $least:ident) => {
        impl $trait<$tensor> for $number {
            type Output = Tensor;
            #[track_caller]
            fn $method(self, other: $tensor) -> Tensor {
                arithmetic(&$operation, self, &other, DType::$least, other.device())
            }
        }
    };
}

operator!(Add add, AddAssign add_assign, ADD, Bool);
operator!(Sub sub, SubAssign sub_assign, SUB, I32);
operator!(Mul mul, MulAssign mul_assign, MUL, Bool);
operator!(Div div, DivAssign div_assign, DIV, F32);

impl Neg for &Tensor {
    type Output = Tensor;
    #[track_caller]
    fn neg(self) -> Tensor {
        assert!(
            self.dtype() != DType::Bool,
            "neg: the tensor holds bool, which has no negative: use `!`, or `cast` it"
        );
        self.map(&NEG, DType::I32)
    }
}

impl Neg for Tensor {
    type Output = Tensor;
    #[track_caller]
    fn neg(self) -> Tensor {
        -&self
    }
}

/// PyTorch's operators work on the bits of integers, so these refuse all but booleans.
#[track_caller]
fn expect_bool(operator: &str, dtype: DType) {
    assert!(
        dtype == DType::Bool,
        "{operator}: an operand holds {dtype}, but must hold bool: compare it first"
    );
}

macro_rules! logical {
    ($($tensor:ty),*) => {$(
        logical!($tensor: BitAnd bitand & logical_and, BitOr bitor | logical_or, BitXor bitxor ^ logical_xor);
        impl Not for $tensor {
            type Output = Tensor;
            #[track_caller]
            fn not(self) -> Tensor {
                expect_bool("!", self.dtype());
                self.logical_not()
            }
        }
    )*};
    ($tensor:ty: $($trait:ident $method:ident $operator:tt $logical:ident),*) => {$(
        impl<T: Operand> $trait<T> for $tensor {
            type Output = Tensor;
            #[track_caller]
            fn $method(self, other: T) -> Tensor {
                expect_bool(stringify!($operator), self.dtype().max(other.own_dtype()));
                self.$logical(other)
            }
        }
    )*};
}
logical!(Tensor, &Tensor);

static QUOTIENT: Operation = Operation::binary("quotient", Binary::Div);

impl Tensor {
    /// Integer division by a positive number, toward zero.
    #[track_caller]
    pub(crate) fn quotient(&self, divisor: impl Operand) -> Self {
        binary(&QUOTIENT, self, divisor, DType::I32, self.device())
    }
}
