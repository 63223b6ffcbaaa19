//! Large vectors on the host.

use crate::dtype::Element;
use crate::error::{Error, Result};

/// `Vec::with_capacity` for an array's elements. On Linux it asks for huge pages, since the first
/// touch of each small page costs several times more than filling it.
pub fn vec_with_room<T>(count: usize) -> Vec<T> {
    with_huge_pages(Vec::with_capacity(count))
}

/// [`vec_with_room`], with an error where that would abort the process.
pub fn try_vec_with_room<T>(count: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    let requested = count.saturating_mul(size_of::<T>());
    let reserved = vector.try_reserve_exact(count);
    reserved.map_err(|_| Error::OutOfMemory {
        requested,
        in_use: 0,
        budget: None,
        origin: None,
    })?;
    Ok(with_huge_pages(vector))
}

/// Collects `elements` into a [`try_vec_with_room`].
pub fn try_large_vec<T>(elements: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut vector = try_vec_with_room(elements.len())?;
    vector.extend(elements);
    Ok(vector)
}

/// The elements that `words` stand for.
pub(crate) fn elements_of<T: Element>(words: Vec<u32>) -> Result<Vec<T>> {
    let elements = words.into_iter().map(T::from_word);
    // Those of a word's size are collected in place.
    if size_of::<T>() == size_of::<u32>() {
        Ok(elements.collect())
    } else {
        try_large_vec(elements)
    }
}

fn with_huge_pages<T>(vector: Vec<T>) -> Vec<T> {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        // Past the start and short of the end, so that it covers no neighbour's memory.
        let start = vector.as_ptr().cast::<u8>();
        let skipped = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
        let bytes =
            (vector.capacity() * size_of::<T>()).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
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
