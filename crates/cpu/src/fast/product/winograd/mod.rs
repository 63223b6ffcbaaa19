//! 3×3 convolutions by Winograd's method. A task transforms a few tiles, multiplies each of their
//! 36 entries, and transforms back, all within the second-level cache.

mod forward;
mod gradient;
mod tiles;

pub(super) use forward::Forward;
pub(super) use gradient::WeightGradient;
use tiles::Tiling;
use wgrad_core::plan::{Patches, Plan, Product};

use super::operand::Side;
use crate::fast::Context;
use crate::fast::simd::LINE;

/// The distance between entries of `count` elements. The extra line spreads them over cache sets.
fn entry_stride(count: usize) -> usize {
    count.next_multiple_of(2 * LINE) + LINE
}

fn multiples(count: usize, step: usize) -> Vec<isize> {
    (0..count).map(|number| (number * step) as isize).collect()
}

/// The input images of a convolution.
struct Images {
    side: Side,
    lead: isize,
    tiling: Tiling,
}

impl Images {
    fn start(&self, context: &Context) -> *const f32 {
        self.side.matrix(context, 0).wrapping_offset(self.lead)
    }
}

/// The images, and the other operand.
fn operands(plan: &Plan, product: &Product, patches: &Patches, lanes: usize) -> (Images, Side) {
    let [left, right] = [&product.left, &product.right]
        .map(|operand| Side::new(operand, Some(plan.slot_of[operand.source]), lanes));
    let (side, other) = if patches.sums_pixels { (right, left) } else { (left, right) };
    (Images { side, lead: patches.lead() as isize, tiling: Tiling::input(patches) }, other)
}
