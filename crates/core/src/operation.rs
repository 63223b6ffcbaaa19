//! The description of an operation: how it becomes primitives, and its gradient rule.

use crate::device::Device;
use crate::dtype::{DType, Kind};
use crate::node::Extra;
use crate::plan::builder::{Array, Builder};
use crate::plan::{Binary, Unary};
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

/// The gradient of one input, by its position. It may have any shape that broadcasts with the input.
pub type Rule = fn(&Backward, usize) -> Tensor;

#[derive(Clone, Copy)]
pub(crate) enum Lowering {
    Unary(Unary),
    Binary(Binary),
    Primitive(fn(&mut Builder, &Step) -> Array),
    Composite(fn(&Call) -> Tensor),
}

/// What a gradient rule reads. Such values are stored while the tape lives; others are recomputed.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Reads {
    Nothing,
    Inputs,
    Output,
    Both,
}

/// How an operation of `[new, fallback]` writes a parameter or a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Write {
    /// By itself. Only checks that come before it can call it off.
    Single,
    /// With the rest of a step, after every check of the run. Until then its readers see `new`.
    OfStep,
}

/// One kind of operation. Each is a `static`, and its address identifies it in the plan cache.
pub struct Operation {
    pub(crate) name: &'static str,
    pub(crate) lowering: Lowering,
    pub(crate) rule: Option<Rule>,
    pub(crate) reads: Reads,
    /// Costs nothing to repeat, so holding its result is no reason to store it.
    pub(crate) is_view: bool,
    pub(crate) write: Option<Write>,
}

impl Operation {
    const fn new(name: &'static str, lowering: Lowering) -> Self {
        Self { name, lowering, rule: None, reads: Reads::Nothing, is_view: false, write: None }
    }

    /// An operation that is recorded as one node, and expanded by `expand` when a plan is built.
    pub const fn composite(name: &'static str, expand: fn(&Call) -> Tensor) -> Self {
        Self::new(name, Lowering::Composite(expand))
    }

    pub(crate) const fn primitive(
        name: &'static str,
        lower: fn(&mut Builder, &Step) -> Array,
    ) -> Self {
        Self::new(name, Lowering::Primitive(lower))
    }

    pub(crate) const fn view(name: &'static str, lower: fn(&mut Builder, &Step) -> Array) -> Self {
        Self { is_view: true, ..Self::primitive(name, lower) }
    }

    pub(crate) const fn unary(name: &'static str, op: Unary) -> Self {
        Self::new(name, Lowering::Unary(op))
    }

    pub(crate) const fn binary(name: &'static str, op: Binary) -> Self {
        Self::new(name, Lowering::Binary(op))
    }

    /// Makes it differentiable.
    pub const fn gradient(self, reads: Reads, rule: Rule) -> Self {
        Self { rule: Some(rule), reads, ..self }
    }
}

/// What a primitive operation is lowered from.
pub(crate) struct Step<'a> {
    pub inputs: &'a [Array],
    pub settings: &'a [usize],
    pub words: &'a [Word],
    pub shape: &'a [usize],
    pub kind: Kind,
    pub extra: Option<&'a Extra>,
}

/// One use of an operation.
pub struct Call<'a> {
    /// Its tensors.
    pub inputs: &'a [Tensor],
    /// Its settings, which are part of the plan's key.
    pub settings: &'a [usize],
    /// Its run-time scalars.
    pub words: &'a [Word],
    /// The shape of its result.
    pub shape: &'a [usize],
    /// Its device.
    pub device: &'a Device,
}

impl Call<'_> {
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
pub struct Backward<'a> {
    pub(crate) call: Call<'a>,
    /// The forward result.
    pub output: &'a Tensor,
    /// The gradient with respect to that result.
    pub grad: &'a Tensor,
}

impl<'a> std::ops::Deref for Backward<'a> {
    type Target = Call<'a>;

    fn deref(&self) -> &Call<'a> {
        &self.call
    }
}
