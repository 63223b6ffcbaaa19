//! 3×3 convolutions by Winograd's method. A task transforms a few tiles, multiplies each of their
//! 36 entries, and transforms back, all within the second-level cache.

use fearless_simd::{Simd, dispatch};
use wgrad_core::plan::{Patches, Plan, Product, TILE_SIDE, TILE_STEP};

use super::blocking::{WANTED_TASKS, even};
use super::micro::{self, Operands, Tile};
use super::operand::Side;
use super::tiles::{self, ENTRIES, TAPS, Tiling};
use crate::fast::block::Runs;
use crate::fast::elementwise::Fold;
use crate::fast::loops::{Workspace, finish_partials, in_parallel, piece};
use crate::fast::memory::{Arena, SLACK};
use crate::fast::simd::{LINE, Registers, lanes};
use crate::fast::steps::Routine;
use crate::fast::{Context, Runnable};

/// The channels of a block of filters, on each side.
const CHANNELS: usize = 64;
/// The tiles that a weight gradient adds to its sums in one go.
const DEPTH: usize = 32;

/// The distance between entries of `count` elements. The extra line spreads them over cache sets.
fn entry_stride(count: usize) -> usize {
    count.next_multiple_of(2 * LINE) + LINE
}

fn multiples(count: usize, step: usize) -> Vec<isize> {
    (0..count).map(|number| (number * step) as isize).collect()
}

/// The input images of a convolution.
struct Images {
    side: Side,
    lead: isize,
    tiling: Tiling,
}

impl Images {
    fn start(&self, context: &Context) -> *const f32 {
        self.side.matrix(context, 0).wrapping_offset(self.lead)
    }
}

/// The images, and the other operand.
fn operands(plan: &Plan, product: &Product, patches: &Patches, lanes: usize) -> (Images, Side) {
    let [left, right] = [&product.left, &product.right]
        .map(|operand| Side::new(operand, Some(plan.slot_of[operand.source]), lanes));
    let (side, other) = if patches.sums_pixels { (right, left) } else { (left, right) };
    (Images { side, lead: patches.lead() as isize, tiling: Tiling::input(patches) }, other)
}

/// The convolution itself, which serves input gradients too.
pub(super) struct Forward {
    images: Images,
    filters: Side,
    output: Tiling,
    tile: Tile,
    /// The filters in a panel.
    width: usize,
    /// The tiles of a task.
    block: usize,
    /// The addresses of a task's tiles, and of a tile's channels.
    rows: Vec<isize>,
    depths: Vec<isize>,
    epilogue: Routine,
}

impl Forward {
    pub fn new(
        plan: &Plan,
        product: &Product,
        patches: Patches,
        registers: Registers,
        epilogue: Routine,
    ) -> Self {
        let (images, filters) = operands(plan, product, &patches, registers.lanes);
        let (channels, output) = (patches.channels, Tiling::output(&patches, filters.extent));
        // Filters that do not stay in the cache are worth more tiles each time they pass.
        let most = match channels * filters.extent {
            ..=4096 => 12,
            4097..=16384 => 24,
            _ => 48,
        };
        let block = most.min(output.tiles.div_ceil(2));
        let tile = Tile::best(block, filters.extent, registers);
        let block = even(output.tiles, block.next_multiple_of(tile.rows), tile.rows);
        Self {
            images,
            filters,
            output,
            tile,
            width: tile.vectors * registers.lanes,
            block,
            rows: multiples(block, channels.next_multiple_of(LINE)),
            depths: multiples(channels, 1),
            epilogue,
        }
    }

    fn panels(&self) -> usize {
        self.filters.extent.div_ceil(self.width)
    }

    /// The distance between the entries of a panel of filters, in scratch memory.
    fn filter_stride(&self) -> usize {
        entry_stride(self.depths.len() * self.width)
    }

    /// Transforms one vector's worth of input channels of one panel.
    #[inline(always)]
    unsafe fn spread_filters<S: Simd>(
        &self,
        simd: S,
        context: &Context,
        Workspace { arena, tables, .. }: &mut Workspace,
        task: usize,
    ) {
        let (all, width) = (self.depths.len(), self.width);
        let (panel, part) = (task / all.div_ceil(LINE), task % all.div_ceil(LINE));
        let (columns, channels) =
            (piece(panel, width, self.filters.extent), piece(part, LINE, all));
        let packed = arena.reserve(TAPS * TAPS * LINE * width);
        let mut taps = [[packed.cast_const(); TAPS]; TAPS];
        // SAFETY: each tap has room in the arena, and tasks have disjoint parts of scratch memory.
        unsafe {
            for (number, tap) in taps.as_flattened_mut().iter_mut().enumerate() {
                let depths = number * all + channels.start..number * all + channels.end;
                let (matrix, to) =
                    (self.filters.matrix(context, 0), packed.add(number * LINE * width));
                self.filters.pack(simd, matrix, [&columns, &depths], width, &mut tables.vector, to);
                *tap = to;
            }
            let first = panel * ENTRIES * self.filter_stride() + channels.start * width;
            let to = context.scratch().add(first);
            tiles::spread(simd, &taps, channels.len() * width, to, self.filter_stride());
        }
    }

    #[inline(always)]
    unsafe fn convolve<S: Simd>(
        &self,
        simd: S,
        context: &Context,
        Workspace { machine, arena, .. }: &mut Workspace,
        task: usize,
    ) {
        let Self { tile, width, block, .. } = *self;
        let (own, filters) = (piece(task, block, self.output.tiles), self.filters.extent);
        let channels = 0..self.depths.len();
        let padded = channels.end.next_multiple_of(LINE);
        let (input_stride, sum_stride) =
            (entry_stride(block * padded), entry_stride(block * width));
        let row_length = entry_stride(block * TILE_STEP * filters);
        let inputs =
            arena.reserve(ENTRIES * (input_stride + sum_stride) + TILE_STEP * row_length + SLACK);
        // SAFETY: the arena has room for a whole block's inputs, one panel's sums and the results.
        // Spare rows compute with whatever is there, and their sums go unused.
        unsafe {
            let sums = inputs.add(ENTRIES * input_stride);
            let results = sums.add(ENTRIES * sum_stride);
            let (images, strides) = (self.images.start(context), [input_stride, padded]);
            self.images.tiling.spread::<S, TILE_SIDE>(
                simd,
                images,
                [&own, &channels],
                inputs,
                strides,
            );
            for panel in 0..self.panels() {
                for entry in 0..ENTRIES {
                    let vectors = (panel * ENTRIES + entry) * self.filter_stride();
                    for row in (0..own.len()).step_by(tile.rows) {
                        let operands = Operands {
                            scalars: inputs.add(entry * input_stride),
                            rows: &self.rows[row..],
                            depths: &self.depths,
                            vectors: context.scratch().add(vectors),
                            vector_stride: width as isize,
                            sums: sums.add(entry * sum_stride + row * width),
                            sum_stride: width,
                            accumulate: false,
                            ahead: &[],
                        };
                        micro::multiply(simd, tile, &operands);
                    }
                }
                let columns = piece(panel, width, filters);
                for place in 0..own.len() {
                    let from = sums.add(place * width);
                    let to = results.add(place * TILE_STEP * filters + columns.start);
                    let steps = [row_length, filters];
                    tiles::gather::<S, TILE_STEP>(simd, from, sum_stride, columns.len(), to, steps);
                }
            }
            // Tiles that lie side by side make one run in each of their rows.
            let (mut first, [height, breadth]) = (own.start, self.output.size);
            while first < own.end {
                let [image, top, left] = self.output.corner(first);
                let pixels = ((own.end - first) * TILE_STEP).min(breadth - left);
                for row in 0..TILE_STEP.min(height - top) {
                    let start = ((image * height + top + row) * breadth + left) * filters;
                    let from =
                        results.add(row * row_length + (first - own.start) * TILE_STEP * filters);
                    machine.finish(
                        simd,
                        &self.epilogue,
                        context,
                        Runs::single(start..start + pixels * filters),
                        from,
                    );
                }
                first += pixels.div_ceil(TILE_STEP);
            }
        }
    }
}

impl Runnable for Forward {
    fn scratch_bytes(&self) -> usize {
        4 * self.panels() * ENTRIES * self.filter_stride()
    }

    unsafe fn run(&self, context: &Context) {
        let (parts, weights) = (self.depths.len().div_ceil(LINE), self.scratch_bytes() / 4);
        // SAFETY: by the caller's promise; the first pass fills scratch memory for the second.
        unsafe {
            in_parallel!(context, self.panels() * parts, weights / 2, |simd, workspace, task| {
                self.spread_filters(simd, context, workspace, task)
            });
            let (tasks, cycles) =
                (self.output.tiles.div_ceil(self.block), weights * self.output.tiles / 16);
            in_parallel!(context, tasks, cycles, |simd, workspace, task| {
                self.convolve(simd, context, workspace, task)
            });
        }
    }
}

/// The transpose of [`Forward`] in the filters. Each task adds up a share of the tiles for a block
/// of filters and channels, and a second pass adds the shares.
pub(super) struct WeightGradient {
    images: Images,
    gradient: Side,
    output: Tiling,
    tile: Tile,
    /// The filters, channels and tiles of a task.
    block: [usize; 3],
    /// The addresses of a tile's filters, and of the tiles.
    rows: Vec<isize>,
    depths: Vec<isize>,
    epilogue: Routine,
}

impl WeightGradient {
    pub fn new(
        plan: &Plan,
        product: &Product,
        patches: Patches,
        registers: Registers,
        epilogue: Routine,
    ) -> Self {
        let (images, gradient) = operands(plan, product, &patches, registers.lanes);
        let output = Tiling::output(&patches, gradient.extent);
        let filters = even(gradient.extent, CHANNELS, LINE).min(gradient.extent);
        let tile = Tile::best(filters, patches.channels, registers);
        let channels = even(patches.channels, CHANNELS, tile.vectors * registers.lanes);
        let blocks = gradient.extent.div_ceil(filters) * patches.channels.div_ceil(channels);
        // Each share pays for a transform of all its sums.
        let shares = (WANTED_TASKS / blocks).min(output.tiles / (4 * DEPTH));
        let shares = shares.max(output.tiles >> 14).max(1);
        Self {
            images,
            gradient,
            tile,
            block: [filters, channels, output.tiles.div_ceil(shares)],
            rows: multiples(filters.next_multiple_of(tile.rows), 1),
            depths: multiples(DEPTH, filters.next_multiple_of(LINE)),
            output,
            epilogue,
        }
    }

    /// The filters, channels and tiles in all.
    fn sizes(&self) -> [usize; 3] {
        [self.output.channels, self.images.tiling.channels, self.output.tiles]
    }

    fn grid(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.sizes()[axis].div_ceil(self.block[axis]))
    }

    fn count(&self) -> usize {
        self.sizes()[0] * TAPS * TAPS * self.sizes()[1]
    }

    #[inline(always)]
    unsafe fn add_up<S: Simd>(&self, simd: S, context: &Context, arena: &mut Arena, task: usize) {
        let ([down, across, _], sizes) = (self.grid(), self.sizes());
        let numbers = [task % down, task / down % across, task / (down * across)];
        let [filters, channels, own] =
            [0, 1, 2].map(|axis| piece(numbers[axis], self.block[axis], sizes[axis]));
        let (tile, breadth, depth) = (self.tile, self.block[1], self.depths.len());
        let gradient_strides =
            [entry_stride(depth * self.depths[1] as usize), self.depths[1] as usize];
        let input_strides = [entry_stride(depth * breadth), breadth];
        let sum_stride = entry_stride(self.rows.len() * breadth);
        let gradients =
            arena.reserve(ENTRIES * (gradient_strides[0] + input_strides[0] + sum_stride));
        // SAFETY: the arena has room for both sides' tiles and for whole tiles of sums, and tasks
        // have disjoint parts of scratch memory.
        unsafe {
            let inputs = gradients.add(ENTRIES * gradient_strides[0]);
            let sums = inputs.add(ENTRIES * input_strides[0]);
            let (images, gradient) = (self.images.start(context), self.gradient.matrix(context, 0));
            for start in own.clone().step_by(depth) {
                let part = start..own.end.min(start + depth);
                self.output.spread::<S, TILE_STEP>(
                    simd,
                    gradient,
                    [&part, &filters],
                    gradients,
                    gradient_strides,
                );
                self.images.tiling.spread::<S, TILE_SIDE>(
                    simd,
                    images,
                    [&part, &channels],
                    inputs,
                    input_strides,
                );
                for entry in 0..ENTRIES {
                    for row in (0..filters.len()).step_by(tile.rows) {
                        for column in (0..channels.len()).step_by(tile.vectors * lanes::<S>()) {
                            let operands = Operands {
                                scalars: gradients.add(entry * gradient_strides[0]),
                                rows: &self.rows[row..],
                                depths: &self.depths[..part.len()],
                                vectors: inputs.add(entry * input_strides[0] + column),
                                vector_stride: breadth as isize,
                                sums: sums.add(entry * sum_stride + row * breadth + column),
                                sum_stride: breadth,
                                accumulate: start > own.start,
                                ahead: &[],
                            };
                            micro::multiply(simd, tile, &operands);
                        }
                    }
                }
            }
            let share = context.scratch().add(numbers[2] * self.count() + channels.start);
            for (row, filter) in filters.enumerate() {
                let (from, to) =
                    (sums.add(row * breadth), share.add(filter * TAPS * TAPS * sizes[1]));
                let steps = [TAPS * sizes[1], sizes[1]];
                tiles::gather::<S, TAPS>(simd, from, sum_stride, channels.len(), to, steps);
            }
        }
    }
}

impl Runnable for WeightGradient {
    fn scratch_bytes(&self) -> usize {
        4 * self.grid()[2] * self.count()
    }

    unsafe fn run(&self, context: &Context) {
        let (tasks, cycles) = (self.grid().iter().product(), self.count() * self.output.tiles / 4);
        // SAFETY: by the caller's promise; the first pass fills scratch memory for the second.
        unsafe {
            in_parallel!(context, tasks, cycles, |simd, Workspace { arena, .. }, task| {
                self.add_up(simd, context, arena, task)
            });
            finish_partials(
                context,
                &self.epilogue,
                &[Fold::SUM],
                0,
                [self.grid()[2], self.count()],
            );
        }
    }
}
