//! Values on their way between the host and a device.

use super::hooks::note_failure;
use super::{Record, log};
use crate::context;
use crate::device::Device;
use crate::dtype::{DType, Element};
use crate::error::{Error, Result};
use crate::host_memory;
use crate::node::Extra;
use crate::operation::{Action, Operation, Reads};
use crate::plan::Pattern;
use crate::runtime::pending;
use crate::shape;
use crate::storage::Storage;
use crate::tensor::Tensor;

/// Its only input, if any, is the tensor on another device that it was moved from.
static UPLOAD: Operation =
    Operation::primitive("upload", |_, _| unreachable!("uploads are stored"))
        .gradient(Reads::Nothing, |b, _| b.grad.to(b.inputs[0].device()))
        .action(|()| Action::Upload);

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
        if !context::current().internal {
            pending::count_new_memory(device, bytes.len());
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
        log::note_read(self);
        host_memory::elements_of(self.read(true).inspect_err(|_| note_failure())?)
    }

    /// The only element, as an `f32`. An integer that f32 cannot hold is an error.
    #[track_caller]
    pub fn item(&self) -> Result<f32> {
        assert!(
            self.numel() == 1,
            "item: shape {:?} does not have exactly one element",
            self.shape()
        );
        log::note_read(self);
        let word = self.read(true).inspect_err(|_| note_failure())?[0];
        if self.dtype() == DType::F32 {
            return Ok(f32::from_bits(word));
        }
        let integer = word.cast_signed();
        if f64::from(integer as f32) != f64::from(integer) {
            return Err(Error::invalid(format!(
                "item at {}: f32 cannot hold the integer {integer}: read it with `to_vec::<i32>()`",
                context::caller()
            )));
        }
        Ok(integer as f32)
    }

    /// Unless it `reports`, an error that called off a write stays for a caller that can return it.
    pub(crate) fn read(&self, reports: bool) -> Result<Vec<u32>> {
        let mut engine = self.device().engine();
        let stored = || self.storage().expect("a run stores its roots");
        let words = engine.run(&[self]).and_then(|()| engine.read(stored(), self.numel()));
        if reports {
            engine.report_on(&[self])?;
        }
        drop(engine);
        let words = words?;
        let storage = stored();
        if let Some(error) = storage.error() {
            return Err(error.clone());
        }
        if storage.layout.is_identity() {
            return Ok(words);
        }
        let mut ordered = host_memory::try_vec_with_room(words.len())?;
        let run = storage.layout.last();
        for first in (0..words.len()).step_by(run.extent) {
            let start = storage.layout.digits_at(first) as usize;
            ordered.extend(words[start..].iter().step_by(run.stride as usize).take(run.extent));
        }
        Ok(ordered)
    }
}

/// Starts the pending work behind all `tensors`, as one plan for each device. It does not wait.
pub fn realize(tensors: &[&Tensor]) -> Result<()> {
    let Some(first) = tensors.first() else { return Ok(()) };
    if tensors.iter().any(|tensor| log::is_symbolic(tensor)) {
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
