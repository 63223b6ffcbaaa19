//! Elementary functions.

use std::f32::consts::FRAC_2_SQRT_PI;

use super::elementwise::{Operand, binary};
use crate::dtype::DType;
use crate::operation::{Action, Backward, Operation, Reads};
use crate::plan::{Binary, Unary};
use crate::tensor::Tensor;

/// Defines a method for each function of one element, from its description.
macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident($least:ident) = $operation:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self) -> Self {
                static OPERATION: Operation = $operation;
                self.map(&OPERATION, DType::$least)
            }
        )*}
    };
}
pub(super) use functions;

fn flat(b: &Backward, _: usize) -> Tensor {
    b.grad.zeros_like()
}

functions! {
    /// `|x|`. Its gradient at 0 is 0.
    abs(I32) = Operation::unary("abs", Unary::Abs).gradient(Reads::Inputs, |b, _| b.grad * b.inputs[0].sign());
    /// -1, 0 or 1.
    sign(Bool) = Operation::composite("sign", |c| (c.inputs[0].gt(0).cast(DType::I32) - c.inputs[0].lt(0)).cast(c.inputs[0].dtype()))
        .gradient(Reads::Nothing, flat);
    /// `eˣ`.
    exp(F32) = Operation::unary("exp", Unary::Exp).gradient(Reads::Output, |b, _| b.grad * b.output);
    /// `eˣ - 1`, accurate near 0.
    expm1(F32) = Operation::unary("expm1", Unary::Expm1).gradient(Reads::Output, |b, _| b.grad * (b.output + 1.0));
    /// The natural logarithm.
    log(F32) = Operation::unary("log", Unary::Log).gradient(Reads::Inputs, |b, _| b.grad / &b.inputs[0]);
    /// `log(1 + x)`, accurate near 0.
    log1p(F32) = Operation::unary("log1p", Unary::Log1p).gradient(Reads::Inputs, |b, _| b.grad / (&b.inputs[0] + 1.0));
    /// `√x`.
    sqrt(F32) = Operation::unary("sqrt", Unary::Sqrt).gradient(Reads::Output, |b, _| b.grad / (b.output * 2.0));
    /// `1 / √x`.
    rsqrt(F32) = Operation::composite("rsqrt", |c| 1.0 / c.inputs[0].sqrt())
        .gradient(Reads::Output, |b, _| b.grad * -0.5 * b.output * b.output.square())
        .action(|()| Action::Rsqrt);
    /// `1 / x`.
    reciprocal(F32) = Operation::composite("reciprocal", |c| 1.0 / &c.inputs[0])
        .gradient(Reads::Output, |b, _| -b.grad * b.output.square())
        .action(|()| Action::Reciprocal);
    /// `x²`.
    square(I32) = Operation::composite("square", |c| &c.inputs[0] * &c.inputs[0])
        .gradient(Reads::Inputs, |b, _| b.grad * (&b.inputs[0] + &b.inputs[0]));
    /// The sine.
    sin(F32) = Operation::unary("sin", Unary::Sin).gradient(Reads::Inputs, |b, _| b.grad * b.inputs[0].cos());
    /// The cosine.
    cos(F32) = Operation::unary("cos", Unary::Cos).gradient(Reads::Inputs, |b, _| -b.grad * b.inputs[0].sin());
    /// The tangent.
    tan(F32) = Operation::composite("tan", |c| c.inputs[0].sin() / c.inputs[0].cos())
        .gradient(Reads::Output, |b, _| b.grad * (b.output.square() + 1.0));
    /// The hyperbolic tangent.
    tanh(F32) = Operation::unary("tanh", Unary::Tanh).gradient(Reads::Output, |b, _| b.grad * (1.0 - b.output.square()));
    /// The error function.
    erf(F32) = Operation::unary("erf", Unary::Erf)
        .gradient(Reads::Inputs, |b, _| b.grad * (-b.inputs[0].square()).exp() * FRAC_2_SQRT_PI);
    /// Rounds down.
    floor(I32) = Operation::composite("floor", |c| rounded(&c.inputs[0], &FLOOR)).gradient(Reads::Nothing, flat);
    /// Rounds up.
    ceil(I32) = Operation::composite("ceil", |c| -(-&c.inputs[0]).floor()).gradient(Reads::Nothing, flat)
        .action(|()| Action::Ceil);
    /// Rounds to the nearest integer, and halves to the even one.
    round(I32) = Operation::composite("round", |c| rounded(&c.inputs[0], &ROUND)).gradient(Reads::Nothing, flat);
}

static FLOOR: Operation = Operation::unary("floor", Unary::Floor);
static ROUND: Operation = Operation::unary("round", Unary::Round);

fn rounded(x: &Tensor, operation: &'static Operation) -> Tensor {
    if x.dtype() == DType::F32 { x.map(operation, DType::F32) } else { x.clone() }
}

static POW: Operation = Operation::binary("pow", Binary::Pow).gradient(Reads::Both, |b, input| {
    let base = &b.inputs[0];
    let exponent = &b.inputs[1];
    // The unused side of each limit is made harmless first, so that higher derivatives stay finite.
    if input == 0 {
        b.grad * exponent * base.pow(exponent.eq(0).if_else(0, exponent - 1))
    } else {
        b.grad * b.output * base.eq(0).logical_and(exponent.ge(0)).if_else(1, base).log()
    }
});

static CUBE: Operation = Operation::composite("pow", |c| c.inputs[0].square() * &c.inputs[0])
    .gradient(Reads::Inputs, |b, _| b.grad * (b.inputs[0].square() * 3.0));

fn share_ties(b: &Backward, loses: &Tensor) -> Tensor {
    loses.if_else(0, b.inputs[0].eq(&b.inputs[1]).if_else(b.grad * 0.5, b.grad))
}

static MAXIMUM: Operation = Operation::binary("maximum", Binary::Max)
    .gradient(Reads::Inputs, |b, input| share_ties(b, &b.inputs[input].lt(&b.inputs[1 - input])));
static MINIMUM: Operation = Operation::binary("minimum", Binary::Min)
    .gradient(Reads::Inputs, |b, input| share_ties(b, &b.inputs[input].gt(&b.inputs[1 - input])));

/// The second input of these is a number.
static CLAMP_MIN: Operation = Operation::binary("clamp", Binary::Max)
    .gradient(Reads::Inputs, |b, _| b.inputs[0].gt(&b.inputs[1]).if_else(b.grad, 0));
static CLAMP_MAX: Operation = Operation::binary("clamp", Binary::Min)
    .gradient(Reads::Inputs, |b, _| b.inputs[0].lt(&b.inputs[1]).if_else(b.grad, 0));

/// By squaring. Past the 31st power only 0 and ±1 stay in range, and for those parity is enough.
static INTEGER_POW: Operation = Operation::composite("pow", |c| {
    let mut square = c.inputs[0].clone();
    let exponent = &c.inputs[1];
    let parity = |n: &Tensor| n.ne(n.quotient(2) * 2);
    let mut rest =
        exponent.ge(0).logical_and(exponent.lt(32)).if_else(exponent, parity(exponent) + 30);
    let mut power = Tensor::scalar(1, c.device);
    for _ in 0..5 {
        power = parity(&rest).if_else(&power * &square, power);
        square = square.square();
        rest = rest.quotient(2);
    }
    exponent.lt(0).logical_and(c.inputs[0].abs().ne(1)).if_else(0, power)
});

impl Tensor {
    /// `self` to the power `exponent`. A result that f32 can hold is exact.
    ///
    /// As in PyTorch, the numbers 2, 3, ½, -½ and -1 are products, roots and reciprocals.
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Self {
        if self.dtype().max(exponent.own_dtype()) != DType::F32 {
            if let Some(number) = exponent.as_number().filter(|&number| number < 0.0) {
                panic!(
                    "pow: integers have no negative power, such as {number}: take `float` first"
                );
            }
            return binary(&INTEGER_POW, self, exponent, DType::I32, self.device());
        }
        match exponent.as_number() {
            Some(2.0) => self.float().square(),
            Some(3.0) => self.map(&CUBE, DType::F32),
            Some(0.5) => self.sqrt(),
            Some(-0.5) => self.rsqrt(),
            Some(-1.0) => self.reciprocal(),
            _ => binary(&POW, self, exponent, DType::F32, self.device()),
        }
    }

    /// The larger of each pair, or NaN if either is. Ties share the gradient.
    #[track_caller]
    pub fn maximum(&self, other: impl Operand) -> Self {
        binary(&MAXIMUM, self, other, DType::Bool, self.device())
    }

    /// The smaller of each pair, or NaN if either is. Ties share the gradient.
    #[track_caller]
    pub fn minimum(&self, other: impl Operand) -> Self {
        binary(&MINIMUM, self, other, DType::Bool, self.device())
    }

    /// Limits the elements to `min..=max`. An element on a limit has no gradient; where the
    /// limit is a tensor, the two share it.
    #[track_caller]
    pub fn clamp(&self, min: impl Operand, max: impl Operand) -> Self {
        self.clamp_min(min).clamp_max(max)
    }

    /// [`Self::clamp`] from below.
    #[track_caller]
    pub fn clamp_min(&self, min: impl Operand) -> Self {
        binary(
            if min.as_number().is_some() { &CLAMP_MIN } else { &MAXIMUM },
            self,
            min,
            DType::Bool,
            self.device(),
        )
    }

    /// [`Self::clamp`] from above.
    #[track_caller]
    pub fn clamp_max(&self, max: impl Operand) -> Self {
        binary(
            if max.as_number().is_some() { &CLAMP_MAX } else { &MINIMUM },
            self,
            max,
            DType::Bool,
            self.device(),
        )
    }

    /// What is left after dividing integers, with the sign of `divisor`, as Python's `%`. Modulo 0 it is 0.
    #[track_caller]
    pub fn remainder(&self, divisor: impl Operand) -> Self {
        assert!(
            self.dtype().max(divisor.own_dtype()) != DType::F32,
            "remainder: it takes integers: for floats, write `x - (x / y).floor() * y`"
        );
        let divisor = &*divisor.as_tensor(DType::I32, self.device());
        let size = divisor.abs().clamp_min(1);
        let rest = self - self.quotient(&size) * size;
        // The lowest number has no positive twin to divide by.
        let rest = (divisor.eq(i32::MIN) & self.ne(i32::MIN)).if_else(self, rest);
        (rest.sign() * divisor.sign()).lt(0).if_else(&rest + divisor, rest)
    }
}
