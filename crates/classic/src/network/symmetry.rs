//! Changes of a network's weights that leave its outputs as they are.

use std::collections::HashMap;

use wgrad_core::{Param, Result, Tensor};

use super::graph::{Edge, Graph, ensure};
use super::topology::Constraint;
use super::{GraphNetwork, index_tensor};

/// A link, as one of its ends sees it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Neighbour {
    unit: usize,
    delay: usize,
    is_source: bool,
    constraint: Constraint,
}

/// Which units of a graph can change sign, and which can change places.
struct Symmetries {
    neighbours: Vec<Vec<Neighbour>>,
    can_flip: Vec<bool>,
    /// Sets of interchangeable units, in the order of the levels. Most may have one member.
    classes: Vec<Vec<usize>>,
}

impl Symmetries {
    fn of(graph: &Graph) -> Self {
        let count = graph.units.len();
        let mut is_free: Vec<_> = (0..count).map(|unit| unit >= graph.inputs()).collect();
        graph.outputs.iter().for_each(|&output| is_free[output] = false);
        let mut neighbours = vec![Vec::new(); count];
        for &(Edge { from, to, delay }, weight) in &graph.edges {
            let weight = &graph.weights[weight];
            for (end, unit, is_source) in [(to, from, true), (from, to, false)] {
                let constraint = weight.constraint;
                neighbours[end].push(Neighbour { unit, delay, is_source, constraint });
                is_free[end] &= !weight.is_tied;
            }
        }
        let mut can_flip = Vec::new();
        let mut classes = Vec::new();
        let mut numbers = HashMap::new();
        for (number, (unit, links)) in graph.units.iter().zip(&mut neighbours).enumerate() {
            links.sort_by_key(|link| !link.is_source);
            let is_signed = links.iter().any(|link| link.constraint == Constraint::NonNegative);
            let is_odd = unit.activation.is_odd() && unit.range[0] == -unit.range[1];
            can_flip.push(is_free[number] && is_odd && !is_signed);
            let alone = (!is_free[number]).then_some(number);
            let role = (alone, unit.activation, unit.range.map(f32::to_bits), &*links);
            let class = *numbers.entry(role).or_insert(classes.len());
            classes.resize_with(classes.len().max(class + 1), Vec::new);
            classes[class].push(number);
        }
        Self { neighbours, can_flip, classes }
    }
}

/// For each place in the graph, the unit that moves there and the sign that it takes.
struct Rearrangement(Vec<(usize, f32)>);

impl Rearrangement {
    fn none(graph: &Graph) -> Self {
        Self((0..graph.units.len()).map(|unit| (unit, 1.0)).collect())
    }

    /// The weight that moves to `edge`, and its sign.
    fn weight_at(&self, edge: Edge, graph: &Graph) -> (usize, f32) {
        let (from, first_sign) = self.0[edge.from];
        let (to, second_sign) = self.0[edge.to];
        let weight = graph.weight_of(Edge { from, to, ..edge });
        (weight.expect("interchangeable units have the same links"), first_sign * second_sign)
    }

    fn apply(&self, network: &GraphNetwork) {
        let graph = &*network.graph;
        let mut weights = vec![(0, 1.0); graph.weights.len()];
        graph.edges.iter().for_each(|&(edge, place)| weights[place] = self.weight_at(edge, graph));
        let inputs = graph.inputs();
        let biases = self.0[inputs..].iter().map(|&(unit, sign)| (unit - inputs, sign));
        rearrange(&network.weight, weights);
        rearrange(&network.bias, biases);
    }
}

fn rearrange(param: &Param, moves: impl IntoIterator<Item = (usize, f32)>) {
    let (sources, signs): (Vec<_>, Vec<_>) = moves.into_iter().unzip();
    let old = param.value();
    let signs = Tensor::from_slice(&signs, [signs.len()], old.device());
    param.set(&(old.index_select(-1, &index_tensor(&sources, old.device())) * signs));
}

/// One parameter's values over time, out of rows of `width`.
fn over_time(values: &[f32], place: usize, width: usize) -> impl Iterator<Item = f32> {
    values[place..].iter().step_by(width).copied()
}

/// These leave an optimizer's state where it was, so make a new optimizer afterwards.
impl GraphNetwork {
    /// Negates a hidden unit's bias and its weights in and out.
    ///
    /// Its activation must be odd, its range symmetric, and none of its links tied or non-negative.
    pub fn flip_sign(&self, unit: impl ToString) -> Result<()> {
        let name = unit.to_string();
        let number = self.graph.number(&name)?;
        ensure!(
            Symmetries::of(&self.graph).can_flip[number],
            "unit {name:?} cannot change sign: it must be hidden, with an odd activation, a symmetric range, and no tied or non-negative link"
        );
        let mut flip = Rearrangement::none(&self.graph);
        flip.0[number].1 = -1.0;
        flip.apply(self);
        Ok(())
    }

    /// Exchanges the biases and weights of two hidden units that differ in nothing else.
    pub fn swap_units(&self, first: impl ToString, second: impl ToString) -> Result<()> {
        let first = first.to_string();
        let second = second.to_string();
        let a = self.graph.number(&first)?;
        let b = self.graph.number(&second)?;
        let classes = Symmetries::of(&self.graph).classes;
        ensure!(
            classes.iter().any(|class| class.contains(&a) && class.contains(&b)),
            "units {first:?} and {second:?} cannot change places: they must be hidden, with the same activation, range, neighbours and constraints, and no tied link"
        );
        let mut swap = Rearrangement::none(&self.graph);
        swap.0.swap(a, b);
        swap.apply(self);
        Ok(())
    }

    /// How many weight vectors the flips and swaps reach: `Π 2^M · M!` for tanh layers of `M` units.
    ///
    /// It is infinite past the range of f64, as for a tanh layer of 151 units.
    pub fn symmetry_count(&self) -> f64 {
        let Symmetries { can_flip, classes, .. } = Symmetries::of(&self.graph);
        let flips = can_flip.iter().map(|&can| if can { 2.0 } else { 1.0 });
        let orders = classes.iter().flat_map(|class| 1..=class.len()).map(|n| n as f64);
        flips.chain(orders).product()
    }

    /// Moves to the one weight vector that stands for all that flips and swaps reach.
    ///
    /// Level by level, a unit is described by its bias and then its weights to units that are
    /// already settled. The first of these that is not 0 is made positive, and interchangeable units
    /// are sorted by them. The result is unique unless a description is all zeros, or two are equal.
    /// The host does the sorting, so this waits for the device.
    pub fn canonicalize(&self) -> Result<()> {
        let graph = &*self.graph;
        let Symmetries { neighbours, can_flip, classes } = Symmetries::of(graph);
        let weights = self.weights().to_vec()?;
        let biases = self.bias.value().to_vec()?;
        let mut is_settled = vec![false; graph.units.len()];
        let (fixed, movable): (Vec<_>, Vec<_>) =
            classes.iter().partition(|class| class.len() == 1 && !can_flip[class[0]]);
        fixed.iter().for_each(|class| is_settled[class[0]] = true);

        let mut moves = Rearrangement::none(graph);
        for class in movable {
            let describe = |&unit: &usize| {
                let place = unit - graph.inputs();
                let width = graph.units.len() - graph.inputs();
                let mut values: Vec<_> = over_time(&biases, place, width).collect();
                for link in neighbours[unit].iter().filter(|link| is_settled[link.unit]) {
                    let (from, to) =
                        if link.is_source { (link.unit, unit) } else { (unit, link.unit) };
                    let (place, sign) =
                        moves.weight_at(Edge { from, to, delay: link.delay }, graph);
                    values
                        .extend(over_time(&weights, place, graph.weights.len()).map(|w| w * sign));
                }
                let leading = values.iter().find(|&&value| value != 0.0);
                let sign = leading.filter(|_| can_flip[unit]).map_or(1.0, |value| value.signum());
                // Adding 0 turns -0 into 0, which the total order would tell apart.
                values.iter_mut().for_each(|value| *value = *value * sign + 0.0);
                (values, (unit, sign))
            };
            let mut described: Vec<_> = class.iter().map(describe).collect();
            described.sort_by(|(a, _), (b, _)| {
                let mut orders = a.iter().zip(b).map(|(a, b)| a.total_cmp(b));
                orders.find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
            });
            for (&place, (_, mover)) in class.iter().zip(described) {
                moves.0[place] = mover;
                is_settled[place] = true;
            }
        }
        moves.apply(self);
        Ok(())
    }
}
