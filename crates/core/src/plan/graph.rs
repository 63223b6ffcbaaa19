//! The graph of primitives. Every value is a flat array; shapes and layouts have become patterns.

use smallvec::SmallVec;

use super::{Binary, CustomKernel, Pattern, Product, TileTransform, Unary};
use crate::dtype::Kind;

/// A value's position in its graph.
pub type Id = usize;

/// A 32-bit scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    /// These bits, which are part of the kernel.
    Constant(u32),
    /// The run's scalar argument at this index.
    Argument(usize),
}

/// An array seen as `[outer, length, inner]`. A row is the elements along the middle axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Rows {
    pub outer: usize,
    pub length: usize,
    pub inner: usize,
}

impl Rows {
    /// The rows of a row-major `shape` along `axis`.
    pub fn along(shape: &[usize], axis: usize) -> Self {
        let count = crate::shape::count;
        Self { outer: count(&shape[..axis]), length: shape[axis], inner: count(&shape[axis + 1..]) }
    }

    /// How many rows there are.
    pub fn count(self) -> usize {
        self.outer * self.inner
    }
}

/// A primitive that nothing fuses into. Its inputs and its output are stored arrays.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Opaque {
    /// Running sums along each row.
    Scan(Rows),
    /// The positions that sort each row of integers, stably. `inner` is 1.
    Sort(Rows),
    /// Of `[index, values]`: rows of `size` zeros, with each value added at its index, in order.
    Scatter {
        /// The rows of `values`.
        rows: Rows,
        /// The length of the result's rows. Every index is below it.
        size: usize,
        /// Whether all rows share one row of indices.
        shared_index: bool,
    },
    /// See [`TileTransform`].
    Tiles(TileTransform),
    /// A user's kernel.
    Custom(CustomKernel),
}

/// What computes a value from its inputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Primitive {
    /// The run's stored input with this number.
    Input(usize),
    /// The same scalar everywhere.
    Fill(Scalar),
    /// Each element's own index.
    Iota,
    /// Element `i` is the input's element `pattern(i)`.
    View(Pattern),
    /// The input, stored. Consumers of a sealed copy read the very bits that were stored.
    Copy {
        /// Whether consumers must stay out of its kernel.
        sealed: bool,
    },
    /// See [`Unary`].
    Unary(Unary),
    /// See [`Binary`].
    Binary(Binary),
    /// Of `[condition, yes, no]`.
    Select,
    /// Of `[source, address]`: the source's element at each address.
    Take,
    /// Of `[value, safe]`: gives `safe`. Where the two are unequal, raises the fault named by this scalar.
    Trap(usize),
    /// Whether a fault has been raised and not yet taken, after this many of the run's traps.
    Faulted(usize),
    /// Folds each row with `Add`, `Max` or `Min`.
    Reduce(Binary, Rows),
    /// See [`Product`].
    Product(Box<Product>),
    /// See [`Opaque`].
    Opaque(Box<Opaque>),
}

/// A flat array in the graph.
#[derive(Clone, Debug)]
pub struct Value {
    /// What computes it.
    pub primitive: Primitive,
    /// Earlier values.
    pub inputs: SmallVec<[Id; 3]>,
    /// Its number of elements.
    pub count: usize,
    /// Its element type.
    pub kind: Kind,
    /// The recorded operation that it is part of, by its number in the run.
    pub origin: usize,
    /// Whether it repeats a forward pass to save memory, and so must not be merged with it.
    pub(super) replayed: bool,
    /// How many stored elements lie in this value's order, and so speak for keeping that order.
    pub(super) anchored: usize,
}

impl Value {
    /// Its size in memory.
    pub fn bytes(&self) -> usize {
        self.count.saturating_mul(self.kind.size())
    }
}
