//! Parameters as one vector, for the methods that treat them all together.

use wgrad_core::{Param, Tensor};

use crate::module::distinct_parameters;
use crate::nn::Module;

/// Trainable parameters with their names.
#[derive(Debug)]
pub struct Variables(pub Vec<(String, Param)>);

pub(crate) fn concatenate(parts: &[Tensor]) -> Tensor {
    let parts: Vec<_> = parts.iter().map(|part| part.detach().flatten(0)).collect();
    Tensor::cat(&parts, 0).contiguous()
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

    /// The parameters, in order.
    pub fn params(&self) -> impl Iterator<Item = &Param> {
        self.0.iter().map(|(_, param)| param)
    }

    /// Their identities.
    pub fn ids(&self) -> Vec<u64> {
        self.params().map(Param::id).collect()
    }

    /// Their values.
    pub fn values(&self) -> Vec<Tensor> {
        self.params().map(Param::value).collect()
    }

    /// Their values as one vector.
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
