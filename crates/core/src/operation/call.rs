//! One use of an operation, as its lowering, its expansion and its gradient rule see it.

use super::Settings;
use crate::device::Device;
use crate::dtype::Kind;
use crate::plan::builder::Array;
use crate::plan::{KernelSource, ScalarArg};
use crate::tensor::Tensor;

/// What an operation's primitives are made from.
pub(crate) struct Step<'a, S = ()> {
    pub inputs: &'a [Array],
    pub settings: S,
    pub scalars: &'a [ScalarArg],
    pub shape: &'a [usize],
    pub kind: Kind,
    pub custom_kernel: Option<&'a KernelSource>,
}

impl<'a> Step<'a, &[usize]> {
    pub(super) fn decoded<S: Settings>(&self) -> Step<'a, S> {
        let &Self { inputs, settings, scalars, shape, kind, custom_kernel } = self;
        Step { inputs, settings: S::decode(settings), scalars, shape, kind, custom_kernel }
    }
}

/// One use of an operation.
pub struct Call<'a, S = ()> {
    /// Its tensors.
    pub inputs: &'a [Tensor],
    /// Its settings, which are part of the plan's key.
    pub settings: S,
    /// Its scalar arguments, which are not.
    pub scalars: &'a [ScalarArg],
    /// The shape of its result.
    pub shape: &'a [usize],
    /// Its device.
    pub device: &'a Device,
}

impl<'a> Call<'a, &[usize]> {
    pub(super) fn decoded<S: Settings>(&self) -> Call<'a, S> {
        let &Self { inputs, settings, scalars, shape, device } = self;
        Call { inputs, settings: S::decode(settings), scalars, shape, device }
    }
}

/// What a gradient rule is given. It dereferences to the forward [`Call`].
pub struct Backward<'a, S = ()> {
    pub(crate) call: Call<'a, S>,
    /// The forward result.
    pub output: &'a Tensor,
    /// Of several outputs, those before `output`. The rule runs for each that has a gradient.
    pub earlier_outputs: &'a [Tensor],
    /// The gradient with respect to `output`.
    pub grad: &'a Tensor,
}

impl<'a> Backward<'a, &[usize]> {
    pub(super) fn decoded<S: Settings>(&self) -> Backward<'a, S> {
        let &Self { ref call, output, earlier_outputs, grad } = self;
        Backward { call: call.decoded(), output, earlier_outputs, grad }
    }
}

impl<'a, S> std::ops::Deref for Backward<'a, S> {
    type Target = Call<'a, S>;

    fn deref(&self) -> &Call<'a, S> {
        &self.call
    }
}
