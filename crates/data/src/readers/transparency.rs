//! Laying an image with transparency on a ground.

use image::{DynamicImage, GenericImageView, Rgba};

const WHITE: u16 = u16::MAX;
/// In the order of preference. Grey is for drawings with both black and white in them.
const GROUNDS: [u16; 3] = [WHITE, 0, 0x8080];
/// A colour this close to the ground is hidden by it.
const NEAR: u16 = WHITE / 8;
/// A ground will do if it hides no more than one part in this many of what is drawn.
const PARTS_PER_HIDDEN: u64 = 10;

/// `image` on the first ground that shows what is drawn, unless it is opaque.
pub(super) fn flattened(image: &DynamicImage) -> Option<DynamicImage> {
    if !image.color().has_alpha() || image.pixels().all(|(_, _, pixel)| pixel[3] == u8::MAX) {
        return None;
    }
    let mut image = image.to_rgba16();
    let drawn: u64 = image.pixels().map(|pixel| u64::from(pixel[3])).sum();
    let hidden_by = |ground: u16| -> u64 {
        let is_near = |level: &u16| level.abs_diff(ground) <= NEAR;
        let hidden = image.pixels().filter(|pixel| pixel.0[..3].iter().all(is_near));
        hidden.map(|pixel| u64::from(pixel[3])).sum()
    };
    // All grounds that will do count alike, so that the first of them wins.
    let cost = |&ground: &u16| hidden_by(ground).max(drawn / PARTS_PER_HIDDEN);
    let ground = GROUNDS.into_iter().min_by_key(cost)?;
    let [ground, white] = [ground, WHITE].map(u32::from);
    for Rgba([colour @ .., alpha]) in image.pixels_mut() {
        let alpha = u32::from(*alpha);
        for level in colour {
            *level = ((u32::from(*level) * alpha + ground * (white - alpha)) / white) as u16;
        }
    }
    Some(image.into())
}
