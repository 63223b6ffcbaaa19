//! `Tensor`: what it is, and the ways in and out of it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use crate::autograd::LeafId;
use crate::device::Device;
use crate::dtype::{DType, Element};
use crate::error::{Error, Result};
use crate::node::{Extra, Node, Record, Storage};
use crate::operation::{Action, Operation, Reads};
use crate::plan::Pattern;
use crate::runtime::pending::BYTES_PER_TICK;
use crate::shape::{self, Int};
use crate::state::note_failure;

/// Its only input, if any, is the tensor on another device that it was moved from.
static UPLOAD: Operation =
    Operation::primitive("upload", |_, _| unreachable!("uploads are stored"))
        .gradient(Reads::Nothing, |b, _| b.grad.to(b.inputs[0].device()))
        .action(|()| Action::Upload);
static DETACH: Operation =
    Operation::primitive("detach", |_, step| step.inputs[0].clone()).action(|()| Action::Unchanged);

/// An immutable array with a shape, an element type and a device. Cloning it is cheap.
///
/// Operations only record work. It runs, fused, when a value is read or an optimizer steps.
/// Misuse such as a wrong shape panics at the caller's line; reads return errors from the device.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let x = Tensor::from_slice(&[1f32, 2.0, 3.0, 4.0], [2, 2], &device);
/// let y = (&x * 2 + 1).matmul(&x.t()).sum(1);
/// assert_eq!(y.to_vec::<f32>()?, [42.0, 82.0]);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor(pub(crate) Arc<Node>);

impl Tensor {
    /// A tensor of `shape` with these row-major `values`.
    #[track_caller]
    pub fn from_slice<T: Element>(
        values: &[T],
        shape: impl AsRef<[usize]>,
        device: &Device,
    ) -> Self {
        let shape = shape.as_ref();
        let count = shape::count(shape);
        assert!(
            values.len() == count,
            "from_slice: shape {shape:?} takes {count} values, not {}",
            values.len()
        );
        Self::upload(values, shape, Pattern::identity(count), device, &[])
    }

    #[track_caller]
    fn upload<T: Element>(
        values: &[T],
        shape: &[usize],
        layout: Pattern,
        device: &Device,
        from: &[&Self],
    ) -> Self {
        let (kind, bytes) = T::encode(values);
        // The library's own uploads, such as an optimizer's first state, are not kept by laziness.
        if !crate::context::current().internal {
            device.tick((bytes.len() / BYTES_PER_TICK) as u64);
        }
        let record = Record::new(&UPLOAD, shape).dtype(T::DTYPE);
        let allocation = device.engine().upload(kind, bytes);
        match allocation {
            Ok(allocation) => record.finish(
                device,
                from,
                Some(Storage { allocation, kind, layout: layout.into(), doubt: None }),
            ),
            Err(error) => Self::failed(record, error, device, from),
        }
    }

    /// A tensor whose every use gives `error`. It stays on the tape, so its gradient fails alike.
    #[track_caller]
    fn failed(record: Record, error: Error, device: &Device, from: &[&Self]) -> Self {
        record.extra(Extra::Failure(error)).finish(device, from, None)
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The extent of one axis.
    #[track_caller]
    pub fn size(&self, axis: impl Int) -> usize {
        self.shape()[self.axis("size", axis)]
    }

    /// The number of axes.
    pub fn ndim(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        shape::count(self.shape())
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Whether it is on the tape: whether it descends from a trainable `Param` or `requires_grad`.
    pub fn is_taped(&self) -> bool {
        self.0.taped.load(Acquire)
    }

    /// The same values, off the tape.
    #[track_caller]
    pub fn detach(&self) -> Self {
        self.relabelled(None)
    }

    /// The same values, as a new leaf of the tape that gradients can be taken for.
    ///
    /// A tensor that is on the tape already stays as it is. To cut it off, [`Self::detach`] it first.
    #[track_caller]
    pub fn requires_grad(&self) -> Self {
        assert!(
            self.dtype() == DType::F32,
            "requires_grad: only f32 has gradients, not {}",
            self.dtype()
        );
        if self.is_taped() { self.clone() } else { self.relabelled(Some(LeafId::fresh())) }
    }

    #[track_caller]
    pub(crate) fn relabelled(&self, leaf: Option<LeafId>) -> Self {
        let storage = self.0.storage.get().cloned();
        Record::new(&DETACH, self.shape()).leaf(leaf).finish(self.device(), &[self], storage)
    }

    /// The same values on `device`. This waits for them, and is differentiable.
    #[track_caller]
    pub fn to(&self, device: &Device) -> Self {
        match self.dtype() {
            _ if self.device() == device => self.clone(),
            DType::F32 => self.transfer::<f32>(device),
            DType::I32 => self.transfer::<i32>(device),
            DType::U8 => self.transfer::<u8>(device),
            DType::Bool => self.transfer::<bool>(device),
        }
    }

    #[track_caller]
    fn transfer<T: Element>(&self, device: &Device) -> Self {
        match self.to_vec::<T>() {
            Ok(values) => Self::upload(
                &values,
                self.shape(),
                Pattern::identity(values.len()),
                device,
                &[self],
            ),
            Err(error) => Self::failed(Record::new(&UPLOAD, self.shape()), error, device, &[self]),
        }
    }

    /// Starts the pending work behind this tensor and keeps its value. It does not wait.
    pub fn realize(&self) -> Result<()> {
        realize(&[self])
    }

    /// The elements in row-major order. `T` must match [`Self::dtype`].
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        assert!(
            self.dtype() == T::DTYPE,
            "to_vec: the tensor holds {}, not {}: `cast` it first",
            self.dtype(),
            T::DTYPE
        );
        crate::trace::note_read(self);
        crate::host_memory::elements_of(self.read(true).inspect_err(|_| note_failure())?)
    }

    /// The only element, as an `f32`. An integer that f32 cannot hold is an error.
    #[track_caller]
    pub fn item(&self) -> Result<f32> {
        assert!(
            self.numel() == 1,
            "item: shape {:?} does not have exactly one element",
            self.shape()
        );
        crate::trace::note_read(self);
        let word = self.read(true).inspect_err(|_| note_failure())?[0];
        if self.dtype() == DType::F32 {
            return Ok(f32::from_bits(word));
        }
        let integer = word.cast_signed();
        if f64::from(integer as f32) != f64::from(integer) {
            return Err(Error::invalid(format!(
                "item at {}: f32 cannot hold the integer {integer}: read it with `to_vec::<i32>()`",
                std::panic::Location::caller()
            )));
        }
        Ok(integer as f32)
    }

    /// Unless it `reports`, an error that called off a write stays for a caller that can return it.
    pub(crate) fn read(&self, reports: bool) -> Result<Vec<u32>> {
        let mut engine = self.device().engine();
        let stored = || self.0.storage.get().expect("a run stores its roots");
        let words = engine.run(&[self]).and_then(|()| engine.read(stored(), self.numel()));
        if reports {
            engine.report_on(&[self])?;
        }
        drop(engine);
        let (words, storage) = (words?, stored());
        if let Some(error) = storage.error() {
            return Err(error.clone());
        }
        if storage.layout.is_identity() {
            return Ok(words);
        }
        let (mut ordered, run) =
            (crate::host_memory::try_vec_with_room(words.len())?, storage.layout.last());
        for first in (0..words.len()).step_by(run.extent) {
            let start = storage.layout.digits_at(first) as usize;
            ordered.extend(words[start..].iter().step_by(run.stride as usize).take(run.extent));
        }
        Ok(ordered)
    }

    pub(crate) fn address(&self) -> *const Node {
        Arc::as_ptr(&self.0)
    }

    #[track_caller]
    pub(crate) fn axis(&self, operation: &str, axis: impl Int) -> usize {
        shape::resolve_axis(operation, self.shape(), axis)
    }
}

/// Starts the pending work behind all `tensors`, as one plan for each device. It does not wait.
pub fn realize(tensors: &[&Tensor]) -> Result<()> {
    let Some(first) = tensors.first() else { return Ok(()) };
    if tensors.iter().any(|tensor| crate::trace::is_symbolic(tensor)) {
        return Ok(());
    }
    if tensors.iter().any(|tensor| tensor.device() != first.device()) {
        let (here, elsewhere): (Vec<_>, Vec<_>) =
            tensors.iter().partition(|x| x.device() == first.device());
        return realize(&here).and(realize(&elsewhere));
    }
    let mut engine = first.device().engine();
    let started = engine.run(tensors);
    let result = engine.report_on(tensors).and(started);
    drop(engine);
    result.inspect_err(|_| note_failure())
}
