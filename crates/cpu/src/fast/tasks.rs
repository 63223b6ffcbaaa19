//! Cutting a kernel into tasks for the threads.

use std::ops::Range;

/// Elements that go through a routine together: enough to hide its overhead, and few enough for
/// all its registers to stay in the first-level cache.
pub(super) const BLOCK: usize = 1024;
/// The cycles of work that are handed to a thread at a time.
const TASK_CYCLES: usize = 8000;
/// About this many tasks for each thread are enough to even out their loads.
const TASKS_PER_THREAD: usize = 16;

/// The `number`th piece of `0..total`.
pub(super) fn piece(number: usize, size: usize, total: usize) -> Range<usize> {
    number * size..total.min((number + 1) * size)
}

/// Runs `$body` on all threads for each `$piece` below `$pieces`, which together take `$cycles`.
///
/// It needs an `unsafe` block: no other kernel may be running with the context's workspaces.
macro_rules! in_parallel {
    ($context:expr, $pieces:expr, $cycles:expr, |$simd:ident, $workspace:pat_param, $piece:ident| $body:expr) => {{
        let pieces: usize = $pieces;
        let cycles: usize = $cycles;
        let per_task = $crate::fast::tasks::pieces_per_task(pieces, cycles, $context.threads.count());
        $context.threads.each(pieces.div_ceil(per_task), cycles, &|thread, task| {
            let $workspace = &mut *$context.workspaces.of(thread);
            fearless_simd::dispatch!($context.level, $simd => for $piece in $crate::fast::tasks::piece(task, per_task, pieces) { $body })
        })
    }};
}
pub(super) use in_parallel;

pub(super) fn pieces_per_task(pieces: usize, cycles: usize, threads: usize) -> usize {
    (pieces * TASK_CYCLES / cycles.max(1)).max(pieces / (TASKS_PER_THREAD * threads)).max(1)
}
