//! Deep copies of modules.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use wgrad_core::{Buffer, Param, Result};

use crate::nn::{Mode, Module};

/// What one [`Module::deep_copy`] has copied so far, so that what was shared is shared again.
#[derive(Debug)]
pub struct Copier {
    params: HashMap<u64, Param>,
    buffers: HashMap<u64, Buffer>,
    modes: HashMap<usize, Arc<AtomicBool>>,
}

impl Copier {
    pub(crate) fn new() -> Self {
        Self { params: HashMap::new(), buffers: HashMap::new(), modes: HashMap::new() }
    }

    pub(crate) fn param(&mut self, param: &Param) -> Param {
        let copy = self.params.entry(param.id()).or_insert_with(|| Param::new(&param.value()));
        copy.set_frozen(param.is_frozen());
        copy.clone()
    }

    pub(crate) fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        self.buffers.entry(buffer.id()).or_insert_with(|| Buffer::new(&buffer.value())).clone()
    }

    pub(crate) fn mode(&mut self, mode: &Mode) -> Mode {
        let entry = self.modes.entry(Arc::as_ptr(&mode.evaluating).addr());
        let flag = entry.or_insert_with(|| Arc::new(AtomicBool::new(!mode.is_training())));
        Mode { evaluating: flag.clone(), ..*mode }
    }

    pub(crate) fn each<T: Module>(&mut self, modules: &[T]) -> Result<Vec<T>> {
        modules.iter().map(|module| module.copy_with(self)).collect()
    }
}

/// Copies through `dyn Layer` and other trait objects. Users cannot name it, so these are all its impls.
pub trait CopyUnsized {
    /// The address of a leaked `Box<Self>` with the copy.
    #[doc(hidden)]
    fn leak_copy(&self, copier: &mut Copier) -> Result<*mut ()>;
}

impl<T: Module> CopyUnsized for T {
    fn leak_copy(&self, copier: &mut Copier) -> Result<*mut ()> {
        Ok(Box::into_raw(Box::new(self.copy_with(copier)?)).cast())
    }
}

impl<T: Module> CopyUnsized for [T] {
    fn leak_copy(&self, copier: &mut Copier) -> Result<*mut ()> {
        Ok(Box::into_raw(copier.each(self)?.into_boxed_slice()).cast())
    }
}

/// A copy of a module of any size, with the vtable or the length of the original.
pub(crate) fn copy_to_box<T: Module + ?Sized>(module: &T, copier: &mut Copier) -> Result<Box<T>> {
    let mut pointer = std::ptr::from_ref(module).cast_mut();
    let original = pointer.cast::<()>();
    let address = (&raw mut pointer).cast::<*mut ()>();
    // SAFETY: a pointer is at least one word long, and the assertion checks that its first word is
    // the address. The copy has the original's concrete type and length, so the rest of the pointer
    // describes it too, and `leak_copy` gave up the only box that owned it.
    unsafe {
        assert_eq!(*address, original, "a wide pointer begins with its address");
        *address = T::leak_copy(module, copier)?;
        Ok(Box::from_raw(pointer))
    }
}

/// For the derive: clones a skipped field if its type allows, without a bound on the module.
///
/// Method look-up tries `Cloned` first, and reaches `Refused` only by adding a reference.
#[allow(missing_docs)]
pub mod skipped {
    pub use wgrad_core::Result;

    #[derive(Debug)]
    pub struct Field<'a, T>(pub &'a T);

    pub trait Cloned<T> {
        fn __copy(&self) -> Result<T>;
    }

    impl<T: Clone> Cloned<T> for Field<'_, T> {
        fn __copy(&self) -> Result<T> {
            Ok(self.0.clone())
        }
    }

    pub trait Refused<T> {
        fn __copy(&self) -> Result<T> {
            let name = std::any::type_name::<T>();
            let problem =
                format!("a skipped field of type {name} cannot be copied: it is not `Clone`");
            Err(wgrad_core::Error::invalid(problem))
        }
    }

    impl<T> Refused<T> for &Field<'_, T> {}
}
