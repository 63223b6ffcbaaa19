//! Losses. Each is a function with PyTorch's defaults, and a type that holds other settings.

mod cross_entropy;
pub(crate) mod divisors;
mod elementwise;
mod reinforce;

pub use cross_entropy::*;
pub use elementwise::*;
pub use reinforce::reinforce_loss;
use wgrad_core::Tensor;

/// How the losses of single elements become the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their mean.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// They are returned as they are.
    None,
}

impl Reduction {
    #[track_caller]
    fn apply(self, losses: Tensor) -> Tensor {
        match self {
            Self::Mean => losses.mean(..),
            Self::Sum => losses.sum(..),
            Self::None => losses,
        }
    }
}

/// Broadcasting `[N, 1]` against `[N]` would train on nonsense, so shapes must be equal.
#[track_caller]
fn expect_same_shape(loss: &str, [(first, a), (second, b)]: [(&str, &Tensor); 2]) {
    let a = a.shape();
    let b = b.shape();
    assert!(
        a == b,
        "{loss}: the {first} has shape {a:?} and the {second} {b:?}, but they must be equal: reshape one"
    );
}
