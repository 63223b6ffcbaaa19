//! The loops of elementwise kernels and reductions. How a sum is cut up depends on its shape
//! alone, so any number of threads gives the same bits.

use fearless_simd::Simd;
use smallvec::SmallVec;
use wgrad_core::plan::{Code, Kernel, Level, Lines, MAX_ROW_LENGTH, Plan};

use super::block::{Block, Runs};
use super::elementwise::Source;
use super::fold::Fold;
use super::memory::{Arena, SLACK};
use super::routine::Machine;
use super::simd::fill_over;
use super::steps::Routine;
use super::stream::LONG_STREAM;
use super::tasks::{BLOCK, Workspace, in_parallel, piece};
use super::{Context, Runnable};

/// The blocks that one task of a long reduction adds up.
const CHUNK_BLOCKS: usize = 64;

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
    unsafe fn run(&self, context: &Context) {
        in_parallel!(
            context,
            self.count.div_ceil(self.block),
            self.routine.cycles(self.count),
            |simd, Workspace { machine, .. }, block| {
                // SAFETY: blocks do not overlap.
                unsafe {
                    machine.run(
                        simd,
                        &self.routine,
                        context,
                        &Block::flat(piece(block, self.block, self.count), &[]),
                    )
                }
            }
        );
    }
}

pub(super) fn reduction(plan: &Plan, kernel: &Kernel, lines: Lines) -> Box<dyn Runnable> {
    if lines.inner == 1 && lines.length <= MAX_ROW_LENGTH {
        // A program this short keeps nothing in the cache, and would mostly be starting blocks.
        let is_bare = kernel.program.len() <= 2 && kernel.count(Level::Element) >= LONG_STREAM;
        let per_block = (if is_bare { 8 * BLOCK } else { BLOCK } / lines.length).max(1);
        return Box::new(Rows {
            routine: Routine::new(plan, kernel, None, per_block * lines.length),
            rows: lines,
            per_block,
        });
    }
    let [elements, totals] =
        [Level::Element, Level::Line].map(|level| Routine::new(plan, kernel, Some(level), BLOCK));
    let (width, fitting) = (lines.inner.min(BLOCK), (BLOCK / lines.inner).max(1));
    // Whole turns let results go straight to memory.
    let per_block = (1..=fitting)
        .rev()
        .find(|rows| (rows * width).is_multiple_of(SLACK))
        .unwrap_or(fitting)
        .min(lines.length);
    Box::new(Columns { elements, totals, lines, width, per_block })
}

/// Short rows, which go through the whole program a few at a time.
struct Rows {
    routine: Routine,
    rows: Lines,
    per_block: usize,
}

impl Runnable for Rows {
    unsafe fn run(&self, context: &Context) {
        let Lines { outer, length, .. } = self.rows;
        in_parallel!(
            context,
            outer.div_ceil(self.per_block),
            self.routine.cycles(outer * (length + 16)),
            |simd, Workspace { machine, .. }, block| {
                let lines = piece(block, self.per_block, outer);
                // SAFETY: blocks do not overlap.
                unsafe {
                    machine.run(
                        simd,
                        &self.routine,
                        context,
                        &Block {
                            elements: Runs::single(lines.start * length..lines.end * length),
                            lines: Runs::single(lines),
                            given: &[],
                        },
                    )
                }
            }
        );
    }
}

/// Any other reduction. Blocks are added up element by element, into partial results in scratch
/// memory, `[fold][chunk][line]`. A second pass folds those and runs the rest of the program.
struct Columns {
    elements: Routine,
    totals: Routine,
    lines: Lines,
    /// The part of the inner axis that a block covers.
    width: usize,
    /// The steps along the lines that a block covers.
    per_block: usize,
}

impl Columns {
    fn chunks(&self) -> usize {
        self.lines.length.div_ceil(self.per_block * CHUNK_BLOCKS)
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
        let (Lines { length, inner, .. }, folds) = (self.lines, &self.elements.folds);
        let (strips, chunks) = (inner.div_ceil(self.width), self.chunks());
        let (outer, chunk, columns) = (
            task / strips / chunks,
            task / strips % chunks,
            piece(task % strips, self.width, inner),
        );
        let (steps, width, room) =
            (piece(chunk, self.per_block * CHUNK_BLOCKS, length), columns.len(), BLOCK + SLACK);
        let start = arena.reserve((folds.len() + 1) * room);
        let sums: SmallVec<[_; 4]> =
            (0..folds.len()).map(|number| start.wrapping_add(number * room).cast_const()).collect();
        // SAFETY: tasks have disjoint elements and disjoint partial results, and each fold has
        // `room` in the arena.
        unsafe {
            for (fold, sums) in folds.iter().zip(&sums) {
                fill_over(simd, fold.identity(), sums.cast_mut(), self.per_block * width);
            }
            for step in steps.clone().step_by(self.per_block) {
                let (first, count) = (
                    (outer * length + step) * inner + columns.start,
                    self.per_block.min(steps.end - step) * width,
                );
                machine.run(
                    simd,
                    &self.elements,
                    context,
                    &Block::flat(first..first + count, &sums),
                );
            }
            for (number, fold) in folds.iter().enumerate() {
                let (sums, mut rows) = (sums[number].cast_mut(), self.per_block);
                while rows > 1 {
                    fold.accumulate(
                        simd,
                        sums,
                        Source { at: sums.add(rows.div_ceil(2) * width), step: 1 },
                        rows / 2 * width,
                    );
                    rows = rows.div_ceil(2);
                }
                let place =
                    (number * chunks + chunk) * self.lines.count() + outer * inner + columns.start;
                sums.copy_to_nonoverlapping(context.scratch().add(place), width);
            }
        }
    }
}

impl Runnable for Columns {
    fn scratch_bytes(&self) -> usize {
        4 * self.elements.folds.len() * self.chunks() * self.lines.count()
    }

    unsafe fn run(&self, context: &Context) {
        let tasks = self.lines.outer * self.chunks() * self.lines.inner.div_ceil(self.width);
        in_parallel!(
            context,
            tasks,
            self.elements.cycles(self.lines.count() * self.lines.length),
            |simd, Workspace { machine, arena, .. }, task| {
                // SAFETY: by the caller's promise.
                unsafe { self.add_up(simd, context, machine, arena, task) }
            }
        );
        // SAFETY: the pass above has filled scratch memory.
        unsafe {
            finish_partials(
                context,
                &self.totals,
                &self.elements.folds,
                0,
                [self.chunks(), self.lines.count()],
            )
        };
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
    let (cycles, room) = (routine.cycles(count) + folds.len() * parts * count / 4, BLOCK + SLACK);
    in_parallel!(
        context,
        count.div_ceil(BLOCK),
        cycles,
        |simd, Workspace { machine, arena, .. }, block| {
            let (range, group) =
                (piece(block, BLOCK, count), arena.reserve((folds.len() + 1) * room));
            let mut totals = SmallVec::<[*const f32; 4]>::new();
            // SAFETY: scratch memory is only read, and blocks do not overlap.
            unsafe {
                for (number, fold) in folds.iter().enumerate() {
                    let (total, first) = (
                        group.add((number + 1) * room),
                        context.scratch().add(offset + number * parts * count + range.start),
                    );
                    for part in 0..parts {
                        let sums = if part < GROUP { total } else { group };
                        if part % GROUP == 0 {
                            fill_over(simd, fold.identity(), sums, range.len());
                        }
                        fold.accumulate(
                            simd,
                            sums,
                            Source { at: first.add(part * count), step: 1 },
                            range.len(),
                        );
                        if part >= GROUP && (part % GROUP == GROUP - 1 || part + 1 == parts) {
                            fold.accumulate(
                                simd,
                                total,
                                Source { at: group, step: 1 },
                                range.len(),
                            );
                        }
                    }
                    totals.push(total);
                }
                machine.run(simd, routine, context, &Block::flat(range, &totals));
            }
        }
    );
}
