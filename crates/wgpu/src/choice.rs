//! The choice of a product's variant, from its own shapes and the adapter alone.

use serde::{Deserialize, Serialize};
use wgrad_core::plan::Product;

use crate::cost::cycles;
use crate::kernels::Hardware;
use crate::kernels::operand::Reading;
use crate::tiles::Tile;
use crate::tune::Table;

/// The most iterations of a product's main loop, to stay below the limit of old Mesa drivers.
const MAX_ITERATIONS: usize = 8192;
/// The most memory for the partial sums of split-K, unless the depth leaves no choice.
const MAX_PARTIAL_BYTES: usize = 64 << 20;
/// A software adapter runs a product of fewer multiply-adds sooner than it compiles a tiled kernel.
const NOT_WORTH_COMPILING: usize = 1 << 19;

/// A variant of the product kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    /// Its tile.
    pub tile: Tile,
    /// Into how many parts the depth is split (split-K). A second dispatch adds them, in order.
    pub splits: usize,
}

impl Choice {
    /// This choice with as near a number of splits as `product` allows.
    fn limited(self, product: &Product, hardware: &Hardware) -> Self {
        let [batches, rows, columns, depth] = product.sizes();
        let iterations =
            if self.tile == Tile::DIRECT { depth } else { depth.div_ceil(self.tile.depth) };
        let most = MAX_PARTIAL_BYTES.min(hardware.buffer_bytes) / (4 * batches * rows * columns);
        let least = iterations.div_ceil(MAX_ITERATIONS);
        Self { splits: self.splits.min(most).min(iterations).max(least), ..self }
    }

    /// Every choice that can run `product`, with splits that give 1 to 8 workgroups for each unit.
    pub(crate) fn candidates(product: &Product, hardware: &Hardware) -> Vec<Self> {
        let mut all = Vec::new();
        for &tile in Tile::ALL.iter().filter(|tile| tile.fits(product, hardware)) {
            for per_unit in [0, 1, 2, 4, 8] {
                let splits = per_unit * hardware.units / tile.blocks(product);
                let choice = Self { tile, splits }.limited(product, hardware);
                if !all.contains(&choice) {
                    all.push(choice);
                }
            }
        }
        all
    }

    /// Whether it is among the few that products of changing size share. Each tile is a shader for
    /// every epilogue, so the best of all would compile new ones for as long as new sizes came.
    fn is_general(self, product: &Product, hardware: &Hardware) -> bool {
        let [batches, rows, columns, depth] = product.sizes();
        let narrowest = rows.min(columns);
        let is_large = narrowest > Tile::MEDIUM.rows;
        let is_tall = columns <= Tile::MEDIUM.columns && rows > Tile::MEDIUM.rows;
        // A batch of matrices is mostly attention, whose heads are narrow.
        let is_shallow = batches > 1 || depth <= Tile::SMALL_DEEP.depth / 2;
        // WebGPU's smallest workgroup memory may hold none of the others.
        let is_cramped =
            !Tile::SMALL_DEEP.fits(product, hardware) || !Tile::LARGE.fits(product, hardware);
        // A software adapter has so few units that any large product fills them.
        let may_starve = !(hardware.is_software && is_large);
        let is_tile_general = match self.tile {
            Tile::LARGE => is_large,
            Tile::MEDIUM => is_tall,
            Tile::SMALL_SHALLOW => is_shallow || is_cramped,
            Tile::SMALL_DEEP => !is_shallow && may_starve,
            Tile::TINY => narrowest < Tile::TINY.rows || batches * rows <= Tile::MEDIUM.rows,
            Tile::LARGE_COOPERATIVE | Tile::MEDIUM_COOPERATIVE => true,
            _ => false,
        };
        // Split-K has shaders of its own, and gains little unless the product is deep.
        let is_deep = depth > (2 * narrowest).min(MAX_ITERATIONS);
        is_tile_general && (self.splits == 1 || is_deep)
    }
}

/// Whether `product` may take any variant. A convolution may: its pixels are always many, so that
/// its layer all but decides the tile. A layer's matmul may if its batch looks fixed.
fn deserves_any_variant(product: &Product) -> bool {
    let Product { left, right, .. } = product;
    let [batches, rows, _, depth] = product.sizes();
    // The left operand has a row for each sample. A weight's gradient reads it transposed.
    let samples = if Reading::of_both(product)[0].along_inner { rows } else { depth };
    let is_plain_matrix = left.outer.dims.len() <= 1 && left.inner.dims.len() <= 1;
    left.patches.or(right.patches).is_some()
        || (is_plain_matrix && looks_fixed(batches) && looks_fixed(samples))
}

/// Whether `size` is 1, or a power of two or of ten that is not small.
///
/// A batch size that someone chose is mostly such a one, and a size that follows the data hardly
/// ever is. So these get the variant that suits them best, and all others share a few.
fn looks_fixed(size: usize) -> bool {
    /// Below this, powers of two are too large a share of all numbers.
    const SMALL: usize = 32;
    let is_power = size.is_power_of_two() || size == 10usize.pow(size.ilog10());
    size == 1 || (size >= SMALL && is_power)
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
        if let Some(choice) = self.forced.or_else(|| self.table.get(product))
            && Tile::ALL.contains(&choice.tile)
            && choice.tile.fits(product, hardware)
        {
            return choice.limited(product, hardware);
        }
        if hardware.is_software && product.sizes().iter().product::<usize>() < NOT_WORTH_COMPILING {
            return Choice { tile: Tile::DIRECT, splits: 1 }.limited(product, hardware);
        }
        let is_specialized = deserves_any_variant(product);
        let costs = Choice::candidates(product, hardware)
            .into_iter()
            .filter(|choice| is_specialized || choice.is_general(product, hardware))
            .map(|choice| (cycles(choice, product, hardware), choice));
        costs.min_by(|a, b| a.0.total_cmp(&b.0)).expect("small tiles fit every adapter").1
    }
}
