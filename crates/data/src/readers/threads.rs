//! Work that the readers share among the cores.

use super::memory::expect_room;
use crate::loader::cores;

/// Fewer cells take less time than starting a thread.
const CELLS_PER_THREAD: usize = 1 << 15;
/// The address space that glibc needs to give a thread a heap. Without one, each of the thread's
/// allocations takes a page, and soon one fails.
const BYTES_PER_THREAD: usize = 128 << 20;

/// The result of `work` for each of `parts`, in their order. Each has a thread of its own, unless
/// memory is capped too low for that.
pub(super) fn in_parallel<Part: Send, T: Send>(
    parts: impl IntoIterator<Item = Part>,
    work: impl Fn(Part) -> T + Sync,
) -> Vec<T> {
    let parts: Vec<_> = parts.into_iter().collect();
    if expect_room(parts.len().saturating_mul(BYTES_PER_THREAD)).is_err() {
        return parts.into_iter().map(work).collect();
    }
    std::thread::scope(|scope| {
        let threads: Vec<_> = parts.into_iter().map(|part| scope.spawn(|| work(part))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// [`in_parallel`] for many parts, which take `cells` in all. Small jobs stay on this thread.
pub(super) fn shared_out<Part: Send, T: Send>(
    parts: impl IntoIterator<Item = Part>,
    cells: usize,
    work: impl Fn(Part) -> T + Sync,
) -> Vec<T> {
    let mut parts: Vec<_> = parts.into_iter().collect();
    let threads = (cells / CELLS_PER_THREAD).min(parts.len());
    if threads < 2 {
        return parts.into_iter().map(work).collect();
    }
    let share = parts.len().div_ceil(threads.min(cores()));
    let mut parts = parts.drain(..);
    let shares = std::iter::from_fn(|| Some(Vec::from_iter(parts.by_ref().take(share))));
    let work = |share: Vec<Part>| Vec::from_iter(share.into_iter().map(&work));
    in_parallel(shares.take_while(|share| !share.is_empty()), work).into_iter().flatten().collect()
}
