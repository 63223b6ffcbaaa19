//! An operation's settings: typed where they are used, and a list of numbers in a node and a key.

use smallvec::SmallVec;

use crate::shape::{AxisSet, Shape};

/// Settings as a node keeps them, ready to be copied into a plan's key.
pub type Encoded = SmallVec<[usize; 4]>;

/// What an operation needs besides tensors and scalars. Other settings take another plan.
///
/// They are `()`, a `Shape` with a number for each axis, or a struct named in
/// [`settings!`](crate::composite::settings).
pub trait Settings: 'static {
    /// The numbers that stand for them.
    fn encode(self) -> Encoded;

    /// The inverse of [`Self::encode`].
    fn decode(numbers: &[usize]) -> Self;
}

/// A value of a fixed length, so that it can be a field of settings.
pub trait Field: 'static {
    /// Appends its numbers.
    fn write(self, numbers: &mut Encoded);

    /// Takes its numbers off the front.
    fn read(numbers: &mut &[usize]) -> Self;
}

impl<T: Field> Settings for T {
    #[inline]
    fn encode(self) -> Encoded {
        let mut numbers = Encoded::new();
        self.write(&mut numbers);
        numbers
    }

    #[inline]
    fn decode(mut numbers: &[usize]) -> Self {
        Self::read(&mut numbers)
    }
}

impl Settings for Shape {
    fn encode(self) -> Encoded {
        self
    }

    fn decode(numbers: &[usize]) -> Self {
        Self::from_slice(numbers)
    }
}

impl Field for () {
    fn write(self, _: &mut Encoded) {}

    fn read(_: &mut &[usize]) {}
}

macro_rules! numbers {
    ($($type:ty: $from_usize:expr),*) => {$(
        impl Field for $type {
            #[inline]
            fn write(self, numbers: &mut Encoded) {
                numbers.push(self as usize);
            }

            #[inline]
            fn read(numbers: &mut &[usize]) -> Self {
                $from_usize(*numbers.split_off_first().expect("what is read was written"))
            }
        }
    )*};
}
numbers!(usize: |n| n, bool: |n| n != 0, i32: |n| n as i32, i64: |n| n as isize as i64);

impl<T: Field, const N: usize> Field for [T; N] {
    fn write(self, numbers: &mut Encoded) {
        for element in self {
            element.write(numbers);
        }
    }

    fn read(numbers: &mut &[usize]) -> Self {
        std::array::from_fn(|_| T::read(numbers))
    }
}

/// Lets a struct be an operation's settings: `settings!(Strided { axis, step })`.
///
/// It does not compile if a field is left out, so none can be missing from a plan's key.
#[macro_export]
macro_rules! settings {
    ($type:ident { $($field:ident),* $(,)? }) => {
        impl $crate::composite::Field for $type {
            #[inline]
            fn write(self, numbers: &mut $crate::composite::Encoded) {
                $($crate::composite::Field::write(self.$field, numbers);)*
            }

            #[inline]
            fn read(numbers: &mut &[usize]) -> Self {
                Self { $($field: $crate::composite::Field::read(numbers)),* }
            }
        }
    };
}

settings!(AxisSet { mask });

/// The settings of an operation along one axis.
#[derive(Clone, Copy)]
pub(crate) struct Along {
    pub axis: usize,
}
settings!(Along { axis });

/// The settings of an operation on every `step`th position along one axis.
#[derive(Clone, Copy)]
pub(crate) struct Strided {
    pub axis: usize,
    pub step: usize,
}
settings!(Strided { axis, step });

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Mixed {
        padding: [i64; 2],
        ignored: i32,
        direct: bool,
        groups: usize,
    }
    settings!(Mixed { groups, direct, padding, ignored });

    #[test]
    fn settings_come_back_as_they_were() {
        let mixed = Mixed { padding: [-3, 2], ignored: -100, direct: true, groups: usize::MAX };
        assert_eq!(Mixed::decode(&mixed.encode()), mixed);
    }

    #[test]
    fn four_axes_need_no_allocation() {
        let order = Shape::from_slice(&[0, 2, 3, 1]);
        assert!(!order.clone().encode().spilled());
        assert_eq!(Shape::decode(&order.clone().encode()), order);
    }
}
