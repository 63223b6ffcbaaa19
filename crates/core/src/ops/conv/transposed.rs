//! A convolution's input gradient, as a forward convolution with flipped filters.
//!
//! With a stride, each position within the stride becomes a channel of its own, so that no time
//! goes into the zeros between gradients.

use super::{ConvOptions, FORWARD, FROM_CHANNELS_LAST, INPUT_GRADIENT, TO_CHANNELS_LAST};
use crate::operation::Call;
use crate::tensor::Tensor;

/// One axis of that forward convolution.
#[derive(Clone, Copy)]
struct Phases {
    /// The results that are computed before the first real one, and then cut off.
    shift: usize,
    /// The results of each position within the stride.
    count: usize,
    taps: usize,
    padding: i64,
    /// The zeros before the filter, which fill its first stride.
    lead: usize,
}

impl Phases {
    /// With the shift that takes the least work: a filter that straddles strides needs a tap more.
    fn best(options: ConvOptions, axis: usize, taps: usize, size: usize) -> Self {
        let stride = options.stride[axis] as i64;
        let reach = options.reach(axis, taps);
        let shifted = |shift: i64| {
            let padding = options.padding[axis] - shift;
            let first = -(stride - 1 + padding).div_euclid(stride);
            let last = (reach - 1 - padding).div_euclid(stride);
            Self {
                shift: shift as usize,
                count: (size + shift as usize).div_ceil(stride as usize),
                taps: if stride > 1 { (last - first + 1) as usize } else { taps },
                padding: last,
                lead: -(first * stride + padding) as usize,
            }
        };
        let [plain, aligned] = [0, options.padding[axis].rem_euclid(stride)].map(shifted);
        if aligned.taps * aligned.count < plain.taps * plain.count { aligned } else { plain }
    }
}

/// Of `[output gradient, weight]`.
pub(super) fn expand(c: &Call<ConvOptions>) -> Tensor {
    let options = c.settings;
    let grad = &c.inputs[0];
    let mut weight = c.inputs[1].clone();
    let groups = options.groups;
    let [rows, columns] = options.stride;
    let is_covered = c.shape[2] <= grad.size(2) * rows && c.shape[3] <= grad.size(3) * columns;
    if weight.shape()[2..] == [1; 2]
        && options.padding == [0; 2]
        && rows * columns > 1
        && is_covered
    {
        return pointwise(c);
    }
    if options.direct && rows * columns > 1 && !fills_strides(options, weight.shape()) {
        return unstrided(c);
    }
    let mut plain = options.stride(1);
    let [down, across] = [0, 1].map(|axis| {
        let phases = Phases::best(options, axis, weight.size(axis + 2), c.shape[axis + 2]);
        plain.padding[axis] = phases.padding;
        if options.stride[axis] > 1 {
            let spread = spaced(&weight.transpose(axis + 2, 3), options.dilation[axis]);
            let tail = phases.taps * options.stride[axis] - phases.lead - spread.size(3);
            weight = spread.pad(&[[phases.lead, tail]], 0.0).transpose(axis + 2, 3);
            plain.dilation[axis] = 1;
        }
        phases
    });
    let images = c.shape[0];
    let outs = weight.size(0) / groups;
    let ins = weight.size(1);
    let filters = weight
        .reshape([groups, outs, ins, down.taps, rows, across.taps, columns])
        .flip([3, 5])
        .permute([0, 4, 6, 2, 1, 3, 5])
        .reshape([groups * rows * columns * ins, outs, down.taps, across.taps]);
    let woven = plain
        .record(&FORWARD, &[images, filters.size(0), down.count, across.count], [grad, &filters])
        .reshape([images, groups, rows, columns, ins, down.count, across.count])
        .permute([0, 5, 2, 6, 3, 1, 4])
        .reshape([images, down.count * rows, across.count * columns, groups * ins]);
    let woven = if rows * columns > 1 { woven.contiguous() } else { woven };
    cropped(&woven, [down.shift, across.shift], c.shape)
}

/// Whether the filters need no zeros to give each position within the stride as many taps.
fn fills_strides(options: ConvOptions, weight: &[usize]) -> bool {
    (0..2).all(|axis| {
        let stride = options.stride[axis];
        let is_aligned = options.padding[axis] % stride as i64 == 0;
        let is_whole = options.dilation[axis] == 1 && weight[axis + 2].is_multiple_of(stride);
        stride == 1 || is_aligned && is_whole
    })
}

/// With the zeros between the gradients instead, where no infinite gradient can meet one.
fn unstrided(c: &Call<ConvOptions>) -> Tensor {
    let options = c.settings;
    let [rows, columns] = options.stride;
    let grad = spaced(&spaced(&c.inputs[0], columns).transpose(2, 3), rows).transpose(2, 3);
    options.stride(1).record(&INPUT_GRADIENT, c.shape, [&grad, &c.inputs[1]])
}

/// A strided 1×1 filter reaches one position within the stride, and leaves the others zero.
fn pointwise(c: &Call<ConvOptions>) -> Tensor {
    let options = c.settings;
    let grad = &c.inputs[0];
    let [rows, columns] = options.stride;
    let shape = [c.shape[0], c.shape[1], grad.size(2), grad.size(3)];
    let spaced = options
        .stride(1)
        .record(&INPUT_GRADIENT, &shape, [grad, &c.inputs[1]])
        .permute(TO_CHANNELS_LAST)
        .unsqueeze(2)
        .unsqueeze(4)
        .pad(&[[0, rows - 1], [0, 0], [0, columns - 1], [0, 0]], 0.0)
        .reshape([shape[0], shape[2] * rows, shape[3] * columns, shape[1]]);
    cropped(&spaced.contiguous(), [0; 2], c.shape)
}

/// The part of channels-last `images` from this corner on, as `shape`.
fn cropped(images: &Tensor, [top, left]: [usize; 2], shape: &[usize]) -> Tensor {
    images.narrow(1, top, shape[2]).narrow(2, left, shape[3]).permute(FROM_CHANNELS_LAST)
}

/// `x` with `step - 1` zeros between neighbours along its last axis.
fn spaced(x: &Tensor, step: usize) -> Tensor {
    let length = (x.size(-1) - 1) * step + 1;
    x.unsqueeze(-1).pad(&[[0, step - 1]], 0.0).flatten(-2).narrow(-1, 0, length)
}
