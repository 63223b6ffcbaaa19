//! The operations that other frameworks know too, in a form to match on.

use crate::plan::{Binary, Unary};
use crate::shape::{AxisSet, Shape};

/// Tells tensors apart while they live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    /// A value of the parameter with this id.
    Param(u64),
    /// Any other tensor, by its address.
    Other(usize),
}

/// What a step of a trace does, with its settings. Scalars are apart, among the step's scalar arguments.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the plain ones are the methods of `Tensor` with those names")]
pub enum Action {
    /// It is the traced function's argument.
    Input,
    /// It is a tensor from before the trace.
    Captured(Identity),
    /// It is made from the host's numbers within the trace.
    Upload,
    /// Its value is its first input. It only steers the tape or the planner, or checks something.
    Unchanged,
    /// Its value is its last input.
    WithGradient,
    /// It writes a parameter or a buffer.
    Write,
    /// A user's kernel, by its name.
    Kernel(String),
    /// An operation that has no variant here. A composite can be replaced by its expansion.
    Other,

    /// Its scalar everywhere.
    Full,
    /// Each element's row-major index.
    Arange,

    /// A function of each element.
    Unary(Unary),
    /// A function of each pair of elements.
    Binary(Binary),
    /// A cast of integers to a wider type.
    Widen,
    IfElse,
    Relu,
    Sigmoid,
    Softplus,
    Ceil,
    Reciprocal,
    Rsqrt,

    Sum(AxisSet),
    Mean(AxisSet),
    Amax(AxisSet),
    Amin(AxisSet),
    /// Along one axis, or none of a scalar.
    Argmax(AxisSet),
    /// Along one axis, or none of a scalar.
    Softmax(AxisSet),
    /// Along one axis, or none of a scalar.
    LogSoftmax(AxisSet),
    Cumsum {
        axis: usize,
    },
    /// The positions of as many of the largest or smallest elements as the result has room for.
    TopK {
        axis: usize,
        largest: bool,
    },
    /// Of `[x, scale, ..]`: `x` standardised along the axes, and scaled. Its scalar is `eps`.
    Standardize(AxisSet),

    Reshape,
    Expand,
    Permute {
        order: Shape,
    },
    Flip(AxisSet),
    /// Its scalar is the start.
    Slice {
        axis: usize,
        step: usize,
    },
    Unfold {
        axis: usize,
        step: usize,
    },
    /// Its scalar is the value.
    Pad {
        before: Shape,
    },
    Cat {
        axis: usize,
    },

    IndexSelect {
        axis: usize,
    },
    /// Of a source, and an index for each of the axes.
    Take {
        axes: Shape,
    },
    /// Of `[values, index]`: zeros, with the values added at the index.
    ScatterAdd {
        axis: usize,
    },

    /// Each input's last two axes may be swapped first.
    Matmul {
        transposed: [bool; 2],
    },
    Conv2d(Convolution),
    ConvTranspose2d(Convolution),
    MaxPool2d(Pooling),
    AvgPool2d(Pooling),
}

/// Where a convolution's windows lie, as in [`ConvOptions`](crate::ConvOptions).
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Convolution {
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
}

/// Where a pool's windows lie, as in [`PoolOptions`](crate::PoolOptions). The result's shape says
/// how many there are.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Pooling {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub count_include_pad: bool,
}
