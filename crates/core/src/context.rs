//! Settings that hold for everything that one thread records within a scope.

use std::cell::Cell;
use std::panic::Location;

use crate::origin::{ForeignLocation, Origin, SourceLocation};

#[derive(Clone, Copy)]
pub(crate) struct Context {
    pub taping: bool,
    /// A composite is being expanded: its nodes are never run, and do not count as work.
    pub expanding: bool,
    /// The library is recording, and will see to it that the work runs.
    pub internal: bool,
    /// A checkpointed stretch is being recorded again.
    pub replaying: bool,
    /// Nodes are logged for an exporter, and nothing runs by itself.
    pub tracing: bool,
    pub mixed_precision: bool,
    /// In a backward pass, the length of its forward pass.
    pub pass_length: u32,
    /// Stands in for the caller's line, in gradient rules.
    pub origin: Option<Origin>,
    /// The line in another language that is calling, through a binding.
    pub foreign_caller: Option<ForeignLocation>,
}

impl Context {
    const DEFAULT: Self = Self {
        taping: true,
        expanding: false,
        internal: false,
        replaying: false,
        tracing: false,
        mixed_precision: false,
        pass_length: 0,
        origin: None,
        foreign_caller: None,
    };

    /// The origin of an `operation` that the caller records now.
    #[track_caller]
    #[inline]
    pub fn origin_of(&self, operation: &'static str) -> Origin {
        let caller = SourceLocation::new(Location::caller(), self.foreign_caller);
        self.origin.unwrap_or(Origin::new(operation, caller))
    }
}

thread_local! {
    static CONTEXT: Cell<Context> = const { Cell::new(Context::DEFAULT) };
}

pub(crate) fn current() -> Context {
    CONTEXT.get()
}

/// Restores the earlier context when dropped.
pub struct Scope(Context);

impl Drop for Scope {
    fn drop(&mut self) {
        CONTEXT.set(self.0);
    }
}

pub(crate) fn enter(change: impl FnOnce(&mut Context)) -> Scope {
    let mut context = current();
    change(&mut context);
    Scope(CONTEXT.replace(context))
}

pub(crate) fn expanding<T>(f: impl FnOnce() -> T) -> T {
    let _scope = enter(|context| {
        context.expanding = true;
        context.internal = true;
        context.taping = false;
        context.tracing = false;
    });
    f()
}

/// The library's own [`no_grad`], until the result is dropped. Unlike a closure, it keeps `#[track_caller]` working.
pub fn untaped() -> Scope {
    enter(|context| {
        context.taping = false;
        context.internal = true;
    })
}

/// Has errors name what is recorded as `operation` at `location`, until the result is dropped.
pub fn attributed(operation: &'static str, location: &'static Location<'static>) -> Scope {
    enter(|context| {
        let source = SourceLocation::new(location, context.foreign_caller);
        context.origin = Some(Origin::new(operation, source));
    })
}

/// [`attributed`] to the line that the user called, through any number of the library's constructors.
#[track_caller]
pub fn named(operation: &'static str) -> Scope {
    let source = current().origin_of(operation).source();
    enter(|context| context.origin = Some(Origin::new(operation, source)))
}

/// Has errors name `location` in place of a binding's own line, until the result is dropped.
pub fn called_from(location: ForeignLocation) -> Scope {
    enter(|context| context.foreign_caller = Some(location))
}

/// The line of the user's program that is calling.
#[track_caller]
pub(crate) fn caller() -> SourceLocation {
    SourceLocation::new(Location::caller(), current().foreign_caller)
}

/// Runs `f` with the tape off on this thread: its results have no gradients and keep no inputs.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let (net, x) = (Linear::new(4, 2, &device), Tensor::randn([8, 4], &device));
/// assert!(!no_grad(|| net.forward(&x)).is_taped());
/// # Ok::<(), wgrad::Error>(())
/// ```
pub fn no_grad<T>(f: impl FnOnce() -> T) -> T {
    let _scope = enter(|context| context.taping = false);
    f()
}

/// Whether operations are taped. In a gradient rule: whether its result must be differentiable.
pub fn is_taping() -> bool {
    current().taping
}
