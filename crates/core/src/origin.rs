//! Where in the user's program an operation comes from.

use std::fmt;
use std::panic::Location;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

/// An operation, and the line of the user's program that recorded it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Origin {
    /// The operation's name.
    pub operation: &'static str,
    /// The line that called it. A gradient has the line of its forward operation.
    pub location: &'static Location<'static>,
    /// Whether this is part of the operation's gradient.
    pub backward: bool,
    foreign: Option<ForeignLocation>,
}

impl Origin {
    pub(crate) fn new(operation: &'static str, source: SourceLocation) -> Self {
        Self { operation, location: source.rust, backward: false, foreign: source.foreign }
    }

    /// The origin of this operation's gradient.
    pub(crate) fn of_gradient(self) -> Self {
        Self { backward: true, ..self }
    }

    /// The user's line, in whatever language.
    #[doc(hidden)]
    pub fn source(&self) -> SourceLocation {
        SourceLocation { rust: self.location, foreign: self.foreign }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let pass = if self.backward { "the gradient of " } else { "" };
        write!(f, "{pass}{} at {}", self.operation, self.source())
    }
}

/// A line of the user's program. All that it can do is print.
#[derive(Clone, Copy, Debug)]
pub struct SourceLocation {
    rust: &'static Location<'static>,
    foreign: Option<ForeignLocation>,
}

impl SourceLocation {
    /// The `foreign` line if there is one, since the Rust one is then only a binding's.
    pub(crate) fn new(rust: &'static Location<'static>, foreign: Option<ForeignLocation>) -> Self {
        Self { rust, foreign }
    }
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.foreign {
            Some(ForeignLocation(text)) => f.write_str(text),
            None => self.rust.fmt(f),
        }
    }
}

/// A line of a program in another language. It is one pointer, since every node has room for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ForeignLocation(&'static String);

impl ForeignLocation {
    /// The line that prints as `text`, such as `train.py:12`.
    ///
    /// Each distinct text is kept for good. This takes a lock, so a binding should keep the result.
    pub fn new(text: &str) -> Self {
        static KNOWN: Mutex<Option<FxHashMap<&'static str, ForeignLocation>>> = Mutex::new(None);
        let mut known = KNOWN.lock();
        let known = known.get_or_insert_default();
        if let Some(&location) = known.get(text) {
            return location;
        }
        let text: &'static String = Box::leak(Box::new(text.to_owned()));
        known.insert(text, Self(text));
        Self(text)
    }
}
