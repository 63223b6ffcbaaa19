//! One use of an operation, as its lowering, its expansion and its gradient rule see it.

use super::Settings;
use crate::device::Device;
use crate::dtype::{DType, Kind};
use crate::node::Extra;
use crate::plan::builder::Array;
use crate::tensor::Tensor;

/// A 32-bit scalar of an operation. Unlike a setting, it may change without a new plan.
///
/// The variants differ only inside the expansion of a composite.
#[derive(Clone, Copy, Debug)]
pub enum Word {
    /// These bits. An expansion's own numbers become part of the kernel.
    Value(u32),
    /// Bits that follow from a shape. They stay out of kernels, which then serve any batch size.
    Size(u32),
    /// The run's word at this index.
    Slot(u32),
}

impl Word {
    /// The bits of a recorded word.
    pub(crate) fn bits(self) -> u32 {
        match self {
            Self::Value(bits) | Self::Size(bits) => bits,
            Self::Slot(_) => unreachable!("slots stay inside expansions"),
        }
    }
}

impl From<f32> for Word {
    fn from(value: f32) -> Self {
        Self::Value(value.to_bits())
    }
}

impl From<usize> for Word {
    fn from(value: usize) -> Self {
        Self::Value(value as u32)
    }
}

/// What a primitive operation is lowered from.
pub(crate) struct Step<'a, S = ()> {
    pub inputs: &'a [Array],
    pub settings: S,
    pub words: &'a [Word],
    pub shape: &'a [usize],
    pub kind: Kind,
    pub extra: Option<&'a Extra>,
}

impl<'a> Step<'a, &[usize]> {
    pub(super) fn decoded<S: Settings>(&self) -> Step<'a, S> {
        let &Self { inputs, settings, words, shape, kind, extra } = self;
        Step { inputs, settings: S::decode(settings), words, shape, kind, extra }
    }
}

/// One use of an operation.
pub struct Call<'a, S = ()> {
    /// Its tensors.
    pub inputs: &'a [Tensor],
    /// Its settings, which are part of the plan's key.
    pub settings: S,
    /// Its run-time scalars.
    pub words: &'a [Word],
    /// The shape of its result.
    pub shape: &'a [usize],
    /// Its device.
    pub device: &'a Device,
}

impl<'a> Call<'a, &[usize]> {
    pub(super) fn decoded<S: Settings>(&self) -> Call<'a, S> {
        let &Self { inputs, settings, words, shape, device } = self;
        Call { inputs, settings: S::decode(settings), words, shape, device }
    }
}

impl<S> Call<'_, S> {
    /// The word at `index` as a scalar f32 tensor.
    pub fn float(&self, index: usize) -> Tensor {
        Tensor::from_word(self.words[index], DType::F32, &[], self.device)
    }

    /// The word at `index` as a scalar i32 tensor.
    pub fn int(&self, index: usize) -> Tensor {
        Tensor::from_word(self.words[index], DType::I32, &[], self.device)
    }

    /// A number of elements as a scalar f32 tensor. See [`Word::Size`].
    pub fn size(&self, count: usize) -> Tensor {
        Tensor::from_word(Word::Size((count as f32).to_bits()), DType::F32, &[], self.device)
    }
}

/// What a gradient rule is given. It dereferences to the forward [`Call`].
pub struct Backward<'a, S = ()> {
    pub(super) call: Call<'a, S>,
    /// The forward result.
    pub output: &'a Tensor,
    /// The gradient with respect to that result.
    pub grad: &'a Tensor,
}

impl<'a, S> std::ops::Deref for Backward<'a, S> {
    type Target = Call<'a, S>;

    fn deref(&self) -> &Call<'a, S> {
        &self.call
    }
}
