//! The operations on tensors, by family. Each is a `static` description and a method that records it.

mod activation;
mod attention;
mod conv;
mod create;
mod elementwise;
mod index;
mod interpolate;
mod join;
mod logic;
mod math;
mod matmul;
mod operators;
mod overflow;
mod pool;
mod random;
mod reduce;
mod resample;
mod slice;
mod sort;
mod special;
mod variance;
mod view;

pub use attention::attention;
pub use conv::ConvOptions;
pub use elementwise::Operand;
pub use index::checked_index;
pub use pool::PoolOptions;
pub use random::RandomSource;
pub use resample::SampleOptions;
pub(crate) use slice::{SLICE, UNSLICE};
pub use variance::Deviations;
