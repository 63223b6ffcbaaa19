//! Winograd's F(4×4, 3×3): a 3×3 convolution as 36 matrix products, with a quarter of the arithmetic.

/// The side of a tile of results.
pub const TILE_STEP: usize = 4;
/// The side of a transformed tile.
pub const TILE_SIDE: usize = 6;

/// What is transformed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum TileRole {
    Input,
    Filter,
    Output,
}

impl TileRole {
    /// The matrix for the points 0, ±1, ±2 and ∞. It has a column for each side pixel of a tile.
    pub const fn matrix(self) -> [&'static [f64]; TILE_SIDE] {
        match self {
            Self::Input => [
                &[4.0, 0.0, -5.0, 0.0, 1.0, 0.0],
                &[0.0, -4.0, -4.0, 1.0, 1.0, 0.0],
                &[0.0, 4.0, -4.0, -1.0, 1.0, 0.0],
                &[0.0, -2.0, -1.0, 2.0, 1.0, 0.0],
                &[0.0, 2.0, -1.0, -2.0, 1.0, 0.0],
                &[0.0, 4.0, 0.0, -5.0, 0.0, 1.0],
            ],
            Self::Filter => [
                &[1.0 / 4.0, 0.0, 0.0],
                &[-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
                &[-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
                &[1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
                &[1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
                &[0.0, 0.0, 1.0],
            ],
            Self::Output => [
                &[1.0, 0.0, 0.0, 0.0],
                &[1.0, 1.0, 1.0, 1.0],
                &[1.0, -1.0, 1.0, -1.0],
                &[1.0, 2.0, 4.0, 8.0],
                &[1.0, -2.0, 4.0, -8.0],
                &[0.0, 0.0, 0.0, 1.0],
            ],
        }
    }
}

/// A linear map between channels-last images and `[6, 6, images, tiles down, tiles across, channels]`.
///
/// Entry `(a, b)` of a tile and its pixel `(i, j)` are linked by `matrix[a][i] · matrix[b][j]`.
/// Pixels outside the image read as zero, and are not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "as in `Patches`")]
pub struct TileTransform {
    pub role: TileRole,
    /// Whether it goes from images to tiles. The other way is its transpose.
    pub to_tiles: bool,
    pub images: usize,
    pub size: [usize; 2],
    pub channels: usize,
    pub padding: [i64; 2],
    pub tiles: [usize; 2],
}

impl TileTransform {
    /// The elements of one of the 36 entries.
    pub fn plane(&self) -> usize {
        self.images * self.tiles[0] * self.tiles[1] * self.channels
    }
}

/// Where a backend gains by Winograd's method, whose transforms cost passes over memory.
#[derive(Clone, Copy, Debug)]
pub struct WinogradFrom {
    /// The least `in · out / (in + out)` of the channels.
    pub channels: usize,
    /// The least multiply-adds of the direct method.
    pub products: usize,
    /// Whether the backend transforms within a [`tiled`](super::Product::tiled) product instead.
    pub fused: bool,
}
