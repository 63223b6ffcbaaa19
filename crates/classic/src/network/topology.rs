//! How a user describes a network: units and links, by name and in any order.

use wgrad_core::{Device, Result, Tensor};

use super::GraphNetwork;
use super::graph::Graph;

/// What a [`Unit`] makes of its net input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// The net input itself: for regression, and for logits.
    Identity,
    /// [`Tensor::sigmoid`].
    Sigmoid,
    /// [`Tensor::tanh`].
    Tanh,
    /// [`Tensor::relu`].
    ReLU,
    /// [`Tensor::softplus`].
    Softplus,
    /// 1 above zero, and otherwise 0. Its gradient is 0.
    Step,
    /// -1, 0 or 1. Its gradient is 0.
    Sign,
}

impl Activation {
    #[track_caller]
    pub(super) fn apply(self, x: &Tensor) -> Tensor {
        match self {
            Self::Identity => x.clone(),
            Self::Sigmoid => x.sigmoid(),
            Self::Tanh => x.tanh(),
            Self::ReLU => x.relu(),
            Self::Softplus => x.softplus(),
            Self::Step => x.sign().relu(),
            Self::Sign => x.sign(),
        }
    }

    pub(super) fn is_odd(self) -> bool {
        matches!(self, Self::Identity | Self::Tanh | Self::Sign)
    }
}

pub(super) const UNBOUNDED: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

/// A hidden or output unit of a [`Topology`]. Its activity is `activation(bias + Σ weight · source)`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Unit {
    pub(super) name: String,
    pub(super) activation: Activation,
    pub(super) bias: Option<f32>,
    pub(super) range: [f32; 2],
}

impl Unit {
    /// A unit with a trained bias. Numbers serve as names too.
    pub fn new(name: impl ToString, activation: Activation) -> Self {
        Self { name: name.to_string(), activation, bias: None, range: UNBOUNDED }
    }

    /// Where its bias starts. A threshold is the negative of this. Default: drawn as `Linear`'s is.
    pub fn bias(self, bias: f32) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Clamps its activity to `low..=high`, either of which may be infinite.
    pub fn range(self, low: f32, high: f32) -> Self {
        Self { range: [low, high], ..self }
    }
}

/// What a weight must keep to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Constraint {
    #[default]
    Free,
    NonNegative,
    Masked,
}

/// A weighted link of a [`Topology`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Link {
    pub(super) from: String,
    pub(super) to: String,
    pub(super) delay: usize,
    pub(super) start: Option<f32>,
    pub(super) tie: Option<String>,
    pub(super) constraint: Constraint,
}

impl Link {
    /// A link between two units, with a weight of its own.
    pub fn new(from: impl ToString, to: impl ToString) -> Self {
        let from = from.to_string();
        let to = to.to_string();
        Self { from, to, delay: 0, start: None, tie: None, constraint: Constraint::Free }
    }

    /// A link from each of `from` to each of `to`.
    pub fn all(from: &[impl ToString], to: &[impl ToString]) -> impl Iterator<Item = Self> {
        from.iter().flat_map(move |a| to.iter().map(|b| Self::new(a.to_string(), b.to_string())))
    }

    /// Where its weight starts. Default: drawn as `Linear`'s are.
    pub fn weight(self, weight: f32) -> Self {
        Self { start: Some(weight), ..self }
    }

    /// Carries the activity of this many steps ago, or 0 before the first. It may close a cycle.
    pub fn delay(self, steps: usize) -> Self {
        Self { delay: steps, ..self }
    }

    /// Shares one weight, with its start and its constraints, among all links tied to this `name`.
    pub fn tied(self, name: impl ToString) -> Self {
        Self { tie: Some(name.to_string()), ..self }
    }

    /// Keeps its weight at 0 or above.
    pub fn non_negative(self) -> Self {
        Self { constraint: self.constraint.max(Constraint::NonNegative), ..self }
    }

    /// Keeps its weight at 0. The network can still load the weights of one without the mask.
    pub fn masked(self) -> Self {
        Self { constraint: Constraint::Masked, ..self }
    }
}

/// A directed graph of units, from which [`Self::build`] makes a [`GraphNetwork`].
///
/// The order of units and links changes nothing, not even the weights that a seed draws.
#[derive(Clone, Debug)]
#[must_use]
pub struct Topology {
    pub(super) inputs: Vec<String>,
    pub(super) outputs: Vec<String>,
    pub(super) units: Vec<Unit>,
    pub(super) links: Vec<Link>,
    pub(super) varying: Option<usize>,
}

impl Topology {
    /// Names the columns of the input and of the output. Each output must then be given as a unit.
    pub fn new(inputs: &[impl ToString], outputs: &[impl ToString]) -> Self {
        Self {
            inputs: inputs.iter().map(ToString::to_string).collect(),
            outputs: outputs.iter().map(ToString::to_string).collect(),
            units: Vec::new(),
            links: Vec::new(),
            varying: None,
        }
    }

    /// Adds hidden or output units.
    pub fn units(mut self, units: impl IntoIterator<Item = Unit>) -> Self {
        self.units.extend(units);
        self
    }

    /// Adds links.
    pub fn links(mut self, links: impl IntoIterator<Item = Link>) -> Self {
        self.links.extend(links);
        self
    }

    /// Gives each of the first `steps` times its own weights and biases, which all start equal.
    #[track_caller]
    pub fn time_varying(self, steps: usize) -> Self {
        assert!(steps > 0, "time_varying: there must be at least one step");
        Self { varying: Some(steps), ..self }
    }

    /// A fresh network, or an error that names a unit at fault.
    ///
    /// Every unit but the inputs needs a link in, and every unit a path to an output. A cycle, and
    /// a link out of an output, need a delay.
    #[track_caller]
    pub fn build(&self, device: &Device) -> Result<GraphNetwork> {
        Ok(GraphNetwork::new(Graph::new(self)?, self.varying, device))
    }
}
