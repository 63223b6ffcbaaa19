//! The variants of the product kernel, and the choice between them by shape and adapter.

use serde::{Deserialize, Serialize};
use wgrad_core::plan::{Operand, Product};

use crate::kernels::Hardware;
use crate::kernels::product::Reading;
use crate::shader::THREADS;
use crate::tune::Table;

/// The most turns of a product's main loop, to stay below the limit of old Mesa drivers.
const MAX_TURNS: usize = 8192;
/// The most memory for the partial sums of a split product, unless its depth leaves no choice.
const MAX_PARTIAL_BYTES: usize = 64 << 20;
const LAUNCH_CYCLES: f64 = 2800.0;
/// The second dispatch of a split product, which cannot start until the first has drained.
const SPLIT_CYCLES: f64 = 7500.0;
/// One step of the depth, for a workgroup of the direct kernel.
const DIRECT_CYCLES: f64 = 130.0;
/// A software adapter runs a product of fewer multiply-adds sooner than it compiles a tiled kernel.
const NOT_WORTH_COMPILING: usize = 1 << 19;

/// The shape of a workgroup's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tile {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) depth: usize,
    pub(crate) thread_rows: usize,
    pub(crate) thread_columns: usize,
    /// Groups of threads that share the depth.
    pub(crate) slices: usize,
    /// With two copies of the tiles in workgroup memory, a turn needs one barrier and not two.
    pub(crate) pages: usize,
    /// Whether an operand that runs along the depth is transposed on its way to workgroup memory.
    pub(crate) transposes: bool,
    /// Whether it multiplies f16 cooperative matrices. A subgroup then takes a thread's part.
    pub(crate) cooperative: bool,
}

/// A variant of the product kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    /// Its tile.
    pub tile: Tile,
    /// Into how many parts the depth is split. A second dispatch adds them, in order.
    pub splits: usize,
}

const fn tile(
    [rows, columns, depth]: [usize; 3],
    [thread_rows, thread_columns]: [usize; 2],
    slices: usize,
    pages: usize,
) -> Tile {
    Tile {
        rows,
        columns,
        depth,
        thread_rows,
        thread_columns,
        slices,
        pages,
        transposes: false,
        cooperative: false,
    }
}

const fn turned(size: [usize; 3], thread: [usize; 2], slices: usize, pages: usize) -> Tile {
    Tile { transposes: true, ..tile(size, thread, slices, pages) }
}

const fn cooperative(size: [usize; 3], subgroup: [usize; 2], pages: usize) -> Tile {
    Tile { cooperative: true, ..tile(size, subgroup, 1, pages) }
}

/// How an operand's tile lies in workgroup memory, in vectors of four elements.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub along_inner: bool,
    pub pitch: usize,
    pub vectors: usize,
}

impl Tile {
    /// Not a tile as such: each thread reads the operands for four results itself.
    pub(crate) const DIRECT: Self = tile([THREADS, 4, 4], [1, 4], 1, 0);

    /// Every tile there is.
    pub const ALL: &[Self] = &[
        Self::DIRECT,
        turned([128, 128, 8], [16, 8], 1, 2),
        turned([256, 64, 8], [16, 8], 1, 2),
        turned([128, 128, 8], [8, 8], 1, 2),
        turned([128, 64, 16], [8, 8], 1, 2),
        turned([64, 64, 16], [8, 4], 1, 2),
        turned([128, 32, 16], [8, 4], 1, 2),
        turned([64, 64, 16], [4, 4], 1, 1),
        tile([64, 64, 32], [4, 4], 1, 2),
        tile([64, 32, 32], [4, 4], 2, 1),
        tile([32, 32, 16], [4, 4], 1, 1),
        tile([32, 32, 64], [4, 4], 4, 1),
        tile([16, 32, 128], [4, 4], 8, 1),
        tile([16, 16, 64], [4, 4], 16, 1),
        tile([16, 16, 128], [4, 4], 16, 1),
        tile([8, 8, 256], [4, 4], 32, 1),
        tile([128, 8, 32], [4, 4], 2, 1),
        tile([64, 16, 32], [4, 4], 4, 1),
        tile([8, 32, 64], [4, 4], 16, 1),
        cooperative([256, 128, 32], [64, 64], 1),
        cooperative([128, 128, 32], [64, 64], 1),
        cooperative([128, 64, 32], [32, 32], 1),
        cooperative([64, 64, 32], [32, 32], 2),
        cooperative([32, 32, 32], [16, 16], 1),
    ];

    /// Whether it is for mixed precision.
    pub fn is_cooperative(&self) -> bool {
        self.cooperative
    }

    /// The threads, or the subgroups, across and down the tile.
    fn grid(&self) -> [usize; 2] {
        [self.rows / self.thread_rows, self.columns / self.thread_columns]
    }

    pub(crate) fn threads(&self, hardware: &Hardware) -> usize {
        let lanes = hardware.matrices.filter(|_| self.cooperative).map_or(1, |[_, lanes]| lanes);
        self.grid()[0] * self.grid()[1] * self.slices * lanes
    }

    /// The expressions for a thread's place down and across the tile.
    ///
    /// Neighbours lie in a Z curve: NVIDIA serves a vector from workgroup memory in half the time
    /// when adjacent pairs of threads want the same one.
    pub(crate) fn thread_places(&self) -> [String; 2] {
        let (bits, mut terms) =
            (self.grid().map(|count| count.ilog2() as usize), [Vec::new(), Vec::new()]);
        let turns = [1, 0, 1, 1, 0].into_iter().chain([1; 8]).chain([0; 8]);
        for side in turns {
            if terms[side].len() < bits[side] {
                let from = terms[0].len() + terms[1].len();
                terms[side]
                    .push(format!("((thread >> {from}u) & 1u) * {}u", 1 << terms[side].len()));
            }
        }
        terms.map(|terms| terms.join(" + "))
    }

    /// The workgroups that cover the result.
    pub(crate) fn blocks(&self, product: &Product) -> usize {
        let [batches, rows, columns, _] = product.sizes();
        if *self == Self::DIRECT {
            return (batches * rows * columns.div_ceil(4)).div_ceil(THREADS);
        }
        batches * rows.div_ceil(self.rows) * columns.div_ceil(self.columns)
    }

    /// Rows are padded where threads would otherwise meet in one bank of workgroup memory.
    pub(crate) fn layouts(&self, readings: [Reading; 2], hardware: &Hardware) -> [Layout; 2] {
        [0, 1].map(|side| {
            let (size, read_along_inner) =
                ([self.rows, self.columns][side], readings[side].along_inner);
            let along_inner = read_along_inner && !(self.transposes && hardware.lane_stores);
            let (rows, width) = if along_inner { (size, self.depth) } else { (self.depth, size) };
            let pitch =
                width / 4 + if self.cooperative { 2 } else { usize::from(read_along_inner) };
            Layout { along_inner, pitch, vectors: rows * pitch }
        })
    }

    /// The vectors of its tiles. The sums of slices and of riders reuse them.
    pub(crate) fn shared_vectors(&self, readings: [Reading; 2], hardware: &Hardware) -> usize {
        let sums = self.columns / 4
            * if self.slices > 1 { self.slices * self.rows } else { self.grid()[0] };
        sums.max(
            self.pages
                * self
                    .layouts(readings, hardware)
                    .iter()
                    .map(|layout| layout.vectors)
                    .sum::<usize>(),
        )
    }

    fn fits(&self, product: &Product, hardware: &Hardware) -> bool {
        let vectors =
            self.shared_vectors([&product.left, &product.right].map(Reading::of), hardware);
        match hardware.matrices.filter(|_| product.mixed_precision) {
            _ if !self.cooperative => 16 * vectors <= hardware.workgroup_bytes,
            // Each matrix of sums has its own copy of the epilogue.
            Some([side, _]) if self.thread_rows * self.thread_columns > 16 * side * side => false,
            Some([side, _]) => {
                8 * vectors + 4 * side * side * self.grid()[0] * self.grid()[1]
                    <= hardware.workgroup_bytes
            }
            None => false,
        }
    }
}

impl Choice {
    /// This choice with as near a number of splits as `product` allows.
    fn limited(self, product: &Product, hardware: &Hardware) -> Self {
        let [batches, rows, columns, depth] = product.sizes();
        let turns = if self.tile == Tile::DIRECT { depth } else { depth.div_ceil(self.tile.depth) };
        let most = MAX_PARTIAL_BYTES.min(hardware.buffer_bytes) / (4 * batches * rows * columns);
        Self { splits: self.splits.min(most).min(turns).max(turns.div_ceil(MAX_TURNS)), ..self }
    }

    /// Every choice that can run `product`, with splits that give 1 to 8 workgroups for each unit.
    pub(crate) fn candidates(product: &Product, hardware: &Hardware) -> Vec<Self> {
        let mut all = Vec::new();
        for &tile in Tile::ALL.iter().filter(|tile| tile.fits(product, hardware)) {
            for per_unit in [0, 1, 2, 4, 8] {
                let choice =
                    Self { tile, splits: per_unit * hardware.units / tile.blocks(product) }
                        .limited(product, hardware);
                if !all.contains(&choice) {
                    all.push(choice);
                }
            }
        }
        all
    }

    /// A model of its time, in cycles. The numbers are a fit to `wgrad tune` on an H100.
    pub(crate) fn cost(&self, product: &Product, hardware: &Hardware) -> f64 {
        let ([batches, rows, columns, depth], tile) = (product.sizes(), self.tile);
        let (area, turns) =
            (tile.rows * tile.columns, depth.div_ceil(self.splits).div_ceil(tile.depth));
        let splits = depth.div_ceil(turns * tile.depth);

        let rereads = 1.0 / tile.thread_rows as f64 + 1.0 / tile.thread_columns as f64;
        let per_product =
            if tile.cooperative { 0.0006 + 0.0012 * rereads } else { 0.0056 + 0.0024 * rereads };
        let fetch = |operand: &Operand, size: usize| match Reading::of(operand) {
            Reading { aligned: false, .. } => 0.256 * size as f64,
            Reading { along_inner: true, .. } => 0.21 * size as f64,
            _ => 0.064 * size as f64,
        };
        let tiled = area as f64 * per_product
            + fetch(&product.left, tile.rows)
            + fetch(&product.right, tile.columns);
        let turn = tile.depth as f64 * if tile == Tile::DIRECT { DIRECT_CYCLES } else { tiled };
        let finish =
            area as f64 * (0.11 * tile.slices as f64 + if columns % 4 == 0 { 0.0 } else { 0.28 });

        // Workgroups that fit a unit's registers together hide each other's latency.
        let wave = |groups: usize| {
            turns as f64 * (groups as f64 * turn).hypot(443.0 + 0.07 * turn)
                + groups as f64 * finish
        };
        let resident = (65536 / (area * tile.slices + 80 * tile.threads(hardware))).max(1);
        let groups = (splits * tile.blocks(product)).div_ceil(hardware.units);
        let main = (groups / resident) as f64 * wave(resident)
            + if groups % resident > 0 { wave(groups % resident) } else { 0.0 };
        let partials = 0.48 * (splits * batches * rows * columns) as f64 / hardware.units as f64;
        LAUNCH_CYCLES + main + if splits > 1 { SPLIT_CYCLES + partials } else { 0.0 }
    }
}

/// Where a device's variants come from. Never from timing during a run, so runs repeat to the bit.
#[derive(Default)]
pub(crate) struct Tiling {
    /// For tests: used wherever it fits.
    pub forced: Option<Choice>,
    /// What `wgrad tune` measured.
    pub table: Table,
}

impl Tiling {
    pub fn choose(&self, product: &Product, hardware: &Hardware) -> Choice {
        let given = self.forced.or_else(|| self.table.get(product));
        if let Some(choice) = given.filter(|choice| {
            Tile::ALL.contains(&choice.tile) && choice.tile.fits(product, hardware)
        }) {
            return choice.limited(product, hardware);
        }
        if hardware.is_software && product.sizes().iter().product::<usize>() < NOT_WORTH_COMPILING {
            return Choice { tile: Tile::DIRECT, splits: 1 }.limited(product, hardware);
        }
        let costs = Choice::candidates(product, hardware)
            .into_iter()
            .map(|choice| (choice.cost(product, hardware), choice));
        costs.min_by(|a, b| a.0.total_cmp(&b.0)).expect("small tiles fit every adapter").1
    }
}
