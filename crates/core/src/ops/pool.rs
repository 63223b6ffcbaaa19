//! Windows and pooling. A pool is a view of windows and a reduction, so it fuses with its neighbours.

use super::conv::{FROM_CHANNELS_LAST, TO_CHANNELS_LAST};
use super::view::adjoint;
use crate::dtype::DType;
use crate::operation::{Action, Operation, Pooling, Reads, Strided};
use crate::plan::{Pattern, Rows};
use crate::record::Record;
use crate::record::TensorInternals;
use crate::shape::{self, Int, Pair};
use crate::tensor::Tensor;

/// The window is a new last axis.
static UNFOLD: Operation<Strided> = Operation::view("unfold", |builder, step| {
    let Strided { axis, step: every } = step.settings;
    let x = &step.inputs[0];
    let mut strides = shape::row_major(&x.shape);
    strides.push(strides[axis]);
    strides[axis] *= every as i64;
    builder.view(x, Pattern::new(step.shape.iter().copied().zip(strides)), step.shape)
})
.gradient(Reads::Nothing, |b, _| adjoint(&FOLD, b, b.grad))
.action(|Strided { axis, step }| Action::Unfold { axis, step });

/// Adds windows back where they came from: each is cut into pieces of one step, which tile.
static FOLD: Operation<Strided> = Operation::composite("fold", |c| {
    let Strided { axis, step } = c.settings;
    let x = &c.inputs[0];
    let Rows { outer, length, inner } = Rows::along(c.shape, axis);
    let windows = x.size(axis);
    let size = x.size(-1);
    let x = x.reshape([outer, windows, inner, size]).transpose(2, 3);
    let tiles = (windows - 1 + size.div_ceil(step)).max(length.div_ceil(step));
    let pieces = x.split(step, 2).into_iter().enumerate().map(|(shift, piece)| {
        piece.pad(&[[shift, tiles - windows - shift], [0, step - piece.size(2)], [0, 0]], 0.0)
    });
    let sum = pieces.reduce(|sum, piece| sum + piece).expect("`split` gives at least one piece");
    sum.reshape([outer, tiles * step, inner]).narrow(1, 0, length).reshape(c.shape)
})
.gradient(Reads::Nothing, |b, _| adjoint(&UNFOLD, b, b.grad));

/// The largest of the last axis of [`PoolOptions::windows`]. Unlike `amax`, the first of several
/// takes the whole gradient.
static MAX_POOL: Operation<PoolOptions> =
    Operation::composite("max_pool2d", |c| c.inputs[0].amax(-1)).gradient(Reads::Inputs, |b, _| {
        let winners =
            Record::with(&WINNING_TAP, b.settings, b.shape).dtype(DType::I32).of(&[&b.inputs[0]]);
        let taps = Tensor::arange(b.inputs[0].size(-1), b.device);
        winners.unsqueeze(-1).eq(taps).if_else(b.grad.unsqueeze(-1), 0)
    });

/// The padding holds -∞, so it is only first in a window of nothing else. The first tap inside the
/// image wins then, and in any other window the largest is not before that one.
static WINNING_TAP: Operation<PoolOptions> = Operation::composite("max_pool2d", |c| {
    let PoolOptions { kernel, stride, padding, dilation, .. } = c.settings;
    let first_largest = c.inputs[0].argmax(-1);
    if padding == [0; 2] {
        return first_largest;
    }
    let taps_in_padding = |axis: usize| {
        let start = Tensor::coordinate(c.shape, axis + 1, c.device) * stride[axis];
        let outside = ((padding[axis] + dilation[axis] - 1) as i32 - start).clamp_min(0);
        // Spread out first, so that so little work gets no kernel of its own.
        let outside = outside.expand(c.shape);
        if dilation[axis] > 1 { outside.quotient(dilation[axis]) } else { outside }
    };
    first_largest.maximum(taps_in_padding(0) * kernel[1] + taps_in_padding(1))
});

/// A pool's window, and its optional settings. A plain kernel size converts into this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct PoolOptions {
    kernel: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    ceil_mode: bool,
    count_include_pad: bool,
}
crate::settings!(PoolOptions { kernel, stride, padding, dilation, ceil_mode, count_include_pad });

impl<T: Pair> From<T> for PoolOptions {
    fn from(kernel: T) -> Self {
        Self::new(kernel)
    }
}

impl PoolOptions {
    /// Windows of this size, side by side.
    pub fn new(kernel: impl Pair) -> Self {
        let kernel = kernel.pair();
        Self {
            kernel,
            stride: kernel,
            padding: [0; 2],
            dilation: [1; 2],
            ceil_mode: false,
            count_include_pad: true,
        }
    }

    /// The step between windows. Default: the kernel's size.
    pub fn stride(self, stride: impl Pair) -> Self {
        Self { stride: stride.pair(), ..self }
    }

    /// Positions added on both sides, at most half a window. Default: 0.
    pub fn padding(self, padding: impl Pair) -> Self {
        Self { padding: padding.pair(), ..self }
    }

    /// The step between a window's taps. Default: 1.
    pub fn dilation(self, dilation: impl Pair) -> Self {
        Self { dilation: dilation.pair(), ..self }
    }

    /// Whether a last window that hangs over the edge counts. Default: no.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// Whether an average divides by the padding too. Default: yes.
    pub fn count_include_pad(self, count_include_pad: bool) -> Self {
        Self { count_include_pad, ..self }
    }

    fn pooling(self) -> Pooling {
        let Self { kernel, stride, padding, dilation, count_include_pad, .. } = self;
        Pooling { kernel, stride, padding, dilation, count_include_pad }
    }

    /// The `[images, height, width, channels, taps]` windows of `x`. The padding holds `fill`, and
    /// what hangs over it holds `beyond`.
    #[track_caller]
    fn windows(&self, name: &str, x: &Tensor, fill: f32, beyond: f32) -> Tensor {
        let shape = x.shape();
        let Self { kernel, stride, padding, dilation, .. } = self;
        x.expect_float(name);
        assert!(
            shape.len() == 4,
            "{name}: the input has shape {shape:?}, but must be [images, channels, height, width]"
        );
        assert!(
            ![kernel, stride, dilation].iter().any(|pair| pair.contains(&0)),
            "{name}: kernel {kernel:?}, stride {stride:?} and dilation {dilation:?} must be positive"
        );
        let reach = [0, 1].map(|axis| (kernel[axis] - 1) * dilation[axis] + 1);
        let mut overhang = [[0; 2]; 2];
        for axis in 0..2 {
            let size = shape[axis + 2];
            let padded = shape[axis + 2] + 2 * padding[axis];
            let slack = if self.ceil_mode { stride[axis] - 1 } else { 0 };
            let fits =
                size > 0 && reach[axis] <= padded + slack && 2 * padding[axis] <= reach[axis];
            assert!(
                fits,
                "{name}: a window of {reach:?} does not fit shape {shape:?} with padding {padding:?}: the input must hold a window, and the padding be at most half of one"
            );
            // The last window must start before the far padding.
            let last = ((padded + slack - reach[axis]) / stride[axis])
                .min((size + padding[axis] - 1) / stride[axis]);
            overhang[axis][1] = (last * stride[axis] + reach[axis]).saturating_sub(padded);
        }
        let mut windows = x
            .pad(&padding.map(|width| [width; 2]), fill)
            .pad(&overhang, beyond)
            .permute(TO_CHANNELS_LAST);
        for axis in 0..2 {
            windows = windows.unfold(axis + 1, reach[axis], stride[axis]);
            if dilation[axis] > 1 {
                windows = windows.slice_step(-1, 0.., dilation[axis]);
            }
        }
        windows.flatten(4)
    }
}

impl Tensor {
    /// The windows of `size` along `axis`, `step` apart. Each becomes a new last axis.
    #[track_caller]
    pub fn unfold(&self, axis: impl Int, size: usize, step: usize) -> Self {
        let axis = self.axis("unfold", axis);
        let shape = self.shape();
        assert!(
            step > 0 && (1..=shape[axis]).contains(&size),
            "unfold: windows of {size} at step {step} do not fit axis {axis} of shape {shape:?}"
        );
        let mut shape = shape::with_extent(shape, axis, (shape[axis] - size) / step + 1);
        shape.push(size);
        Record::with(&UNFOLD, Strided { axis, step }, &shape).of(&[self])
    }

    /// The largest element of each window. The first of equal ones takes the gradient.
    #[track_caller]
    pub fn max_pool2d(&self, options: impl Into<PoolOptions>) -> Self {
        let options = options.into();
        let windows = options.windows("max_pool2d", self, f32::NEG_INFINITY, f32::NEG_INFINITY);
        Record::with(&MAX_POOL, options, &windows.shape()[..4])
            .of(&[&windows])
            .contiguous()
            .permute(FROM_CHANNELS_LAST)
            .summarised(Action::MaxPool2d(options.pooling()), self)
    }

    /// The mean of each window.
    #[track_caller]
    pub fn avg_pool2d(&self, options: impl Into<PoolOptions>) -> Self {
        let options = options.into();
        let windows = options.windows("avg_pool2d", self, 0.0, 0.0);
        let means = if options.ceil_mode || !options.count_include_pad {
            let ones = Self::ones([1, 1, self.size(2), self.size(3)], self.device());
            windows.sum(-1)
                / options
                    .windows("avg_pool2d", &ones, options.count_include_pad.into(), 0.0)
                    .sum(-1)
        } else {
            windows.mean(-1)
        };
        let means = means.contiguous().permute(FROM_CHANNELS_LAST);
        means.summarised(Action::AvgPool2d(options.pooling()), self)
    }

    /// Averages over windows that are sized to give `output_size`.
    #[track_caller]
    pub fn adaptive_avg_pool2d(&self, output_size: impl Pair) -> Self {
        let shape = self.shape();
        let size = output_size.pair();
        let fits = shape.len() == 4 && !shape[2..].contains(&0) && !size.contains(&0);
        assert!(
            fits,
            "adaptive_avg_pool2d: shape {shape:?} must be [images, channels, height, width], and neither that size nor {size:?} empty"
        );
        if shape[2].is_multiple_of(size[0]) && shape[3].is_multiple_of(size[1]) {
            return self.avg_pool2d([shape[2] / size[0], shape[3] / size[1]]);
        }
        let (across, widths) = self.summed_to(size[1]);
        let (sums, heights) = across.transpose(2, 3).summed_to(size[0]);
        // One division, so that a mean of whole numbers rounds once.
        sums.transpose(2, 3) / (heights.unsqueeze(1) * widths)
    }

    /// The sums of `count` adaptive windows along the last axis of four, and their lengths.
    #[track_caller]
    fn summed_to(&self, count: usize) -> (Self, Self) {
        let length = self.size(3) as i32;
        let widest = self.size(3).div_ceil(count) + 1;
        let window = Self::iota(&[count, 1], self.device()) * length;
        let start = window.quotient(count as i32);
        let end = (window + (length + count as i32 - 1)).quotient(count as i32);
        let positions = &start + Self::arange(widest, self.device());
        let taps = self.index_select(3, &positions.clamp_max(length - 1).flatten(0));
        let taps = taps.reshape([&self.shape()[..3], &[count, widest]].concat());
        (positions.lt(&end).if_else(taps, 0).sum(-1), (end - start).flatten(0))
    }
}
