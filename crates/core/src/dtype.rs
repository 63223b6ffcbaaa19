//! Element types.

use std::fmt;

/// The type of a tensor's elements. Mixed operands promote to the later of the two in this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `false` or `true`.
    Bool,
    /// Stored data, such as pixels. Arithmetic widens it to `I32`.
    U8,
    /// Labels and indices. Arithmetic wraps.
    I32,
    /// The only type that has gradients.
    F32,
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "bool",
            Self::U8 => "u8",
            Self::I32 => "i32",
            Self::F32 => "f32",
        })
    }
}

/// How a kernel sees an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// An `f32`.
    Float,
    /// An `i32`; booleans are 0 and 1.
    Int,
    /// An uploaded byte, which loads as an `Int`. No kernel writes bytes.
    Byte,
}

impl Kind {
    /// The kind that a computed element of `dtype` has.
    pub fn of(dtype: DType) -> Self {
        if dtype == DType::F32 { Self::Float } else { Self::Int }
    }

    /// The kind after loading.
    pub fn loaded(self) -> Self {
        if self == Self::Byte { Self::Int } else { self }
    }

    /// Bytes an element takes in memory.
    pub fn size(self) -> usize {
        if self == Self::Byte { 1 } else { 4 }
    }
}

/// A Rust type that tensors can be made from and read as: `f32`, `i32`, `u8` or `bool`.
pub trait Element: Copy + 'static {
    /// The matching element type.
    const DTYPE: DType;
    #[doc(hidden)]
    fn encode(values: &[Self]) -> (Kind, &[u8]);
    #[doc(hidden)]
    fn to_word(self) -> u32;
    #[doc(hidden)]
    fn from_word(word: u32) -> Self;
}

macro_rules! element {
    ($type:ty, $dtype:ident, $kind:ident, $to_word:expr, $from_word:expr) => {
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            fn encode(values: &[Self]) -> (Kind, &[u8]) {
                (Kind::$kind, bytemuck::cast_slice(values))
            }
            fn to_word(self) -> u32 {
                $to_word(self)
            }
            fn from_word(word: u32) -> Self {
                $from_word(word)
            }
        }
    };
}

element!(f32, F32, Float, f32::to_bits, f32::from_bits);
element!(i32, I32, Int, i32::cast_unsigned, u32::cast_signed);
element!(u8, U8, Byte, u32::from, |word| word as u8);
element!(bool, Bool, Byte, u32::from, |word| word != 0);
