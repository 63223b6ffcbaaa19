//! The variants of the product kernel, and the choice between them by shape and adapter.

use serde::{Deserialize, Serialize};
use wgrad_core::plan::Product;

use crate::kernels::Hardware;
use crate::kernels::product::Reading;
use crate::tune::Table;

/// The most turns of a product's main loop, to stay below the limit of old Mesa drivers.
const MAX_TURNS: usize = 8192;
/// The most memory for the partial sums of a split product, unless its depth leaves no choice.
const MAX_PARTIAL_BYTES: usize = 64 << 20;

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
}

/// A variant of the product kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    /// Its tile.
    pub tile: Tile,
    /// Into how many parts the depth is split. A second dispatch adds them, in order.
    pub splits: usize,
}

const fn tile([rows, columns, depth]: [usize; 3], [thread_rows, thread_columns]: [usize; 2], slices: usize, pages: usize) -> Tile {
    Tile { rows, columns, depth, thread_rows, thread_columns, slices, pages }
}

impl Tile {
    /// Every tile there is.
    pub const ALL: &[Self] = &[
        tile([128, 128, 8], [8, 8], 1, 1),
        tile([128, 128, 8], [8, 8], 1, 2),
        tile([128, 128, 16], [8, 8], 1, 1),
        tile([128, 128, 16], [8, 8], 1, 2),
        tile([128, 128, 32], [8, 8], 1, 1),
        tile([128, 128, 8], [16, 8], 1, 2),
        tile([128, 128, 16], [16, 8], 1, 2),
        tile([256, 128, 8], [16, 8], 1, 2),
        tile([128, 64, 16], [8, 8], 1, 2),
        tile([64, 128, 16], [8, 8], 1, 2),
        tile([128, 64, 16], [8, 4], 1, 2),
        tile([64, 64, 16], [8, 8], 1, 2),
        tile([64, 64, 16], [8, 4], 1, 2),
        tile([64, 64, 16], [4, 4], 1, 1),
        tile([64, 64, 32], [4, 4], 1, 2),
        tile([128, 32, 16], [8, 4], 1, 2),
        tile([64, 32, 32], [4, 4], 2, 1),
        tile([64, 32, 64], [8, 4], 4, 1),
        tile([32, 64, 32], [4, 4], 2, 1),
        tile([32, 32, 16], [4, 4], 1, 1),
        tile([32, 32, 32], [4, 4], 4, 1),
        tile([32, 32, 64], [4, 4], 4, 1),
        tile([32, 32, 128], [4, 4], 4, 1),
        tile([32, 16, 64], [4, 4], 8, 1),
        tile([16, 32, 128], [4, 4], 8, 1),
        tile([16, 16, 64], [4, 4], 16, 1),
        tile([16, 16, 128], [4, 4], 16, 1),
        tile([16, 16, 256], [4, 4], 16, 1),
        tile([8, 8, 256], [4, 4], 32, 1),
        tile([128, 16, 16], [4, 4], 1, 1),
        tile([128, 8, 32], [4, 4], 2, 1),
        tile([64, 16, 32], [4, 4], 4, 1),
        tile([8, 32, 64], [4, 4], 16, 1),
    ];

    pub(crate) fn threads(&self) -> usize {
        self.rows / self.thread_rows * (self.columns / self.thread_columns) * self.slices
    }

    /// The workgroups that cover the result.
    pub(crate) fn blocks(&self, product: &Product) -> usize {
        let [batches, rows, columns, _] = product.sizes();
        batches * rows.div_ceil(self.rows) * columns.div_ceil(self.columns)
    }

    /// The vectors of workgroup memory that each operand's tile takes.
    pub(crate) fn operand_vectors(&self, readings: [Reading; 2]) -> [usize; 2] {
        [0, 1].map(|side| [self.rows, self.columns][side] * (self.depth / 4 + usize::from(readings[side].along_inner)))
    }

    /// All its workgroup memory, in vectors. The slices' sums reuse that of the tiles.
    pub(crate) fn shared_vectors(&self, readings: [Reading; 2]) -> usize {
        let sums = if self.slices > 1 { self.slices * self.rows * self.columns / 4 } else { 0 };
        sums.max(self.pages * self.operand_vectors(readings).iter().sum::<usize>())
    }

    fn fits(&self, product: &Product, hardware: &Hardware) -> bool {
        16 * self.shared_vectors([&product.left, &product.right].map(Reading::of)) <= hardware.workgroup_bytes
    }
}

impl Choice {
    /// This choice with as near a number of splits as `product` allows.
    fn limited(self, product: &Product, hardware: &Hardware) -> Self {
        let [batches, rows, columns, depth] = product.sizes();
        let turns = depth.div_ceil(self.tile.depth);
        let most = MAX_PARTIAL_BYTES.min(hardware.buffer_bytes) / (4 * batches * rows * columns);
        Self { splits: self.splits.min(most).min(turns).max(turns.div_ceil(MAX_TURNS)), ..self }
    }

    /// Every choice that can run `product`, with splits that give 1 to 8 workgroups for each unit.
    pub(crate) fn candidates(product: &Product, hardware: &Hardware) -> Vec<Self> {
        let mut all = Vec::new();
        for &tile in Tile::ALL.iter().filter(|tile| tile.fits(product, hardware)) {
            for per_unit in [0, 1, 2, 4, 8] {
                let choice = Self { tile, splits: per_unit * hardware.units / tile.blocks(product) }.limited(product, hardware);
                if !all.contains(&choice) {
                    all.push(choice);
                }
            }
        }
        all
    }

    /// A model of its time, in cycles of one unit.
    pub(crate) fn cost(&self, product: &Product, hardware: &Hardware) -> f64 {
        let ([batches, rows, columns, depth], tile) = (product.sizes(), self.tile);
        let turns = depth.div_ceil(self.splits).div_ceil(tile.depth) as f64;
        let per_unit = (self.splits * tile.blocks(product)).div_ceil(hardware.units) as f64;
        let products = (tile.rows * tile.columns * tile.depth) as f64;
        let shared_reads = products * (1.0 / tile.thread_rows as f64 + 1.0 / tile.thread_columns as f64);
        let fetches = [(&product.left, tile.rows), (&product.right, tile.columns)]
            .map(|(operand, size)| (size * tile.depth) as f64 * if Reading::of(operand).aligned { 0.1 } else { 0.3 });
        let turn = products / 128.0 + shared_reads / 100.0 + fetches[0] + fetches[1];
        let resident = per_unit.min((32768 / (tile.threads() * tile.thread_rows * tile.thread_columns)).max(1) as f64);
        let main = turns * (per_unit * turn).max(per_unit / resident * (turn + 700.0));
        let partials = (self.splits * batches * rows * columns) as f64 / (4 * hardware.units) as f64;
        main + if self.splits > 1 { 5000.0 + partials } else { 0.0 }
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
        if let Some(choice) = given.filter(|choice| Tile::ALL.contains(&choice.tile) && choice.tile.fits(product, hardware)) {
            return choice.limited(product, hardware);
        }
        let costs = Choice::candidates(product, hardware).into_iter().map(|choice| (choice.cost(product, hardware), choice));
        costs.min_by(|a, b| a.0.total_cmp(&b.0)).expect("small tiles fit every adapter").1
    }
}
