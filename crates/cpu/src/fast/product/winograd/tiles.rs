//! Winograd's transforms, on a vector of channels at a time.

use std::ops::Range;

use fearless_simd::prelude::*;
use wgrad_core::plan::{Patches, TILE_SIDE, TILE_STEP, TileRole};

use crate::fast::memory::SLACK;
use crate::fast::simd::{Floats, lanes, load, store, store_some};

pub(super) const ENTRIES: usize = TILE_SIDE * TILE_SIDE;
pub(super) const TAPS: usize = 3;

/// A role's matrix, transposed if it leads away from the tiles.
struct Transform<const FROM: usize, const TO: usize>;

impl<const FROM: usize, const TO: usize> Transform<FROM, TO> {
    const MATRIX: [[f32; FROM]; TO] = {
        let role = match FROM + TO - TILE_SIDE {
            TAPS => TileRole::Filter,
            TILE_STEP => TileRole::Output,
            _ => TileRole::Input,
        };
        let mut matrix = [[0.0; FROM]; TO];
        let mut at = 0;
        while at < FROM * TO {
            let to = at / FROM;
            let from = at % FROM;
            let (entry, pixel) = if TO == TILE_SIDE { (to, from) } else { (from, to) };
            matrix[to][from] = role.matrix()[entry][pixel] as f32;
            at += 1;
        }
        matrix
    };
}

/// A loop that is written out, so that the matrix's zeros and ones cost nothing.
macro_rules! unrolled {
    (for $i:ident < $end:ident $body:block) => { unrolled!($i, $end, $body, 0 1 2 3 4 5) };
    ($i:ident, $end:ident, $body:block, $($value:literal)*) => {$(
        if let Some($i) = Some($value).filter(|&value: &usize| value < $end) $body
    )*};
}

#[inline(always)]
fn line<S: Simd, const FROM: usize, const TO: usize>(x: [Floats<S>; FROM]) -> [Floats<S>; TO] {
    let mut sums = [Floats::<S>::splat(x[0].token(), -0.0); TO];
    unrolled!(for to < TO {
        unrolled!(for from < FROM {
            let weight = Transform::<FROM, TO>::MATRIX[to][from];
            if weight != 0.0 {
                sums[to] = x[from].mul_add(weight, sums[to]);
            }
        });
    });
    sums
}

/// Transforms the columns and then the rows of a square, whose sides decide the role.
#[inline(always)]
fn square<S: Simd, const FROM: usize, const TO: usize>(
    simd: S,
    read: impl Fn(usize, usize) -> Floats<S>,
    write: impl Fn(usize, usize, Floats<S>),
) {
    let zeros = [Floats::<S>::splat(simd, 0.0); FROM];
    let mut half = [zeros; TO];
    unrolled!(for j < FROM {
        let mut column = zeros;
        unrolled!(for i < FROM {
            column[i] = read(i, j);
        });
        let column = line::<S, FROM, TO>(column);
        unrolled!(for i < TO {
            half[i][j] = column[i];
        });
    });
    unrolled!(for i < TO {
        let row = line::<S, FROM, TO>(half[i]);
        unrolled!(for j < TO {
            write(i, j, row[j]);
        });
    });
}

/// Makes a tile of `count` channels, with its entries `stride` apart, of a square of pixels.
///
/// # Safety
/// Whole vectors that cover the channels must be readable at each pixel and writable at each entry.
#[inline(never)]
pub(super) unsafe fn spread<S: Simd, const SIDE: usize>(
    simd: S,
    pixels: &[[*const f32; SIDE]; SIDE],
    count: usize,
    tile: *mut f32,
    stride: usize,
) {
    // SAFETY: by the caller's promise.
    simd.vectorize(
        #[inline(always)]
        || unsafe {
            for at in (0..count).step_by(lanes::<S>()) {
                square::<S, SIDE, TILE_SIDE>(
                    simd,
                    #[inline(always)]
                    |i, j| load(simd, pixels[i][j].add(at)),
                    #[inline(always)]
                    |i, j, x| store::<S>(tile.add((i * TILE_SIDE + j) * stride + at), x),
                );
            }
        },
    );
}

/// The transpose of [`spread`], to pixels that are `steps` apart down and across.
///
/// # Safety
/// Whole vectors that cover the channels must be readable at each entry, and exactly the channels
/// writable at each pixel.
#[inline(never)]
pub(super) unsafe fn gather<S: Simd, const SIDE: usize>(
    simd: S,
    tile: *const f32,
    stride: usize,
    count: usize,
    pixels: *mut f32,
    steps: [usize; 2],
) {
    // SAFETY: by the caller's promise.
    simd.vectorize(
        #[inline(always)]
        || unsafe {
            for at in (0..count).step_by(lanes::<S>()) {
                square::<S, TILE_SIDE, SIDE>(
                    simd,
                    #[inline(always)]
                    |i, j| load(simd, tile.add((i * TILE_SIDE + j) * stride + at)),
                    #[inline(always)]
                    |i, j, x| {
                        store_some::<S>(pixels.add(i * steps[0] + j * steps[1] + at), x, count - at)
                    },
                );
            }
        },
    );
}

/// Channels-last images, cut into the tiles of a convolution's result.
pub(super) struct Tiling {
    pub size: [usize; 2],
    pub channels: usize,
    padding: [i64; 2],
    /// The tiles down and across one image.
    pub grid: [usize; 2],
    pub tiles: usize,
    /// Stands in for pixels outside an image.
    zeros: Vec<f32>,
}

impl Tiling {
    pub fn input(patches: &Patches) -> Self {
        Self {
            size: patches.size,
            padding: patches.padding,
            ..Self::output(patches, patches.channels)
        }
    }

    pub fn output(patches: &Patches, channels: usize) -> Self {
        let grid = patches.output.map(|side| side.div_ceil(TILE_STEP));
        let tiles = patches.images * grid[0] * grid[1];
        let zeros = vec![0.0; channels + SLACK];
        Self { size: patches.output, channels, padding: [0; 2], grid, tiles, zeros }
    }

    /// The image of a tile, and its first row and column there, padding aside.
    pub fn corner(&self, tile: usize) -> [usize; 3] {
        let band = tile / self.grid[1];
        [band / self.grid[0], band % self.grid[0] * TILE_STEP, tile % self.grid[1] * TILE_STEP]
    }

    /// Spreads these tiles' channels to `[entry][tile][channel]`, with these strides for the first two.
    ///
    /// # Safety
    /// `images` must hold the images, and `to` have room for whole vectors.
    #[inline(always)]
    pub unsafe fn spread<S: Simd, const SIDE: usize>(
        &self,
        simd: S,
        images: *const f32,
        [tiles, channels]: [&Range<usize>; 2],
        to: *mut f32,
        strides: [usize; 2],
    ) {
        for (place, tile) in tiles.clone().enumerate() {
            let [image, top, left] = self.corner(tile);
            let mut pixels = [[self.zeros.as_ptr(); SIDE]; SIDE];
            for (i, row) in pixels.iter_mut().enumerate() {
                for (j, pixel) in row.iter_mut().enumerate() {
                    // Before the image, a coordinate wraps round to a huge one.
                    let y = (top + i).wrapping_sub(self.padding[0] as usize);
                    let x = (left + j).wrapping_sub(self.padding[1] as usize);
                    if y < self.size[0] && x < self.size[1] {
                        let number = (image * self.size[0] + y) * self.size[1] + x;
                        *pixel = images.wrapping_add(number * self.channels + channels.start);
                    }
                }
            }
            // SAFETY: every pixel is inside the images or the zeros, both of which have slack.
            unsafe {
                spread(simd, &pixels, channels.len(), to.add(place * strides[1]), strides[0])
            };
        }
    }
}
