//! A graph as tensor operations, a level at a time. Activities are `[units, batch]`.
//!
//! A level's activities are cut once into the pieces that later levels read, so no reader, and no
//! gradient of one, touches more than its own sources.

use std::collections::BTreeMap;
use std::ops::Range;

use wgrad_core::{Device, Tensor};

use super::graph::{Edge, Graph};
use super::topology::{Activation, UNBOUNDED};
use super::{index_tensor, select_rows, selection};

/// With a link in at least one of this many places, a matrix product is faster than gathering.
const PLACES_PER_LINK: usize = 128;

/// A unit's activity, this many steps ago.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    delay: usize,
    unit: usize,
}

impl From<&(Edge, usize)> for Source {
    fn from((edge, _): &(Edge, usize)) -> Self {
        Self { delay: edge.delay, unit: edge.from }
    }
}

/// One piece of an earlier level, or of any level at an earlier time.
struct Tap {
    delay: usize,
    level: usize,
    /// Piece 0 is the whole level.
    piece: usize,
    size: usize,
}

/// How a block meets the sources of its level. An index gives the source of each weight.
enum Wiring {
    /// Each unit has a link from every source.
    Full,
    /// The weights are spread over a matrix of zeros, with this many columns.
    Dense(Tensor, usize),
    /// Each weight fetches its source.
    Sparse(Tensor),
}

/// The weights of some units of a level: a row for each, filled up with zeros to the longest.
struct Block {
    shape: [usize; 2],
    wiring: Wiring,
}

struct Level {
    taps: Vec<Tap>,
    blocks: Vec<Block>,
    /// Brings the rows of the blocks into the order of the units.
    order: Option<Tensor>,
    activations: Vec<(Activation, usize)>,
    range: Option<[Tensor; 2]>,
}

/// The parts of a level that are read: their units one after another, and their sizes.
#[derive(Clone, Default)]
struct Parts {
    units: Vec<usize>,
    sizes: Vec<usize>,
}

/// The weights and biases of one time, cut up for the levels.
pub(super) struct Coefficients {
    matrices: Vec<Tensor>,
    biases: Vec<Tensor>,
}

/// For each level so far at one time, its pieces.
pub(super) type Activities = Vec<Vec<Tensor>>;

pub(super) struct Levels {
    /// All but that of the inputs.
    levels: Vec<Level>,
    /// For every level, the index of its parts and their sizes.
    parts: Vec<Option<(Tensor, Vec<usize>)>>,
    output_taps: Vec<Tap>,
    output_order: Option<Tensor>,
    /// The weight in each place of all blocks. One past the last stands for 0.
    places: Option<Tensor>,
    pub longest_delay: usize,
}

struct Builder<'a> {
    graph: &'a Graph,
    device: &'a Device,
    parts: Vec<Parts>,
    places: Vec<usize>,
}

fn position(sources: &[Source], source: impl Into<Source>) -> usize {
    sources.binary_search(&source.into()).expect("the sources were listed from these links")
}

impl Builder<'_> {
    /// The pieces that hold `sources`, which are sorted and distinct.
    fn taps(&mut self, sources: &[Source]) -> Vec<Tap> {
        let graph = self.graph;
        let origin = |source: &Source| (source.delay, graph.level_of(source.unit));
        let tap = |group: &[Source]| {
            let (delay, level) = origin(&group[0]);
            let units = &graph.levels[level];
            let parts = &mut self.parts[level];
            if group.len() == units.len() {
                return Tap { delay, level, piece: 0, size: group.len() };
            }
            parts.units.extend(group.iter().map(|source| source.unit - units.start));
            parts.sizes.push(group.len());
            Tap { delay, level, piece: parts.sizes.len(), size: group.len() }
        };
        sources.chunk_by(|a, b| origin(a) == origin(b)).map(tap).collect()
    }

    fn block(&mut self, units: &[usize], sources: &[Source]) -> Block {
        let rows = || units.iter().map(|&unit| self.graph.edges_into(unit..unit + 1));
        let width = rows().map(<[_]>::len).max().unwrap_or(0);
        let mut index = Vec::new();
        for row in rows() {
            let filler = (row[0].0, self.graph.weights.len());
            for link in row.iter().chain(std::iter::repeat(&filler)).take(width) {
                index.push(position(sources, link));
                self.places.push(link.1);
            }
        }
        let wiring = if rows().all(|row| row.len() == sources.len()) {
            Wiring::Full
        } else if sources.len() <= PLACES_PER_LINK * width {
            Wiring::Dense(index_tensor(&index, self.device), sources.len())
        } else {
            Wiring::Sparse(index_tensor(&index, self.device))
        };
        Block { shape: [units.len(), width], wiring }
    }

    /// Units share a block if their links number within a factor of 2, so zeros fill under half.
    fn blocks(&mut self, units: Range<usize>, sources: &[Source]) -> (Vec<Block>, Option<Tensor>) {
        let mut groups: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for unit in units.clone() {
            let links = self.graph.edges_into(unit..unit + 1).len();
            groups.entry(links.next_power_of_two()).or_default().push(unit);
        }
        let mut rows = vec![0; units.len()];
        for (row, unit) in groups.values().flatten().enumerate() {
            rows[unit - units.start] = row;
        }
        let blocks = groups.values().map(|group| self.block(group, sources)).collect();
        (blocks, selection(&rows, rows.len(), self.device))
    }

    fn level(&mut self, units: Range<usize>) -> Level {
        let edges = self.graph.edges_into(units.clone());
        let mut sources: Vec<_> = edges.iter().map(Source::from).collect();
        sources.sort_unstable();
        sources.dedup();
        let members = &self.graph.units[units.clone()];
        let (blocks, order) = self.blocks(units, &sources);
        let runs = members.chunk_by(|a, b| a.activation == b.activation);
        let limits = |end: usize| {
            let limits: Vec<_> = members.iter().map(|unit| unit.range[end]).collect();
            Tensor::from_slice(&limits, [limits.len(), 1], self.device)
        };
        let range = members.iter().any(|unit| unit.range != UNBOUNDED).then(|| [0, 1].map(limits));
        Level {
            taps: self.taps(&sources),
            blocks,
            order,
            activations: runs.map(|run| (run[0].activation, run.len())).collect(),
            range,
        }
    }
}

impl Block {
    #[track_caller]
    fn matrix(&self, weights: &Tensor) -> Tensor {
        let rows = weights.reshape(self.shape);
        let Wiring::Dense(index, columns) = &self.wiring else { return rows };
        let zeros = Tensor::zeros([self.shape[0], *columns], weights.device());
        zeros.scatter_add(1, &index.reshape(self.shape), &rows)
    }

    #[track_caller]
    fn sums(&self, matrix: &Tensor, sources: &Tensor) -> Tensor {
        let Wiring::Sparse(index) = &self.wiring else { return matrix.matmul(sources) };
        let shape = [self.shape[0], self.shape[1], sources.size(1)];
        (sources.index_select(0, index).reshape(shape) * matrix.unsqueeze(2)).sum(1)
    }
}

impl Level {
    fn size(&self) -> usize {
        self.blocks.iter().map(|block| block.shape[0]).sum()
    }

    #[track_caller]
    fn activities(&self, sources: &Tensor, matrices: &[Tensor], bias: &Tensor) -> Tensor {
        let mut sums = Vec::new();
        for (block, matrix) in self.blocks.iter().zip(matrices) {
            sums.push(block.sums(matrix, sources));
        }
        let net_input = select_rows(&Tensor::cat(&sums, 0), self.order.as_ref()) + bias;
        let sizes: Vec<_> = self.activations.iter().map(|&(_, size)| size).collect();
        let mut runs = net_input.split_with_sizes(&sizes, 0);
        for (run, (activation, _)) in runs.iter_mut().zip(&self.activations) {
            *run = activation.apply(run);
        }
        match &self.range {
            Some([low, high]) => Tensor::cat(&runs, 0).clamp(low, high),
            None => Tensor::cat(&runs, 0),
        }
    }
}

/// What `taps` read, joined. The last of `times` is the present.
#[track_caller]
fn read(taps: &[Tap], times: &[Activities]) -> Tensor {
    let inputs = &times[times.len() - 1][0][0];
    let piece = |tap: &Tap| match times.iter().nth_back(tap.delay) {
        Some(activities) => activities[tap.level][tap.piece].clone(),
        None => Tensor::zeros([tap.size, inputs.size(1)], inputs.device()),
    };
    Tensor::cat(&taps.iter().map(piece).collect::<Vec<_>>(), 0)
}

impl Levels {
    pub fn new(graph: &Graph, device: &Device) -> Self {
        let parts = vec![Parts::default(); graph.levels.len()];
        let mut builder = Builder { graph, device, parts, places: Vec::new() };
        let levels = graph.levels[1..].iter().map(|units| builder.level(units.clone())).collect();
        let outputs = || graph.outputs.iter().map(|&unit| Source { delay: 0, unit });
        let mut sorted: Vec<_> = outputs().collect();
        sorted.sort_unstable();
        let order: Vec<_> = outputs().map(|output| position(&sorted, output)).collect();
        let output_taps = builder.taps(&sorted);
        let on_device = |Parts { units, sizes }| {
            (!units.is_empty()).then(|| (index_tensor(&units, device), sizes))
        };
        Self {
            levels,
            parts: builder.parts.into_iter().map(on_device).collect(),
            output_taps,
            output_order: selection(&order, order.len(), device),
            places: selection(&builder.places, graph.weights.len(), device),
            longest_delay: graph.edges.iter().map(|(edge, _)| edge.delay).max().unwrap_or(0),
        }
    }

    #[track_caller]
    pub fn coefficients(&self, weights: &Tensor, biases: &Tensor) -> Coefficients {
        let placed = match &self.places {
            Some(places) => weights.pad(&[[0, 1]], 0.0).index_select(0, places),
            None => weights.clone(),
        };
        let blocks = || self.levels.iter().flat_map(|level| &level.blocks);
        let areas: Vec<_> = blocks().map(|block| block.shape[0] * block.shape[1]).collect();
        let matrices = blocks().zip(placed.split_with_sizes(&areas, 0));
        let sizes: Vec<_> = self.levels.iter().map(Level::size).collect();
        Coefficients {
            matrices: matrices.map(|(block, weights)| block.matrix(&weights)).collect(),
            biases: biases.unsqueeze(1).split_with_sizes(&sizes, 0),
        }
    }

    /// The outputs for `inputs`, one step after `times`, to which it adds its own activities.
    #[track_caller]
    pub fn step(
        &self,
        inputs: Tensor,
        coefficients: &Coefficients,
        times: &mut Vec<Activities>,
    ) -> Tensor {
        let now = times.len();
        times.push(vec![self.pieces(0, inputs)]);
        let mut matrices = &coefficients.matrices[..];
        for (level, bias) in self.levels.iter().zip(&coefficients.biases) {
            let activities = level.activities(&read(&level.taps, times), matrices, bias);
            matrices = &matrices[level.blocks.len()..];
            let pieces = self.pieces(times[now].len(), activities);
            times[now].push(pieces);
        }
        let outputs = select_rows(&read(&self.output_taps, times), self.output_order.as_ref());
        if let Some(last_read) = now.checked_sub(self.longest_delay) {
            times[last_read].clear();
        }
        outputs
    }

    #[track_caller]
    fn pieces(&self, level: usize, activities: Tensor) -> Vec<Tensor> {
        let mut pieces = vec![activities];
        if let Some((index, sizes)) = &self.parts[level] {
            pieces.extend(pieces[0].index_select(0, index).split_with_sizes(sizes, 0));
        }
        pieces
    }
}
