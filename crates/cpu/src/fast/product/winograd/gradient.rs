//! The weight gradient: the transpose of the convolution in its filters.

use fearless_simd::Simd;
use wgrad_core::plan::{Patches, Plan, Product, TILE_SIDE, TILE_STEP};

use super::tiles::{self, ENTRIES, TAPS, Tiling};
use super::{Images, entry_stride, multiples, operands};
use crate::fast::fold::Fold;
use crate::fast::loops::{finish_partials, partials_room};
use crate::fast::memory::Arena;
use crate::fast::product::blocking::{WANTED_TASKS, even};
use crate::fast::product::micro::{self, Operands, Tile};
use crate::fast::product::operand::Side;
use crate::fast::simd::{LINE, Registers, lanes};
use crate::fast::steps::Routine;
use crate::fast::tasks::{in_parallel, piece};
use crate::fast::workspace::{Room, Workspace};
use crate::fast::{Context, Runnable};

/// The channels of a block of filters, on each side.
const CHANNELS: usize = 64;
/// The tiles that a weight gradient adds to its sums in one go.
const DEPTH: usize = 32;

/// Each task adds up a share of the tiles for a block of filters and channels, and a second pass
/// adds the shares.
pub(in crate::fast) struct WeightGradient {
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

    /// The distances between the entries of the gradients, the inputs and the sums in a task's arena.
    fn strides(&self) -> [usize; 3] {
        let depth = self.depths.len();
        let breadth = self.block[1];
        [depth * self.depths[1] as usize, depth * breadth, self.rows.len() * breadth]
            .map(entry_stride)
    }

    fn tiles_room(&self) -> usize {
        ENTRIES * self.strides().iter().sum::<usize>()
    }

    #[inline(always)]
    unsafe fn add_up<S: Simd>(&self, simd: S, context: &Context, arena: &mut Arena, task: usize) {
        let [down, across, _] = self.grid();
        let sizes = self.sizes();
        let numbers = [task % down, task / down % across, task / (down * across)];
        let [filters, channels, own] =
            [0, 1, 2].map(|axis| piece(numbers[axis], self.block[axis], sizes[axis]));
        let tile = self.tile;
        let breadth = self.block[1];
        let depth = self.depths.len();
        let [gradient_stride, input_stride, sum_stride] = self.strides();
        let gradient_strides = [gradient_stride, self.depths[1] as usize];
        let input_strides = [input_stride, breadth];
        let gradients = arena.first(self.tiles_room());
        // SAFETY: the arena has room for both sides' tiles and for whole tiles of sums, and tasks
        // have disjoint parts of scratch memory.
        unsafe {
            let inputs = gradients.add(ENTRIES * gradient_strides[0]);
            let sums = inputs.add(ENTRIES * input_strides[0]);
            let images = self.images.start(context);
            let gradient = self.gradient.matrix(context, 0);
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
                let from = sums.add(row * breadth);
                let to = share.add(filter * TAPS * TAPS * sizes[1]);
                let steps = [TAPS * sizes[1], sizes[1]];
                tiles::gather::<S, TAPS>(simd, from, sum_stride, channels.len(), to, steps);
            }
        }
    }
}

impl Runnable for WeightGradient {
    fn room(&self) -> Room {
        Room { arena: self.tiles_room(), ..Room::default() }.max(partials_room(&self.epilogue, 1))
    }

    fn scratch_bytes(&self) -> usize {
        4 * self.grid()[2] * self.count()
    }

    unsafe fn run(&self, context: &Context) {
        let tasks = self.grid().iter().product();
        let cycles = self.count() * self.output.tiles / 4;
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
