//! How a product is cut up. Nothing here depends on the number of threads.

use wgrad_core::plan::{Operand, Product};

use super::micro::Tile;

/// The elements of the vector operand that stay in the second-level cache while rows pass by.
const PANEL_BUDGET: usize = 160 << 10;
/// The sums that a task keeps.
const SUM_BUDGET: usize = 32 << 10;
/// Enough tasks to keep a desktop's cores evenly busy.
const WANTED_TASKS: usize = 16;

/// How the vector operand reaches the microkernel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Packing {
    /// Read where it lies.
    InPlace,
    /// Its columns are consecutive, and are copied.
    Copied,
    /// Its depth is consecutive, and is transposed.
    Transposed,
    /// One element at a time.
    Gathered,
}

/// "Rows" and "columns" are the microkernel's: those of the scalar and of the vector operand.
#[derive(Clone, Copy, Debug)]
pub(super) struct Blocking {
    /// Whether the product's left operand is the vector one, so that sums come out transposed.
    pub swapped: bool,
    pub tile: Tile,
    pub packing: Packing,
    pub block_rows: usize,
    pub block_columns: usize,
    pub block_depth: usize,
    /// The depth of one task. If there are several, a second pass adds their results.
    pub split_depth: usize,
    pub cycles: usize,
}

/// The size of the fewest equal pieces of `total` that are multiples of `unit` and at most about `most`.
fn even(total: usize, most: usize, unit: usize) -> usize {
    total.div_ceil(total.div_ceil(most.max(unit))).next_multiple_of(unit)
}

impl Blocking {
    pub fn choose(product: &Product, lanes: usize, registers: usize) -> Self {
        let options = [false, true].into_iter().flat_map(|swapped| {
            Tile::fitting(registers).map(move |tile| Self::new(product, swapped, tile, lanes))
        });
        options.min_by_key(|blocking| blocking.cycles).expect("some tile fits")
    }

    fn new(product: &Product, swapped: bool, tile: Tile, lanes: usize) -> Self {
        let (scalar, vector) =
            if swapped { (&product.right, &product.left) } else { (&product.left, &product.right) };
        let (batches, rows, columns, depth) = (
            scalar.batch.count(),
            scalar.outer.count(),
            vector.outer.count(),
            scalar.inner.count(),
        );
        let panel = tile.vectors * lanes;
        let arithmetic = batches
            * rows.div_ceil(tile.rows)
            * columns.div_ceil(panel)
            * (depth * tile.cost() + 4 * tile.rows * tile.vectors + 40)
            / 2;
        let wanted =
            (arithmetic / 30_000).clamp(1, WANTED_TASKS).next_power_of_two().div_ceil(batches);

        let mut block_columns = even(columns, if depth <= 256 { 1024 } else { 256 }, panel);
        let fits_whole = depth * block_columns <= PANEL_BUDGET && depth <= 2048;
        // A block that is packed again for each task wants many rows to pay for it.
        let most_rows = if fits_whole { SUM_BUDGET / 4 } else { 2 * SUM_BUDGET } / block_columns;
        let mut block_rows = even(rows, most_rows, tile.rows);
        let tasks = |block_rows: usize, block_columns: usize| {
            rows.div_ceil(block_rows) * columns.div_ceil(block_columns)
        };
        let splits = if depth >= 8 * rows.max(columns).min(512) {
            (wanted / tasks(block_rows, block_columns)).clamp(1, depth.div_ceil(256))
        } else {
            1
        };
        let splits = splits.max(depth >> 17);
        while splits * tasks(block_rows, block_columns) < wanted {
            match (block_rows > tile.rows, block_columns > panel) {
                (true, narrower) if block_rows >= block_columns || !narrower => {
                    block_rows = even(rows, block_rows / 2, tile.rows).min(block_rows - tile.rows)
                }
                (_, true) => {
                    block_columns =
                        even(columns, block_columns / 2, panel).min(block_columns - panel)
                }
                _ => break,
            }
        }
        let split_depth = depth.div_ceil(splits);
        let block_depth = if fits_whole {
            split_depth
        } else {
            even(split_depth, if splits > 1 { 128 } else { 512 }, 16)
        };

        let packing = Packing::of(vector, block_rows, lanes);
        let packs = if fits_whole && splits == 1 {
            rows.div_ceil(block_rows).min(2)
        } else {
            rows.div_ceil(block_rows)
        };
        let per_hundred = match packing {
            Packing::InPlace => 0,
            Packing::Copied => 12,
            Packing::Transposed => 40,
            Packing::Gathered => 150,
        };
        let moves = packs * columns.next_multiple_of(panel) * depth * per_hundred
            + usize::from(swapped) * splits * rows.next_multiple_of(lanes) * columns * 40;
        let cycles = arithmetic + batches * moves / 100;
        Self { swapped, tile, packing, block_rows, block_columns, block_depth, split_depth, cycles }
    }
}

impl Packing {
    fn of(vector: &Operand, block_rows: usize, lanes: usize) -> Self {
        let (step, single) = (vector.inner.last().stride, vector.inner.dims.len() <= 1);
        if vector.outer.is_contiguous() {
            // Far-apart rows fight over cache sets, which only a few passes can afford.
            let is_cheap = step.abs() <= 128 || block_rows <= 16;
            if single && is_cheap { Self::InPlace } else { Self::Copied }
        } else if step == 1 && (single || vector.inner.last().extent.is_multiple_of(lanes)) {
            Self::Transposed
        } else {
            Self::Gathered
        }
    }
}
