//! The locally connected layer.

use wgrad_core::internal::{TensorInternals, count, named};
use wgrad_core::{Device, Pair, Param, Tensor};
use wgrad_nn::internal::initial;
use wgrad_nn::nn::{Layer, Module};

/// Moving one element of a patch takes about as long as this many terms of a matrix product.
const TERMS_PER_TAP: usize = 48;

#[derive(Clone, Copy)]
struct Geometry {
    input: [usize; 3],
    out_channels: usize,
    kernel: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
}

impl Geometry {
    /// A side is 0 where the kernel does not fit, which a later padding may mend.
    fn output(&self) -> [usize; 3] {
        let side = |axis: usize| {
            let padded = self.input[axis + 1] + 2 * self.padding[axis];
            padded.checked_sub(self.kernel[axis]).map_or(0, |slack| slack / self.stride[axis] + 1)
        };
        [self.out_channels, side(0), side(1)]
    }

    fn taps(&self) -> usize {
        self.input[0] * self.kernel[0] * self.kernel[1]
    }

    fn pixels(&self) -> usize {
        count(&self.input)
    }

    /// The `[places, taps, images]` patches of `x`, where the border holds `fill`.
    #[track_caller]
    fn patches(&self, x: &Tensor, fill: f64) -> Tensor {
        let Self { kernel, stride, padding, .. } = *self;
        let [_, height, width] = self.output();
        let [rows, columns] = padding.map(|width| [width; 2]);
        let padded = x.permute([1, 2, 3, 0]).pad(&[rows, columns, [0, 0]], fill);
        let windows = padded.unfold(1, kernel[0], stride[0]).unfold(2, kernel[1], stride[1]);
        windows.permute([1, 2, 0, 4, 5, 3]).reshape([height * width, self.taps(), x.size(0)])
    }

    /// For each weight, the pixel that it reads, or -1 for the border. None if
    /// patches are faster than one dense matrix.
    #[track_caller]
    fn dense_columns(&self, device: &Device) -> Option<Tensor> {
        let pixels = self.pixels();
        let maps = self.out_channels;
        if self.output().contains(&0) || pixels.saturating_mul(maps) > TERMS_PER_TAP * self.taps() {
            return None;
        }
        let image = Tensor::arange(pixels, device).reshape(self.input).unsqueeze(0);
        let one_map = self.patches(&image, -1.0).squeeze(2);
        let all = one_map.expand([maps, one_map.size(0), self.taps()]);
        let columns = all.reshape([maps * one_map.size(0), self.taps()]).contiguous();
        columns.start();
        Some(columns)
    }
}

/// A convolution whose units share nothing: each has its own bias, and its own weights on one patch.
///
/// It takes `[images, channels, height, width]`, of the one size that it was made for.
#[derive(Module)]
pub struct LocallyConnected2d {
    /// Of shape `[units, in_channels, kernel_height, kernel_width]`, with the units in the order of
    /// the flattened output.
    pub weight: Param,
    /// Of shape `[out_channels, out_height, out_width]`.
    pub bias: Option<Param>,
    #[module(skip)]
    geometry: Geometry,
    #[module(skip)]
    dense_columns: Option<Tensor>,
}

impl LocallyConnected2d {
    /// A layer for examples of shape `[channels, height, width]`, with a bias, stride 1 and no
    /// padding, initialised as `Conv2d` is.
    #[track_caller]
    pub fn new(input: [usize; 3], out_channels: usize, kernel: impl Pair, device: &Device) -> Self {
        let kernel = kernel.pair();
        Self::draw(
            Geometry { input, out_channels, kernel, stride: [1; 2], padding: [0; 2] },
            device,
        )
    }

    /// With all settings at once, so that no larger weight is drawn on the way.
    #[track_caller]
    pub(crate) fn square(
        input: [usize; 3],
        out_channels: usize,
        kernel_stride_padding: [usize; 3],
        device: &Device,
    ) -> Self {
        let [kernel, stride, padding] = kernel_stride_padding.map(Pair::pair);
        Self::draw(Geometry { input, out_channels, kernel, stride, padding }, device)
    }

    /// The step between patches. Default: 1. The parameters are drawn again.
    #[track_caller]
    pub fn stride(self, stride: impl Pair) -> Self {
        self.redrawn(Geometry { stride: stride.pair(), ..self.geometry })
    }

    /// Zeros added on both sides of the input. Default: 0. The parameters are drawn again.
    #[track_caller]
    pub fn padding(self, padding: impl Pair) -> Self {
        self.redrawn(Geometry { padding: padding.pair(), ..self.geometry })
    }

    /// Drops the bias.
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    #[track_caller]
    fn redrawn(&self, geometry: Geometry) -> Self {
        let layer = Self::draw(geometry, self.weight.value().device());
        if self.bias.is_some() { layer } else { layer.without_bias() }
    }

    #[track_caller]
    fn draw(geometry: Geometry, device: &Device) -> Self {
        let Geometry { input, kernel, stride, .. } = geometry;
        assert!(
            geometry.taps() > 0 && !stride.contains(&0),
            "LocallyConnected2d: the {} channels, kernel {kernel:?} and stride {stride:?} must be positive",
            input[0]
        );
        let _name = named("the weight of LocallyConnected2d");
        let output = geometry.output();
        let taps = geometry.taps();
        let weight = initial(&[count(&output), input[0], kernel[0], kernel[1]], taps, device);
        let bias = initial(&output, taps, device);
        let dense_columns = geometry.dense_columns(device);
        Self { weight: Param::new(&weight), bias: Some(Param::new(&bias)), geometry, dense_columns }
    }
}

wgrad_nn::debug_by_name!(LocallyConnected2d);

impl Layer for LocallyConnected2d {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let Geometry { input, kernel, padding, .. } = self.geometry;
        let [maps, height, width] = self.geometry.output();
        let shape = x.shape();
        let places = height * width;
        let taps = self.geometry.taps();
        assert!(
            shape.get(1..) == Some(&input),
            "LocallyConnected2d: the input has shape {shape:?}, but must be a batch of {input:?}"
        );
        assert!(
            places > 0,
            "LocallyConnected2d: kernel {kernel:?} does not fit shape {shape:?} with padding {padding:?}"
        );
        let weight = self.weight.value();
        let pixels = self.geometry.pixels();
        let sums = match &self.dense_columns {
            Some(columns) => {
                let inside = columns.ge(0).if_else(weight.flatten(1), 0);
                let zeros = Tensor::zeros([maps * places, pixels], weight.device());
                x.flatten(1).linear(&zeros.scatter_add(1, &columns.clamp_min(0), &inside))
            }
            None => {
                let by_place = weight.reshape([maps, places, taps]).transpose(0, 1);
                by_place.matmul(&self.geometry.patches(x, 0.0)).permute([2, 1, 0])
            }
        };
        let y = sums.reshape([shape[0], maps, height, width]);
        match &self.bias {
            Some(bias) => y + bias.value(),
            None => y,
        }
    }
}
