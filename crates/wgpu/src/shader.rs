//! Collects one shader's buffers and parameters, and fills in its template.

use std::sync::LazyLock;

use minijinja::value::Serde;
use minijinja::{Environment, Value, context};
use serde::Serialize;
use wgrad_core::plan::{MIX_FACTORS, MIX_SHIFTS, Pattern};

/// Workgroups along the first axis of a folded dispatch.
const GRID_WIDTH: usize = 32768;
/// Threads in a workgroup, where nothing calls for another number. Every adapter allows it.
pub(crate) const THREADS: usize = 256;

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(minijinja::UndefinedBehavior::Strict);
    for (name, source) in wgrad_shaders::TEMPLATES {
        templates.add_template(name, source).expect("the templates parse");
    }
    templates
});

pub(crate) fn render(template: &str, holes: Value) -> String {
    let rendered = TEMPLATES.get_template(template).and_then(|template| template.render(holes));
    rendered.unwrap_or_else(|error| panic!("{template} does not match its holes: {error:#}"))
}

/// All that a pipeline is made from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Source {
    pub wgsl: String,
    /// For each binding, whether it is written.
    pub written: Vec<bool>,
    pub params: usize,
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
    /// The run's word at this index.
    Word(usize),
}

/// One launch of one shader.
pub(crate) struct Dispatch {
    pub source: Source,
    pub targets: Vec<Target>,
    pub params: Vec<Param>,
    pub grid: [u32; 2],
}

/// How a shader touches a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    ReadFour,
    Write,
    WriteFour,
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
    buffers: Vec<(usize, Vec<Access>)>,
    params: Vec<(String, Param)>,
}

impl Shader {
    pub fn new(lanes: usize) -> Self {
        Self { lanes, fault: FaultUse::None, buffers: Vec::new(), params: Vec::new() }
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

    /// Passes sizes as `p.NAME`, so that the shader does not depend on them.
    pub fn sizes<const N: usize>(&mut self, sizes: [(&str, usize); N]) {
        self.params.extend(sizes.map(|(name, size)| (name.to_owned(), Param::Fixed(size as u32))));
    }

    /// The expression for one of the run's words.
    pub fn word(&mut self, word: usize) -> String {
        let known = self.params.iter().position(|(_, param)| *param == Param::Word(word));
        let position = known.unwrap_or_else(|| {
            self.params.push((format!("w{}", self.params.len()), Param::Word(word)));
            self.params.len() - 1
        });
        format!("p.w{position}")
    }

    /// The expression for `pattern` of `index`, a `u32` or a vector of them. Negative terms wrap.
    ///
    /// The outermost extent does not appear, so the same text serves every batch size.
    pub fn address(&mut self, pattern: &Pattern, index: &str) -> String {
        let (mut terms, mut place) = (Vec::new(), 1);
        for (position, dim) in pattern.dims.iter().enumerate().rev() {
            let divided = if place > 1 { format!(" / {place}u") } else { String::new() };
            let wrapped = if position > 0 { format!(" % {}u", dim.extent) } else { String::new() };
            if dim.stride != 0 {
                terms.push(format!("{index}{divided}{wrapped} * {}u", dim.stride as u32));
            }
            place *= dim.extent;
        }
        for shift in &pattern.shifts {
            terms.push(format!("{} * {}u", self.word(shift.word), shift.dim.stride as u32));
        }
        if pattern.offset != 0 || terms.is_empty() {
            terms.push(format!("({}u + p.zero)", pattern.offset as u32));
        }
        format!("({})", terms.join(" + "))
    }

    /// Fills in `template`, for a launch of `groups` workgroups.
    pub fn finish(self, template: &str, holes: Value, groups: usize) -> Dispatch {
        let binding = |(_, uses): &(usize, Vec<Access>)| Binding {
            written: uses.contains(&Access::Write) || uses.contains(&Access::WriteFour),
            // Writing one lane of a vector may write all four, under another thread.
            vectors: (uses.contains(&Access::ReadFour) || uses.contains(&Access::WriteFour))
                && !uses.contains(&Access::Write),
        };
        let buffers: Vec<_> = self.buffers.iter().map(binding).collect();
        let (names, params): (Vec<_>, Vec<_>) = self.params.into_iter().unzip();
        let holes = context! {
            lanes => self.lanes,
            buffers => Serde(&buffers),
            params => names,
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
        let params: Vec<_> = [Param::Fixed(0)].into_iter().chain(params).collect();
        let grid =
            if groups <= 65535 { [groups, 1] } else { [GRID_WIDTH, groups.div_ceil(GRID_WIDTH)] };
        Dispatch {
            source: Source { wgsl, written, params: params.len(), from_user: None },
            targets,
            params,
            grid: grid.map(|n| n as u32),
        }
    }
}

/// Whether all of `pattern`'s results, but for its `skipped` innermost digits, are multiples of 4.
pub(crate) fn is_aligned(pattern: &Pattern, skipped: usize) -> bool {
    let dims = pattern
        .dims
        .iter()
        .rev()
        .skip(skipped)
        .chain(pattern.shifts.iter().map(|shift| &shift.dim));
    dims.map(|dim| dim.stride).chain([pattern.offset]).all(|step| step % 4 == 0)
}

/// Whether `pattern` maps each aligned four indices to an aligned four.
pub(crate) fn keeps_fours(pattern: &Pattern) -> bool {
    pattern.last().stride == 1 && pattern.last().extent.is_multiple_of(4) && is_aligned(pattern, 1)
}
