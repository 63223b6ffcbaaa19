//! Matrix products. Each task computes a block of sums, and runs the epilogue while it is in cache.

mod blocking;
mod micro;
mod padding;

use std::cell::RefCell;
use std::ops::Range;

use blocking::{Blocking, Packing};
use fearless_simd::{Simd, dispatch};
use micro::Operands;
use padding::Padding;
use wgrad_core::plan::{Kernel, Level, Operand, Pattern, Plan, Product};

use super::elementwise::Fold;
use super::loops::{BLOCK, finish_partials, in_parallel, piece};
use super::memory::{Arena, SLACK};
use super::routine::{Block, Machine};
use super::simd::{copy_over, lanes, transpose};
use super::steps::Routine;
use super::walker::Walker;
use super::{Context, Runnable};

/// A thread's address tables and its packed block of the vector operand.
#[derive(Default)]
struct Tables {
    rows: Vec<isize>,
    depths: Vec<isize>,
    columns: Vec<isize>,
    vector_depths: Vec<isize>,
    packed: Arena,
    /// The launch, batch, column and depth of what is packed.
    packed_for: (u64, [usize; 3]),
}

thread_local! {
    static TABLES: RefCell<Tables> = RefCell::default();
}

struct Side {
    /// None if it is the padded copy in scratch memory.
    slot: Option<usize>,
    batch: Pattern,
    outer: Walker,
    inner: Walker,
    extent: usize,
}

impl Side {
    fn new(operand: &Operand, slot: Option<usize>) -> Self {
        let (outer, inner) = (Walker::new(&operand.outer), Walker::new(&operand.inner));
        Self { slot, batch: operand.batch.clone(), outer, inner, extent: operand.outer.count() }
    }

    fn matrix(&self, context: &Context, batch: usize) -> *const f32 {
        let base = self.slot.map_or_else(|| context.scratch(), |slot| context.buffers[slot].0);
        base.wrapping_offset(
            (self.batch.start(context.words) + self.batch.digits_at(batch)) as isize,
        )
    }
}

pub(super) struct Gemm {
    scalar: Side,
    vector: Side,
    /// The product's batches, rows, columns and depth.
    sizes: [usize; 4],
    blocking: Blocking,
    padding: Option<Padding>,
    epilogue: Routine,
}

impl Gemm {
    pub fn new(
        plan: &Plan,
        kernel: &Kernel,
        product: &Product,
        level: fearless_simd::Level,
    ) -> Self {
        fn lanes_of<S: Simd>(_: S) -> usize {
            lanes::<S>()
        }
        let (mut product, mut padding) = (product.clone(), None);
        let slots = [&mut product.left, &mut product.right].map(|operand| {
            let slot = plan.slot_of[operand.source];
            let Some((copy, padded)) = Padding::of(operand, slot) else { return Some(slot) };
            (padding, *operand) = (Some(copy), padded);
            None
        });
        let lanes = dispatch!(level, simd => lanes_of(simd));
        let blocking = Blocking::choose(
            &product,
            lanes,
            if lanes == 16 || cfg!(target_arch = "aarch64") { 32 } else { 16 },
        );
        let (left, right) =
            (Side::new(&product.left, slots[0]), Side::new(&product.right, slots[1]));
        let (scalar, vector) = if blocking.swapped { (right, left) } else { (left, right) };
        Self {
            scalar,
            vector,
            sizes: product.sizes(),
            blocking,
            padding,
            epilogue: Routine::new(plan, kernel, Some(Level::Element), BLOCK),
        }
    }

    fn splits(&self) -> usize {
        self.sizes[3].div_ceil(self.blocking.split_depth)
    }

    fn count(&self) -> usize {
        self.sizes[..3].iter().product()
    }

    /// Where the partial results of a split product begin in scratch memory.
    fn partials(&self) -> usize {
        self.padding.as_ref().map_or(0, |padding| padding.count() + SLACK)
    }

    /// The tasks across the rows and the columns.
    fn grid(&self) -> [usize; 2] {
        [
            self.scalar.extent.div_ceil(self.blocking.block_rows),
            self.vector.extent.div_ceil(self.blocking.block_columns),
        ]
    }

    /// Lays `columns` by `depths` of the vector operand out as panels of one tile's width.
    #[inline(always)]
    unsafe fn pack<S: Simd>(
        &self,
        simd: S,
        matrix: *const f32,
        columns: &Range<usize>,
        depths: &Range<usize>,
        tables: &mut Tables,
        packed: *mut f32,
    ) {
        let (width, side) = (self.blocking.tile.vectors * lanes::<S>(), lanes::<S>());
        self.vector.inner.addresses(depths.start, depths.len(), &mut tables.vector_depths);
        self.vector.outer.addresses(columns.start, columns.len(), &mut tables.columns);
        tables.columns.resize(columns.len().next_multiple_of(width), tables.columns[0]);
        let (depths, panel_size) = (&tables.vector_depths[..], width * depths.len());
        // SAFETY: the tables hold addresses within the operand, whose buffer has slack for a
        // vector's excess, and `packed` has room for every panel.
        unsafe {
            if self.blocking.packing == Packing::Copied {
                for (k, &depth) in depths.iter().enumerate() {
                    for (panel, columns) in tables.columns.chunks(width).enumerate() {
                        copy_over(
                            simd,
                            matrix.offset(columns[0] + depth),
                            packed.add(panel * panel_size + k * width),
                            width,
                        );
                    }
                }
                return;
            }
            for (group, columns) in tables.columns.chunks(side).enumerate() {
                let to = packed.add(group * side / width * panel_size + group * side % width);
                for (k, depths) in (0..).step_by(side).zip(depths.chunks(side)) {
                    let is_run = depths[depths.len() - 1] - depths[0] == depths.len() as isize - 1;
                    if self.blocking.packing == Packing::Transposed && is_run {
                        transpose(
                            simd,
                            #[inline(always)]
                            |i| matrix.offset(columns[i] + depths[0]),
                            to.add(k * width),
                            width,
                            depths.len(),
                        );
                        continue;
                    }
                    for (k, &depth) in (k..).zip(depths) {
                        columns.iter().enumerate().for_each(|(j, &column)| {
                            *to.add(k * width + j) = *matrix.offset(column + depth)
                        });
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn task<S: Simd>(
        &self,
        simd: S,
        context: &Context,
        machine: &mut Machine,
        arena: &mut Arena,
        tables: &mut Tables,
        task: usize,
    ) {
        let (
            Blocking { tile, packing, block_rows, block_columns, block_depth, split_depth, .. },
            [down, across],
        ) = (self.blocking, self.grid());
        let (rows, columns) = (
            piece(task % down, block_rows, self.scalar.extent),
            piece(task / down % across, block_columns, self.vector.extent),
        );
        let (split, batch) =
            (task / (down * across) % self.splits(), task / (down * across * self.splits()));
        let (width, all_depths) =
            (tile.vectors * lanes::<S>(), piece(split, split_depth, self.sizes[3]));
        let stride = columns.len().next_multiple_of(width);
        let room = (block_rows + SLACK) * block_columns + SLACK;
        let (sums, packed) =
            (arena.reserve(2 * room), tables.packed.reserve(block_columns * block_depth));
        let (scalars, matrix) =
            (self.scalar.matrix(context, batch), self.vector.matrix(context, batch));
        // Spare rows repeat a real one, and their sums go unused.
        self.scalar.outer.addresses(rows.start, rows.len(), &mut tables.rows);
        tables.rows.resize(rows.len().next_multiple_of(tile.rows), tables.rows[0]);

        for start in all_depths.clone().step_by(block_depth) {
            let depths = start..all_depths.end.min(start + block_depth);
            let key = (context.launch, [batch, columns.start, start]);
            if std::mem::replace(&mut tables.packed_for, key) != key {
                self.scalar.inner.addresses(depths.start, depths.len(), &mut tables.depths);
                if packing != Packing::InPlace {
                    // SAFETY: `packed` was reserved for a whole block.
                    unsafe { self.pack(simd, matrix, &columns, &depths, tables, packed) };
                }
            }
            let step = self.vector.inner.run.stride as isize;
            let (first_panel, panel_stride, vector_stride) = match packing {
                Packing::InPlace => (
                    matrix.wrapping_offset(columns.start as isize + start as isize * step),
                    width,
                    step,
                ),
                _ => (packed.cast_const(), width * depths.len(), width as isize),
            };
            for (row, rows) in (0..).step_by(tile.rows).zip(tables.rows.chunks(tile.rows)) {
                for panel in 0..stride / width {
                    // SAFETY: the tables address the scalar operand, a panel read in place runs
                    // over by less than the slack, and `sums` has room for whole tiles.
                    unsafe {
                        let (vectors, sums) = (
                            first_panel.add(panel * panel_stride),
                            sums.add(row * stride + panel * width),
                        );
                        let accumulate = start > all_depths.start;
                        micro::multiply(
                            simd,
                            tile,
                            &Operands {
                                scalars,
                                rows,
                                depths: &tables.depths,
                                vectors,
                                vector_stride,
                                sums,
                                sum_stride: stride,
                                accumulate,
                            },
                        );
                    }
                }
            }
        }

        let (rows, columns) = if self.blocking.swapped { (columns, rows) } else { (rows, columns) };
        // SAFETY: tasks have disjoint blocks of the result, and the arena has `room` twice.
        unsafe {
            let results =
                self.arrange(simd, sums, stride, [rows.len(), columns.len()], sums.add(room));
            let first = (batch * self.sizes[1] + rows.start) * self.sizes[2] + columns.start;
            let (runs, length) = if columns.len() == self.sizes[2] {
                (1, rows.len() * columns.len())
            } else {
                (rows.len(), columns.len())
            };
            for run in 0..runs {
                let (from, first) = (results.add(run * length), first + run * self.sizes[2]);
                if self.splits() > 1 {
                    from.copy_to_nonoverlapping(
                        context.scratch().add(self.partials() + split * self.count() + first),
                        length,
                    );
                    continue;
                }
                for done in (0..length).step_by(BLOCK) {
                    machine.run(
                        simd,
                        &self.epilogue,
                        context,
                        &Block::flat(
                            first + done..first + length.min(done + BLOCK),
                            &[from.add(done)],
                        ),
                    );
                }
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
    fn scratch_bytes(&self) -> usize {
        4 * (self.partials() + if self.splits() > 1 { self.splits() * self.count() } else { 0 })
    }

    unsafe fn run(&self, context: &Context) {
        let tasks = self.sizes[0] * self.splits() * self.grid()[0] * self.grid()[1];
        // SAFETY: by the caller's promise; scratch memory has the size asked for.
        unsafe {
            self.padding.iter().for_each(|padding| padding.fill(context));
            in_parallel!(
                context,
                tasks,
                self.blocking.cycles + self.epilogue.cycles(self.count()),
                |simd, machine, arena, task| {
                    let mut tables = TABLES.take();
                    self.task(simd, context, machine, arena, &mut tables, task);
                    TABLES.set(tables);
                }
            );
            if self.splits() > 1 {
                finish_partials(
                    context,
                    &self.epilogue,
                    &[Fold::SUM],
                    self.partials(),
                    [self.splits(), self.count()],
                );
            }
        }
    }
}
