//! Comparisons, logic and masks.

use super::elementwise::{Operand, broadcast, expect_in_range};
use crate::dtype::DType;
use crate::operation::{Action, Operation, Reads};
use crate::plan::{Binary, Primitive, Unary};
use crate::tensor::Tensor;

static IS_NAN: Operation = Operation::unary("isnan", Unary::IsNan);
static IF_ELSE: Operation = Operation::primitive("if_else", |builder, step| {
    builder.map(Primitive::Select, step.inputs, step.shape, step.kind)
})
.gradient(Reads::Inputs, |b, input| {
    if input == 1 { b.inputs[0].if_else(b.grad, 0) } else { b.inputs[0].if_else(0, b.grad) }
})
.action(|()| Action::IfElse);

macro_rules! predicates {
    ($($(#[$doc:meta])* $name:ident = $op:ident($a:literal, $b:literal) $(on $dtype:ident)?;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, other: impl Operand) -> Self {
                static OPERATION: Operation = Operation::binary(stringify!($name), Binary::$op);
                let dtype = [$(DType::$dtype,)? self.dtype().max(other.own_dtype())][0];
                let sides = [self.as_tensor(dtype, self.device()), other.as_tensor(dtype, self.device())];
                broadcast(&OPERATION, &[&sides[$a], &sides[$b]], DType::Bool)
            }
        )*}
    };
}

predicates! {
    /// `self == other`, element by element.
    eq = Eq(0, 1);
    /// `self != other`, which holds for NaN.
    ne = Ne(0, 1);
    /// `self < other`.
    lt = Lt(0, 1);
    /// `self <= other`.
    le = Le(0, 1);
    /// `self > other`.
    gt = Lt(1, 0);
    /// `self >= other`.
    ge = Le(1, 0);
    /// Whether both are true. Anything but zero is true.
    logical_and = And(0, 1) on Bool;
    /// Whether either is true.
    logical_or = Or(0, 1) on Bool;
    /// Whether exactly one is true.
    logical_xor = Xor(0, 1) on Bool;
}

impl Tensor {
    /// Whether each element is false or zero.
    #[track_caller]
    pub fn logical_not(&self) -> Self {
        self.eq(false)
    }

    /// Whether each element is NaN.
    #[track_caller]
    pub fn isnan(&self) -> Self {
        broadcast(&IS_NAN, &[&self.float()], DType::Bool)
    }

    /// Whether each element is neither NaN nor infinite.
    #[track_caller]
    pub fn isfinite(&self) -> Self {
        self.float().abs().le(f32::MAX)
    }

    /// `yes` where this bool tensor is true, and `no` elsewhere: PyTorch's `where`.
    ///
    /// ```
    /// # use wgrad::prelude::*;
    /// # let device = wgrad::device("cpu")?;
    /// let x = Tensor::arange(4, &device);
    /// assert_eq!((x.gt(0) & x.lt(3)).if_else(&x, -1).to_vec::<i32>()?, [-1, 1, 2, -1]);
    /// # Ok::<(), wgrad::Error>(())
    /// ```
    #[track_caller]
    pub fn if_else(&self, yes: impl Operand, no: impl Operand) -> Self {
        assert!(
            self.dtype() == DType::Bool,
            "if_else: the condition of shape {:?} holds {}, but must hold bool",
            self.shape(),
            self.dtype()
        );
        let dtype = yes.own_dtype().max(no.own_dtype());
        let device = self.device();
        broadcast(
            &IF_ELSE,
            &[self, &yes.as_tensor(dtype, device), &no.as_tensor(dtype, device)],
            dtype,
        )
    }

    /// `value` where `mask` is true.
    #[track_caller]
    pub fn masked_fill(&self, mask: &Self, value: impl Operand) -> Self {
        assert!(
            mask.dtype() == DType::Bool
                && crate::shape::broadcast(mask.shape(), self.shape())
                    .is_some_and(|both| *both == *self.shape()),
            "masked_fill: the mask is {:?} of {}, but must hold bool and broadcast to {:?}",
            mask.shape(),
            mask.dtype(),
            self.shape()
        );
        expect_in_range("masked_fill", &value, self.dtype());
        let shape = self.shape();
        let filled = mask.if_else(value, self);
        assert!(filled.shape() == shape, "masked_fill: the value does not broadcast to {shape:?}");
        filled
    }

    /// Zeros above the `diagonal` of the last two axes. 0 is the main one, and 1 the next above it.
    #[track_caller]
    pub fn tril(&self, diagonal: i32) -> Self {
        self.diagonals("tril").le(diagonal).if_else(self, false)
    }

    /// Zeros below the `diagonal` of the last two axes.
    #[track_caller]
    pub fn triu(&self, diagonal: i32) -> Self {
        self.diagonals("triu").ge(diagonal).if_else(self, false)
    }

    #[track_caller]
    fn diagonals(&self, operation: &str) -> Self {
        let rows = self.axis(operation, -2);
        Self::coordinate(self.shape(), rows + 1, self.device())
            - Self::coordinate(self.shape(), rows, self.device())
    }
}
