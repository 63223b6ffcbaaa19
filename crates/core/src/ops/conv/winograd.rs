//! Large 3×3 convolutions by Winograd's method, where the backend asks for it.

use super::{FROM_CHANNELS_LAST, TO_CHANNELS_LAST};
use crate::dtype::Kind;
use crate::plan::builder::{Array, Builder};
use crate::plan::{Opaque, Product, TILE_SIDE, TILE_STEP, TileRole, TileTransform};

const ENTRIES: usize = TILE_SIDE * TILE_SIDE;
/// Transforming the filters takes about as long as multiplying this many tiles.
const FILTER_COST: usize = 20;

/// The tiling of one plain 3×3 convolution.
pub(super) struct Winograd {
    tiles: [usize; 2],
    padding: [i64; 2],
    /// Whether it is left to the backend.
    pub fused: bool,
}

impl Winograd {
    /// For a weight and a result of these shapes, if it pays and its tiles fit in a buffer.
    pub fn choose(
        builder: &Builder,
        weight: &[usize],
        result: &[usize],
        padding: [i64; 2],
    ) -> Option<Self> {
        let from = builder.limits.winograd?;
        let &[outs, ins, 3, 3] = weight else { return None };
        let tiles = [2, 3].map(|axis| result[axis].div_ceil(TILE_STEP));
        let pixels = result[0] * result[2] * result[3];
        let all_tiles = result[0] * tiles[0] * tiles[1];
        // Ragged tiles and the filters' own transform eat into the gain.
        let waste = (all_tiles + ins * outs / (ins + outs)) * TILE_STEP * TILE_STEP;
        let pays = (ins * outs).saturating_mul(pixels)
            >= (from.channels * (ins + outs) * waste).max(from.products / 9);
        let fits = 4 * ENTRIES * (all_tiles * ins.max(outs)).max(ins * outs)
            <= builder.limits.buffer_bytes;
        // In cache the transforms are cheap, and what counts is the arithmetic that is saved.
        let saves = !from.fused || pixels >= TILE_SIDE * (all_tiles + FILTER_COST);
        (pays && saves && fits).then_some(Self { tiles, padding, fused: from.fused })
    }

    fn transform(&self, role: TileRole, to_tiles: bool, shape: &[usize]) -> TileTransform {
        let tiles = if role == TileRole::Filter { [1; 2] } else { self.tiles };
        let padding = if role == TileRole::Input { self.padding } else { [0; 2] };
        TileTransform {
            role,
            to_tiles,
            images: shape[0],
            size: [shape[2], shape[3]],
            channels: shape[1],
            padding,
            tiles,
        }
    }

    /// `[36, tiles, channels]` from images.
    fn spread(&self, builder: &mut Builder, role: TileRole, x: &Array) -> Array {
        let transform = self.transform(role, true, &x.shape);
        let images = builder.permute(x, &TO_CHANNELS_LAST);
        builder.opaque(
            Opaque::Tiles(transform),
            &[images],
            &[ENTRIES, transform.plane() / x.shape[1], x.shape[1]],
            Kind::Float,
        )
    }

    /// Multiplies two sets of tiles, with their axes in `order`, and makes images of `shape` of that.
    fn gather(
        &self,
        builder: &mut Builder,
        sides: [Array; 2],
        order: [usize; 3],
        role: TileRole,
        shape: &[usize],
    ) -> Array {
        let operands = sides.each_ref().map(|x| {
            builder.operand(x, [x.shape[order[1]], x.shape[order[2]]], |builder, x| {
                builder.permute(x, &order)
            })
        });
        let products = builder.product(
            Product::new(operands, false),
            &[ENTRIES, sides[0].shape[order[1]], sides[1].shape[order[1]]],
        );
        let transform = Opaque::Tiles(self.transform(role, false, shape));
        let images = builder.opaque(
            transform,
            &[products],
            &TO_CHANNELS_LAST.map(|axis| shape[axis]),
            Kind::Float,
        );
        builder.permute(&images, &FROM_CHANNELS_LAST)
    }

    pub fn forward(
        &self,
        builder: &mut Builder,
        x: &Array,
        weight: &Array,
        shape: &[usize],
    ) -> Array {
        let sides = [
            self.spread(builder, TileRole::Input, x),
            self.spread(builder, TileRole::Filter, weight),
        ];
        self.gather(builder, sides, [0, 1, 2], TileRole::Output, shape)
    }

    /// The transpose of [`Self::forward`] in the weight. The input's tiles are the forward pass's.
    pub fn weight_gradient(
        &self,
        builder: &mut Builder,
        x: &Array,
        grad: &Array,
        shape: &[usize],
    ) -> Array {
        let sides = [
            self.spread(builder, TileRole::Output, grad),
            self.spread(builder, TileRole::Input, x),
        ];
        self.gather(builder, sides, [0, 2, 1], TileRole::Filter, shape)
    }
}
