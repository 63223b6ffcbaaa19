//! The planner, which serves every backend: operations → primitives → kernels → slots.

mod argument;
pub(crate) mod builder;
mod checks;
mod custom;
mod fuse;
mod graph;
mod inline;
mod kernel;
mod memory;
mod pattern;
mod print;
mod product;
mod program;
mod ranges;
mod roots;
mod scalar;
#[cfg(test)]
mod tests;
mod winograd;

use std::sync::Arc;

pub use argument::ScalarArg;
pub use checks::CHECKS_PER_RUN;
pub(crate) use checks::{Check, CheckSet, Site, check_set};
pub use custom::CustomKernel;
pub(crate) use custom::KernelSource;
pub use graph::{Id, Opaque, Primitive, Rows, Scalar, Value};
pub use kernel::{Kernel, MAX_ROW_LENGTH, Store, Work};
pub use pattern::{Dim, Pattern, Shift};
pub use product::{Bound, Operand, Patches, Product};
pub use program::{Code, Instruction, Level, Program, Register};
pub use scalar::{Binary, MIX_FACTORS, MIX_SHIFTS, Unary};
pub use winograd::{TILE_SIDE, TILE_STEP, TileRole, TileTransform, WinogradFrom};

use crate::error::{Error, Result};
use crate::origin::Origin;
use builder::{Array, Builder};

/// The most elements in a tensor, so that an index fits an `i32`.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;

/// What one kernel of a backend can hold.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// Buffers: at least 8.
    pub bindings: usize,
    /// Scalar arguments: at least 16.
    pub scalars: usize,
    /// Bytes in one buffer.
    pub buffer_bytes: usize,
    /// Whether products can take f16 inputs.
    pub mixed_precision: bool,
    /// Where convolutions use Winograd's method, if anywhere.
    pub winograd: Option<WinogradFrom>,
    /// The columns of a product that are computed as one vector, or 0 if it does not matter.
    pub lanes: usize,
    /// Whether operations take their fast kernels.
    pub fast_kernels: FastKernels,
}

/// What an operation does that has both a fast kernel and an expansion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FastKernels {
    /// It takes the expansion.
    #[default]
    Never,
    /// It takes the kernel where that fits.
    WhereTheyFit,
    /// The same, and the plan has the expansion too, in [`Plan::expansions`].
    BesideExpansions,
}

/// A buffer of a run.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// The least size that it needs.
    pub bytes: usize,
    /// The input that it holds at the start, if any.
    pub input: Option<usize>,
    /// Whether what it holds outlives the run.
    pub is_kept: bool,
}

/// A value that outlives the run.
#[derive(Clone, Debug)]
pub struct Output {
    /// The recorded node that receives it, by its number in the run.
    pub(crate) node: usize,
    /// What is stored, unless the tensor is empty.
    pub value: Option<Id>,
    pub(crate) layout: Arc<Pattern>,
    /// The checks that it rests on.
    pub(crate) checks: CheckSet,
}

/// Everything needed to run any pending graph of one structure. It prints as a listing.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The unfused graph, in an order in which it can run. Some values may be dead.
    pub values: Vec<Value>,
    /// The same work, fused.
    pub kernels: Vec<Kernel>,
    /// The buffers.
    pub slots: Vec<Slot>,
    /// The slot of each value that is an input or is stored.
    pub slot_of: Vec<usize>,
    /// The values to keep.
    pub outputs: Vec<Output>,
    /// For a checker: the result of each fast kernel, and a value that no kernel computes, which
    /// the operation's expansion gives in its place.
    pub expansions: Vec<(Id, Id)>,
    /// The scalars that follow the recorded ones.
    pub(crate) own_scalars: Vec<u32>,
    pub(crate) sites: Vec<Site>,
    /// If it has writes, the checks that come before one of them.
    pub(crate) guards: Option<CheckSet>,
    /// Whether some of its writes are a step's.
    pub(crate) has_step: bool,
}

impl Plan {
    /// The plan that computes and keeps the `stored` arrays of the graph in `builder`.
    ///
    /// Those, `overwritable` and `origin` go by the number of a recorded node in its run.
    pub(crate) fn new<'a>(
        mut builder: Builder,
        stored: impl Iterator<Item = (usize, &'a Array)>,
        overwritable: &[bool],
        has_step: bool,
        origin: &dyn Fn(usize) -> Origin,
    ) -> Result<Self> {
        let mut outputs = Vec::new();
        for (node, array) in stored {
            builder.begin(node, false);
            let stored = (!array.shape.contains(&0)).then(|| builder.output(array));
            let (value, layout) = stored.unzip();
            outputs.push(Output {
                node,
                value,
                layout: Arc::new(layout.unwrap_or_default()),
                checks: 0,
            });
        }

        let Builder {
            ref limits,
            mut values,
            mut scalars,
            recorded_scalars,
            sites,
            guards,
            expansions,
            ..
        } = builder;
        // The cache may keep hundreds of plans.
        values.shrink_to_fit();
        let checks = checks::behind_values(&values, &sites);
        for output in &mut outputs {
            output.checks = output.value.map_or(0, |value| checks[value]);
        }
        for value in &values {
            check_count(origin(value.origin), value.count)?;
        }
        let kept: Vec<_> = outputs.iter().filter_map(|output| output.value).collect();
        let roots = roots::choose(&values, &kept, limits);
        let kernels = fuse::fuse(&values, &roots, &kept, limits);
        for value in
            kernels.iter().flat_map(|kernel| &kernel.stores).map(|store| &values[store.value])
        {
            check_size(origin(value.origin), value.bytes(), limits.buffer_bytes)?;
        }
        let (slots, slot_of) = memory::assign(&values, &kernels, &kept, overwritable);
        let own_scalars = scalars.split_off(recorded_scalars);
        let plan = Self {
            values,
            kernels,
            slots,
            slot_of,
            outputs,
            expansions,
            own_scalars,
            sites,
            guards,
            has_step,
        };
        ranges::verify(&plan).map(|()| plan)
    }

    /// The recorded operation that makes the largest value in `slot`, or in any if none is there.
    pub(crate) fn owner_of(&self, slot: usize) -> usize {
        let stored = self.kernels.iter().flat_map(|kernel| &kernel.stores).map(|store| store.value);
        let owner = stored.max_by_key(|&id| (self.slot_of[id] == slot, self.values[id].bytes()));
        owner.map_or(0, |id| self.values[id].origin)
    }

    /// The bytes that `kernel` must read and write, counting each value once.
    pub fn bytes_moved(&self, kernel: &Kernel) -> usize {
        let read = |source: Id| {
            let touched = kernel.program.iter().filter(|step| step.code.source() == Some(source));
            let touched = touched.map(|step| match &step.code {
                Code::Load(_, pattern) => pattern.distinct(),
                _ => kernel.count(step.level),
            });
            let value = &self.values[source];
            let in_loops = match &kernel.work {
                Work::Product(product) => {
                    let sides = [&product.left, &product.right]
                        .into_iter()
                        .filter(|side| side.source == source);
                    let spanned = |side: &Operand| {
                        [&side.batch, &side.outer, &side.inner]
                            .map(Pattern::distinct)
                            .iter()
                            .product::<usize>()
                    };
                    sides.map(spanned).sum()
                }
                _ => usize::from(kernel.operands().contains(&source)) * value.count,
            };
            value.count.min(in_loops + touched.sum::<usize>()) * value.kind.size()
        };
        let written = kernel.stores.iter().map(|store| self.values[store.value].bytes());
        kernel.sources().into_iter().map(read).chain(written).sum()
    }

    /// The values that `kernel` computes, in order: its stores, and all between them and its sources.
    pub fn members(&self, kernel: &Kernel) -> Vec<Id> {
        let sources = kernel.sources();
        let mut members = std::collections::BTreeSet::new();
        let mut stack: Vec<_> = kernel.stores.iter().map(|store| store.value).collect();
        while let Some(id) = stack.pop() {
            if !sources.contains(&id) && members.insert(id) {
                stack.extend(&self.values[id].inputs);
            }
        }
        members.into_iter().collect()
    }
}

/// An error if the result of `origin` has more than [`MAX_ELEMENTS`].
pub(crate) fn check_count(origin: Origin, count: usize) -> Result<()> {
    check_size(origin, count.saturating_mul(4), 4 * MAX_ELEMENTS)
}

fn check_size(origin: Origin, bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit { Err(Error::TooLarge { origin, bytes, limit }) } else { Ok(()) }
}
