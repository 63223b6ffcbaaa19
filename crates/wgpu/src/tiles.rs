//! The tiles of the product kernel, and how they lie in threads and in workgroup memory.

use serde::{Deserialize, Serialize};
use wgrad_core::plan::Product;

use crate::kernels::Hardware;
use crate::kernels::operand::Reading;
use crate::shader::THREADS;

/// The most cooperative matrices of sums in a subgroup. Each has its own copy of the epilogue.
const MAX_MATRICES: usize = 16;

/// The shape of a workgroup's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tile {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) depth: usize,
    pub(crate) thread_rows: usize,
    pub(crate) thread_columns: usize,
    /// Groups of threads that share the depth (sliced-K).
    pub(crate) slices: usize,
    /// Copies of the tiles in workgroup memory. Double buffering saves a barrier in each iteration.
    /// Stored tunings have the other name.
    #[serde(rename = "pages")]
    pub(crate) buffers: usize,
    /// Whether an operand that runs along the depth is transposed on its way to workgroup memory.
    pub(crate) transposes: bool,
    /// Whether it multiplies f16 cooperative matrices. A subgroup then takes a thread's part.
    pub(crate) cooperative: bool,
}

const fn tile(
    [rows, columns, depth]: [usize; 3],
    [thread_rows, thread_columns]: [usize; 2],
    slices: usize,
    buffers: usize,
) -> Tile {
    Tile {
        rows,
        columns,
        depth,
        thread_rows,
        thread_columns,
        slices,
        buffers,
        transposes: false,
        cooperative: false,
    }
}

const fn transposing(size: [usize; 3], thread: [usize; 2], slices: usize, buffers: usize) -> Tile {
    Tile { transposes: true, ..tile(size, thread, slices, buffers) }
}

const fn cooperative(size: [usize; 3], subgroup: [usize; 2], buffers: usize) -> Tile {
    Tile { cooperative: true, ..tile(size, subgroup, 1, buffers) }
}

/// How an operand's tile lies in workgroup memory, in vectors of four elements.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub along_inner: bool,
    pub pitch: usize,
    pub vectors: usize,
}

impl Tile {
    /// Not a tile as such: each thread reads the operands for four results itself.
    pub(crate) const DIRECT: Self = tile([THREADS, 4, 4], [1, 4], 1, 0);

    // The few that serve a size which may change from step to step. Over random batches and lengths
    // of a transformer, the cost model puts them within a few percent of the best of all.
    pub(crate) const LARGE: Self = transposing([128, 128, 8], [16, 8], 1, 2);
    pub(crate) const MEDIUM: Self = transposing([64, 64, 16], [8, 4], 1, 2);
    pub(crate) const SMALL_SHALLOW: Self = tile([32, 32, 16], [4, 4], 1, 1);
    pub(crate) const SMALL_DEEP: Self = tile([32, 32, 64], [4, 4], 4, 1);
    pub(crate) const TINY: Self = tile([16, 16, 128], [4, 4], 16, 1);
    pub(crate) const LARGE_COOPERATIVE: Self = cooperative([128, 128, 32], [64, 64], 1);
    pub(crate) const MEDIUM_COOPERATIVE: Self = cooperative([64, 64, 32], [32, 32], 2);

    /// Every tile there is.
    pub const ALL: &[Self] = &[
        Self::DIRECT,
        Self::LARGE,
        transposing([256, 64, 8], [16, 8], 1, 2),
        transposing([128, 128, 8], [8, 8], 1, 2),
        transposing([128, 64, 16], [8, 8], 1, 2),
        Self::MEDIUM,
        transposing([128, 32, 16], [8, 4], 1, 2),
        transposing([64, 64, 16], [4, 4], 1, 1),
        tile([64, 64, 32], [4, 4], 1, 2),
        tile([64, 32, 32], [4, 4], 2, 1),
        Self::SMALL_SHALLOW,
        Self::SMALL_DEEP,
        tile([16, 32, 128], [4, 4], 8, 1),
        tile([16, 16, 64], [4, 4], 16, 1),
        Self::TINY,
        tile([8, 8, 256], [4, 4], 32, 1),
        tile([128, 8, 32], [4, 4], 2, 1),
        tile([64, 16, 32], [4, 4], 4, 1),
        tile([8, 32, 64], [4, 4], 16, 1),
        cooperative([256, 128, 32], [64, 64], 1),
        Self::LARGE_COOPERATIVE,
        cooperative([128, 64, 32], [32, 32], 1),
        Self::MEDIUM_COOPERATIVE,
        cooperative([32, 32, 32], [16, 16], 1),
    ];

    /// Whether it is for mixed precision.
    pub fn is_cooperative(&self) -> bool {
        self.cooperative
    }

    /// The threads, or the subgroups, down and across the tile.
    pub(crate) fn grid(&self) -> [usize; 2] {
        [self.rows / self.thread_rows, self.columns / self.thread_columns]
    }

    pub(crate) fn threads(&self, hardware: &Hardware) -> usize {
        let lanes = hardware.matrices.filter(|_| self.cooperative).map_or(1, |[_, lanes]| lanes);
        self.grid()[0] * self.grid()[1] * self.slices * lanes
    }

    /// The expressions for a thread's place down and across the tile.
    ///
    /// Neighbours lie in a Z curve: NVIDIA serves a vector from workgroup memory in half the time
    /// when adjacent pairs of threads want the same one.
    pub(crate) fn thread_places(&self) -> [String; 2] {
        const DOWN: usize = 0;
        const ACROSS: usize = 1;
        let bits = self.grid().map(|count| count.ilog2() as usize);
        let mut terms = [Vec::new(), Vec::new()];
        // Each bit of a thread's number goes to the next of these sides that still needs one.
        let in_subgroup = [ACROSS, DOWN, ACROSS, ACROSS, DOWN];
        for side in in_subgroup.into_iter().chain([ACROSS; 8]).chain([DOWN; 8]) {
            if terms[side].len() < bits[side] {
                let bit = terms[DOWN].len() + terms[ACROSS].len();
                let weight = 1 << terms[side].len();
                terms[side].push(format!("((thread >> {bit}u) & 1u) * {weight}u"));
            }
        }
        terms.map(|terms| terms.join(" + "))
    }

    /// The workgroups that cover the result.
    pub(crate) fn blocks(&self, product: &Product) -> usize {
        let [batches, rows, columns, _] = product.sizes();
        if *self == Self::DIRECT {
            return (batches * rows * columns.div_ceil(4)).div_ceil(THREADS);
        }
        batches * rows.div_ceil(self.rows) * columns.div_ceil(self.columns)
    }

    /// Rows are padded where threads would otherwise meet in one bank of workgroup memory.
    pub(crate) fn layouts(&self, readings: [Reading; 2], hardware: &Hardware) -> [Layout; 2] {
        [0, 1].map(|side| {
            let size = [self.rows, self.columns][side];
            let read_along_inner = readings[side].along_inner;
            let along_inner = read_along_inner && !(self.transposes && hardware.lane_stores);
            let [rows, width] = if along_inner { [size, self.depth] } else { [self.depth, size] };
            let padding = if self.cooperative { 2 } else { usize::from(read_along_inner) };
            let pitch = width / 4 + padding;
            Layout { along_inner, pitch, vectors: rows * pitch }
        })
    }

    /// The vectors of one copy of both tiles.
    pub(crate) fn buffer_vectors(&self, readings: [Reading; 2], hardware: &Hardware) -> usize {
        self.layouts(readings, hardware).iter().map(|layout| layout.vectors).sum()
    }

    /// The vectors of all the copies, or of the sums that take their place after the main loop.
    pub(crate) fn shared_vectors(&self, readings: [Reading; 2], hardware: &Hardware) -> usize {
        let rows_of_sums = if self.slices > 1 { self.slices * self.rows } else { self.grid()[0] };
        let tiles = self.buffers * self.buffer_vectors(readings, hardware);
        tiles.max(rows_of_sums * self.columns / 4)
    }

    pub(crate) fn fits(&self, product: &Product, hardware: &Hardware) -> bool {
        let elements = 4 * self.shared_vectors(Reading::of_both(product), hardware);
        if !self.cooperative {
            return size_of::<f32>() * elements <= hardware.workgroup_bytes;
        }
        let Some([side, _]) = hardware.matrices.filter(|_| product.mixed_precision) else {
            return false;
        };
        // The tiles are f16, and each subgroup has room for one matrix of results.
        let results = side * side * self.grid()[0] * self.grid()[1];
        let bytes = size_of::<u16>() * elements + size_of::<f32>() * results;
        self.thread_rows * self.thread_columns <= MAX_MATRICES * side * side
            && bytes <= hardware.workgroup_bytes
    }
}
