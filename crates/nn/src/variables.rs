//! Parameters as one vector, for the methods that treat them all together.

use wgrad_core::{Param, Result, Tensor};

use crate::module::distinct_parameters;
use crate::nn::Module;

/// Trainable parameters with their names.
pub(crate) struct Variables(pub Vec<(String, Param)>);

pub(crate) fn concatenate(parts: &[Tensor]) -> Tensor {
    let parts: Vec<_> = parts.iter().map(|part| part.detach().flatten(0)).collect();
    Tensor::cat(&parts, 0).contiguous()
}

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

impl Variables {
    /// Those that are not frozen.
    pub fn among(params: &[(String, Param)]) -> Self {
        Self(params.iter().filter(|(_, param)| !param.is_frozen()).cloned().collect())
    }

    /// The parameters of `module` that are not frozen, of which there must be one.
    #[track_caller]
    pub fn of(operation: &str, module: &(impl Module + ?Sized)) -> Self {
        let variables = Self::among(&distinct_parameters(module).collect::<Vec<_>>());
        assert!(!variables.0.is_empty(), "{operation}: there is no parameter that is not frozen");
        variables
    }

    pub fn params(&self) -> impl Iterator<Item = &Param> {
        self.0.iter().map(|(_, param)| param)
    }

    pub fn ids(&self) -> Vec<u64> {
        self.params().map(Param::id).collect()
    }

    pub fn values(&self) -> Vec<Tensor> {
        self.params().map(Param::value).collect()
    }

    pub fn point(&self) -> Tensor {
        concatenate(&self.values())
    }

    /// Each parameter's part of `vector`, in its shape.
    pub fn split(&self, vector: &Tensor) -> Vec<Tensor> {
        let mut end = 0;
        let part = |value: &Tensor| {
            end += value.numel();
            vector.slice(0, end - value.numel()..end).reshape(value.shape())
        };
        self.values().iter().map(part).collect()
    }
}
