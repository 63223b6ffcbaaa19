//! Naming a profile's kernels after the modules whose parameters they work on.

use rustc_hash::FxHashMap;

use super::Param;
use crate::runtime::Profile;

impl Profile {
    /// Groups the table by module, given a model's `named_parameters()`.
    ///
    /// A kernel counts toward the module whose parameter it reads or finds the gradient of. Work
    /// with no parameter, such as an activation, counts toward the module before it.
    #[must_use]
    pub fn by_module(mut self, parameters: &[(String, Param)]) -> Self {
        let names: FxHashMap<_, _> =
            parameters.iter().rev().map(|(name, x)| (x.id(), name)).collect();
        for kernel in &mut self.kernels {
            let name = kernel.parameter.and_then(|id| names.get(&id));
            kernel.module = name.map(|name| {
                name.rsplit_once('.').map_or(&name[..], |(module, _)| module).to_owned()
            });
        }
        self
    }
}
