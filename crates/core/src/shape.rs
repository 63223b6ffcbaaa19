//! Shapes, axes and the ways to name them.

use std::ops::RangeFull;

use smallvec::SmallVec;

/// The extent of each axis.
pub type Shape = SmallVec<[usize; 4]>;

/// The most axes that a tensor may have. Sets of axes are bit masks.
pub const MAX_RANK: usize = 32;

/// The number of elements. It saturates, so that an absurd shape is refused and does not wrap.
pub fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |total, &extent| total.saturating_mul(extent))
}

/// The strides of a row-major tensor.
pub fn row_major(shape: &[usize]) -> SmallVec<[i64; 4]> {
    (0..shape.len()).map(|axis| count(&shape[axis + 1..]) as i64).collect()
}

/// The shape that both broadcast to, by NumPy's rule.
pub fn broadcast(a: &[usize], b: &[usize]) -> Option<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from_slice(long);
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *extent == 1 {
            *extent = other;
        } else if other != 1 && other != *extent {
            return None;
        }
    }
    Some(shape)
}

/// `shape` with another extent along `axis`.
pub fn with_extent(shape: &[usize], axis: usize, extent: usize) -> Shape {
    let mut shape = Shape::from_slice(shape);
    shape[axis] = extent;
    shape
}

/// The permutation that undoes `order`.
pub fn inverse(order: &[usize]) -> Shape {
    let mut inverse = Shape::from_slice(order);
    order.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
    inverse
}

/// An axis, extent or position of any integer type. Negative ones count from the end.
pub trait Int: Copy {
    #[doc(hidden)]
    fn signed(self) -> i64;
}

/// The extents of a new shape: an array, a slice or a vector of one [`Int`] type, or a tuple, which
/// can mix them as in `(batch, -1)`.
pub trait Extents {
    #[doc(hidden)]
    fn given(&self) -> SmallVec<[i64; 4]>;
}

impl<T: Extents + ?Sized> Extents for &T {
    fn given(&self) -> SmallVec<[i64; 4]> {
        T::given(self)
    }
}

macro_rules! extents {
    ($([$($generics:tt)*] $list:ty),*) => {$(
        impl<I: Int, $($generics)*> Extents for $list {
            fn given(&self) -> SmallVec<[i64; 4]> {
                self.iter().map(|extent| extent.signed()).collect()
            }
        }
    )*};
    ($(($($type:ident $field:tt),*))*) => {$(
        impl<$($type: Int),*> Extents for ($($type,)*) {
            fn given(&self) -> SmallVec<[i64; 4]> {
                SmallVec::from_slice(&[$(self.$field.signed()),*])
            }
        }
    )*};
}
extents!([] [I], [const N: usize] [I; N], [] Vec<I>, [] SmallVec<[I; 4]>);
extents!(() (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5));

/// The index of `axis` in `shape`.
#[track_caller]
pub fn resolve_axis(operation: &str, shape: &[usize], axis: impl Int) -> usize {
    let axis = axis.signed();
    let rank = shape.len() as i64;
    assert!(
        (-rank..rank).contains(&axis),
        "{operation}: shape {shape:?} has no axis {axis}: it must be at least {} and below {rank}",
        -rank
    );
    axis.rem_euclid(rank) as usize
}

/// The axes that a reduction runs over: one (`1`), several (`[0, 2]`) or all (`..`).
#[derive(Clone, Debug)]
pub struct Axes {
    listed: Option<SmallVec<[i64; 4]>>,
    pub(crate) keepdim: bool,
}

/// Keeps the reduced axes with extent 1, as in `x.sum(keepdim(1))`.
pub fn keepdim(axes: impl Into<Axes>) -> Axes {
    Axes { keepdim: true, ..axes.into() }
}

impl Axes {
    #[track_caller]
    pub(crate) fn resolve(&self, operation: &str, shape: &[usize]) -> AxisSet {
        let Some(listed) = &self.listed else { return AxisSet { mask: (1 << shape.len()) - 1 } };
        let mut mask = 0;
        // As in PyTorch, a scalar answers to the axes 0 and -1.
        for &axis in listed.iter().filter(|axis| !shape.is_empty() || !matches!(axis, -1 | 0)) {
            let bit = 1 << resolve_axis(operation, shape, axis);
            assert!(mask & bit == 0, "{operation}: the axes {listed:?} of {shape:?} repeat one");
            mask |= bit;
        }
        AxisSet { mask }
    }
}

/// Some of a tensor's axes, counted from the front.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AxisSet {
    /// A bit for each axis.
    pub(crate) mask: usize,
}

impl AxisSet {
    /// Whether `axis` is one of them.
    pub fn contains(self, axis: usize) -> bool {
        self.mask >> axis & 1 == 1
    }

    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.mask == 0
    }

    /// How many there are.
    pub fn len(self) -> usize {
        self.mask.count_ones() as usize
    }

    /// Each, from the first on.
    pub fn iter(self) -> impl Iterator<Item = usize> {
        let end = (usize::BITS - self.mask.leading_zeros()) as usize;
        (0..end).filter(move |&axis| self.contains(axis))
    }

    /// As the axes of a reduction that keeps them, with extent 1.
    pub fn keepdim(self) -> Axes {
        Axes { listed: Some(self.iter().map(Int::signed).collect()), keepdim: true }
    }
}

impl FromIterator<usize> for AxisSet {
    fn from_iter<I: IntoIterator<Item = usize>>(axes: I) -> Self {
        Self { mask: axes.into_iter().fold(0, |mask, axis| mask | 1 << axis) }
    }
}

impl From<RangeFull> for Axes {
    fn from(_: RangeFull) -> Self {
        Self { listed: None, keepdim: false }
    }
}

impl<T: Int> From<&[T]> for Axes {
    fn from(axes: &[T]) -> Self {
        Self { listed: Some(axes.iter().map(|axis| axis.signed()).collect()), keepdim: false }
    }
}

impl<T: Int, const N: usize> From<[T; N]> for Axes {
    fn from(axes: [T; N]) -> Self {
        axes[..].into()
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Int for $type {
            fn signed(self) -> i64 {
                i64::try_from(self).unwrap_or(i64::MAX)
            }
        }

        impl From<$type> for Axes {
            fn from(axis: $type) -> Self {
                [axis].into()
            }
        }
    )*};
}

integers!(i32, i64, isize, usize);

/// A setting with a height and a width: `3` for both, or `[3, 5]`.
pub trait Pair {
    #[doc(hidden)]
    fn pair(self) -> [usize; 2];
}

impl Pair for usize {
    fn pair(self) -> [usize; 2] {
        [self; 2]
    }
}

impl Pair for [usize; 2] {
    fn pair(self) -> [usize; 2] {
        self
    }
}
