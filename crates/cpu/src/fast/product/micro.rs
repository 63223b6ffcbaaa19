//! The register-blocked microkernel behind matmul and all three forms of convolution.

use fearless_simd::prelude::*;

use crate::fast::simd::{Ahead, Floats, Registers, lanes, load, store};

/// The steps of the depth between two bursts of prefetches.
const BURST: usize = 32;
/// Half-cycles from one multiply-add to the next on the same sum: a latency of 4 or 5 cycles.
const LATENCY: usize = 10;

/// The rows and the vectors of a tile of sums.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tile {
    pub rows: usize,
    pub vectors: usize,
}

impl Tile {
    /// The tiles whose sums and operands fit the registers.
    pub fn fitting(registers: Registers) -> impl Iterator<Item = Self> {
        let all = [(6, 4), (8, 3), (4, 4), (8, 2), (6, 2), (8, 1), (2, 4)]
            .map(|(rows, vectors)| Self { rows, vectors });
        all.into_iter().filter(move |tile| (tile.rows + 1) * tile.vectors < registers.count)
    }

    /// The tile that covers this many rows and columns soonest.
    pub fn best(rows: usize, columns: usize, registers: Registers) -> Self {
        let cost = |tile: &Self| tile.needed(rows, columns, registers) * (tile.cost() + 1);
        Self::fitting(registers).min_by_key(cost).expect("some tile fits")
    }

    /// How many such tiles cover these rows and columns.
    pub fn needed(self, rows: usize, columns: usize, registers: Registers) -> usize {
        rows.div_ceil(self.rows) * columns.div_ceil(self.vectors * registers.lanes)
    }

    /// Half-cycles for one step of the depth: bound by arithmetic, by loads, or by latency.
    pub fn cost(self) -> usize {
        let arithmetic = self.rows * self.vectors;
        let loads = self.rows + self.vectors + 2;
        arithmetic.max(loads).max(LATENCY) + 1
    }
}

/// One tile's work: `sums[i][j] (+)= Σ_k scalars[rows[i] + depths[k]] · vectors[k * vector_stride + j]`.
///
/// The scalar operand is read in place through two tables, so convolution needs no im2col buffer.
pub(super) struct Operands<'a> {
    pub scalars: *const f32,
    pub rows: &'a [isize],
    pub depths: &'a [isize],
    pub vectors: *const f32,
    pub vector_stride: isize,
    pub sums: *mut f32,
    pub sum_stride: usize,
    pub accumulate: bool,
    /// Cache lines to ask for meanwhile, since the arithmetic leaves memory idle.
    pub ahead: &'a [Ahead],
}

/// # Safety
/// Every address in the formula of [`Operands`] must be valid, for a whole tile.
#[inline(always)]
pub(super) unsafe fn multiply<S: Simd>(simd: S, tile: Tile, operands: &Operands) {
    // SAFETY: by the caller's promise.
    unsafe {
        match (tile.rows, tile.vectors) {
            (6, 4) => outlined::<S, 6, 4>(simd, operands),
            (8, 3) => outlined::<S, 8, 3>(simd, operands),
            (4, 4) => outlined::<S, 4, 4>(simd, operands),
            (8, 2) => outlined::<S, 8, 2>(simd, operands),
            (6, 2) => outlined::<S, 6, 2>(simd, operands),
            (8, 1) => outlined::<S, 8, 1>(simd, operands),
            (2, 4) => outlined::<S, 2, 4>(simd, operands),
            _ => unreachable!("each of `Tile::fitting` has a kernel"),
        }
    }
}

/// A function of its own, so that the loop has all the registers.
#[inline(never)]
unsafe fn outlined<S: Simd, const ROWS: usize, const VECTORS: usize>(simd: S, operands: &Operands) {
    // SAFETY: by the promise of `multiply`'s caller.
    simd.vectorize(
        #[inline(always)]
        || unsafe {
            let zero = Floats::<S>::splat(simd, 0.0);
            // Hiding how the rows are related keeps each in a register, to be indexed by the depth.
            let rows: [*const f32; ROWS] = std::hint::black_box(std::array::from_fn(|i| {
                operands.scalars.wrapping_offset(operands.rows[i])
            }));
            let mut sums = [[zero; VECTORS]; ROWS];
            let mut next = operands.vectors;
            let mut ahead = operands.ahead;
            let mut burst = usize::MAX;
            let mut share = 0;
            if !ahead.is_empty() {
                burst = BURST;
                share = ahead.len().div_ceil(operands.depths.len().div_ceil(BURST));
            }
            for depths in operands.depths.chunks(burst) {
                let lines;
                (lines, ahead) = ahead.split_at(share.min(ahead.len()));
                lines.iter().for_each(|lines| lines.prefetch());
                for &depth in depths {
                    let mut vectors = [zero; VECTORS];
                    for (j, vector) in vectors.iter_mut().enumerate() {
                        *vector = load(simd, next.add(j * lanes::<S>()));
                    }
                    for (row, sums) in rows.iter().zip(&mut sums) {
                        let scalar = Floats::<S>::splat(simd, *row.wrapping_offset(depth));
                        for j in 0..VECTORS {
                            sums[j] = scalar.mul_add(vectors[j], sums[j]);
                        }
                    }
                    next = next.wrapping_offset(operands.vector_stride);
                }
            }
            for (i, sums) in sums.iter().enumerate() {
                for (j, &sum) in sums.iter().enumerate() {
                    let at = operands.sums.add(i * operands.sum_stride + j * lanes::<S>());
                    store::<S>(at, if operands.accumulate { sum + load(simd, at) } else { sum });
                }
            }
        },
    );
}
