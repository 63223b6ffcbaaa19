//! Running out of memory as an error, where an allocation that fails would abort the process.

use crate::array::reserve;

/// What an example's target and its place in the split take, while they are worked out.
pub(super) const BYTES_PER_EXAMPLE: usize = 64;
/// For threads' stacks and small vectors. It is past the size at which glibc reuses its heap, so
/// that asking for it does not change where later allocations go.
const SPARE_BYTES: usize = 33 << 20;
/// A job this small is not worth refusing for want of [`SPARE_BYTES`].
const SMALL_BYTES: usize = 1 << 18;

/// An error unless `bytes` are free, for the many allocations of a step that is about to start.
pub(super) fn expect_room(bytes: usize) -> Result<(), String> {
    if bytes < SMALL_BYTES {
        return Ok(());
    }
    let mut probe = Vec::<u8>::new();
    reserve(&mut probe, bytes.saturating_add(SPARE_BYTES))?;
    std::hint::black_box(&probe);
    Ok(())
}
