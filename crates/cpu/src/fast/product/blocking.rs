//! How a product is cut up. Nothing here depends on the number of threads.

use wgrad_core::plan::Product;

use super::micro::Tile;
use super::operand::Order;
use crate::fast::simd::{LINE, Registers};

/// The elements of the vector operand that stay in the second-level cache while rows pass by.
const PANEL_BUDGET: usize = 160 << 10;
/// The elements of a block of a streamed operand. The next one is on its way meanwhile.
const STREAM_BUDGET: usize = 64 << 10;
/// The sums that a task keeps.
const SUM_BUDGET: usize = 32 << 10;
/// The least arithmetic that is worth a task.
const TASK_CYCLES: usize = 15_000;
/// Enough tasks to keep a desktop's cores evenly busy.
pub(super) const WANTED_TASKS: usize = 16;

// The sizes and costs below are empirical. They decide the speed and the order of sums, and any
// values give a right product.

/// The most columns in a block.
const WIDE_BLOCK: usize = 1024;
/// The same if the depth is above [`SHALLOW`], so that a packed block stays near its budget.
const NARROW_BLOCK: usize = 256;
const SHALLOW: usize = 256;
/// The most depth that is packed in one piece.
const WHOLE_DEPTH: usize = 2048;
/// The depth of a packed block otherwise, and where blocks are streamed or the depth is split.
const LONG_BLOCK_DEPTH: usize = 512;
const SHORT_BLOCK_DEPTH: usize = 128;
/// A product is deep, and may be split along its depth (split-K), if that is this many times its
/// longer side. A side counts up to [`LONG_SIDE`].
const DEEP_RATIO: usize = 8;
const LONG_SIDE: usize = 512;
/// The least depth that is worth a task of a split product.
const LEAST_SPLIT_DEPTH: usize = 256;
/// Any product is split into at least one task for each so much depth.
const MOST_SPLIT_DEPTH: usize = 1 << 17;
/// With no more rows than this, each packed element is used too little to hide its fetching.
const STREAMED_ROWS: usize = 256;
/// The least rows that pay for packing a block that no other task uses.
const LEAST_BLOCK_ROWS: usize = 32;
/// The vector operand is read in place if its rows are at most this far apart, or if it is passed
/// over for no more than [`FEW_ROWS`].
const NEAR_STRIDE: i64 = 128;
const FEW_ROWS: usize = 16;
/// Scalars further apart than this, four cache lines, defeat the processor's prefetching.
const FAR_STRIDE: i64 = 64;

/// Half-cycles to start a tile, and to load and store one vector of its sums.
const TILE_HALF_CYCLES: usize = 40;
const SUM_HALF_CYCLES: usize = 4;
/// What it costs to start a usual epilogue on a run of elements.
const RUN_CYCLES: usize = 100;
/// Cycles for a hundred elements that are copied, transposed, moved one by one, or missed in cache.
const COPY_COST: usize = 12;
const TRANSPOSE_COST: usize = 40;
const GATHER_COST: usize = 150;
const MISS_COST: usize = 100;

/// "Rows" and "columns" are the microkernel's: those of the scalar and of the vector operand.
#[derive(Clone, Copy, Debug)]
pub(super) struct Blocking {
    /// Whether the product's left operand is the vector one, so that sums come out transposed.
    pub swapped: bool,
    pub tile: Tile,
    /// Whether the vector operand is read where it lies, and not packed.
    pub in_place: bool,
    /// Whether the vector operand is used so little that fetching it must overlap the arithmetic.
    pub streamed: bool,
    pub block_rows: usize,
    pub block_columns: usize,
    pub block_depth: usize,
    /// The depth of one task. If there are several, a second pass adds their results.
    pub split_depth: usize,
    pub cycles: usize,
}

/// The size of the fewest equal pieces of `total` that are multiples of `unit` and at most about `most`.
pub(super) fn even(total: usize, most: usize, unit: usize) -> usize {
    total.div_ceil(total.div_ceil(most.max(unit))).next_multiple_of(unit)
}

impl Blocking {
    pub fn choose(product: &Product, registers: Registers) -> Self {
        let options = [false, true].into_iter().flat_map(|swapped| {
            Tile::fitting(registers).map(move |tile| Self::new(product, swapped, tile, registers))
        });
        options.min_by_key(|blocking| blocking.cycles).expect("some tile fits")
    }

    fn new(product: &Product, swapped: bool, tile: Tile, registers: Registers) -> Self {
        let [batches, mut rows, mut columns, depth] = product.sizes();
        let (scalar, vector) =
            if swapped { (&product.right, &product.left) } else { (&product.left, &product.right) };
        if swapped {
            (rows, columns) = (columns, rows);
        }
        let panel = tile.vectors * registers.lanes;
        let per_tile =
            depth * tile.cost() + SUM_HALF_CYCLES * tile.rows * tile.vectors + TILE_HALF_CYCLES;
        let arithmetic = batches * tile.needed(rows, columns, registers) * per_tile / 2;
        let wanted = (arithmetic / TASK_CYCLES)
            .clamp(1, 2 * WANTED_TASKS)
            .next_power_of_two()
            .div_ceil(batches);

        let is_deep = depth >= DEEP_RATIO * rows.max(columns).min(LONG_SIDE);
        let streamed = rows <= STREAMED_ROWS
            && depth * columns > PANEL_BUDGET
            && product.left.patches.or(product.right.patches).is_none();
        let widest = match depth {
            _ if streamed && !is_deep => STREAM_BUDGET / depth,
            ..=SHALLOW => WIDE_BLOCK,
            _ => NARROW_BLOCK,
        };
        let mut block_columns = even(columns, widest.min(WIDE_BLOCK), panel);
        let fits_whole = !streamed && depth * block_columns <= PANEL_BUDGET && depth <= WHOLE_DEPTH;
        // A block that is packed again for each task wants many rows to pay for it.
        let most_rows = if fits_whole { SUM_BUDGET / 4 } else { 2 * SUM_BUDGET } / block_columns;
        let mut block_rows = even(rows, most_rows, tile.rows);
        let tasks = |block_rows: usize, block_columns: usize| {
            rows.div_ceil(block_rows) * columns.div_ceil(block_columns)
        };
        let most_splits = if is_deep { depth.div_ceil(LEAST_SPLIT_DEPTH) } else { 1 };
        let splits = (wanted / 2 / tasks(block_rows, block_columns)).clamp(1, most_splits);
        let splits = splits.max(depth / MOST_SPLIT_DEPTH);
        // Threads share out the largest of the three matrices, and weights by their rows. So each
        // finds in its own cache what it used in the step before.
        let rows_first = !streamed && (depth <= rows.min(columns) || rows >= columns);
        // Where rows become the result's columns, the epilogue wants long runs of them.
        let least_rows = if swapped {
            2 * registers.lanes
        } else if rows_first {
            tile.rows
        } else {
            LEAST_BLOCK_ROWS
        };
        while splits * tasks(block_rows, block_columns) < wanted {
            let halved = |size: usize, unit: usize| (size / 2).next_multiple_of(unit);
            match (block_rows >= 2 * least_rows, block_columns > panel) {
                (true, narrower) if rows_first || !narrower && !streamed => {
                    block_rows = halved(block_rows, tile.rows)
                }
                (_, true)
                    if !rows_first || splits * tasks(block_rows, block_columns) < wanted / 4 =>
                {
                    block_columns = halved(block_columns, panel)
                }
                _ => break,
            }
        }
        let split_depth = depth.div_ceil(splits);
        let block_depth = match splits {
            _ if fits_whole => split_depth,
            1 if !streamed => even(split_depth, LONG_BLOCK_DEPTH, LINE),
            _ => even(split_depth, SHORT_BLOCK_DEPTH, LINE),
        };

        let order = Order::of(vector, registers.lanes);
        // Far-apart rows fight over cache sets, which only a few passes can afford.
        let is_near = vector.inner.last().stride.abs() <= NEAR_STRIDE || rows <= FEW_ROWS;
        let in_place = order == Order::Columns && vector.inner.dims.len() <= 1 && is_near;
        let packs = rows.div_ceil(block_rows).min(if fits_whole && splits == 1 { 2 } else { rows });
        let per_hundred = match order {
            _ if in_place => 0,
            Order::Columns => COPY_COST,
            Order::Depths => TRANSPOSE_COST,
            Order::Scattered => GATHER_COST,
        };
        // Scalars that lie far apart along the depth take a cache line each, and defeat prefetching.
        let is_far = scalar.inner.last().stride.abs() > FAR_STRIDE && rows * depth > PANEL_BUDGET;
        let misses =
            usize::from(is_far) * columns.div_ceil(block_columns) * rows * depth * MISS_COST;
        let moves = misses
            + packs * columns.next_multiple_of(panel) * depth * per_hundred
            + usize::from(swapped)
                * splits
                * rows.next_multiple_of(registers.lanes)
                * columns
                * TRANSPOSE_COST;
        let [height, width, run] =
            if swapped { [columns, rows, block_rows] } else { [rows, columns, block_columns] };
        let runs = if run < width && splits == 1 { height * width.div_ceil(run) } else { 0 };
        Self {
            swapped,
            tile,
            in_place,
            streamed,
            block_rows,
            block_columns,
            block_depth,
            split_depth,
            cycles: arithmetic + batches * (moves / 100 + runs * RUN_CYCLES),
        }
    }
}
