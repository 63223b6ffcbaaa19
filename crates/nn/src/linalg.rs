//! Orthonormal vectors, in f64 on the host. A crate for this would be among the slowest parts of
//! every user's build.

/// Gram-Schmidt on rows of `length`, which is the QR factorisation with a positive diagonal.
pub(crate) fn orthonormalize(vectors: &mut [f64], length: usize) {
    // A few rows at a time stay in the cache while all earlier ones pass by.
    const BLOCK_ROWS: usize = 16;
    let remove = |vector: &mut [f64], earlier: &[f64]| {
        let overlap = dot(vector, earlier);
        vector.iter_mut().zip(earlier).for_each(|(x, earlier)| *x -= overlap * earlier);
    };
    for start in (0..vectors.len()).step_by(BLOCK_ROWS * length) {
        let end = vectors.len().min(start + BLOCK_ROWS * length);
        let (done, mut block) = vectors[..end].split_at_mut(start);
        for earlier in done.chunks(length) {
            block.chunks_mut(length).for_each(|vector| remove(vector, earlier));
        }
        while let Some(first) = block.split_off_mut(..length) {
            let norm = dot(first, first).sqrt();
            first.iter_mut().for_each(|x| *x /= norm);
            block.chunks_mut(length).for_each(|vector| remove(vector, first));
        }
    }
}

/// In several sums, which do not wait for one another.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let (a, a_rest) = a.as_chunks::<8>();
    let (b, b_rest) = b.as_chunks::<8>();
    let mut sums = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    a_rest.iter().zip(b_rest).map(|(a, b)| a * b).chain(sums).sum()
}
