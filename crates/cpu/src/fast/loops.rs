//! The loops of elementwise kernels and reductions. How a sum is cut up depends on its shape
//! alone, so any number of threads gives the same bits.

use fearless_simd::Simd;
use smallvec::SmallVec;
use wgrad_core::plan::{Code, Kernel, Level, MAX_ROW_LENGTH, Plan, Rows};

use super::block::{Block, Runs};
use super::elementwise::Source;
use super::fold::Fold;
use super::memory::{Arena, SLACK};
use super::routine::Machine;
use super::simd::fill_over;
use super::steps::Routine;
use super::stream::LONG_STREAM;
use super::tasks::{BLOCK, in_parallel, piece};
use super::workspace::{Room, Workspace};
use super::{Context, Runnable};

/// The blocks that one task of a long reduction adds up.
const CHUNK_BLOCKS: usize = 64;
/// The elements that one fold's sums take in an arena.
const FOLD_ROOM: usize = BLOCK + SLACK;

/// The elements for the sums of each of `folds`, and for one group of partial results.
const fn sums_room(folds: usize) -> usize {
    (folds + 1) * FOLD_ROOM
}

/// What [`finish_partials`] needs.
pub(super) fn partials_room(routine: &Routine, folds: usize) -> Room {
    Room { arena: sums_room(folds), ..routine.room() }
}

pub(super) struct Map {
    routine: Routine,
    count: usize,
    block: usize,
}

impl Map {
    pub fn new(plan: &Plan, kernel: &Kernel, count: usize) -> Self {
        // A gather can only ask for the rows of its own block, so it is given more at a time.
        let gathers = kernel.program.iter().any(|step| matches!(step.code, Code::Gather(..)));
        let block = if gathers && kernel.program.len() < 32 { 4 * BLOCK } else { BLOCK };
        Self { routine: Routine::new(plan, kernel, Some(Level::Element), block), count, block }
    }
}

impl Runnable for Map {
    fn room(&self) -> Room {
        self.routine.room()
    }

    unsafe fn run(&self, context: &Context) {
        let blocks = self.count.div_ceil(self.block);
        let cycles = self.routine.cycles(self.count);
        // SAFETY: by the caller's promise; blocks do not overlap.
        unsafe {
            in_parallel!(context, blocks, cycles, |simd, Workspace { machine, .. }, block| {
                let block = Block::flat(piece(block, self.block, self.count), &[]);
                machine.run(simd, &self.routine, context, &block)
            });
        }
    }
}

pub(super) fn reduction(plan: &Plan, kernel: &Kernel, rows: Rows) -> Box<dyn Runnable> {
    if rows.inner == 1 && rows.length <= MAX_ROW_LENGTH {
        // A program this short keeps nothing in the cache, and would mostly be starting blocks.
        let is_bare = kernel.program.len() <= 2 && kernel.count(Level::Element) >= LONG_STREAM;
        let per_block = (if is_bare { 8 * BLOCK } else { BLOCK } / rows.length).max(1);
        return Box::new(ShortRows {
            routine: Routine::new(plan, kernel, None, per_block * rows.length),
            rows,
            per_block,
        });
    }
    let [elements, totals] =
        [Level::Element, Level::Row].map(|level| Routine::new(plan, kernel, Some(level), BLOCK));
    let width = rows.inner.min(BLOCK);
    let fitting = (BLOCK / rows.inner).max(1);
    // Multiples of `SLACK` let results go straight to memory.
    let per_block = (1..=fitting)
        .rev()
        .find(|rows| (rows * width).is_multiple_of(SLACK))
        .unwrap_or(fitting)
        .min(rows.length);
    Box::new(Columns { elements, totals, rows, width, per_block })
}

/// Short rows, which go through the whole program a few at a time.
struct ShortRows {
    routine: Routine,
    rows: Rows,
    per_block: usize,
}

impl Runnable for ShortRows {
    fn room(&self) -> Room {
        self.routine.room()
    }

    unsafe fn run(&self, context: &Context) {
        /// Starting a row takes about as long as this many elements.
        const ROW_OVERHEAD: usize = 16;
        let Rows { outer, length, .. } = self.rows;
        let blocks = outer.div_ceil(self.per_block);
        let cycles = self.routine.cycles(outer * (length + ROW_OVERHEAD));
        // SAFETY: by the caller's promise; blocks do not overlap.
        unsafe {
            in_parallel!(context, blocks, cycles, |simd, Workspace { machine, .. }, block| {
                let rows = piece(block, self.per_block, outer);
                let elements = Runs::single(rows.start * length..rows.end * length);
                let block = Block { elements, rows: Runs::single(rows), given: &[] };
                machine.run(simd, &self.routine, context, &block)
            });
        }
    }
}

/// Any other reduction. Blocks are added up element by element, into partial results in scratch
/// memory, `[fold][chunk][row]`. A second pass folds those and runs the rest of the program.
struct Columns {
    elements: Routine,
    totals: Routine,
    rows: Rows,
    /// The part of the inner axis that a block covers.
    width: usize,
    /// The steps along the rows that a block covers.
    per_block: usize,
}

impl Columns {
    fn chunks(&self) -> usize {
        self.rows.length.div_ceil(self.per_block * CHUNK_BLOCKS)
    }

    #[inline(always)]
    unsafe fn add_up<S: Simd>(
        &self,
        simd: S,
        context: &Context,
        machine: &mut Machine,
        arena: &mut Arena,
        task: usize,
    ) {
        let Rows { length, inner, .. } = self.rows;
        let folds = &self.elements.folds;
        let strips = inner.div_ceil(self.width);
        let chunks = self.chunks();
        let outer = task / strips / chunks;
        let chunk = task / strips % chunks;
        let columns = piece(task % strips, self.width, inner);
        let steps = piece(chunk, self.per_block * CHUNK_BLOCKS, length);
        let width = columns.len();
        let start = arena.first(sums_room(folds.len()));
        let sums: SmallVec<[_; 4]> = (0..folds.len())
            .map(|number| start.wrapping_add(number * FOLD_ROOM).cast_const())
            .collect();
        // SAFETY: tasks have disjoint elements and disjoint partial results, and each fold has
        // room in the arena.
        unsafe {
            for (fold, sums) in folds.iter().zip(&sums) {
                fill_over(simd, fold.identity(), sums.cast_mut(), self.per_block * width);
            }
            for step in steps.clone().step_by(self.per_block) {
                let first = (outer * length + step) * inner + columns.start;
                let count = self.per_block.min(steps.end - step) * width;
                machine.run(
                    simd,
                    &self.elements,
                    context,
                    &Block::flat(first..first + count, &sums),
                );
            }
            for (number, fold) in folds.iter().enumerate() {
                let sums = sums[number].cast_mut();
                let mut parts = self.per_block;
                while parts > 1 {
                    fold.accumulate(
                        simd,
                        sums,
                        Source { at: sums.add(parts.div_ceil(2) * width), step: 1 },
                        parts / 2 * width,
                    );
                    parts = parts.div_ceil(2);
                }
                let place =
                    (number * chunks + chunk) * self.rows.count() + outer * inner + columns.start;
                sums.copy_to_nonoverlapping(context.scratch().add(place), width);
            }
        }
    }
}

impl Runnable for Columns {
    fn room(&self) -> Room {
        self.elements.room().max(partials_room(&self.totals, self.elements.folds.len()))
    }

    fn scratch_bytes(&self) -> usize {
        4 * self.elements.folds.len() * self.chunks() * self.rows.count()
    }

    unsafe fn run(&self, context: &Context) {
        let tasks = self.rows.outer * self.chunks() * self.rows.inner.div_ceil(self.width);
        let cycles = self.elements.cycles(self.rows.count() * self.rows.length);
        let parts = [self.chunks(), self.rows.count()];
        // SAFETY: by the caller's promise; the first pass fills scratch memory for the second.
        unsafe {
            in_parallel!(context, tasks, cycles, |simd, Workspace { machine, arena, .. }, task| {
                self.add_up(simd, context, machine, arena, task)
            });
            finish_partials(context, &self.totals, &self.elements.folds, 0, parts);
        }
    }
}

/// Folds the `[fold][part][count]` partial results at `offset` in scratch memory, and gives the
/// totals to `routine`.
///
/// # Safety
/// As for [`Runnable::run`].
pub(super) unsafe fn finish_partials(
    context: &Context,
    routine: &Routine,
    folds: &[Fold],
    offset: usize,
    [parts, count]: [usize; 2],
) {
    /// Parts are added in groups of this many, so that rounding does not pile up.
    const GROUP: usize = 64;
    let blocks = count.div_ceil(BLOCK);
    let cycles = routine.cycles(count) + folds.len() * parts * count / 4;
    // SAFETY: by the caller's promise; scratch memory is only read, and blocks do not overlap.
    unsafe {
        in_parallel!(context, blocks, cycles, |simd, Workspace { machine, arena, .. }, block| {
            let range = piece(block, BLOCK, count);
            let group = arena.first(sums_room(folds.len()));
            let mut totals = SmallVec::<[*const f32; 4]>::new();
            for (number, fold) in folds.iter().enumerate() {
                let total = group.add((number + 1) * FOLD_ROOM);
                let first = context.scratch().add(offset + number * parts * count + range.start);
                for part in 0..parts {
                    let sums = if part < GROUP { total } else { group };
                    if part % GROUP == 0 {
                        fill_over(simd, fold.identity(), sums, range.len());
                    }
                    let terms = Source { at: first.add(part * count), step: 1 };
                    fold.accumulate(simd, sums, terms, range.len());
                    if part >= GROUP && (part % GROUP == GROUP - 1 || part + 1 == parts) {
                        fold.accumulate(simd, total, Source { at: group, step: 1 }, range.len());
                    }
                }
                totals.push(total);
            }
            machine.run(simd, routine, context, &Block::flat(range, &totals));
        });
    }
}
