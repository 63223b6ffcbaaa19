//! From a plan's kernels to dispatches.

mod beside;
mod opaque;
pub(crate) mod product;
mod reduce;
mod team;

use beside::Rider;
use minijinja::context;
use wgrad_core::backend::Kind;
use wgrad_core::plan::{Id, Kernel, Level, Work};

use crate::program::{Place, Printer};
use crate::shader::{Dispatch, Shader, THREADS};
use crate::tiles::Tiling;

/// What kernels may assume of the adapter.
#[derive(Clone, Copy)]
pub(crate) struct Hardware {
    /// The lanes that every subgroup has for shuffles; 1 if shuffles are not to be used.
    pub subgroup_lanes: usize,
    /// The side of a cooperative matrix, and the most lanes in the subgroup that holds one.
    pub matrices: Option<[usize; 2]>,
    /// Whether writing one lane of a vector leaves the others alone, which WGSL does not promise.
    pub lane_stores: bool,
    /// The buffers and the run-time words of one shader.
    pub bindings: usize,
    pub words: usize,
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
            Work::Map(count) => lowered.push(map(kernel, placement, *count).into()),
            Work::Reduce(lines) if kernel.spreads() => {
                lowered.push(reduce::rows(kernel, placement, hardware, *lines).into())
            }
            Work::Reduce(lines) => lowered.push(reduce::lines(kernel, placement, hardware, *lines)),
            Work::Opaque(work, inputs) => lowered.push(opaque::lower(
                work,
                inputs,
                kernel.stores[0].value,
                placement,
                hardware,
            )),
            Work::Product(matrices) => {
                let rider = kernels
                    .get(lowered.len() + 1)
                    .and_then(|next| Rider::find(kernel, matrices, next, placement, hardware));
                lowered.extend(product::lower(
                    kernel,
                    matrices,
                    rider,
                    placement,
                    hardware,
                    tiling.choose(matrices, hardware),
                ));
            }
        }
    }
    lowered
}

/// 4 if runs of `extent` elements can be taken four at a time, and otherwise 1.
fn lanes_for(extent: usize) -> usize {
    if extent.is_multiple_of(4) { 4 } else { 1 }
}

fn map(kernel: &Kernel, placement: &Placement, count: usize) -> Dispatch {
    let mut shader = Shader::new(lanes_for(count));
    shader.sizes([("count", count)]);
    let body = Printer::new(&mut shader, kernel, placement)
        .whole_level(Level::Element, &[Place::new("i", true)]);
    let groups = (count / shader.lanes).div_ceil(THREADS);
    shader.finish("map.wgsl", context! { body, threads => THREADS }, groups)
}

#[cfg(test)]
mod tests {
    use wgrad_core::plan::{Code, Instruction, Pattern, Store};

    use super::*;

    /// FXC, the default compiler of DirectX 12, folds `i % 4u` to 1 if `i` has a term `1u | p.zero`.
    #[test]
    fn constants_are_hidden_by_addition_alone() {
        // A fixed offset, and lanes that are a stride apart.
        let load = Code::Load(0, Pattern::new([(8, 3)]).moved(1));
        let kernel = Kernel {
            work: Work::Map(8),
            program: vec![Instruction { code: load, kind: Kind::Float, level: Level::Element }],
            stores: vec![Store { value: 1, register: 0 }],
        };
        let placement = Placement { slot_of: &[0, 1], kinds: &[Kind::Float; 2], scratch: 2 };
        let printed = map(&kernel, &placement, 8).source.wgsl;
        assert!(printed.contains("(1u + p.zero)") && printed.contains("(3u + p.zero)"));
        for (name, source) in wgrad_shaders::TEMPLATES.iter().chain([&("the kernel", &*printed)]) {
            let [all, added] = ["p.zero", "+ p.zero"].map(|text| source.matches(text).count());
            assert_eq!(all, added, "in {name}");
        }
    }
}
