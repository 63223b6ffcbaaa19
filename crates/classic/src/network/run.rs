//! The network that a topology builds.

use std::sync::Arc;

use wgrad_core::composite::is_taping;
use wgrad_core::internal::TensorInternals;
use wgrad_core::{Device, Param, Tensor};
use wgrad_nn::nn::{Layer, Mode, Module};

use super::Link;
use super::graph::Graph;
use super::levels::Levels;
use super::weights::{Limits, initial_biases, initial_weights};

/// A network of any [`Topology`](super::Topology), run a level at a time.
///
/// It maps `[batch, inputs]` to `[batch, outputs]`, or `[batch, time, inputs]` to
/// `[batch, time, outputs]`. With delays or time-varying parameters it takes only the latter.
///
/// Its constraints need nothing of the optimizer. It only ever computes with [`Self::weights`], and
/// each training pass stores those, so every step starts from the clamped result of the last.
#[derive(Module)]
pub struct GraphNetwork {
    /// One element for each link or set of tied links, with a first axis of time if they vary.
    /// From a step to the next pass, this is the step's result before the constraints.
    pub weight: Param,
    /// One element for each unit but the inputs, with a first axis of time if they vary.
    pub bias: Param,
    #[module(skip)]
    pub(super) graph: Arc<Graph>,
    #[module(skip)]
    levels: Arc<Levels>,
    #[module(skip)]
    limits: Option<Limits>,
    varying: Option<usize>,
    mode: Mode,
}

impl GraphNetwork {
    #[track_caller]
    pub(super) fn new(graph: Graph, varying: Option<usize>, device: &Device) -> Self {
        let over_time = |values: Tensor| match varying {
            Some(steps) => Param::new(&values.expand([steps, values.numel()]).contiguous()),
            None => Param::new(&values),
        };
        let limits = Limits::of(&graph, device);
        Self {
            weight: over_time(initial_weights(&graph, limits.as_ref(), device)),
            bias: over_time(initial_biases(&graph, device)),
            levels: Arc::new(Levels::new(&graph, device)),
            graph: Arc::new(graph),
            limits,
            varying,
            mode: Mode::default(),
        }
    }

    /// The weights in use: those of `weight`, within their constraints.
    #[track_caller]
    pub fn weights(&self) -> Tensor {
        match &self.limits {
            Some(limits) => limits.apply(&self.weight.value()),
            None => self.weight.value(),
        }
    }

    /// Where along the last axis of `weight` the link with these ends and this delay is.
    pub fn weight_index(&self, link: &Link) -> Option<usize> {
        self.graph.weight_of(self.graph.edge(link).ok()?)
    }

    /// Where along the last axis of `bias` this unit is.
    pub fn bias_index(&self, unit: impl ToString) -> Option<usize> {
        self.graph.number(&unit.to_string()).ok()?.checked_sub(self.graph.inputs())
    }

    #[track_caller]
    fn all_at_once(&self, x: &Tensor) -> Tensor {
        let cases = &x.shape()[..x.ndim() - 1];
        let inputs = x.reshape([cases.iter().product(), x.size(-1)]).t();
        let coefficients = self.levels.coefficients(&self.weights(), &self.bias.value());
        let outputs = self.levels.step(inputs, &coefficients, &mut Vec::new());
        outputs.t().reshape([cases, &[outputs.size(0)]].concat())
    }

    #[track_caller]
    fn through_time(&self, x: &Tensor) -> Tensor {
        let shape = x.shape();
        let most = self.varying.unwrap_or(usize::MAX);
        assert!(
            shape.len() == 3 && shape[1] > 0,
            "GraphNetwork: the input has shape {shape:?}, but this network runs in time and needs [batch, time, inputs], with at least one step"
        );
        assert!(
            shape[1] <= most,
            "GraphNetwork: the input of shape {shape:?} has more steps than the {most} that there are parameters for"
        );
        let each_time = |values: Tensor| match self.varying {
            Some(_) => values.narrow(0, 0, shape[1]).unbind(0),
            None => vec![values],
        };
        let mut coefficients = Vec::new();
        for (weights, biases) in each_time(self.weights()).iter().zip(each_time(self.bias.value()))
        {
            coefficients.push(self.levels.coefficients(weights, &biases));
        }
        let mut times = Vec::new();
        let mut outputs = Vec::new();
        for (inputs, now) in
            x.permute([1, 2, 0]).unbind(0).into_iter().zip(coefficients.iter().cycle())
        {
            outputs.push(self.levels.step(inputs, now, &mut times));
        }
        Tensor::stack(&outputs, 0).permute([2, 0, 1])
    }
}

wgrad_nn::debug_by_name!(GraphNetwork);

impl Layer for GraphNetwork {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let shape = x.shape();
        let inputs = self.graph.inputs();
        x.expect_float("GraphNetwork");
        assert!(
            matches!(*shape, [_, last] | [_, _, last] if last == inputs),
            "GraphNetwork: the input has shape {shape:?}, but must be [batch, {inputs}] or [batch, time, {inputs}]"
        );
        let is_trained = self.mode.is_training() && is_taping() && !self.weight.is_frozen();
        if is_trained && self.limits.is_some() {
            self.weight.set(&self.weights());
        }
        if self.levels.longest_delay == 0 && self.varying.is_none() {
            self.all_at_once(x)
        } else {
            self.through_time(x)
        }
    }
}
