//! The direct product. Each task computes a block of sums, and runs the epilogue while it is in cache.

use std::ops::Range;

use fearless_simd::Simd;
use wgrad_core::plan::{Plan, Product};

use super::blocking::Blocking;
use super::micro::{self, Operands};
use super::operand::{Addresses, Side};
use super::padding::Padding;
use crate::fast::block::Runs;
use crate::fast::fold::Fold;
use crate::fast::loops::{finish_partials, partials_room};
use crate::fast::memory::{Arena, SLACK};
use crate::fast::simd::{Ahead, Registers, copy_over, lanes, transpose};
use crate::fast::steps::Routine;
use crate::fast::tasks::{in_parallel, piece};
use crate::fast::workspace::{Room, Workspace};
use crate::fast::{Context, Runnable};

/// A thread's address tables and its packed block of the vector operand.
#[derive(Default)]
pub(in crate::fast) struct Tables {
    rows: Vec<isize>,
    depths: Vec<isize>,
    pub(super) vector: Addresses,
    pub packed: Arena,
    /// The launch, batch, column and depth of what is packed.
    packed_for: (u64, [usize; 3]),
    /// The cache lines to ask for while the arithmetic runs.
    ahead: Vec<Ahead>,
}

/// One task's share, in the microkernel's rows and columns.
struct Task {
    batch: usize,
    split: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    depths: Range<usize>,
}

pub(super) struct Gemm {
    scalar: Side,
    vector: Side,
    /// The product's batches, rows, columns and depth.
    sizes: [usize; 4],
    blocking: Blocking,
    /// The tasks down the rows, across the columns and along the depth.
    grid: [usize; 3],
    padding: Option<Padding>,
    epilogue: Routine,
}

impl Gemm {
    pub fn new(plan: &Plan, product: &Product, registers: Registers, epilogue: Routine) -> Self {
        let mut product = product.clone();
        let mut padding = None;
        let [left, right] = [&mut product.left, &mut product.right].map(|operand| {
            let mut slot = Some(plan.slot_of[operand.source]);
            if let Some((copy, padded)) = Padding::of(operand, plan.slot_of[operand.source]) {
                (padding, *operand, slot) = (Some(copy), padded, None);
            }
            Side::new(operand, slot, registers.lanes)
        });
        let blocking = Blocking::choose(&product, registers);
        let sizes = product.sizes();
        let (scalar, vector) = if blocking.swapped { (right, left) } else { (left, right) };
        let grid = [
            scalar.extent.div_ceil(blocking.block_rows),
            vector.extent.div_ceil(blocking.block_columns),
            sizes[3].div_ceil(blocking.split_depth),
        ];
        Self { scalar, vector, sizes, blocking, grid, padding, epilogue }
    }

    fn splits(&self) -> usize {
        self.grid[2]
    }

    fn count(&self) -> usize {
        self.sizes[..3].iter().product()
    }

    fn tasks(&self) -> usize {
        self.sizes[0] * self.grid.iter().product::<usize>()
    }

    /// Where the partial results of a split product begin in scratch memory.
    fn partials(&self) -> usize {
        self.padding.as_ref().map_or(0, |padding| padding.count() + SLACK)
    }

    /// The elements of a task's sums, in whole tiles. It needs as many again to rearrange them.
    fn sums_room(&self) -> usize {
        (self.blocking.block_rows + SLACK) * self.blocking.block_columns + SLACK
    }

    fn packed_room(&self) -> usize {
        self.blocking.block_columns * self.blocking.block_depth
    }

    fn task(&self, number: usize) -> Task {
        let [down, across, splits] = self.grid;
        let split = number / (down * across) % splits;
        Task {
            batch: number / (down * across * splits),
            split,
            rows: piece(number % down, self.blocking.block_rows, self.scalar.extent),
            columns: piece(number / down % across, self.blocking.block_columns, self.vector.extent),
            depths: piece(split, self.blocking.split_depth, self.sizes[3]),
        }
    }

    /// The task's rows and columns of the result.
    fn in_result<'a>(&self, task: &'a Task) -> [&'a Range<usize>; 2] {
        if self.blocking.swapped {
            [&task.columns, &task.rows]
        } else {
            [&task.rows, &task.columns]
        }
    }

    /// The runs of the result that a task fills.
    fn runs(&self, task: &Task) -> Runs {
        let [rows, columns] = self.in_result(task);
        let stride = self.sizes[2];
        let first = (task.batch * self.sizes[1] + rows.start) * stride + columns.start;
        if columns.len() == stride {
            Runs::single(first..first + rows.len() * stride)
        } else {
            Runs { first, length: columns.len(), count: rows.len(), stride }
        }
    }

    /// Lists what is read once the depths before `end` are done: the next block of the vector
    /// operand, and after the last one, the epilogue's arrays.
    #[inline(always)]
    fn look_ahead(&self, context: &Context, number: usize, end: usize, tables: &mut Tables) {
        tables.ahead.clear();
        let streams = &self.epilogue.streams;
        if !self.blocking.streamed && streams.is_empty() {
            return;
        }
        let task = self.task(number);
        if end == task.depths.end && self.splits() == 1 {
            for run in self.runs(&task).each() {
                for stream in streams {
                    tables.ahead.extend(stream.lines(context, run.clone()).bursts());
                }
            }
        }
        let (next, start) = match self.task(number + 1) {
            _ if end < task.depths.end => (task, end),
            next @ Task { depths: Range { start, .. }, .. } => (next, start),
        };
        let is_packed = tables.packed_for.1 == [next.batch, next.columns.start, start];
        if self.blocking.streamed && next.batch < self.sizes[0] && !is_packed {
            let depths = start..next.depths.end.min(start + self.blocking.block_depth);
            let matrix = self.vector.matrix(context, next.batch);
            let block = [&next.columns, &depths];
            self.vector.list_lines(matrix, block, &mut tables.ahead);
        }
    }

    /// Leaves the task's sums at `sums`, in rows that are a whole number of panels apart.
    #[inline(always)]
    unsafe fn multiply<S: Simd>(
        &self,
        simd: S,
        context: &Context,
        (number, task): (usize, &Task),
        tables: &mut Tables,
        sums: *mut f32,
    ) {
        let Blocking { tile, in_place, block_depth, .. } = self.blocking;
        let width = tile.vectors * lanes::<S>();
        let panels = task.columns.len().div_ceil(width);
        let packed = tables.packed.first(self.packed_room());
        let scalars = self.scalar.matrix(context, task.batch);
        let matrix = self.vector.matrix(context, task.batch);
        // Spare rows repeat a real one, and their sums go unused.
        self.scalar.outer.addresses(task.rows.start, task.rows.len(), &mut tables.rows);
        tables.rows.resize(task.rows.len().next_multiple_of(tile.rows), tables.rows[0]);

        for start in task.depths.clone().step_by(block_depth) {
            let depths = start..task.depths.end.min(start + block_depth);
            let key = (context.launch, [task.batch, task.columns.start, start]);
            if std::mem::replace(&mut tables.packed_for, key) != key {
                self.scalar.inner.addresses(depths.start, depths.len(), &mut tables.depths);
                if !in_place {
                    let block = [&task.columns, &depths];
                    // SAFETY: `packed` was reserved for a whole block.
                    unsafe {
                        self.vector.pack(simd, matrix, block, width, &mut tables.vector, packed)
                    };
                }
            }
            self.look_ahead(context, number, depths.end, tables);
            let calls = panels * tables.rows.len() / tile.rows;
            let mut ahead = tables.ahead.chunks(tables.ahead.len().div_ceil(calls).max(1));
            let (first_panel, panel_stride, vector_stride) = if in_place {
                let step = self.vector.inner.run.stride as isize;
                let first = task.columns.start as isize + start as isize * step;
                (matrix.wrapping_offset(first), width, step)
            } else {
                (packed.cast_const(), width * depths.len(), width as isize)
            };
            for (row, rows) in (0..).step_by(tile.rows).zip(tables.rows.chunks(tile.rows)) {
                for panel in 0..panels {
                    let operands = Operands {
                        scalars,
                        rows,
                        depths: &tables.depths,
                        vectors: first_panel.wrapping_add(panel * panel_stride),
                        vector_stride,
                        sums: sums.wrapping_add((row * panels + panel) * width),
                        sum_stride: panels * width,
                        accumulate: start > task.depths.start,
                        ahead: ahead.next().unwrap_or_default(),
                    };
                    // SAFETY: the tables address the scalar operand, a panel read in place runs
                    // over by less than the slack, and `sums` has room for whole tiles.
                    unsafe { micro::multiply(simd, tile, &operands) };
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn perform<S: Simd>(
        &self,
        simd: S,
        context: &Context,
        Workspace { machine, arena, tables }: &mut Workspace,
        number: usize,
    ) {
        let tile = self.blocking.tile;
        let room = self.sums_room();
        let task = self.task(number);
        let sums = arena.first(2 * room);
        let stride = task.columns.len().next_multiple_of(tile.vectors * lanes::<S>());
        // SAFETY: tasks have disjoint blocks of the result, and the arena has `room` twice.
        unsafe {
            self.multiply(simd, context, (number, &task), tables, sums);
            let size = self.in_result(&task).map(ExactSizeIterator::len);
            let from = self.arrange(simd, sums, stride, size, sums.add(room));
            let runs = self.runs(&task);
            if self.splits() == 1 {
                return machine.finish(simd, &self.epilogue, context, runs, from);
            }
            let partials = context.scratch().add(self.partials() + task.split * self.count());
            for (number, run) in runs.each().enumerate() {
                from.add(number * runs.length)
                    .copy_to_nonoverlapping(partials.add(run.start), runs.length);
            }
        }
    }

    /// The block of `rows` by `columns` results in row-major order without gaps, in `spare` if need be.
    #[inline(always)]
    unsafe fn arrange<S: Simd>(
        &self,
        simd: S,
        sums: *const f32,
        stride: usize,
        [rows, columns]: [usize; 2],
        spare: *mut f32,
    ) -> *const f32 {
        let side = lanes::<S>();
        // SAFETY: both have room for whole squares. A row's excess is written before the next row.
        unsafe {
            if self.blocking.swapped {
                for row in (0..rows).step_by(side) {
                    for column in (0..columns).step_by(side).rev() {
                        let source = sums.add(column * stride + row);
                        transpose(
                            simd,
                            #[inline(always)]
                            |i| source.add(i * stride),
                            spare.add(row * columns + column),
                            columns,
                            rows - row,
                        );
                    }
                }
            } else if stride == columns {
                return sums;
            } else {
                for row in 0..rows {
                    copy_over(simd, sums.add(row * stride), spare.add(row * columns), columns);
                }
            }
        }
        spare
    }
}

impl Runnable for Gemm {
    fn room(&self) -> Room {
        let own = Room { cells: 0, arena: 2 * self.sums_room(), packed: self.packed_room() };
        own.max(partials_room(&self.epilogue, 1))
    }

    fn scratch_bytes(&self) -> usize {
        4 * (self.partials() + if self.splits() > 1 { self.splits() * self.count() } else { 0 })
    }

    unsafe fn run(&self, context: &Context) {
        let cycles = self.blocking.cycles + self.epilogue.cycles(self.count());
        // SAFETY: by the caller's promise; scratch memory has the size asked for.
        unsafe {
            if let Some(padding) = &self.padding {
                padding.fill(context);
            }
            in_parallel!(context, self.tasks(), cycles, |simd, workspace, task| {
                self.perform(simd, context, workspace, task)
            });
            if self.splits() > 1 {
                let parts = [self.splits(), self.count()];
                finish_partials(context, &self.epilogue, &[Fold::SUM], self.partials(), parts);
            }
        }
    }
}
