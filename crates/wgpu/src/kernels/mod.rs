//! From a plan's kernels to dispatches.

mod fold;
mod fused_sum;
mod opaque;
pub(crate) mod operand;
pub(crate) mod product;
mod reduce;
mod rows;

use fused_sum::FusedSum;
use minijinja::context;
use wgrad_core::backend::Kind;
use wgrad_core::plan::{Id, Kernel, Level, Work};

use crate::choice::Tiling;
use crate::program::{Place, Printer};
use crate::shader::{Dispatch, Shader, THREADS};

/// The workgroups for each compute unit that it takes to keep a GPU busy.
const GROUPS_PER_UNIT: usize = 4;

/// What kernels may assume of the adapter.
#[derive(Clone, Copy)]
pub(crate) struct Hardware {
    /// The lanes that every subgroup has for shuffles; 1 if shuffles are not to be used.
    pub subgroup_lanes: usize,
    /// The side of a cooperative matrix, and the most lanes in the subgroup that holds one.
    pub matrices: Option<[usize; 2]>,
    /// Whether writing one lane of a vector leaves the others alone, which WGSL does not promise.
    pub lane_stores: bool,
    /// Whether shaders have 64-bit integers, and so the upper half of a product in one step.
    pub int64: bool,
    /// The buffers and the scalar arguments of one shader.
    pub bindings: usize,
    pub scalars: usize,
    pub workgroup_bytes: usize,
    pub buffer_bytes: usize,
    /// Roughly how many compute units there are to keep busy.
    pub units: usize,
    pub is_software: bool,
}

/// Where a plan's values lie.
pub(crate) struct Placement<'a> {
    pub slot_of: &'a [usize],
    pub kinds: &'a [Kind],
    pub scratch: usize,
}

impl Placement<'_> {
    pub fn slot(&self, value: Id) -> usize {
        self.slot_of[value]
    }

    pub fn kind(&self, value: Id) -> Kind {
        self.kinds[value]
    }
}

/// One kernel, as the GPU runs it.
#[derive(Default)]
pub(crate) struct Lowered {
    pub dispatches: Vec<Dispatch>,
    pub scratch_bytes: usize,
}

impl From<Dispatch> for Lowered {
    fn from(dispatch: Dispatch) -> Self {
        Self { dispatches: vec![dispatch], scratch_bytes: 0 }
    }
}

/// One for each of `kernels`.
pub(crate) fn lower(
    kernels: &[Kernel],
    placement: &Placement,
    hardware: &Hardware,
    tiling: &Tiling,
) -> Vec<Lowered> {
    let mut lowered = Vec::with_capacity(kernels.len());
    while let Some(kernel) = kernels.get(lowered.len()) {
        match &kernel.work {
            Work::Map(count) => lowered.push(map(kernel, placement, hardware, *count).into()),
            Work::Reduce(rows) if kernel.spreads() => {
                lowered.push(rows::lower(kernel, placement, hardware, *rows).into())
            }
            Work::Reduce(rows) => lowered.push(reduce::lower(kernel, placement, hardware, *rows)),
            Work::Opaque(work, inputs) => {
                let output = kernel.stores[0].value;
                lowered.push(opaque::lower(work, inputs, output, placement, hardware))
            }
            Work::Product(product) => {
                let next = kernels.get(lowered.len() + 1);
                let sum = next
                    .and_then(|next| FusedSum::find(kernel, product, next, placement, hardware));
                let choice = tiling.choose(product, hardware);
                lowered.extend(product::lower(kernel, product, sum, placement, hardware, choice));
            }
        }
    }
    lowered
}

/// 4 if runs of `extent` elements can be taken four at a time, and otherwise 1.
fn lanes_for(extent: usize) -> usize {
    if extent.is_multiple_of(4) { 4 } else { 1 }
}

fn map(kernel: &Kernel, placement: &Placement, hardware: &Hardware, count: usize) -> Dispatch {
    let mut shader = Shader::new(lanes_for(count), hardware);
    shader.params([("count", count)]);
    let body = Printer::new(&mut shader, kernel, placement)
        .whole_level(Level::Element, &[Place::new("i", true)]);
    let groups = (count / shader.lanes).div_ceil(THREADS);
    shader.finish("map.wgsl", context! { body, threads => THREADS }, groups)
}

#[cfg(test)]
mod tests;
