//! Where a graph's weights and biases start, and what its weights must keep to.

use wgrad_core::{Device, Tensor};

use super::graph::Graph;
use super::topology::Constraint;

/// For each parameter its given value, or a draw as `Linear`'s for the unit that it enters.
#[track_caller]
fn draw(
    graph: &Graph,
    parameters: impl Iterator<Item = (Option<f32>, usize)>,
    device: &Device,
) -> Tensor {
    let bound = |unit| 1.0 / (graph.edges_into(unit..unit + 1).len() as f32).sqrt();
    let spread = |(start, unit): (Option<f32>, _)| start.map_or((0.0, bound(unit)), |x| (x, 0.0));
    let (centres, bounds): (Vec<_>, Vec<_>) = parameters.map(spread).unzip();
    let shape = [centres.len()];
    Tensor::uniform(shape, -1.0, 1.0, device) * Tensor::from_slice(&bounds, shape, device)
        + Tensor::from_slice(&centres, shape, device)
}

#[track_caller]
pub(super) fn initial_biases(graph: &Graph, device: &Device) -> Tensor {
    let units = graph.inputs()..graph.units.len();
    draw(graph, units.map(|unit| (graph.units[unit].bias, unit)), device)
}

#[track_caller]
pub(super) fn initial_weights(graph: &Graph, limits: Option<&Limits>, device: &Device) -> Tensor {
    let drawn = draw(graph, graph.weights.iter().map(|w| (w.start, w.owner)), device);
    match limits {
        // Clamping would start half of them on the limit.
        Some(limits) => limits.apply(&limits.non_negative.if_else(drawn.abs(), &drawn)),
        None => drawn,
    }
}

/// Which weights have each constraint.
#[derive(Clone)]
pub(super) struct Limits {
    non_negative: Tensor,
    masked: Tensor,
}

impl Limits {
    /// None if all weights are free.
    pub fn of(graph: &Graph, device: &Device) -> Option<Self> {
        let having = |constraint| {
            let flags: Vec<_> = graph.weights.iter().map(|w| w.constraint == constraint).collect();
            Tensor::from_slice(&flags, [flags.len()], device)
        };
        graph.weights.iter().any(|weight| weight.constraint != Constraint::Free).then(|| Self {
            non_negative: having(Constraint::NonNegative),
            masked: having(Constraint::Masked),
        })
    }

    /// The nearest weights that are allowed. Unlike with `clamp`, one on its limit keeps its
    /// gradient, and so can leave it again.
    #[track_caller]
    pub fn apply(&self, weights: &Tensor) -> Tensor {
        weights.lt(0).logical_and(&self.non_negative).logical_or(&self.masked).if_else(0, weights)
    }
}
