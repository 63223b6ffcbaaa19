//! Convolutions as users call them: their settings, and the shapes that they take and give.

mod forms;
mod transposed;
mod widen;
mod winograd;

use forms::{FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT};

use crate::context;
use crate::record::TensorInternals;
use crate::shape::Pair;
use crate::tensor::Tensor;

pub(super) const TO_CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
pub(super) const FROM_CHANNELS_LAST: [usize; 4] = [0, 3, 1, 2];

/// The optional settings of a convolution, with PyTorch's defaults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct ConvOptions {
    stride: [usize; 2],
    /// Negative only inside an input gradient.
    padding: [i64; 2],
    dilation: [usize; 2],
    groups: usize,
    output_padding: [usize; 2],
    mixed_precision: bool,
    direct: bool,
}
crate::settings!(ConvOptions {
    stride,
    padding,
    dilation,
    groups,
    output_padding,
    mixed_precision,
    direct
});

impl Default for ConvOptions {
    fn default() -> Self {
        Self {
            stride: [1; 2],
            padding: [0; 2],
            dilation: [1; 2],
            groups: 1,
            output_padding: [0; 2],
            mixed_precision: false,
            direct: false,
        }
    }
}

impl ConvOptions {
    /// The step between windows. Default: 1.
    pub fn stride(self, stride: impl Pair) -> Self {
        Self { stride: stride.pair(), ..self }
    }

    /// Zeros added on both sides of the input. Default: 0.
    pub fn padding(self, padding: impl Pair) -> Self {
        Self { padding: padding.pair().map(|width| width as i64), ..self }
    }

    /// The step between a kernel's taps. Default: 1.
    pub fn dilation(self, dilation: impl Pair) -> Self {
        Self { dilation: dilation.pair(), ..self }
    }

    /// Splits the channels into this many independent groups. Default: 1.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Rows and columns added to the end of a transposed convolution's result. Default: 0.
    pub fn output_padding(self, output_padding: impl Pair) -> Self {
        Self { output_padding: output_padding.pair(), ..self }
    }

    /// Whether each result and each gradient is the plain sum of its own terms. Default: no, unless
    /// [`Device::set_direct_convolutions`](crate::Device::set_direct_convolutions) asks for it.
    ///
    /// The faster methods mix neighbouring pixels, which then share their rounding and their
    /// infinities. With direct sums, a masked convolution is causal to the bit.
    pub fn direct(self, direct: bool) -> Self {
        Self { direct, ..self }
    }

    /// The extent that a kernel of `taps` covers along `axis`.
    fn reach(&self, axis: usize, taps: usize) -> i64 {
        (taps as i64 - 1) * self.dilation[axis] as i64 + 1
    }
}

impl Tensor {
    /// Convolves `[images, channels, height, width]` with a `weight` of shape
    /// `[out_channels, channels / groups, kernel_height, kernel_width]`.
    ///
    /// ```
    /// # use wgrad::prelude::*;
    /// # let device = wgrad::device("cpu")?;
    /// let images = Tensor::randn([2, 3, 8, 8], &device);
    /// let filters = Tensor::randn([5, 3, 3, 3], &device);
    /// let maps = images.conv2d(&filters, ConvOptions::default().stride(2).padding(1));
    /// assert_eq!(maps.shape(), [2, 5, 4, 4]);
    /// # Ok::<(), wgrad::Error>(())
    /// ```
    #[track_caller]
    pub fn conv2d(&self, weight: &Self, options: ConvOptions) -> Self {
        self.convolved("conv2d", weight, options, [self.shape(), weight.shape()])
    }

    /// The transpose of [`Self::conv2d`], with a `weight` of shape
    /// `[channels, out_channels / groups, kernel_height, kernel_width]`.
    #[track_caller]
    pub fn conv_transpose2d(&self, weight: &Self, options: ConvOptions) -> Self {
        let options = self.checked_conv("conv_transpose2d", weight, options);
        let x = self.shape();
        let w = weight.shape();
        assert!(
            x[1] == w[0],
            "conv_transpose2d: an input of shape {x:?} does not fit a weight of shape {w:?}: its channels must be the weight's first extent"
        );
        let size = [0, 1].map(|axis| {
            let spanned = (x[axis + 2] as i64 - 1) * options.stride[axis] as i64
                + options.reach(axis, w[axis + 2]);
            spanned - 2 * options.padding[axis] + options.output_padding[axis] as i64
        });
        let modest = (0..2).all(|axis| {
            options.output_padding[axis] < options.stride[axis].max(options.dilation[axis])
        });
        assert!(
            modest && size.iter().all(|&n| n > 0),
            "conv_transpose2d: shapes {x:?} and {w:?} give size {size:?}: it must be positive, and the output padding below the stride or the dilation"
        );
        options.record(
            &INPUT_GRADIENT,
            &[x[0], w[1] * options.groups, size[0] as usize, size[1] as usize],
            [self, weight],
        )
    }

    /// Convolves `[batch, channels, length]` with a `weight` of shape `[out_channels, channels / groups, taps]`.
    #[track_caller]
    pub fn conv1d(&self, weight: &Self, mut options: ConvOptions) -> Self {
        assert!(
            self.ndim() == 3 && weight.ndim() == 3,
            "conv1d: shapes {:?} and {:?} must both have three axes",
            self.shape(),
            weight.shape()
        );
        options.stride[0] = 1;
        options.padding[0] = 0;
        options.dilation[0] = 1;
        self.unsqueeze(2)
            .convolved("conv1d", &weight.unsqueeze(2), options, [self.shape(), weight.shape()])
            .squeeze(2)
    }

    /// `input` and `filters` are the shapes as the user gave them.
    #[track_caller]
    fn convolved(
        &self,
        name: &str,
        weight: &Self,
        options: ConvOptions,
        [input, filters]: [&[usize]; 2],
    ) -> Self {
        let options = self.checked_conv(name, weight, options);
        let x = self.shape();
        let w = weight.shape();
        assert!(
            x[1] == w[1] * options.groups,
            "{name}: an input of shape {input:?} does not fit a weight of shape {filters:?}: its channels must be the weight's second extent times the groups ({})",
            options.groups
        );
        assert!(
            options.output_padding == [0; 2],
            "{name}: the output padding is {:?}, but only a transposed convolution has one",
            options.output_padding
        );
        let room = [0, 1].map(|axis| {
            x[axis + 2] as i64 + 2 * options.padding[axis] - options.reach(axis, w[axis + 2])
        });
        assert!(
            room.iter().all(|&room| room >= 0),
            "{name}: an input of shape {input:?} with padding {:?} is smaller than the kernel of a weight of shape {filters:?}",
            &options.padding[4 - input.len()..]
        );
        let [height, width] = [0, 1].map(|axis| room[axis] as usize / options.stride[axis] + 1);
        options.record(&FORWARD, &[x[0], w[0], height, width], [self, weight])
    }

    #[track_caller]
    fn checked_conv(&self, name: &str, weight: &Self, options: ConvOptions) -> ConvOptions {
        self.expect_float(name);
        weight.expect_float(name);
        let x = self.shape();
        let w = weight.shape();
        let ConvOptions { stride, dilation, groups, .. } = options;
        assert!(
            x.len() == 4 && w.len() == 4 && !w[2..].contains(&0),
            "{name}: shapes {x:?} and {w:?} must both have four axes, and the kernel must not be empty"
        );
        assert!(
            !stride.contains(&0) && !dilation.contains(&0),
            "{name}: stride {stride:?} and dilation {dilation:?} must be positive"
        );
        assert!(
            groups > 0 && w[0].is_multiple_of(groups),
            "{name}: {groups} groups do not divide the first extent of a weight of shape {w:?}"
        );
        ConvOptions {
            mixed_precision: context::current().mixed_precision,
            direct: options.direct || self.device().direct_convolutions(),
            ..options
        }
    }
}
