//! Tangent propagation, and features that a shift does not change.

use std::f32::consts::TAU;

use wgrad_core::{Device, Tensor, jvp};

/// `Σ ‖Jτ‖²` over the cases and the `tangents` τ, where `J` is the derivative of `y` by `x`.
///
/// It is small where `y` ignores the changes of `x` that the tangents stand for. `x` must come from
/// `requires_grad`. Divide by the batch size to go with a mean loss.
#[track_caller]
pub fn tangent_penalty(y: &Tensor, x: &Tensor, tangents: &[&Tensor]) -> Tensor {
    let mut sum = Tensor::zeros([], y.device());
    for tangent in tangents {
        sum += jvp(y, &[x], &[tangent]).square().sum(..);
    }
    sum
}

/// How images change under small transformations, in the units of `datasets::Augmentation`.
///
/// Each has the shape of the images. One that is dropped unused is never computed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImageTangents {
    /// For each pixel of a shift to the right.
    pub right: Tensor,
    /// For each pixel of a shift down.
    pub down: Tensor,
    /// For each unit of the factor of a magnification about the centre.
    pub scale: Tensor,
    /// For each degree of an anticlockwise turn about the centre.
    pub rotation: Tensor,
}

#[track_caller]
fn image_size(operation: &str, images: &Tensor) -> [usize; 2] {
    match *images.shape() {
        [.., height, width] if height > 0 && width > 0 => [height, width],
        ref shape => panic!(
            "{operation}: shape {shape:?} must end in a height and a width, with at least one pixel"
        ),
    }
}

impl ImageTangents {
    /// The tangents of `[.., height, width]` images, off the tape.
    ///
    /// They come from central differences of the pixels, with the edge repeated beyond the border.
    #[track_caller]
    pub fn new(images: &Tensor) -> Self {
        let [height, width] = image_size("ImageTangents", images);
        let pixels = images.detach().float();
        let device = images.device();
        let shifted = |axis: i32, count: usize| {
            let neighbour = |offset: i32| {
                let positions = Tensor::arange(count, device) + offset;
                pixels.index_select(axis, &positions.clamp(0, count as i32 - 1))
            };
            (neighbour(-1) - neighbour(1)) * 0.5
        };
        let from_centre = |count: usize| Tensor::arange(count, device) - (count - 1) as f32 / 2.0;
        let down = shifted(-2, height);
        let right = shifted(-1, width);
        let y = from_centre(height).unsqueeze(1);
        let x = from_centre(width);
        let scale = &right * &x + &down * &y;
        let rotation = (&right * &y - &down * &x) * 1f32.to_radians();
        Self { right, down, scale, rotation }
    }
}

/// The cosines and the sines of the discrete Fourier transform of `count` points.
fn waves(count: usize, device: &Device) -> [Tensor; 2] {
    let steps = Tensor::arange(count, device).float();
    let products = steps.unsqueeze(1) * &steps;
    let period = count as f32;
    // Whole turns go first, while the numbers are exact.
    let angles = (&products - (&products / period).round() * period) * (TAU / period);
    [angles.cos(), angles.sin()]
}

/// The magnitudes of the Fourier transform over the last two axes, as `torch.fft.fft2(x).abs()`.
///
/// A cyclic shift does not change them. It is a product of matrices, meant for small images.
#[track_caller]
pub fn fourier_magnitudes(images: &Tensor) -> Tensor {
    let [height, width] = image_size("fourier_magnitudes", images);
    let [a, b] = waves(width, images.device()).map(|wave| images.float().matmul(&wave));
    let [cos, sin] = waves(height, images.device());
    let real = cos.matmul(&a) - sin.matmul(&b);
    let imaginary = cos.matmul(&b) + sin.matmul(&a);
    Tensor::stack(&[real, imaginary], 0).norm(2.0, 0)
}
