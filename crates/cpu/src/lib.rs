//! The CPU side of wgrad: the fast backend, the plain f64 reference, and the checker built on it.
//!
//! This crate is not public API. Depend on `wgrad`.

mod fast;
mod reference;

pub use fast::{Cpu, Options};
pub use reference::{Checked, Reference};
use wgrad_core::Result;
use wgrad_core::plan::{FastKernels, Limits, MAX_ELEMENTS, Opaque, Plan, Work};

const LIMITS: Limits = Limits {
    winograd: None,
    lanes: 0,
    fast_kernels: FastKernels::Never,
    mixed_precision: false,
    bindings: 24,
    scalars: 64,
    buffer_bytes: MAX_ELEMENTS.saturating_mul(4),
};

/// An error if the plan has a user's kernel that only a GPU can run.
fn require_twins(plan: &Plan) -> Result<()> {
    plan.kernels.iter().try_for_each(|kernel| match &kernel.work {
        Work::Opaque(Opaque::Custom(custom), _) => custom.require_twin(),
        _ => Ok(()),
    })
}
