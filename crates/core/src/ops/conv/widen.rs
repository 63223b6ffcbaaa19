//! Convolutions with too few filters to fill a vector. Neighbouring results of a row become extra
//! channels of one result, each with its own shifted copy of the filters.

use super::{ConvOptions, FORWARD, FROM_CHANNELS_LAST, TO_CHANNELS_LAST, WEIGHT_GRADIENT};
use crate::operation::Call;
use crate::plan::Limits;
use crate::tensor::Tensor;

/// With fewer results than this, arranging the filters costs more than it saves.
const LEAST_PIXELS: usize = 4096;
const MOST_NEIGHBOURS: usize = 8;
/// The relative time of a tap for each vector of filters.
const VECTOR_COST: usize = 8;
/// The same for a lone vector, which waits for its loads.
const LONE_VECTOR_COST: usize = 11;
/// Widening must win clearly, so its cost counts five fourths.
const PLAIN_WEIGHT: usize = 4;
const WIDE_WEIGHT: usize = 5;

struct Widening {
    /// The results that are computed as one.
    neighbours: usize,
    /// The columns of the input between two of them.
    shift: usize,
    /// The settings of the wide convolution.
    options: ConvOptions,
}

impl Widening {
    /// The best for a weight and a result of these shapes, if any pays with vectors of `lanes`.
    fn best(
        options: ConvOptions,
        weight: &[usize],
        result: &[usize],
        lanes: usize,
    ) -> Option<Self> {
        let filters = weight[0];
        let width = result[3];
        let is_plain = options.groups == 1 && options.dilation[1] == 1 && !weight.contains(&0);
        let is_small = result[0] * result[2] * width < LEAST_PIXELS;
        if options.direct || !is_plain || filters >= lanes || is_small {
            return None;
        }
        let [down, shift] = options.stride;
        let cost = |&neighbours: &usize| {
            let taps = weight[3] + (neighbours - 1) * shift;
            let vectors = (neighbours * filters).div_ceil(lanes);
            let weight = if neighbours == 1 { PLAIN_WEIGHT } else { WIDE_WEIGHT };
            width / neighbours * taps * (VECTOR_COST * vectors).max(LONE_VECTOR_COST) * weight
        };
        let divisors = (1..=MOST_NEIGHBOURS).filter(|&count| width.is_multiple_of(count));
        let neighbours = divisors.min_by_key(cost).filter(|&count| count > 1)?;
        Some(Self { neighbours, shift, options: options.stride([down, shift * neighbours]) })
    }
}

/// [`FORWARD`] as a wide one, if that is faster.
pub(super) fn forward(c: &Call<ConvOptions>, limits: &Limits) -> Option<Tensor> {
    let Widening { neighbours, shift, options } =
        Widening::best(c.settings, c.inputs[1].shape(), c.shape, limits.lanes)?;
    let filters = c.inputs[1].permute(TO_CHANNELS_LAST);
    let shifted = |position: usize| {
        filters.pad(&[[position * shift, (neighbours - 1 - position) * shift], [0, 0]], 0.0)
    };
    let copies: Vec<_> = (0..neighbours).map(shifted).collect();
    let filters = Tensor::cat(&copies, 0).contiguous().permute(FROM_CHANNELS_LAST);
    let shape = [c.shape[0], filters.size(0), c.shape[2], c.shape[3] / neighbours];
    let wide = options.record(&FORWARD, &shape, [&c.inputs[0], &filters]);
    let pixels = TO_CHANNELS_LAST.map(|axis| c.shape[axis]);
    Some(wide.permute(TO_CHANNELS_LAST).reshape(pixels).permute(FROM_CHANNELS_LAST))
}

/// The same for [`WEIGHT_GRADIENT`].
pub(super) fn weight_gradient(c: &Call<ConvOptions>, limits: &Limits) -> Option<Tensor> {
    let grad = &c.inputs[1];
    let Widening { neighbours, shift, options } =
        Widening::best(c.settings, c.shape, grad.shape(), limits.lanes)?;
    let filters = c.shape[0];
    let taps = c.shape[3];
    let pixels = [grad.size(0), grad.size(2), grad.size(3) / neighbours, neighbours * filters];
    let grad = grad.permute(TO_CHANNELS_LAST).contiguous().reshape(pixels);
    let shape = [neighbours * filters, c.shape[1], c.shape[2], taps + (neighbours - 1) * shift];
    let inputs = [&c.inputs[0], &grad.permute(FROM_CHANNELS_LAST)];
    let wide = options.record(&WEIGHT_GRADIENT, &shape, inputs);
    let share = |position: usize| {
        wide.narrow(0, position * filters, filters).narrow(3, position * shift, taps)
    };
    Some((1..neighbours).fold(share(0), |sum, position| sum + share(position)))
}
