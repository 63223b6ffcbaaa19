//! `backward`, and what it returns.

use std::fmt;
use std::ops::{Add, AddAssign};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::tape::Tape;
use crate::context::{self, untaped};
use crate::dtype::DType;
use crate::error::Result;
use crate::node::LeafId;
use crate::record::TensorInternals;
use crate::record::realize;
use crate::state::{AwaitedStep, Param, StepHook, Transaction};
use crate::tensor::Tensor;

/// Added to a norm before it divides, as in PyTorch's `clip_grad_norm_`.
const CLIP_EPSILON: f32 = 1e-6;

/// What a gradient belongs to: a [`Param`], or a tensor that [`Tensor::requires_grad`] returned.
pub trait Leaf {
    #[doc(hidden)]
    fn leaf_id(&self) -> Option<LeafId>;
}

impl Leaf for Param {
    fn leaf_id(&self) -> Option<LeafId> {
        Some(self.leaf())
    }
}

impl Leaf for Tensor {
    fn leaf_id(&self) -> Option<LeafId> {
        self.leaf()
    }
}

/// The gradient of a loss for each leaf that it depends on. They are plain tensors, off the tape.
#[derive(Default)]
#[must_use = "gradients do nothing until an optimizer steps with them"]
pub struct Gradients {
    by_leaf: FxHashMap<LeafId, Tensor>,
    skip_if: Option<Tensor>,
    /// Last, since a gradient that is still held when its step starts would be stored.
    step: AwaitedStep,
}

impl Clone for Gradients {
    fn clone(&self) -> Self {
        Self {
            by_leaf: self.by_leaf.clone(),
            skip_if: self.skip_if.clone(),
            step: self.step.fork(),
        }
    }
}

/// What optimizers and the loss scaler need of [`Gradients`].
pub trait GradientsInternals {
    /// The step that uses these gradients. Reading them afterwards begins no other.
    fn begin_step(&mut self) -> Transaction;

    /// [`Gradients::get`], for one who is no optimizer of the user's.
    fn peek(&self, param: &Param) -> Option<&Tensor>;

    /// [`Gradients::remove`], likewise.
    fn take(&mut self, param: &Param) -> Option<Tensor>;

    /// Has `hook` join the step, once.
    fn add_hook(&mut self, hook: Arc<dyn StepHook>);
}

impl GradientsInternals for Gradients {
    fn begin_step(&mut self) -> Transaction {
        self.step.take()
    }

    fn peek(&self, param: &Param) -> Option<&Tensor> {
        self.by_leaf.get(&param.leaf())
    }

    fn take(&mut self, param: &Param) -> Option<Tensor> {
        self.by_leaf.remove(&param.leaf())
    }

    fn add_hook(&mut self, hook: Arc<dyn StepHook>) {
        self.step.lock().obligations.add_hook(hook);
    }
}

/// The shapes. It reads nothing.
impl fmt::Debug for Gradients {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Gradients({:?})", Vec::from_iter(self.in_order().map(Tensor::shape)))
    }
}

impl Gradients {
    /// The gradient of `leaf`, if the loss depends on it.
    pub fn get(&self, leaf: &impl Leaf) -> Option<&Tensor> {
        self.step.look();
        self.by_leaf.get(&leaf.leaf_id()?)
    }

    /// Takes out the gradient of `leaf`.
    pub fn remove(&mut self, leaf: &impl Leaf) -> Option<Tensor> {
        self.step.look();
        self.by_leaf.remove(&leaf.leaf_id()?)
    }

    /// Every gradient, in the order in which their leaves were made.
    pub fn iter(&self) -> impl Iterator<Item = &Tensor> {
        self.step.look();
        self.in_order()
    }

    fn in_order(&self) -> impl Iterator<Item = &Tensor> {
        in_order(&self.by_leaf, |leaf| **leaf).map(|(_, gradient)| gradient)
    }

    /// Replaces each gradient by `f` of it, in the order of [`Self::iter`].
    pub fn map(mut self, mut f: impl FnMut(&Tensor) -> Tensor) -> Self {
        in_order(&mut self.by_leaf, |leaf| **leaf)
            .for_each(|(_, gradient)| *gradient = f(gradient));
        self
    }

    /// Multiplies each gradient by `factor`.
    pub fn scale(self, factor: f32) -> Self {
        let _scope = untaped();
        self.map(|gradient| gradient * factor)
    }

    /// The Euclidean norm of the gradients of `params` together. While it is held, the next step
    /// computes it.
    #[track_caller]
    pub fn norm(&self, params: &[Param]) -> Tensor {
        let _scope = untaped();
        let own = distinct(params).filter_map(|leaf| self.by_leaf.get(&leaf));
        let squares = own.map(|gradient| gradient.square().sum(..));
        let sum = squares.reduce(|sum, next| &sum + next.to(sum.device()));
        let norm = sum.expect("norm: none of these parameters has a gradient").sqrt();
        norm.join_next_run();
        norm
    }

    /// Scales the gradients of `params` alike, so that their [`Self::norm`] is at most `max_norm`.
    /// It reads nothing back.
    ///
    /// ```
    /// # use wgrad::prelude::*;
    /// # let device = wgrad::device("cpu")?;
    /// let net = Linear::new(4, 1, &device);
    /// let loss = net.forward(&Tensor::full([4], 100.0, &device));
    /// let clipped = loss.backward().clip_norm(&net.parameters(), 1.0);
    /// assert!((clipped.norm(&net.parameters()).item()? - 1.0).abs() < 1e-5);
    /// # Ok::<(), wgrad::Error>(())
    /// ```
    #[track_caller]
    pub fn clip_norm(mut self, params: &[Param], max_norm: f32) -> Self {
        assert!(max_norm >= 0.0, "clip_norm: the limit is {max_norm}, but must be at least 0");
        if params.iter().all(|param| self.peek(param).is_none()) {
            return self;
        }
        let _scope = untaped();
        let factor = (max_norm / (self.norm(params) + CLIP_EPSILON)).clamp_max(1.0);
        for leaf in distinct(params) {
            self.by_leaf.entry(leaf).and_modify(|own| *own *= factor.to(own.device()));
        }
        self
    }

    /// Clamps every element to `±limit`.
    #[track_caller]
    pub fn clip_value(self, limit: f32) -> Self {
        assert!(limit >= 0.0, "clip_value: the limit is {limit}, but must be at least 0");
        let _scope = untaped();
        self.map(|gradient| gradient.clamp(-limit, limit))
    }

    /// Has the step skipped if the bool scalar `condition` is true. It reads nothing back.
    ///
    /// That also undoes what the forward passes wrote to buffers, such as running statistics.
    #[track_caller]
    pub fn skip_if(mut self, condition: &Tensor) -> Self {
        assert!(
            condition.dtype() == DType::Bool && condition.ndim() == 0,
            "skip_if: the condition is {:?} of {}, but must be a bool scalar",
            condition.shape(),
            condition.dtype()
        );
        self.add_skip(condition);
        self
    }

    #[track_caller]
    fn add_skip(&mut self, condition: &Tensor) {
        let _scope = untaped();
        self.skip_if = Some(match &self.skip_if {
            Some(earlier) => condition.logical_or(earlier),
            None => condition.clone(),
        });
        self.step.lock().obligations.skip = self.skip_if.clone();
    }

    /// What [`Self::skip_if`] or a `GradScaler` has set.
    ///
    /// Writes to parameters and buffers heed it by themselves. An optimizer of your own needs it
    /// for what it keeps or computes on the host.
    pub fn skip_condition(&self) -> Option<&Tensor> {
        self.step.heed();
        self.skip_if.as_ref()
    }

    /// Adds a micro-batch's gradients and starts the work, which frees its activations. It does not wait.
    pub fn accumulate(&mut self, other: Self) -> Result<()> {
        *self += other;
        realize(&self.in_order().chain(&self.skip_if).collect::<Vec<_>>())
    }

    /// Sets the gradient of `param`, which must have its shape.
    #[track_caller]
    pub fn insert(&mut self, param: &Param, gradient: &Tensor) {
        let value = param.value();
        let shape = gradient.shape();
        assert!(
            value.shape() == shape,
            "insert: a gradient of shape {shape:?} does not fit a parameter of shape {:?}",
            value.shape()
        );
        self.step.make_current();
        self.by_leaf.insert(param.leaf(), gradient.detach());
    }
}

/// The leaves of `params`, a tied one once.
fn distinct(params: &[Param]) -> impl Iterator<Item = LeafId> {
    let mut seen = FxHashSet::default();
    params.iter().map(Param::leaf).filter(move |&leaf| seen.insert(leaf))
}

/// A hash map's order would change the plan, and the order of sums, from one process to the next.
fn in_order<K, V>(
    entries: impl IntoIterator<Item = (K, V)>,
    leaf: impl Fn(&K) -> LeafId,
) -> impl Iterator<Item = (K, V)> {
    let mut all: Vec<_> = entries.into_iter().collect();
    all.sort_unstable_by_key(|(key, _)| leaf(key).0);
    all.into_iter()
}

/// The sum for each leaf of either side. It only records: see [`Gradients::accumulate`].
impl AddAssign for Gradients {
    fn add_assign(&mut self, other: Self) {
        let _scope = untaped();
        for (leaf, gradient) in in_order(other.by_leaf, |leaf| *leaf) {
            self.by_leaf.entry(leaf).and_modify(|sum| *sum += &gradient).or_insert(gradient);
        }
        if let Some(condition) = &other.skip_if {
            self.add_skip(condition);
        }
        self.step.merge(other.step);
    }
}

impl Add for Gradients {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self += other;
        self
    }
}

impl Tensor {
    /// The gradients of this scalar. It frees the tape, so a second `backward` through it panics.
    ///
    /// Like every operation it only records: the work runs with the optimizer's step.
    ///
    /// ```
    /// # use wgrad::prelude::*;
    /// # let device = wgrad::device("cpu")?;
    /// let x = Tensor::from_slice(&[1f32, 2.0], [2], &device).requires_grad();
    /// let gradients = x.square().sum(..).backward();
    /// assert_eq!(gradients.get(&x).unwrap().to_vec::<f32>()?, [2.0, 4.0]);
    /// # Ok::<(), wgrad::Error>(())
    /// ```
    #[track_caller]
    pub fn backward(&self) -> Gradients {
        assert!(
            self.numel() == 1,
            "backward: the loss has shape {:?}, but must be one number",
            self.shape()
        );
        let tape = Tape::behind(self, |tensor| tensor.leaf().is_some(), |_| false);
        assert!(
            !tape.links.is_empty(),
            "backward: the loss is not on the tape: it depends on no trainable `Param` or `requires_grad` tensor, or was computed under `no_grad`"
        );
        let step = AwaitedStep::after_backward(tape.provisional_writes());
        self.join_next_run();
        let mut gradients = FxHashMap::with_capacity_and_hasher(16, Default::default());
        tape.propagate(self.ones_like(), Some(context::caller()), |leaf, gradient| {
            let Some(id) = leaf.leaf() else { return };
            // A parameter has one leaf for each of its values that the loss used.
            let sum = gradients
                .remove(&id)
                .map_or_else(|| gradient.clone(), |earlier| earlier + &gradient);
            gradients.insert(id, sum);
        });
        Gradients { by_leaf: gradients, skip_if: None, step }
    }
}
