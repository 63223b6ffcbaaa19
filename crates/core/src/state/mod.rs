//! The two kinds of mutable state, parameters and buffers, and the steps that write them.

mod awaited;
mod cell;
mod lineage;
mod profile;
pub(crate) mod provisional;
mod transaction;
mod write;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use awaited::AwaitedStep;
use cell::{Cell, expect_fit};
use lineage::Lineage;
use provisional::Kind;
pub use transaction::{StepHook, Transaction};

use crate::context;
use crate::dtype::DType;
use crate::node::LeafId;
use crate::runtime::Outcome;
use crate::tensor::Tensor;

/// A trainable tensor. Clones share it, which is how weights are tied.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let weight = Param::new(&Tensor::scalar(3.0, &device));
/// SGD::new(&weight, 0.25).step(weight.value().square().backward())?;
/// assert_eq!(weight.value().item()?, 1.5);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Param(Arc<Cell>);

impl Param {
    /// A parameter that starts at `value`.
    #[track_caller]
    pub fn new(value: &Tensor) -> Self {
        assert!(
            value.dtype() == DType::F32,
            "Param::new: a parameter holds f32, not {}",
            value.dtype()
        );
        Self(Cell::new(value.relabelled(Some(LeafId::fresh()))))
    }

    /// The current value, on the tape unless the parameter is frozen. Later writes do not change it.
    #[track_caller]
    pub fn value(&self) -> Tensor {
        if self.is_frozen() { self.0.get().detach() } else { self.0.get() }
    }

    /// Replaces the value. The write is detached, and joins this thread's next run.
    ///
    /// The writes of an optimizer of your own are one step, which is skipped or called off whole.
    #[track_caller]
    pub fn set(&self, value: &Tensor) {
        set(&self.0, value);
    }

    /// Whether it is left off the tape and out of optimizer steps.
    pub fn is_frozen(&self) -> bool {
        self.0.frozen.load(Relaxed)
    }

    /// Freezes or thaws it.
    pub fn set_frozen(&self, frozen: bool) {
        self.0.frozen.store(frozen, Relaxed);
    }

    /// A number that its clones share, and no other parameter has.
    pub fn id(&self) -> u64 {
        self.leaf().0
    }

    pub(crate) fn leaf(&self) -> LeafId {
        self.0.leaf.expect("a parameter is a leaf")
    }
}

/// State that is not trained, such as running statistics. Clones share it.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let calls = Buffer::new(&Tensor::scalar(0, &device));
/// calls.set(&(calls.value() + 1));
/// assert_eq!(calls.value().item()?, 1.0);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Buffer(Arc<Cell>);

impl Buffer {
    /// A buffer that starts at `value`.
    #[track_caller]
    pub fn new(value: &Tensor) -> Self {
        Self(Cell::new(value.detach()))
    }

    /// The current value. Later writes do not change it.
    pub fn value(&self) -> Tensor {
        self.0.get()
    }

    /// Replaces the value. The write is detached, and joins this thread's next run.
    ///
    /// A write in a forward pass is undone if the step that uses the pass is skipped or fails.
    #[track_caller]
    pub fn set(&self, value: &Tensor) {
        set(&self.0, value);
    }

    /// A number that its clones share, and no other live buffer has.
    pub fn id(&self) -> u64 {
        Arc::as_ptr(&self.0).addr() as u64
    }
}

#[track_caller]
fn set(cell: &Arc<Cell>, value: &Tensor) {
    let context = context::current();
    let may_be_of_pass = cell.leaf.is_none() && !awaited::is_stepping();
    let mut contents = cell.contents.lock();
    expect_fit(value, &contents.value);
    // The library's own writes are neither provisional nor assignments, unless it says so.
    let lineage = (!context.internal).then(|| Lineage::of(&[value]));
    if let Some(lineage) = &lineage {
        contents.last_step = None;
        if may_be_of_pass {
            let kind = if !lineage.reads(&contents.value) {
                contents.assigned_at = cell.device.clock();
                Kind::Assignment
            } else if context.taping && cell.in_model.load(Relaxed) {
                Kind::OfLayer
            } else {
                Kind::Update
            };
            lineage.nodes().for_each(|node| provisional::pass_on(node, u64::MAX));
            provisional::note(cell, &mut contents, kind);
            if kind == Kind::Update && cell.in_model.load(Relaxed) {
                provisional::note_untaped(cell, &mut contents, lineage);
            }
        }
    }
    drop(contents);
    write(cell, value, lineage.as_ref());
}

#[track_caller]
fn write(cell: &Arc<Cell>, value: &Tensor, lineage: Option<&Lineage>) {
    if let Some(step) = awaited::current()
        && step.lock().write(cell, value, lineage)
    {
        return;
    }
    cell.write_single(value);
}

/// What layers, optimizers and loaders need of a [`Param`] or a [`Buffer`].
pub trait StateInternals {
    #[doc(hidden)]
    fn cell(&self) -> &Arc<Cell>;

    /// `value` on this one's device and in its layout. Once it is stored, `load` cannot fail.
    #[track_caller]
    fn conform(&self, value: &Tensor) -> Tensor {
        self.cell().conform(value)
    }

    /// Takes a value from [`Self::conform`] that has been computed. No step undoes this.
    #[track_caller]
    fn load(&self, value: &Tensor) {
        let cell = self.cell();
        let mut contents = cell.contents.lock();
        contents.value = cell.unguarded(value);
        contents.assigned_at = cell.device.clock();
        contents.last_step = None;
        contents.unclaimed = None;
        contents.untaped = None;
    }

    /// f32 zeros in this one's layout, stored without a run: the start of an optimizer's state.
    #[track_caller]
    fn stored_zeros(&self) -> Tensor {
        self.cell().zeros()
    }

    /// The step that gave it its value, if one did.
    fn last_step(&self) -> Option<Outcome> {
        self.cell().contents.lock().last_step.clone()
    }

    /// A layer's update of a buffer, which belongs to the pass of the next taped operation.
    #[track_caller]
    fn update_in_pass(&self, value: &Tensor) {
        let cell = self.cell();
        let kind = if context::is_taping() { Kind::OfLayer } else { Kind::Update };
        provisional::note(cell, &mut cell.contents.lock(), kind);
        write(cell, value, None);
    }

    /// Notes that a buffer stands beside parameters, so its updates are those of a forward pass.
    fn mark_in_model(&self) {
        self.cell().in_model.store(true, Relaxed);
    }
}

impl StateInternals for Param {
    fn cell(&self) -> &Arc<Cell> {
        &self.0
    }
}

impl StateInternals for Buffer {
    fn cell(&self) -> &Arc<Cell> {
        &self.0
    }
}

/// The shape and the device. It reads nothing.
impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let x = self.0.get();
        let frozen = if self.is_frozen() { ", frozen" } else { "" };
        write!(f, "Param({:?} on {}{frozen})", x.shape(), x.device())
    }
}

/// The shape, the type and the device. It reads nothing.
impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let x = self.value();
        write!(f, "Buffer({:?} of {} on {})", x.shape(), x.dtype(), x.device())
    }
}
