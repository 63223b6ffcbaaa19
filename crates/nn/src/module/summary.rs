//! A module's table of shapes and counts.

use std::collections::HashSet;
use std::fmt;

use wgrad_core::Tensor;

use crate::nn::{Lambda, Module, Part, Pruner, Residual, Sequential};

/// What [`Module::summary`] returns. It prints as a table. A tied tensor is counted once.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The number of values in parameters that are trained.
    pub trainable: usize,
    /// The number of values in frozen parameters.
    pub frozen: usize,
    /// The number of values in buffers.
    pub buffers: usize,
    rows: Vec<[String; 4]>,
}

impl Summary {
    pub(crate) fn of(module: &(impl Module + ?Sized)) -> Self {
        let mut summary = Self::default();
        summary.rows.push(["name", "shape", "count", ""].map(String::from));
        let mut seen = HashSet::new();
        for (name, param) in module.named_parameters() {
            let value = param.value();
            if !seen.insert(param.id()) {
                summary.add_row(name, &value, "tied");
            } else if param.is_frozen() {
                summary.frozen += summary.add_row(name, &value, "frozen");
            } else {
                summary.trainable += summary.add_row(name, &value, "");
            }
        }
        let mut seen = HashSet::new();
        for (name, buffer) in module.named_buffers() {
            if seen.insert(buffer.id()) {
                summary.buffers += summary.add_row(name, &buffer.value(), "buffer");
            } else {
                summary.add_row(name, &buffer.value(), "tied");
            }
        }
        summary
    }

    /// Returns the count.
    fn add_row(&mut self, name: String, value: &Tensor, note: &str) -> usize {
        let count = value.numel();
        self.rows.push([name, format!("{:?}", value.shape()), count.to_string(), note.into()]);
        count
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let width =
            |column: usize| self.rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        let [names, shapes, counts] = [0, 1, 2].map(width);
        for [name, shape, count, note] in &self.rows {
            let line = format!("{name:names$}  {shape:shapes$}  {count:>counts$}  {note}");
            writeln!(f, "{}", line.trim_end())?;
        }
        let Self { trainable, frozen, buffers, .. } = self;
        write!(f, "{trainable} trainable, {frozen} frozen, {buffers} in buffers")
    }
}

/// Implements `Debug` for modules whose parts have none: their parameters and buffers by name.
#[doc(hidden)]
#[macro_export]
macro_rules! debug_by_name {
    ($($type:ident),*) => {$(
        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                let mut fields = f.debug_struct(stringify!($type));
                for (name, param) in $crate::nn::Module::named_parameters(self) {
                    fields.field(&name, &param);
                }
                for (name, buffer) in $crate::nn::Module::named_buffers(self) {
                    fields.field(&name, &buffer);
                }
                fields.finish_non_exhaustive()
            }
        }
    )*};
}
debug_by_name!(Lambda, Part, Pruner, Residual, Sequential);
