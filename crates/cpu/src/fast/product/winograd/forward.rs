//! The convolution itself, which serves input gradients too.

use fearless_simd::Simd;
use wgrad_core::plan::{Patches, Plan, Product, TILE_SIDE, TILE_STEP};

use super::tiles::{self, ENTRIES, TAPS, Tiling};
use super::{Images, entry_stride, multiples, operands};
use crate::fast::block::Runs;
use crate::fast::memory::SLACK;
use crate::fast::product::blocking::even;
use crate::fast::product::micro::{self, Operands, Tile};
use crate::fast::product::operand::Side;
use crate::fast::simd::{LINE, Registers};
use crate::fast::steps::Routine;
use crate::fast::tasks::{in_parallel, piece};
use crate::fast::workspace::{Room, Workspace};
use crate::fast::{Context, Runnable};

pub(in crate::fast) struct Forward {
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
        let channels = patches.channels;
        let output = Tiling::output(&patches, filters.extent);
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

    /// The distances in a task's arena: between the entries of its inputs, between those of its
    /// sums, and between the rows of its results.
    fn strides(&self) -> [usize; 3] {
        let channels = self.depths.len().next_multiple_of(LINE);
        let per_tile = [channels, self.width, TILE_STEP * self.filters.extent];
        per_tile.map(|elements| entry_stride(self.block * elements))
    }

    fn tiles_room(&self) -> usize {
        let [input_stride, sum_stride, row_length] = self.strides();
        ENTRIES * (input_stride + sum_stride) + TILE_STEP * row_length + SLACK
    }

    fn taps_room(&self) -> usize {
        TAPS * TAPS * LINE * self.width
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
        let all = self.depths.len();
        let width = self.width;
        let panel = task / all.div_ceil(LINE);
        let part = task % all.div_ceil(LINE);
        let columns = piece(panel, width, self.filters.extent);
        let channels = piece(part, LINE, all);
        let packed = arena.first(self.taps_room());
        let mut taps = [[packed.cast_const(); TAPS]; TAPS];
        // SAFETY: each tap has room in the arena, and tasks have disjoint parts of scratch memory.
        unsafe {
            for (number, tap) in taps.as_flattened_mut().iter_mut().enumerate() {
                let depths = number * all + channels.start..number * all + channels.end;
                let matrix = self.filters.matrix(context, 0);
                let to = packed.add(number * LINE * width);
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
        let own = piece(task, block, self.output.tiles);
        let filters = self.filters.extent;
        let channels = 0..self.depths.len();
        let padded = channels.end.next_multiple_of(LINE);
        let [input_stride, sum_stride, row_length] = self.strides();
        let inputs = arena.first(self.tiles_room());
        // SAFETY: the arena has room for a whole block's inputs, one panel's sums and the results.
        // Spare rows compute with whatever is there, and their sums go unused.
        unsafe {
            let sums = inputs.add(ENTRIES * input_stride);
            let results = sums.add(ENTRIES * sum_stride);
            let images = self.images.start(context);
            let strides = [input_stride, padded];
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
            let mut first = own.start;
            let [height, breadth] = self.output.size;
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
    fn room(&self) -> Room {
        Room { arena: self.tiles_room().max(self.taps_room()), ..self.epilogue.room() }
    }

    fn scratch_bytes(&self) -> usize {
        4 * self.panels() * ENTRIES * self.filter_stride()
    }

    unsafe fn run(&self, context: &Context) {
        let parts = self.depths.len().div_ceil(LINE);
        let weights = self.scratch_bytes() / 4;
        // SAFETY: by the caller's promise; the first pass fills scratch memory for the second.
        unsafe {
            in_parallel!(context, self.panels() * parts, weights / 2, |simd, workspace, task| {
                self.spread_filters(simd, context, workspace, task)
            });
            let tasks = self.output.tiles.div_ceil(self.block);
            let cycles = weights * self.output.tiles / 16;
            in_parallel!(context, tasks, cycles, |simd, workspace, task| {
                self.convolve(simd, context, workspace, task)
            });
        }
    }
}
