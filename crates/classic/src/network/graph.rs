//! A checked topology, numbered in an order that does not depend on how it was declared.

use std::collections::HashMap;
use std::ops::Range;

use wgrad_core::{Error, Result};

use super::topology::{Activation, Constraint, Link, Topology, Unit};

/// Returns an error with this message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(wgrad_core::Error::invalid(format!($($message)*)));
        }
    };
}
pub(super) use ensure;

/// A link between numbered units. The order of the fields is that of a level's matrix.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Edge {
    pub to: usize,
    pub delay: usize,
    pub from: usize,
}

/// One free parameter, which tied links share.
pub(super) struct Weight {
    pub start: Option<f32>,
    pub constraint: Constraint,
    pub is_tied: bool,
    /// The unit that its first link enters.
    pub owner: usize,
}

pub(super) struct Graph {
    /// The inputs in their order, and then the rest by level, activation and name.
    pub units: Vec<Unit>,
    numbers: HashMap<String, usize>,
    /// The units of each level. Those of the first are the inputs.
    pub levels: Vec<Range<usize>>,
    pub outputs: Vec<usize>,
    /// Sorted, and each with the number of its weight.
    pub edges: Vec<(Edge, usize)>,
    pub weights: Vec<Weight>,
}

impl Graph {
    pub fn new(topology: &Topology) -> Result<Self> {
        let inputs = topology.inputs.len();
        ensure!(inputs > 0, "the network has no inputs");
        ensure!(!topology.outputs.is_empty(), "the network has no outputs");
        let as_unit = |name| Unit::new(name, Activation::Identity);
        let mut units: Vec<_> = topology.inputs.iter().map(as_unit).collect();
        units.extend(topology.units.iter().cloned());
        units[inputs..].sort_by(|a, b| (a.activation, &a.name).cmp(&(b.activation, &b.name)));
        units.iter().try_for_each(check_settings)?;

        // Levels follow from the links, and the final numbers from the levels.
        let draft = Self::numbered(units, topology)?;
        draft.check_paths(inputs)?;
        let mut by_level: Vec<_> = draft.depths(inputs)?.into_iter().zip(draft.units).collect();
        by_level.sort_by_key(|(depth, _)| *depth);
        let mut levels: Vec<Range<usize>> = Vec::new();
        for level in by_level.chunk_by(|a, b| a.0 == b.0) {
            let start = levels.last().map_or(0, |last| last.end);
            levels.push(start..start + level.len());
        }
        let units = by_level.into_iter().map(|(_, unit)| unit).collect();
        Ok(Self { levels, ..Self::numbered(units, topology)? })
    }

    pub fn inputs(&self) -> usize {
        self.levels[0].len()
    }

    pub fn number(&self, name: &str) -> Result<usize> {
        let unknown = || Error::invalid(format!("the network has no unit {name:?}"));
        self.numbers.get(name).copied().ok_or_else(unknown)
    }

    pub fn edge(&self, link: &Link) -> Result<Edge> {
        Ok(Edge { from: self.number(&link.from)?, to: self.number(&link.to)?, delay: link.delay })
    }

    pub fn weight_of(&self, edge: Edge) -> Option<usize> {
        let position = self.edges.binary_search_by_key(&edge, |&(edge, _)| edge).ok()?;
        Some(self.edges[position].1)
    }

    pub fn edges_into(&self, units: Range<usize>) -> &[(Edge, usize)] {
        let first_of = |unit| self.edges.partition_point(|(edge, _)| edge.to < unit);
        &self.edges[first_of(units.start)..first_of(units.end)]
    }

    pub fn level_of(&self, unit: usize) -> usize {
        self.levels.partition_point(|level| level.end <= unit)
    }

    /// The graph with its units in this order, and no levels yet.
    fn numbered(units: Vec<Unit>, topology: &Topology) -> Result<Self> {
        let mut numbers = HashMap::with_capacity(units.len());
        for (number, Unit { name, .. }) in units.iter().enumerate() {
            ensure!(numbers.insert(name.clone(), number).is_none(), "unit {name:?} is given twice");
        }
        let mut graph = Self {
            units,
            numbers,
            levels: Vec::new(),
            outputs: Vec::new(),
            edges: Vec::new(),
            weights: Vec::new(),
        };
        for name in &topology.outputs {
            graph.outputs.push(graph.number(name)?);
        }
        let links = topology.links.iter().map(|link| Ok((graph.edge(link)?, link)));
        let mut links = links.collect::<Result<Vec<_>>>()?;
        links.sort_unstable_by_key(|&(edge, _)| edge);
        let mut ties = HashMap::new();
        for (edge, link) in links {
            let fresh = graph.weights.len();
            let weight = link.tie.as_ref().map_or(fresh, |tie| *ties.entry(tie).or_insert(fresh));
            graph.add(edge, link, weight).map_err(|problem| {
                Error::invalid(format!("the link from {:?} to {:?} {problem}", link.from, link.to))
            })?;
        }
        Ok(graph)
    }

    fn add(&mut self, edge: Edge, link: &Link, number: usize) -> Result<()> {
        ensure!(self.edges.last().is_none_or(|&(last, _)| last != edge), "is given twice");
        self.edges.push((edge, number));
        let Link { start, constraint, .. } = *link;
        ensure!(start.is_none_or(f32::is_finite), "has a weight that is not finite");
        if let Some(shared) = self.weights.get_mut(number) {
            if let (Some(own), Some(other)) = (start, shared.start) {
                ensure!(own == other, "starts at {own}, but is tied to one that starts at {other}");
            }
            shared.start = shared.start.or(start);
            shared.constraint = shared.constraint.max(constraint);
            shared.is_tied = true;
        } else {
            self.weights.push(Weight { start, constraint, is_tied: false, owner: edge.to });
        }
        if let Weight { start: Some(start), constraint: Constraint::NonNegative, .. } =
            self.weights[number]
        {
            ensure!(start >= 0.0, "is non-negative, but starts at {start}");
        }
        Ok(())
    }

    fn check_paths(&self, inputs: usize) -> Result<()> {
        let name = |unit: usize| &self.units[unit].name;
        let mut is_needed = vec![false; self.units.len()];
        for &output in &self.outputs {
            ensure!(output >= inputs, "unit {:?} is both an input and an output", name(output));
            ensure!(!is_needed[output], "output {:?} is given twice", name(output));
            is_needed[output] = true;
        }
        let mut is_linked = vec![false; self.units.len()];
        for &(Edge { from, to, delay }, _) in &self.edges {
            ensure!(to >= inputs, "input {:?} has a link in, from {:?}", name(to), name(from));
            ensure!(
                delay > 0 || !is_needed[from],
                "output {:?} has a link out, to {:?}, with no delay",
                name(from),
                name(to)
            );
            is_linked[from] = true;
            is_linked[to] = true;
        }
        let mut waiting = self.outputs.clone();
        while let Some(unit) = waiting.pop() {
            for (edge, _) in self.edges_into(unit..unit + 1) {
                if !std::mem::replace(&mut is_needed[edge.from], true) {
                    waiting.push(edge.from);
                }
            }
        }
        for unit in 0..self.units.len() {
            let is_fed = unit < inputs || !self.edges_into(unit..unit + 1).is_empty();
            ensure!(is_linked[unit], "unit {:?} is isolated: it has no links", name(unit));
            ensure!(is_fed, "unit {:?} has no link in, but is not an input", name(unit));
            ensure!(is_needed[unit], "unit {:?} is a dead end: it reaches no output", name(unit));
        }
        Ok(())
    }

    /// Each unit's level: 0 for inputs, and for the rest one more than any source with no delay.
    fn depths(&self, inputs: usize) -> Result<Vec<usize>> {
        let sources = |unit: usize| {
            let edges = self.edges_into(unit..unit + 1).iter();
            edges.filter(|(edge, _)| edge.delay == 0).map(|(edge, _)| edge.from)
        };
        let mut depths: Vec<_> = (0..self.units.len()).map(|n| (n < inputs).then_some(0)).collect();
        let mut is_entered = vec![false; self.units.len()];
        // A search with its own stack, since a chain may be deeper than the thread's.
        let mut path = Vec::new();
        for root in inputs..self.units.len() {
            path.push((root, sources(root)));
            while let Some((unit, unseen)) = path.last_mut() {
                is_entered[*unit] = true;
                if let Some(source) = unseen.find(|&source| depths[source].is_none()) {
                    let name = &self.units[source].name;
                    ensure!(!is_entered[source], "unit {name:?} is on a cycle with no delay");
                    path.push((source, sources(source)));
                } else {
                    let deepest = sources(*unit).filter_map(|source| depths[source]).max();
                    depths[*unit] = Some(deepest.unwrap_or(0) + 1);
                    path.pop();
                }
            }
        }
        Ok(depths.into_iter().flatten().collect())
    }
}

fn check_settings(unit: &Unit) -> Result<()> {
    let Unit { name, bias, range: [low, high], .. } = unit;
    ensure!(bias.is_none_or(f32::is_finite), "unit {name:?} has a bias that is not finite");
    ensure!(low <= high, "unit {name:?} has the empty range from {low} to {high}");
    Ok(())
}
