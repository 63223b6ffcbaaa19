//! Keeping the weights of a diverged run from replacing a good file.

use std::collections::HashSet;
use std::path::Path;

use wgrad_core::{DType, Error, Result, Tensor};
use wgrad_nn::nn::Stateful;

/// Refuses a NaN anywhere, and an infinite parameter. Other state may be infinite on purpose, as an
/// attention mask or a best loss so far is.
#[derive(Default)]
pub(crate) struct FiniteCheck {
    parameters: HashSet<String>,
}

impl FiniteCheck {
    pub fn of(state: &(impl Stateful + ?Sized)) -> Self {
        Self { parameters: state.parameter_names().into_iter().collect() }
    }

    /// Adds a part whose entries are called `prefix.name`.
    pub fn add_nested(&mut self, prefix: &str, part: &dyn Stateful) {
        let names = part.parameter_names().into_iter();
        self.parameters.extend(names.map(|name| format!("{prefix}.{name}")));
    }

    /// An error if the tensor `x`, which has these little-endian `bytes`, must not go to `path`.
    pub fn check(&self, path: &Path, name: &str, x: &Tensor, bytes: &[u8]) -> Result<()> {
        if x.dtype() != DType::F32 || !has_any(bytes, |value| !value.is_finite()) {
            return Ok(());
        }
        let problem = if has_any(bytes, f32::is_nan) {
            "a NaN"
        } else if self.parameters.contains(name) {
            "an infinite value, which only a buffer may"
        } else {
            return Ok(());
        };
        Err(Error::file(path, format!("it was not written, since {name} holds {problem}")))
    }
}

fn has_any(floats: &[u8], test: impl Fn(f32) -> bool) -> bool {
    // With no early exit, this is vectorised.
    floats.as_chunks().0.iter().fold(false, |any, &word| any | test(f32::from_le_bytes(word)))
}
