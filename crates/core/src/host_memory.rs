//! Large vectors on the host.

/// `Vec::with_capacity` for an array's elements. On Linux it asks for huge pages, since the first
/// touch of each small page costs several times more than filling it.
pub fn vec_with_room<T>(count: usize) -> Vec<T> {
    let vector = Vec::<T>::with_capacity(count);
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        // Past the start and short of the end, so that it covers no neighbour's memory.
        let start = vector.as_ptr().cast::<u8>();
        let skipped = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
        let bytes = (count * size_of::<T>()).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if bytes > 0 {
            let first = start.wrapping_add(skipped).cast_mut().cast();
            // SAFETY: the range lies in the vector's memory, and this advice changes no contents.
            unsafe { libc::madvise(first, bytes, libc::MADV_HUGEPAGE) };
        }
    }
    vector
}

/// Collects `elements` into a [`vec_with_room`].
pub fn large_vec<T>(elements: impl ExactSizeIterator<Item = T>) -> Vec<T> {
    let mut vector = vec_with_room(elements.len());
    vector.extend(elements);
    vector
}
