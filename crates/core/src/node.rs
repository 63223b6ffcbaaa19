//! The nodes of the recorded graph, and how they are recorded.

use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::autograd::{CustomRule, LeafId};
use crate::context;
use crate::custom::Kernel;
use crate::device::Device;
use crate::dtype::{DType, Kind};
use crate::error::{Error, Origin};
use crate::operation::{AnyOperation, Call, Encoded, Operation, Settings, Word};
use crate::plan::Pattern;
use crate::runtime::Doubt;
use crate::runtime::pending::{self, NOTHING_PENDING};
use crate::runtime::pool::Allocation;
use crate::shape::{MAX_RANK, Shape, count};
use crate::state::provisional::{self, Provisional};
use crate::tensor::Tensor;

/// A computed value.
#[derive(Clone)]
pub(crate) struct Storage {
    /// None if the tensor is empty.
    pub allocation: Option<Arc<Allocation>>,
    pub kind: Kind,
    /// From each element's row-major index to its address.
    pub layout: Arc<Pattern>,
    pub doubt: Option<Doubt>,
}

impl Storage {
    /// Why the value means nothing, if a check behind it is known to have failed.
    pub fn error(&self) -> Option<&Error> {
        self.doubt.as_ref()?.error()
    }
}

/// What only a few kinds of node carry.
#[derive(Clone)]
pub(crate) enum Extra {
    /// The value could not be made. Running anything that needs it gives this error.
    Failure(Error),
    Rule(CustomRule),
    Kernel(Kernel),
}

pub(crate) type Inputs = SmallVec<[Tensor; 3]>;

pub(crate) struct Node {
    pub operation: &'static AnyOperation,
    pub settings: Encoded,
    pub words: SmallVec<[Word; 4]>,
    pub extra: Option<Arc<Extra>>,
    pub shape: Shape,
    pub dtype: DType,
    pub device: Device,
    pub origin: Origin,
    pub replayed: bool,
    /// The device's clock when this was recorded.
    pub serial: u64,
    /// The serial of the oldest node behind this one that has not run.
    pub pending_since: AtomicU64,
    /// See [`pending::pass_length`].
    pub pass_length: u32,
    /// Its number in the latest walk that met it.
    pub number: AtomicUsize,
    pub storage: OnceLock<Storage>,
    /// Kept until the node is both stored and off the tape.
    pub inputs: Mutex<Inputs>,
    pub taped: AtomicBool,
    /// Set if gradients end here.
    pub leaf: Option<LeafId>,
    /// The `backward` that freed the tape behind this node.
    pub freed_at: OnceLock<&'static Location<'static>>,
    /// The writes to buffers that came just before this taped operation.
    pub provisional: Option<Box<[Provisional]>>,
}

impl Node {
    /// This use of its operation, on `inputs`.
    pub fn call<'a>(&'a self, inputs: &'a [Tensor]) -> Call<'a, &'a [usize]> {
        Call {
            inputs,
            settings: &self.settings,
            words: &self.words,
            shape: &self.shape,
            device: &self.device,
        }
    }

    /// Its settings, if it is a use of `operation`.
    pub fn settings_of<S: Settings>(&self, operation: &Operation<S>) -> Option<S> {
        (self.operation.id() == operation.id()).then(|| S::decode(&self.settings))
    }
}

impl Drop for Node {
    /// Unlinks the graph with a loop, since a recursive drop overflows the stack on a long chain.
    fn drop(&mut self) {
        let inputs = self.inputs.get_mut();
        let is_last_use = |input: &Tensor| {
            Arc::strong_count(&input.0)
                <= inputs.iter().filter(|x| x.address() == input.address()).count()
        };
        if inputs.len() <= 4 && !inputs.iter().any(is_last_use) {
            return;
        }
        let mut stack = std::mem::take(inputs);
        while let Some(tensor) = stack.pop() {
            if let Some(mut node) = Arc::into_inner(tensor.0) {
                stack.append(node.inputs.get_mut());
            }
        }
    }
}

/// A node on its way into the graph.
#[derive(Clone)]
#[must_use]
pub struct Record {
    operation: &'static AnyOperation,
    shape: Shape,
    dtype: Option<DType>,
    settings: Encoded,
    words: SmallVec<[Word; 4]>,
    extra: Option<Arc<Extra>>,
    leaf: Option<LeafId>,
}

impl Record {
    /// A use of `operation` whose result has `shape`.
    #[inline]
    pub fn new(operation: &'static Operation, shape: &[usize]) -> Self {
        Self::with(operation, (), shape)
    }

    /// The same for an operation that has settings.
    #[inline]
    pub fn with<S: Settings>(
        operation: &'static Operation<S>,
        settings: S,
        shape: &[usize],
    ) -> Self {
        Self {
            operation,
            shape: Shape::from_slice(shape),
            dtype: None,
            settings: settings.encode(),
            words: SmallVec::new(),
            extra: None,
            leaf: None,
        }
    }

    /// A use with the same operation, settings and scalars as `node`.
    pub(crate) fn like(node: &Node) -> Self {
        Self {
            operation: node.operation,
            shape: node.shape.clone(),
            dtype: Some(node.dtype),
            settings: node.settings.clone(),
            words: node.words.clone(),
            extra: node.extra.clone(),
            leaf: None,
        }
    }

    /// The result's type, where it is not that of the first input.
    #[inline]
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.dtype = Some(dtype);
        self
    }

    /// Appends run-time scalars.
    #[inline]
    pub fn words(mut self, words: impl IntoIterator<Item = impl Into<Word>>) -> Self {
        words.into_iter().for_each(|word| self.words.push(word.into()));
        self
    }

    pub(crate) fn extra(mut self, extra: Extra) -> Self {
        self.extra = Some(Arc::new(extra));
        self
    }

    pub(crate) fn leaf(mut self, leaf: Option<LeafId>) -> Self {
        self.leaf = leaf;
        self
    }

    /// Records the operation on `inputs`, of which there is at least one.
    #[track_caller]
    #[inline]
    pub fn of(self, inputs: &[&Tensor]) -> Tensor {
        let device = inputs[0].device();
        if let Some(other) = inputs[1..].iter().find(|input| input.device() != device) {
            panic!(
                "{}: a tensor of shape {:?} on {device} meets one of shape {:?} on {}: they must share one `Device` handle, and each `wgrad::device` call opens another; move one with `to`",
                self.operation.name,
                inputs[0].shape(),
                other.shape(),
                other.device()
            );
        }
        self.finish(device, inputs, None)
    }

    /// Records an operation without inputs.
    #[track_caller]
    pub fn source(self, device: &Device) -> Tensor {
        self.finish(device, &[], None)
    }

    #[track_caller]
    pub(crate) fn finish(
        self,
        device: &Device,
        inputs: &[&Tensor],
        storage: Option<Storage>,
    ) -> Tensor {
        let Self { operation, shape, dtype, settings, words, extra, leaf } = self;
        assert!(
            shape.len() <= MAX_RANK,
            "{}: {} axes are more than the {MAX_RANK} allowed",
            operation.name,
            shape.len()
        );
        let context = context::current();
        let dtype = dtype.unwrap_or_else(|| inputs.first().map_or(DType::F32, |x| x.dtype()));
        let has_rule =
            operation.is_differentiable || matches!(extra.as_deref(), Some(Extra::Rule(_)));
        let differentiable = context.taping && has_rule && dtype == DType::F32;
        let taped = differentiable && inputs.iter().any(|input| input.is_taped());
        // What follows only from a freed tape keeps nothing alive, yet cannot pass for a constant.
        let freed_at =
            inputs.iter().filter(|_| differentiable && !taped).find_map(|x| x.0.freed_at.get());

        let (mut serial, mut pending_since) = (0, NOTHING_PENDING);
        let mut pass_length = 0;
        if !context.expanding {
            serial = device.tick(1);
            pass_length = pending::pass_length(inputs, taped, serial).max(context.pass_length);
            if storage.is_none() && !context.tracing {
                let budget = pending::budget(pass_length, taped);
                let oldest = pending::oldest_behind(inputs, device, serial, budget);
                pending_since = if operation.is_view { oldest } else { oldest.min(serial) };
            }
        }
        let kept = if storage.is_none() || taped { inputs } else { &[] };
        let (location, mut held) = (Location::caller(), Inputs::new());
        kept.iter().for_each(|&input| held.push(input.clone()));
        let is_users = !context.internal && !taped && leaf.is_none() && storage.is_none();
        let is_watched = is_users
            && !operation.is_view
            && inputs.iter().any(|x| x.is_taped() || x.numel() > count(&shape));
        let tensor = Tensor(crate::spare::allocate(Node {
            operation,
            settings,
            words,
            extra,
            shape,
            dtype,
            device: device.clone(),
            origin: context.origin.unwrap_or(Origin {
                operation: operation.name,
                location,
                backward: false,
            }),
            replayed: context.replaying,
            serial,
            pending_since: AtomicU64::new(pending_since),
            pass_length: if leaf.is_some() { 0 } else { pass_length },
            number: AtomicUsize::new(usize::MAX),
            storage: storage.map_or_else(OnceLock::new, OnceLock::from),
            inputs: Mutex::new(held),
            taped: AtomicBool::new(taped || leaf.is_some()),
            leaf,
            freed_at: freed_at.map_or_else(OnceLock::new, |&location| location.into()),
            provisional: if taped { provisional::claim(inputs) } else { None },
        }));
        if is_watched {
            device.watch(&tensor);
        }
        if context.tracing {
            crate::trace::note_node(&tensor, inputs);
        }
        tensor
    }
}
