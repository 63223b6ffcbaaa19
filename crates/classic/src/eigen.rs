//! Eigenvalues of a symmetric matrix, in f64 on the host. A crate for them would be among the
//! slowest parts of every user's build.

use wgrad_core::{Error, Result, Tensor};

/// Time grows with the cube of the size.
const MAX_SIZE: usize = 512;
/// The matrix was summed in f32, so an eigenvalue this far below the largest may be rounding alone.
const SINGULAR: f32 = 1e-6;
/// An entry this far below the largest counts as zero.
const NEGLIGIBLE: f64 = 1e-13;

/// Refuses a problem that is too large, before any work on it.
pub(crate) fn check_size(operation: &str, size: usize, what: &str) -> Result<()> {
    if size > MAX_SIZE {
        return Err(Error::invalid(format!(
            "{operation}: there are {size} {what}, but the limit is {MAX_SIZE}"
        )));
    }
    Ok(())
}

/// A matrix as `vectorsᵀ · diag(values) · vectors`, on its device.
#[derive(Clone, Debug)]
pub(crate) struct Eigen {
    pub values: Tensor,
    /// One in each row.
    pub vectors: Tensor,
    pub least: f32,
    pub greatest: f32,
}

impl Eigen {
    /// Decomposes the symmetric part of a square `matrix`.
    pub fn of(operation: &str, matrix: &Tensor) -> Result<Self> {
        let size = matrix.size(0);
        let entries = ((matrix + matrix.t()) * 0.5).to_vec::<f32>()?;
        if !entries.iter().all(|entry| entry.is_finite()) {
            return Err(Error::invalid(format!("{operation}: the data gives NaN or infinity")));
        }
        let mut entries: Vec<f64> = entries.into_iter().map(f64::from).collect();
        let vectors: Vec<f32> = diagonalize(&mut entries, size).iter().map(|&x| x as f32).collect();
        let values: Vec<f32> = entries.iter().step_by(size + 1).map(|&x| x as f32).collect();
        Ok(Self {
            least: values.iter().copied().fold(f32::INFINITY, f32::min),
            greatest: values.iter().copied().fold(f32::NEG_INFINITY, f32::max),
            values: Tensor::from_slice(&values, [size], matrix.device()),
            vectors: Tensor::from_slice(&vectors, [size, size], matrix.device()),
        })
    }

    pub fn is_positive_definite(&self) -> bool {
        self.least > SINGULAR * self.greatest
    }
}

/// Jacobi's method: rotates `matrix` until it is diagonal, and returns the product of the rotations.
fn diagonalize(matrix: &mut [f64], size: usize) -> Vec<f64> {
    let mut vectors = vec![0.0; size * size];
    vectors.iter_mut().step_by(size + 1).for_each(|entry| *entry = 1.0);
    let negligible = NEGLIGIBLE * matrix.iter().fold(0.0, |largest, x| x.abs().max(largest));
    // Each rotation moves an entry's square onto the diagonal, so this ends.
    let mut is_diagonal = false;
    while !is_diagonal {
        is_diagonal = true;
        for (i, j) in (0..size).flat_map(|i| (i + 1..size).map(move |j| (i, j))) {
            let coupling = matrix[i * size + j];
            if coupling.abs() <= negligible {
                continue;
            }
            is_diagonal = false;
            let first = matrix[i * size + i];
            let second = matrix[j * size + j];
            let angle = 0.5 * (2.0 * coupling / (second - first)).atan();
            rotate_rows(&mut vectors, size, [i, j], angle);
            rotate_rows(matrix, size, [i, j], angle);
            matrix[i * size + i] = first - coupling * angle.tan();
            matrix[j * size + j] = second + coupling * angle.tan();
            matrix[i * size + j] = 0.0;
            matrix[j * size + i] = 0.0;
            for k in 0..size {
                matrix[k * size + i] = matrix[i * size + k];
                matrix[k * size + j] = matrix[j * size + k];
            }
        }
    }
    vectors
}

fn rotate_rows(matrix: &mut [f64], size: usize, [i, j]: [usize; 2], angle: f64) {
    let (sin, cos) = angle.sin_cos();
    let (above, below) = matrix.split_at_mut(j * size);
    for (a, b) in above[i * size..][..size].iter_mut().zip(below) {
        (*a, *b) = (cos * *a - sin * *b, sin * *a + cos * *b);
    }
}
