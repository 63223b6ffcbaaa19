//! Collects one shader's buffers and parameters, and fills in its template.

use std::sync::Arc;

use minijinja::value::Serde;
use minijinja::{Value, context};
use serde::Serialize;
use wgrad_core::plan::{MIX_FACTORS, MIX_SHIFTS};

use crate::adapters::IMMEDIATE_BYTES;
use crate::kernels::Hardware;
use crate::sizes::Sizes;
use crate::templates::render;

/// The most workgroups along one axis of a dispatch.
const MAX_GRID: usize = 65535;
/// Workgroups along the first axis of a folded dispatch.
const GRID_WIDTH: usize = 32768;
/// Threads in a workgroup, where nothing calls for another number. Every adapter allows it.
pub(crate) const THREADS: usize = 256;

/// All that a pipeline is made from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Source {
    pub wgsl: Arc<str>,
    /// For each binding, whether it is written.
    pub written: Vec<bool>,
    pub params: usize,
    /// The size of the uniform buffer that follows those bindings, or 0 if there is none.
    pub uniform_bytes: usize,
    /// The name of the user's kernel, if it is one.
    pub from_user: Option<String>,
}

/// What a binding is bound to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Target {
    /// The run's buffer at this index.
    Slot(usize),
    Fault,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Param {
    Fixed(u32),
    /// The run's scalar argument at this index.
    Scalar(usize),
}

/// One launch of one shader.
pub(crate) struct Dispatch {
    pub source: Source,
    pub targets: Vec<Target>,
    pub params: Vec<Param>,
    /// The sizes that did not fit among the immediates.
    pub uniform: Vec<u32>,
    pub grid: [u32; 2],
}

/// How a shader touches a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    ReadVectors,
    Write,
    WriteVectors,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum FaultUse {
    #[default]
    None,
    Read,
    Raised,
}

#[derive(Serialize)]
struct Binding {
    written: bool,
    vectors: bool,
}

/// A shader in the making.
pub(crate) struct Shader {
    /// The elements that its program handles at once: 1 or 4.
    pub lanes: usize,
    pub fault: FaultUse,
    pub sizes: Sizes,
    int64: bool,
    buffers: Vec<(usize, Vec<Access>)>,
    params: Vec<(String, Param)>,
}

impl Shader {
    pub fn new(lanes: usize, hardware: &Hardware) -> Self {
        Self {
            lanes,
            fault: FaultUse::None,
            sizes: Sizes::default(),
            int64: hardware.int64,
            buffers: Vec::new(),
            params: Vec::new(),
        }
    }

    /// The name of the buffer in `slot`. A slot is bound once, since wgpu tracks whole buffers.
    pub fn buffer(&mut self, slot: usize, access: Access) -> String {
        let binding = self
            .buffers
            .iter()
            .position(|(bound, _)| *bound == slot)
            .unwrap_or_else(|| self.bind_again(slot));
        self.buffers[binding].1.push(access);
        format!("b{binding}")
    }

    /// A further binding of a buffer that is only read.
    pub fn bind_again(&mut self, slot: usize) -> usize {
        self.buffers.push((slot, Vec::new()));
        self.buffers.len() - 1
    }

    /// Passes the few sizes of a template's own loops as `p.NAME`, which are always immediates.
    pub fn params<const N: usize>(&mut self, sizes: [(&str, usize); N]) {
        self.params.extend(sizes.map(|(name, size)| (name.to_owned(), Param::Fixed(size as u32))));
    }

    /// The expression for one of the run's scalar arguments.
    pub fn scalar(&mut self, number: usize) -> String {
        let known = self.params.iter().position(|(_, param)| *param == Param::Scalar(number));
        let position = known.unwrap_or_else(|| {
            self.params.push((format!("scalar{}", self.params.len()), Param::Scalar(number)));
            self.params.len() - 1
        });
        format!("p.scalar{position}")
    }

    /// Fills in `template`, for a launch of `groups` workgroups.
    pub fn finish(self, template: &str, holes: Value, groups: usize) -> Dispatch {
        let binding = |(_, uses): &(usize, Vec<Access>)| Binding {
            written: uses.contains(&Access::Write) || uses.contains(&Access::WriteVectors),
            // Writing one lane of a vector may write all four, under another thread.
            vectors: (uses.contains(&Access::ReadVectors) || uses.contains(&Access::WriteVectors))
                && !uses.contains(&Access::Write),
        };
        let buffers: Vec<_> = self.buffers.iter().map(binding).collect();
        let (names, params): (Vec<_>, Vec<_>) = self.params.into_iter().unzip();
        // The first is `p.zero`.
        let mut params: Vec<_> = [Param::Fixed(0)].into_iter().chain(params).collect();
        let mut sizes = self.sizes.into_values();
        let room = IMMEDIATE_BYTES as usize / 4 - params.len();
        let uniform = sizes.split_off(room.min(sizes.len()));
        params.extend(sizes.iter().copied().map(Param::Fixed));
        let holes = context! {
            lanes => self.lanes,
            buffers => Serde(&buffers),
            params => names,
            immediate_sizes => sizes.len(),
            uniform_sizes => uniform.len(),
            int64 => self.int64,
            fault => Serde(self.fault),
            fault_slots => wgrad_core::backend::FAULT_SLOTS,
            grid_width => GRID_WIDTH,
            mix_shifts => MIX_SHIFTS.to_vec(),
            mix_factors => MIX_FACTORS.to_vec(),
            ..holes
        };
        let wgsl = render(template, holes);

        let fault = (self.fault != FaultUse::None)
            .then_some((Target::Fault, self.fault == FaultUse::Raised));
        let slots = self
            .buffers
            .iter()
            .zip(&buffers)
            .map(|((slot, _), binding)| (Target::Slot(*slot), binding.written));
        let (targets, written) = slots.chain(fault).unzip();
        let grid = if groups <= MAX_GRID {
            [groups, 1]
        } else {
            [GRID_WIDTH, groups.div_ceil(GRID_WIDTH)]
        };
        let uniform_bytes = size_of::<[u32; 4]>() * uniform.len().div_ceil(4);
        Dispatch {
            source: Source { wgsl, written, params: params.len(), uniform_bytes, from_user: None },
            targets,
            params,
            uniform,
            grid: grid.map(|n| n as u32),
        }
    }
}
