//! Resizing and warping of `[images, channels, height, width]` tensors.

use crate::device::Device;
use crate::dtype::DType;
use crate::shape::Pair;
use crate::tensor::Tensor;

/// The optional settings of bilinear sampling, with PyTorch's defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct SampleOptions {
    align_corners: bool,
}

impl SampleOptions {
    /// Whether an image ends at the centres of its corner pixels, not at their edges. Default: no.
    pub fn align_corners(self, align_corners: bool) -> Self {
        Self { align_corners }
    }

    /// The centres of `count` pixels, on a scale from -1 to 1.
    fn centres(self, count: usize, device: &Device) -> Tensor {
        let steps = Tensor::arange(count, device) * 2 - (count as i32 - 1);
        steps / (count - usize::from(self.align_corners && count > 1)) as f32
    }

    /// From that scale to pixel coordinates.
    fn pixels(self, position: &Tensor, count: usize) -> Tensor {
        (position * (count - usize::from(self.align_corners)) as f32 + (count as f32 - 1.0)) * 0.5
    }
}

#[track_caller]
fn positive(operation: &str, setting: &str, pair: impl Pair) -> [usize; 2] {
    let pair = pair.pair();
    assert!(!pair.contains(&0), "{operation}: the {setting} is {pair:?}, but must be positive");
    pair
}

impl Tensor {
    #[track_caller]
    fn image_shape(&self, operation: &str) -> [usize; 4] {
        let shape = self.shape();
        assert!(
            shape.len() == 4 && !shape[2..].contains(&0),
            "{operation}: shape {shape:?} must be [images, channels, height, width], with at least one pixel"
        );
        [shape[0], shape[1], shape[2], shape[3]]
    }

    /// Repeats each pixel `scale` times along the height and the width.
    #[track_caller]
    pub fn upsample_nearest2d(&self, scale: impl Pair) -> Self {
        let [n, c, h, w] = self.image_shape("upsample_nearest2d");
        let [rows, columns] = positive("upsample_nearest2d", "scale", scale);
        self.reshape([n, c, h, 1, w, 1]).expand([n, c, h, rows, w, columns]).reshape([
            n,
            c,
            h * rows,
            w * columns,
        ])
    }

    /// Resizes to `size` by bilinear interpolation, without antialiasing.
    #[track_caller]
    pub fn resize_bilinear(&self, size: impl Pair, options: SampleOptions) -> Self {
        let shape = self.image_shape("resize_bilinear");
        let mut resized = self.float();
        for (axis, count) in (2..).zip(positive("resize_bilinear", "size", size)) {
            if count == shape[axis] {
                continue;
            }
            let steps = Self::arange(count, self.device());
            let last = shape[axis] as i32 - 1;
            let at = match options.align_corners {
                true => steps * (last as f32 / (count.max(2) - 1) as f32),
                false => ((steps + 0.5) * (shape[axis] as f32 / count as f32) - 0.5).clamp_min(0),
            };
            // One stored copy, so that the index and its weight cannot round apart.
            let at = at.pinned();
            let below = at.cast(DType::I32).clamp_max(last);
            let weight = (at - &below).reshape(&[count, 1][..4 - axis]);
            let above = resized.index_select(axis, &(&below + 1).clamp_max(last));
            resized = resized.index_select(axis, &below).weighted_mean(&above, &weight);
        }
        resized
    }

    /// For `[images, 2, 3]` affine maps, the `[images, height, width, 2]` grid of [`Self::grid_sample`].
    #[track_caller]
    pub fn affine_grid(&self, size: impl Pair, options: SampleOptions) -> Self {
        let shape = self.shape();
        let [height, width] = positive("affine_grid", "size", size);
        assert!(
            shape.len() == 3 && shape[1..] == [2, 3],
            "affine_grid: the maps have shape {shape:?}, but must be [images, 2, 3]"
        );
        let maps = self.reshape([shape[0], 1, 1, 2, 3]);
        let x = options.centres(width, self.device()).reshape([width, 1]);
        let y = options.centres(height, self.device()).reshape([height, 1, 1]);
        maps.select(-1, 0) * x + maps.select(-1, 1) * y + maps.select(-1, 2)
    }

    /// Samples bilinearly at the `(x, y)` points of an `[images, height, width, 2]` grid.
    ///
    /// The image spans -1 to 1, and is zero outside. The result is differentiable in both.
    #[track_caller]
    pub fn grid_sample(&self, grid: &Self, options: SampleOptions) -> Self {
        let [n, c, h, w] = self.image_shape("grid_sample");
        let points = grid.shape();
        let fits = points.len() == 4 && points[0] == n && points[3] == 2;
        assert!(
            fits,
            "grid_sample: a grid of shape {points:?} does not fit shape {:?}: it must be [images, height, width, 2]",
            self.shape()
        );
        let pixels = self.float().flatten(2);
        let count = points[1] * points[2];
        let neighbours = |component: usize, extent: usize| {
            let at = options.pixels(&grid.select(-1, component).reshape([n, 1, count]), extent);
            let below = at.detach().floor().pinned();
            [(below.clone(), 1 - (&at - &below)), (&below + 1, at - &below)].map(
                |(position, weight)| {
                    let inside = position.ge(0).logical_and(position.lt(extent as f32));
                    (inside.if_else(position, 0).cast(DType::I32), weight, inside)
                },
            )
        };
        let mut sum = Self::zeros([], self.device());
        let columns = neighbours(0, w);
        for (row, row_weight, row_inside) in neighbours(1, h) {
            for (column, weight, inside) in &columns {
                let corner = pixels.gather(2, &(&row * w as i32 + column).expand([n, c, count]));
                sum += row_inside.logical_and(inside).if_else(corner, 0) * (&row_weight * weight);
            }
        }
        sum.reshape([n, c, points[1], points[2]])
    }
}
