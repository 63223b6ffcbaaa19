//! How a product loads one of its operands.

use serde::{Deserialize, Serialize};
use wgrad_core::plan::{self, Operand, Patches, Product};

use super::{Hardware, Placement};
use crate::address::{Digits, is_aligned, keeps_fours};
use crate::shader::{Access, Shader};
use crate::tiles::Tile;

/// The batch and the outer index are printed with at least this many digits, so that attention and
/// the layers around it keep their shaders when there is only one sequence.
const LEAST_DIGITS: usize = 2;

/// How an operand is read, four elements at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Reading {
    /// Whether the four follow the summed index.
    pub along_inner: bool,
    /// Whether they are one aligned vector in memory.
    pub aligned: bool,
}

impl Reading {
    /// Of the left operand, and of the right.
    pub fn of_both(product: &Product) -> [Self; 2] {
        [&product.left, &product.right].map(Self::of)
    }

    fn of(operand: &Operand) -> Self {
        let Operand { batch, outer, inner, patches, .. } = operand;
        // The four must also be inside or outside the image together.
        let whole = is_aligned(batch, 0)
            && patches.is_none_or(|p| (p.channels / p.groups).is_multiple_of(4));
        if whole && keeps_fours(inner) && is_aligned(outer, 0) {
            return Self { along_inner: true, aligned: true };
        }
        if whole && keeps_fours(outer) && is_aligned(inner, 0) {
            return Self { along_inner: false, aligned: true };
        }
        let along_inner = inner.last().stride == 1
            && (outer.last().stride != 1 || inner.last().extent >= outer.last().extent);
        Self { along_inner, aligned: false }
    }
}

/// An element is padding unless `outer + inner < limit`. Coordinates before the image wrap.
#[derive(Serialize)]
struct Bound {
    outer: String,
    inner: String,
    limit: String,
}

/// An operand, as the templates see it.
#[derive(Serialize)]
pub(super) struct Side {
    name: &'static str,
    /// The field of a block, and the parameter, that belong to its outer index.
    corner: &'static str,
    extent: &'static str,
    buffer: String,
    along_inner: bool,
    aligned: bool,
    /// The terms of an element's address: for its batch and outer index, and for its inner one.
    origin: String,
    inner: String,
    bounds: Vec<Bound>,
    /// The tile's extent along the outer index, the threads along that, and the share of each.
    size: usize,
    threads: usize,
    per_thread: usize,
    /// Whether the tile lies along the depth in workgroup memory too.
    kept_along_inner: bool,
    /// The vectors from one row of that tile to the next.
    pitch: usize,
    /// The vectors that a workgroup loads for one tile, and that each of its threads does.
    vectors: usize,
    parts: usize,
    /// Where the tile begins in workgroup memory.
    start: usize,
}

/// The left operand and the right.
pub(super) fn sides(
    shader: &mut Shader,
    product: &Product,
    tile: Tile,
    placement: &Placement,
    hardware: &Hardware,
) -> [Side; 2] {
    let operands = [&product.left, &product.right];
    let is_convolution = operands.iter().any(|operand| operand.patches.is_some());
    let readings = Reading::of_both(product);
    let layouts = tile.layouts(readings, hardware);
    [0, 1].map(|side| {
        let operand = operands[side];
        let Reading { along_inner, aligned } = readings[side];
        let [outer_digits, inner_digits] = digits(operand, operands[1 - side]);
        let access = if aligned { Access::ReadVectors } else { Access::Read };
        let size = [tile.rows, tile.columns][side];
        let vectors = size * tile.depth / 4;
        Side {
            name: ["left", "right"][side],
            corner: ["row", "column"][side],
            extent: ["p.rows", "p.columns"][side],
            buffer: shader.buffer(placement.slot(operand.source), access),
            along_inner,
            aligned,
            origin: origin(shader, operand, outer_digits, is_convolution),
            inner: shader.depth_address(&operand.inner, "inner", inner_digits),
            bounds: bounds(shader, operand),
            size,
            threads: tile.grid()[side],
            per_thread: size / tile.grid()[side],
            kept_along_inner: layouts[side].along_inner,
            pitch: layouts[side].pitch,
            vectors,
            parts: vectors.div_ceil(tile.threads(hardware)),
            start: side * layouts[0].vectors,
        }
    })
}

fn origin(shader: &mut Shader, operand: &Operand, outer: Digits, is_convolution: bool) -> String {
    // A convolution has no registers to spare, and shares these quotients with its bounds.
    if is_convolution {
        let batch = shader.address(&operand.batch, "batch", Digits::Dynamic);
        return format!("{batch} + {}", shader.address(&operand.outer, "outer", outer));
    }
    let offset = shader.general_offset(&operand.batch);
    let batch = shader.general_address(&operand.batch, "batch", LEAST_DIGITS);
    let outer = shader.general_address(&operand.outer, "outer", LEAST_DIGITS);
    format!("{offset} + {batch} + {outer}")
}

/// The forms for the outer and inner index of `patches`, of which one is over a window's taps.
fn with_taps(patches: &Patches, taps: Digits) -> [Digits; 2] {
    if patches.sums_pixels { [taps, Digits::Dynamic] } else { [Digits::Dynamic, taps] }
}

/// How the outer and inner index of `operand` are printed. The main loop divides by a filter's
/// extents for every element that it loads, and they stay the same for any image.
fn digits(operand: &Operand, other: &Operand) -> [Digits; 2] {
    match (&operand.patches, &other.patches) {
        (Some(patches), _) => with_taps(patches, Digits::ConstantExtents),
        (None, Some(patches)) if !patches.sums_pixels => [Digits::Constant; 2],
        (None, _) => [Digits::Dynamic; 2],
    }
}

fn bounds(shader: &mut Shader, operand: &Operand) -> Vec<Bound> {
    let Some(patches) = &operand.patches else { return Vec::new() };
    let [outer_digits, inner_digits] = with_taps(patches, Digits::Constant);
    let print = |bound: &plan::Bound| Bound {
        outer: shader.address(&bound.outer, "outer", outer_digits),
        inner: shader.address(&bound.inner, "inner", inner_digits),
        limit: shader.sizes.unshared(bound.limit as u32),
    };
    operand.bounds().iter().map(print).collect()
}
