//! Modules: trees of parameters, buffers and modes, listed by PyTorch's dotted names.

pub(crate) mod copy;
mod holders;
pub(crate) mod state_dict;
pub(crate) mod summary;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use wgrad_core::internal::StateInternals;
use wgrad_core::{Buffer, Error, Param, Result, Tensor};

use crate::module::copy::{Copier, CopyUnsized};
use crate::nn::{Mismatch, StateDict, Summary};

/// Whether a module is training. One that acts differently in evaluation holds a field of this type.
///
/// It starts as training, and has no bearing on the tape.
#[derive(Debug, Default)]
pub struct Mode {
    evaluating: Arc<AtomicBool>,
    is_dropout: bool,
}

impl Mode {
    /// A mode that [`Module::train_dropout`] reaches, for a layer that is random in training.
    pub fn for_dropout() -> Self {
        Self { is_dropout: true, ..Self::default() }
    }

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

/// Some of a module's parameters, buffers and modes, shared with it and under its names for them.
pub struct Part(Vec<(String, Box<dyn Module + Send + Sync>)>);

impl Module for Part {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.0.iter().for_each(|(name, item)| visitor.child(name, item));
    }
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

/// Every optimizer starts from here, so this is also where buffers learn that they are a model's.
fn each_parameter(module: &(impl Module + ?Sized), mut found: impl FnMut(&str, &Param)) {
    let mut buffers = Vec::new();
    let mut has_parameters = false;
    walk(module, |name, item| match item {
        Item::Param(param) => {
            has_parameters = true;
            found(name, param);
        }
        Item::Buffer(buffer) => buffers.push(buffer.clone()),
        Item::Mode(_) => {}
    });
    if has_parameters {
        buffers.iter().for_each(Buffer::mark_in_model);
    }
}

fn each_mode(module: &(impl Module + ?Sized), mut found: impl FnMut(&Mode)) {
    walk(module, |_, item| {
        if let Item::Mode(mode) = item {
            found(mode);
        }
    });
}

fn select(module: &(impl Module + ?Sized), test: &dyn Fn(&str) -> bool) -> Part {
    let mut items = Vec::new();
    walk(module, |name, item| {
        let shared: Box<dyn Module + Send + Sync> = match item {
            _ if !test(name) => return,
            Item::Param(param) => Box::new(param.clone()),
            Item::Buffer(buffer) => Box::new(buffer.clone()),
            Item::Mode(mode) => Box::new(Mode { evaluating: mode.evaluating.clone(), ..*mode }),
        };
        items.push((name.to_owned(), shared));
    });
    Part(items)
}

/// Every parameter once, under the first of its names.
pub fn distinct_parameters(
    module: &(impl Module + ?Sized),
) -> impl Iterator<Item = (String, Param)> {
    let mut seen = HashSet::new();
    module.named_parameters().into_iter().filter(move |(_, param)| seen.insert(param.id()))
}

/// Puts modes back as they were when it is dropped.
#[must_use = "the module trains again as soon as this is dropped"]
#[derive(Debug)]
pub struct Evaluating(Vec<(Arc<AtomicBool>, bool)>);

impl Drop for Evaluating {
    fn drop(&mut self) {
        self.0.iter().rev().for_each(|(flag, earlier)| flag.store(*earlier, Relaxed));
    }
}

/// Anything that holds parameters, buffers or other modules. Derive it with `#[derive(Module)]`.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// #[derive(Module)]
/// struct Scaled {
///     linear: Linear,
///     gain: Param,
/// }
///
/// let gain = Param::new(&Tensor::ones([2], &device));
/// let net = Scaled { linear: Linear::new(4, 2, &device), gain };
/// let names: Vec<_> = net.named_parameters().into_iter().map(|(name, _)| name).collect();
/// assert_eq!(names, ["linear.weight", "linear.bias", "gain"]);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    note = "derive `Module` for it, or mark the field `#[module(skip)]`"
)]
pub trait Module: CopyUnsized {
    /// Hands each child to `visitor`.
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// Every parameter with its dotted name. A tied one appears under each of its names.
    fn named_parameters(&self) -> Vec<(String, Param)> {
        let mut all = Vec::new();
        each_parameter(self, |name, param| all.push((name.to_owned(), param.clone())));
        all
    }

    /// Every parameter, once.
    fn parameters(&self) -> Vec<Param> {
        let mut all = Vec::new();
        let mut seen = HashSet::new();
        each_parameter(self, |_, param| {
            if seen.insert(param.id()) {
                all.push(param.clone());
            }
        });
        all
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
        each_mode(self, |mode| mode.evaluating.store(false, Relaxed));
    }

    /// Puts this module and all within it in evaluation mode: no dropout, and running statistics.
    fn eval(&self) {
        each_mode(self, |mode| mode.evaluating.store(true, Relaxed));
    }

    /// Puts only dropout in training mode. After [`Self::eval`], this is Monte Carlo dropout.
    fn train_dropout(&self) {
        each_mode(self, |mode| {
            if mode.is_dropout {
                mode.evaluating.store(false, Relaxed);
            }
        });
    }

    /// [`Self::eval`] until the result is dropped.
    fn evaluating(&self) -> Evaluating {
        let mut earlier = Vec::new();
        each_mode(self, |mode| {
            earlier.push((mode.evaluating.clone(), mode.evaluating.swap(true, Relaxed)))
        });
        Evaluating(earlier)
    }

    /// Freezes or thaws every parameter. Optimizers leave frozen ones alone, whenever they were made.
    fn set_frozen(&self, frozen: bool) {
        self.parameters().iter().for_each(|param| param.set_frozen(frozen));
    }

    /// Everything whose dotted name passes `test`: to freeze, to group, or to set the mode of.
    #[track_caller]
    fn matching(&self, test: &dyn Fn(&str) -> bool) -> Part {
        let part = select(self, test);
        assert!(!part.0.is_empty(), "matching: no parameter, buffer or mode has such a name");
        part
    }

    /// Everything at or below a dotted `path`, such as `layer1.0`.
    #[track_caller]
    fn submodule(&self, path: &str) -> Part {
        let part = select(self, &|name| {
            name.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        });
        assert!(!part.0.is_empty(), "submodule: there is no parameter, buffer or mode at {path:?}");
        part
    }

    /// Loads the entries of `state` that fit, and returns what it skipped on either side.
    ///
    /// For the strict load, see [`Stateful`](crate::nn::Stateful), which every module implements.
    fn load_matching(&self, state: &StateDict) -> Result<Mismatch> {
        crate::module::state_dict::load_module(self, state, false)
    }

    /// A table of the parameters and buffers with their shapes and counts, to print.
    fn summary(&self) -> Summary {
        Summary::of(self)
    }

    /// A module with equal values and modes that shares nothing with this one. Ties stay within it.
    ///
    /// It panics at a field that is a reference, or that is `#[module(skip)]` and not `Clone`.
    #[track_caller]
    fn deep_copy(&self) -> Self
    where
        Self: Sized,
    {
        match self.copy_with(&mut Copier::new()) {
            Ok(copy) => copy,
            Err(error) => panic!("deep_copy: {error}"),
        }
    }

    /// One step of [`Self::deep_copy`], which the derive writes: call it on each child.
    fn copy_with(&self, _copier: &mut Copier) -> Result<Self>
    where
        Self: Sized,
    {
        let name = std::any::type_name::<Self>();
        Err(Error::invalid(format!(
            "{name} cannot be copied: it must own its parts, and derive `Module` or implement `copy_with`"
        )))
    }
}

/// A module that maps one tensor to another.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// #[derive(Module)]
/// struct Gated(Linear);
///
/// impl Layer for Gated {
///     fn forward(&self, x: &Tensor) -> Tensor {
///         let [value, gate] = self.0.forward(x).chunk(-1);
///         value * gate.sigmoid()
///     }
/// }
///
/// let layer = Gated(Linear::new(4, 6, &device));
/// assert_eq!(layer.forward(&Tensor::randn([8, 4], &device)).shape(), [8, 3]);
/// # Ok::<(), wgrad::Error>(())
/// ```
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
    ($($type:ident: $copy:ident),*) => {$(
        impl Module for $type {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                (visitor.found)(&visitor.path, Item::$type(self));
            }

            fn copy_with(&self, copier: &mut Copier) -> Result<Self> {
                Ok(copier.$copy(self))
            }
        }
    )*};
}

leaves!(Param: param, Buffer: buffer, Mode: mode);

impl std::fmt::Debug for Visitor<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Visitor").field("path", &self.path).finish_non_exhaustive()
    }
}
