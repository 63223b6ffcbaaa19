//! What a node computes.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::dtype::DType;
use crate::error::Error;
use crate::operation::{AnyOperation, Encoded, Operation, Settings};
use crate::plan::{KernelSource, ScalarArg};
use crate::shape::Shape;
use crate::tensor::{Tensor, WeakTensor};

/// From the gradient, the inputs and the output, to each input's gradient.
pub(crate) type CustomRule =
    Arc<dyn Fn(&Tensor, &[Tensor], &Tensor) -> Vec<Option<Tensor>> + Send + Sync>;

/// All the outputs of one use of an operation. A run that computes one computes those that live.
pub(crate) type Siblings = Mutex<SmallVec<[WeakTensor; 4]>>;

/// What only a few kinds of node carry.
pub(crate) enum Extra {
    /// The value could not be made. Running anything that needs it gives this error.
    Failure(Error),
    Rule(CustomRule),
    Kernel(KernelSource),
    Siblings(Siblings),
}

/// An operation with everything but its tensors. It never changes once it is in a node.
#[derive(Clone)]
pub(crate) struct Description {
    operation: &'static AnyOperation,
    settings: Encoded,
    scalars: SmallVec<[ScalarArg; 4]>,
    extra: Option<Arc<Extra>>,
    shape: Shape,
    dtype: DType,
    /// Which of the operation's outputs it is. Those before it are the node's last inputs.
    output: u8,
}

impl Description {
    /// The first output, as f32.
    #[inline]
    pub fn new<S: Settings>(
        operation: &'static Operation<S>,
        settings: S,
        shape: &[usize],
    ) -> Self {
        Self {
            operation,
            settings: settings.encode(),
            scalars: SmallVec::new(),
            extra: None,
            shape: Shape::from_slice(shape),
            dtype: DType::F32,
            output: 0,
        }
    }

    /// Another output of the same use.
    pub fn of_output(&self, output: usize, shape: &[usize]) -> Self {
        let output = u8::try_from(output).expect("an operation has few outputs");
        Self { output, shape: Shape::from_slice(shape), ..self.clone() }
    }

    /// The same for another use, which has nothing to do with this one's other outputs.
    pub fn for_replay(&self) -> Self {
        let extra = self.extra.clone().filter(|_| self.siblings().is_none());
        Self { extra, ..self.clone() }
    }

    #[inline]
    pub fn set_dtype(&mut self, dtype: DType) {
        self.dtype = dtype;
    }

    pub fn set_extra(&mut self, extra: Extra) {
        self.extra = Some(Arc::new(extra));
    }

    #[inline]
    pub fn push_scalar(&mut self, scalar: ScalarArg) {
        self.scalars.push(scalar);
    }

    pub fn operation(&self) -> &'static AnyOperation {
        self.operation
    }

    pub fn settings(&self) -> &[usize] {
        &self.settings
    }

    /// Its settings, if it is a use of `operation`.
    pub fn settings_of<S: Settings>(&self, operation: &Operation<S>) -> Option<S> {
        (self.operation.id() == operation.id()).then(|| S::decode(&self.settings))
    }

    pub fn scalars(&self) -> &[ScalarArg] {
        &self.scalars
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn output(&self) -> usize {
        self.output.into()
    }

    /// Of the node's `inputs`, those that the operation was called on.
    pub fn operands<'a, T>(&self, inputs: &'a [T]) -> &'a [T] {
        &inputs[..inputs.len() - self.output()]
    }

    /// The rest of the node's `inputs`: the operation's outputs before this one.
    pub fn earlier_outputs<'a, T>(&self, inputs: &'a [T]) -> &'a [T] {
        &inputs[inputs.len() - self.output()..]
    }

    pub fn failure(&self) -> Option<&Error> {
        if let Extra::Failure(error) = self.extra.as_deref()? { Some(error) } else { None }
    }

    pub fn custom_rule(&self) -> Option<&CustomRule> {
        if let Extra::Rule(rule) = self.extra.as_deref()? { Some(rule) } else { None }
    }

    pub fn custom_kernel(&self) -> Option<&KernelSource> {
        if let Extra::Kernel(kernel) = self.extra.as_deref()? { Some(kernel) } else { None }
    }

    pub fn siblings(&self) -> Option<&Siblings> {
        if let Extra::Siblings(siblings) = self.extra.as_deref()? { Some(siblings) } else { None }
    }

    pub fn is_differentiable(&self) -> bool {
        let has_rule = self.operation.derivative.is_some() || self.custom_rule().is_some();
        has_rule && self.dtype == DType::F32
    }
}
