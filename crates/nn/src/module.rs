//! Modules: trees of parameters, buffers and modes, listed by PyTorch's dotted names.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use wgrad_core::{Buffer, Param, Tensor};

/// Whether a module is training. One that acts differently in evaluation holds a field of this type.
///
/// It starts as training, and has no bearing on the tape.
#[derive(Debug, Default)]
pub struct Mode {
    evaluating: Arc<AtomicBool>,
}

impl Mode {
    /// Whether the module is training.
    pub fn is_training(&self) -> bool {
        !self.evaluating.load(Relaxed)
    }
}

#[derive(Clone, Copy)]
enum Item<'a> {
    Param(&'a Param),
    Buffer(&'a Buffer),
    Mode(&'a Mode),
}

/// Walks a module. [`Module::visit`] hands it each child.
pub struct Visitor<'a> {
    path: String,
    found: &'a mut dyn FnMut(&str, Item),
}

impl Visitor<'_> {
    /// Visits `module` under `name`. An empty name adds nothing to the path.
    pub fn child(&mut self, name: &str, module: &(impl Module + ?Sized)) {
        let length = self.path.len();
        if length > 0 && !name.is_empty() {
            self.path.push('.');
        }
        self.path.push_str(name);
        module.visit(self);
        self.path.truncate(length);
    }
}

fn walk(module: &(impl Module + ?Sized), mut found: impl FnMut(&str, Item)) {
    module.visit(&mut Visitor { path: String::new(), found: &mut found });
}

/// Puts modes back as they were when it is dropped.
#[must_use = "the module trains again as soon as this is dropped"]
pub struct Evaluating(Vec<(Arc<AtomicBool>, bool)>);

impl Drop for Evaluating {
    fn drop(&mut self) {
        self.0.iter().rev().for_each(|(flag, earlier)| flag.store(*earlier, Relaxed));
    }
}

/// Anything that holds parameters, buffers or other modules. Derive it with `#[derive(Module)]`.
#[diagnostic::on_unimplemented(
    note = "derive `Module` for it, or mark the field `#[module(skip)]`"
)]
pub trait Module {
    /// Hands each child to `visitor`.
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// Every parameter with its dotted name. A tied one appears under each of its names.
    fn named_parameters(&self) -> Vec<(String, Param)> {
        let mut all = Vec::new();
        walk(self, |name, item| {
            if let Item::Param(param) = item {
                all.push((name.to_owned(), param.clone()));
            }
        });
        all
    }

    /// Every parameter, once.
    fn parameters(&self) -> Vec<Param> {
        let mut seen = HashSet::new();
        self.named_parameters()
            .into_iter()
            .map(|(_, param)| param)
            .filter(|param| seen.insert(param.id()))
            .collect()
    }

    /// Every buffer with its dotted name.
    fn named_buffers(&self) -> Vec<(String, Buffer)> {
        let mut all = Vec::new();
        walk(self, |name, item| {
            if let Item::Buffer(buffer) = item {
                all.push((name.to_owned(), buffer.clone()));
            }
        });
        all
    }

    /// Puts this module and all within it in training mode, which is how they start.
    fn train(&self) {
        self.evaluating().0.drain(..).for_each(|(flag, _)| flag.store(false, Relaxed));
    }

    /// Puts this module and all within it in evaluation mode: no dropout, and running statistics.
    fn eval(&self) {
        self.evaluating().0.clear();
    }

    /// [`Self::eval`] until the result is dropped.
    fn evaluating(&self) -> Evaluating {
        let mut earlier = Vec::new();
        walk(self, |_, item| {
            if let Item::Mode(mode) = item {
                earlier.push((mode.evaluating.clone(), mode.evaluating.swap(true, Relaxed)));
            }
        });
        Evaluating(earlier)
    }

    /// Freezes or thaws every parameter. Optimizers leave frozen ones alone, whenever they were made.
    fn set_frozen(&self, frozen: bool) {
        self.parameters().iter().for_each(|param| param.set_frozen(frozen));
    }
}

/// A module that maps one tensor to another.
pub trait Layer: Module {
    /// The layer's output for `x`.
    fn forward(&self, x: &Tensor) -> Tensor;

    /// Carries the caller's line through `dyn Layer`, to the layers whose `forward` tracks it.
    #[doc(hidden)]
    #[track_caller]
    fn forward_for_caller(&self, x: &Tensor) -> Tensor {
        self.forward(x)
    }
}

macro_rules! leaves {
    ($($type:ident),*) => {$(
        impl Module for $type {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                (visitor.found)(&visitor.path, Item::$type(self));
            }
        }
    )*};
}

leaves!(Param, Buffer, Mode);

macro_rules! settings {
    ($($type:ty),*) => {$(
        impl Module for $type {
            fn visit(&self, _: &mut Visitor<'_>) {}
        }
    )*};
}

settings!(bool, i32, usize, f32, f64, String);

macro_rules! pointers {
    ($($type:ty),*) => {$(
        impl<T: Module + ?Sized> Module for $type {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                T::visit(self, visitor);
            }
        }

        impl<T: Layer + ?Sized> Layer for $type {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                T::forward_for_caller(self, x)
            }
        }
    )*};
}

pointers!(&T, Box<T>, Arc<T>);

impl<T: Module> Module for Option<T> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|module| module.visit(visitor));
    }
}

impl<T: Module> Module for [T] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter()
            .enumerate()
            .for_each(|(position, module)| visitor.child(&position.to_string(), module));
    }
}

impl<T: Module> Module for Vec<T> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self[..].visit(visitor);
    }
}

impl<T: Module, const N: usize> Module for [T; N] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self[..].visit(visitor);
    }
}
