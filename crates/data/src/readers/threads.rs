//! Work that the readers share among the cores.

/// The result of `work` for each of `parts`, in their order. Each has a thread of its own.
pub(super) fn in_parallel<Part: Send, T: Send>(
    parts: impl IntoIterator<Item = Part>,
    work: impl Fn(Part) -> T + Sync,
) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = parts.into_iter().map(|part| scope.spawn(|| work(part))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
