//! The arithmetic that every backend implements.

/// A primitive function of one element. Unless noted, it takes and gives floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "named as in C's math library")]
pub enum Unary {
    /// Also of integers.
    Neg,
    /// Also of integers.
    Abs,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sqrt,
    Sin,
    Cos,
    Tanh,
    Erf,
    Floor,
    /// Halves go to the even neighbour.
    Round,
    /// Gives 0 or 1.
    IsNan,
    /// From an integer.
    ToFloat,
    /// Truncates and saturates; NaN gives 0.
    ToInt,
    /// An integer that sorts as the float does, with NaN last and both zeros alike.
    SortKey,
}

/// A primitive function of two elements of one kind. Integers wrap; comparisons give 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "named as in Rust's operator traits")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers are only divided by positive numbers, and the quotient truncates.
    Div,
    /// Of floats, as C's `pow`.
    Pow,
    /// NaN if either is.
    Max,
    /// NaN if either is.
    Min,
    Eq,
    Ne,
    Lt,
    Le,
    /// Of integers, bit by bit.
    And,
    /// Of integers, bit by bit.
    Or,
    /// Of integers, bit by bit.
    Xor,
    /// Of integers: a shift right by less than 32 that fills with zeros.
    Shr,
    /// Of integers: a bijective hash of `a ^ b`. Three times, xor in a right shift by one of
    /// [`MIX_SHIFTS`]; between those, multiply by [`MIX_FACTORS`].
    Mix,
}

/// The shifts of [`Binary::Mix`], which is Chris Wellons's `lowbias32`.
pub const MIX_SHIFTS: [u32; 3] = [16, 15, 16];
/// The multipliers of [`Binary::Mix`].
pub const MIX_FACTORS: [u32; 2] = [0x7feb_352d, 0x846c_a68b];

impl Unary {
    /// Roughly how many additions it costs.
    pub(super) fn cost(self) -> usize {
        use Unary::*;
        match self {
            Exp | Expm1 | Log | Log1p | Sin | Cos | Tanh | Erf => 16,
            Sqrt => 4,
            _ => 1,
        }
    }
}

impl Binary {
    /// Roughly how many additions it costs.
    pub(super) fn cost(self) -> usize {
        match self {
            Self::Pow => 32,
            Self::Div | Self::Mix => 2,
            _ => 1,
        }
    }
}
