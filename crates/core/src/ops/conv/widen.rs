//! Convolutions with too few filters to fill a vector. Neighbouring results of a row become extra
//! channels of one result, each with its own shifted copy of the filters.

use super::{ConvOptions, FORWARD, FROM_CHANNELS_LAST, TO_CHANNELS_LAST, WEIGHT_GRADIENT};
use crate::device::Device;
use crate::operation::{Call, Operation};
use crate::tensor::Tensor;

/// With fewer results than this, arranging the filters costs more than it saves.
const LEAST_PIXELS: usize = 4096;
const MOST_NEIGHBOURS: usize = 8;

/// How many neighbours are best computed as one, for a weight and a result of these shapes.
pub(super) fn factor(
    options: ConvOptions,
    weight: &[usize],
    result: &[usize],
    device: &Device,
) -> usize {
    let (lanes, filters, width) = (device.lanes(), weight[0], result[3]);
    let is_plain = options.groups == 1 && options.dilation[1] == 1 && !weight.contains(&0);
    if options.direct
        || !is_plain
        || filters >= lanes
        || result[0] * result[2] * width < LEAST_PIXELS
    {
        return 1;
    }
    let cost = |&neighbours: &usize| {
        let taps = weight[3] + (neighbours - 1) * options.stride[1];
        // A lone vector waits for its loads, and no widening wins unless it wins clearly.
        let vectors = (8 * (neighbours * filters).div_ceil(lanes)).max(11);
        width / neighbours * taps * vectors * if neighbours == 1 { 4 } else { 5 }
    };
    (1..=MOST_NEIGHBOURS).filter(|&count| width.is_multiple_of(count)).min_by_key(cost).unwrap_or(1)
}

/// The factor, the shift between neighbours, and the settings of the wide convolution.
fn widened(
    c: &Call<ConvOptions>,
    weight: &[usize],
    result: &[usize],
) -> (usize, usize, ConvOptions) {
    let options = c.settings;
    let (neighbours, [down, across]) = (factor(options, weight, result, c.device), options.stride);
    (neighbours, across, options.stride([down, across * neighbours]))
}

pub(super) static WIDE_FORWARD: Operation<ConvOptions> = Operation::composite("conv2d", |c| {
    let (neighbours, shift, options) = widened(c, c.inputs[1].shape(), c.shape);
    let filters = c.inputs[1].permute(TO_CHANNELS_LAST);
    let shifted = |position: usize| {
        filters.pad(&[[position * shift, (neighbours - 1 - position) * shift], [0, 0]], 0.0)
    };
    let copies: Vec<_> = (0..neighbours).map(shifted).collect();
    let filters = Tensor::cat(&copies, 0).contiguous().permute(FROM_CHANNELS_LAST);
    let shape = [c.shape[0], filters.size(0), c.shape[2], c.shape[3] / neighbours];
    let wide = options.record(&FORWARD, &shape, [&c.inputs[0], &filters]);
    let pixels = TO_CHANNELS_LAST.map(|axis| c.shape[axis]);
    wide.permute(TO_CHANNELS_LAST).reshape(pixels).permute(FROM_CHANNELS_LAST)
})
.form_of(&FORWARD);

pub(super) static WIDE_WEIGHT_GRADIENT: Operation<ConvOptions> =
    Operation::composite("conv2d", |c| {
        let (grad, filters, taps) = (&c.inputs[1], c.shape[0], c.shape[3]);
        let (neighbours, shift, options) = widened(c, c.shape, grad.shape());
        let pixels = [grad.size(0), grad.size(2), grad.size(3) / neighbours, neighbours * filters];
        let grad = grad.permute(TO_CHANNELS_LAST).contiguous().reshape(pixels);
        let shape = [neighbours * filters, c.shape[1], c.shape[2], taps + (neighbours - 1) * shift];
        let wide = options.record(
            &WEIGHT_GRADIENT,
            &shape,
            [&c.inputs[0], &grad.permute(FROM_CHANNELS_LAST)],
        );
        let share = |position: usize| {
            wide.narrow(0, position * filters, filters).narrow(3, position * shift, taps)
        };
        (1..neighbours).fold(share(0), |sum, position| sum + share(position))
    })
    .form_of(&WEIGHT_GRADIENT);
