//! Working through a tensor one element at a time.

use wgrad_core::{Result, Tensor};

/// Booleans of the shape of `like`, true at one position. Any position has the same plan.
pub(crate) fn only_at(position: usize, like: &Tensor) -> Tensor {
    Tensor::arange(like.numel(), like.device()).eq(position as i32).reshape(like.shape())
}

/// A tensor shaped as `like`, of the scalars that `element` gives for each [`only_at`] in turn.
pub(crate) fn element_by_element(
    like: &Tensor,
    mut element: impl FnMut(&Tensor) -> Tensor,
) -> Result<Tensor> {
    let mut all = like.zeros_like();
    for position in 0..like.numel() {
        let here = only_at(position, like);
        all = here.if_else(element(&here).detach(), &all);
        drop(here);
        all.realize()?;
    }
    Ok(all)
}
