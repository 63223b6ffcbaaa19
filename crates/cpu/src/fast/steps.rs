//! Compiles a fused program into the steps of a routine: merges groups, hoists constants, and
//! packs the registers into few cells, so that they stay in the first-level cache.

use std::ops::RangeFrom;

use wgrad_core::backend::Kind;
use wgrad_core::plan::{Binary, Code, Kernel, Level, Pattern, Plan, Register, Scalar, Work};

use super::elementwise::Operation;
use super::fold::Fold;
use super::loads::Load;
use super::memory::SLACK;
use super::merge::{Operands, merged};
use super::stream::{LONG_STREAM, Stream};
use super::walker::Walker;
use super::workspace::Room;

/// What a step does.
pub(super) enum Action {
    Scalar(Scalar),
    Faulted,
    Load(Load),
    Gather {
        slot: usize,
        bytes: bool,
        count: usize,
    },
    /// The caller's array with this number.
    Given(usize),
    Compute(Operation),
    /// A select whose condition is the same throughout, and so copies nothing.
    Pick,
    /// The scalar, and whether the values are floats.
    Trap(usize, bool),
    FoldRows(Fold),
    /// Folds a block into the caller's array with this number, element by element.
    Accumulate(Fold, usize),
    Spread,
}

pub(super) struct Step {
    pub action: Action,
    pub register: Register,
    pub operands: [Register; 4],
    pub level: Level,
    /// Where its result goes in the workspace.
    pub cell: usize,
    /// If it is hoisted, how many elements it computes. One stands for all.
    pub hoisted_count: usize,
    /// The slot that it may write straight into.
    pub direct: Option<usize>,
}

pub(super) struct Output {
    pub slot: usize,
    pub register: Register,
    pub level: Level,
    pub cell: usize,
}

/// A program, or one level of it, as steps over blocks of elements.
pub(super) struct Routine {
    /// Run once by each thread in each launch.
    pub hoisted: Vec<Step>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Output>,
    /// The folds of its [`Action::Accumulate`] steps.
    pub folds: Vec<Fold>,
    pub streams: Vec<Stream>,
    /// Whether it asks for its streams' lines itself.
    pub prefetches: bool,
    pub registers: usize,
    pub cells: usize,
    /// Cycles for a hundred elements, roughly.
    cost: usize,
    /// Tells the two routines of one kernel apart.
    pub part: u64,
}

impl Routine {
    /// With a `level`, only that one: the caller gives arrays for the sums, and later the totals. Without,
    /// blocks are whole rows.
    pub fn new(plan: &Plan, kernel: &Kernel, level: Option<Level>, block: usize) -> Self {
        let program = &kernel.program;
        let at_level =
            |register: Register| level.is_none_or(|level| program[register].level == level);
        let accumulates = |register: Register| {
            level == Some(Level::Element) && matches!(program[register].code, Code::Reduce(..))
        };
        let included = |register: Register| at_level(register) || accumulates(register);
        let stores: Vec<_> =
            kernel.stores.iter().filter(|store| at_level(store.register)).collect();
        let kept: Vec<_> = stores
            .iter()
            .map(|store| store.register)
            .chain((0..program.len()).filter(|&register| accumulates(register)))
            .collect();

        let mut uses = vec![0; program.len()];
        let mut uniform = vec![false; program.len()];
        kept.iter().for_each(|&register| uses[register] += 1);
        for (register, step) in program.iter().enumerate() {
            let operands = step.code.operands();
            operands.iter().for_each(|&operand| uses[operand] += 1);
            uniform[register] = match &step.code {
                Code::Index(pattern) | Code::Load(_, pattern) => pattern.distinct() == 1,
                Code::Product | Code::Reduce(..) | Code::Spread(_) => false,
                _ => operands.iter().all(|&operand| uniform[operand]),
            };
        }

        let written: Vec<_> = kernel.stores.iter().map(|store| plan.slot_of[store.value]).collect();
        let mergeable = |register: Register| {
            (uses[register] == 1 && !uniform[register]).then(|| &program[register].code)
        };
        let mut given = 0..;
        let mut action = |register: Register| match merged(program, register, &mergeable) {
            Some((operation, operands)) => (Action::Compute(operation), operands),
            None => translate(plan, kernel, register, level, &uniform, &mut given),
        };
        let mut translated = Vec::with_capacity(program.len());
        for register in (0..program.len()).filter(|&register| included(register)) {
            translated.push((register, action(register)));
        }

        let last_use = last_uses(&translated, &kept, program.len());

        let part = u64::from(level == Some(Level::Row));
        let mut routine = Self {
            hoisted: Vec::with_capacity(translated.len()),
            steps: Vec::with_capacity(translated.len()),
            outputs: Vec::new(),
            folds: Vec::new(),
            streams: Vec::new(),
            prefetches: false,
            registers: 2 * program.len(),
            cells: 0,
            cost: 0,
            part,
        };
        let mut cell_of = vec![0; program.len()];
        let mut occupied = Vec::<(usize, usize)>::new();
        for (register, (action, operands)) in translated {
            let Some(dies_at) = last_use[register] else { continue };
            let level = level.unwrap_or(program[register].level);
            let operands = std::array::from_fn(|i| operands.get(i).copied().unwrap_or(0));
            let mut step =
                Step { action, register, operands, level, cell: 0, hoisted_count: 1, direct: None };
            if let Code::Load(_, pattern) | Code::Index(pattern) = &program[register].code
                && let Some(outermost) =
                    pattern.dims.first().filter(|dim| dim.stride == 0 && !uniform[register])
                && let period = pattern.count() / outermost.extent
                && period <= 16 * block
                && pattern.count() >= 4 * (period + block)
            {
                let load = std::mem::replace(&mut step.action, Action::Load(Load::Cycle(period)));
                step.operands[0] = program.len() + register;
                let cell = routine.claim(period + block);
                routine.hoisted.push(Step {
                    action: load,
                    register: step.operands[0],
                    cell,
                    hoisted_count: period + block,
                    ..step
                });
            }
            step.cell = match occupied.iter().position(|&(_, until)| until < register) {
                _ if uniform[register] => routine.claim(block),
                Some(free) => occupied.swap_remove(free).0,
                None => routine.claim(block),
            };
            cell_of[register] = step.cell;
            if uniform[register] {
                routine.hoisted.push(step);
                continue;
            }
            occupied.push((step.cell, dies_at));
            routine.cost += step.cost();
            match (&step.action, &program[register].code) {
                (Action::Accumulate(fold, _), _) => routine.folds.push(*fold),
                (
                    Action::Load(Load::Words(slot, _) | Load::Aligned { slot, .. }),
                    Code::Load(_, pattern),
                ) if program[register].level == Level::Element => {
                    routine.streams.extend(Stream::of(*slot, pattern, written.contains(slot)))
                }
                _ => {}
            }
            let slot = stores
                .iter()
                .find(|store| store.register == register)
                .map(|store| plan.slot_of[store.value]);
            // It may overwrite an array as it goes, if no later step needs that array's elements.
            let is_needed = |slot: &usize| {
                let reads = |other: &Register| {
                    program[*other].code.source().is_some_and(|id| plan.slot_of[id] == *slot)
                };
                (0..program.len()).filter(reads).any(|other| last_use[other] > Some(register))
            };
            step.direct = slot.filter(|slot| !is_needed(slot));
            routine.steps.push(step);
        }
        let output = |store: &&wgrad_core::plan::Store| Output {
            slot: plan.slot_of[store.value],
            register: store.register,
            level: program[store.register].level,
            cell: cell_of[store.register],
        };
        routine.outputs = stores.iter().map(output).collect();
        routine.list_streams(kernel);
        // The cache may keep hundreds of plans.
        routine.hoisted.shrink_to_fit();
        routine.steps.shrink_to_fit();
        routine
    }

    /// Adds the outputs to the streams, and decides who fetches them.
    fn list_streams(&mut self, kernel: &Kernel) {
        let everywhere = Pattern::identity(kernel.count(Level::Element));
        for output in self.outputs.iter().filter(|output| output.level == Level::Element) {
            self.streams.extend(Stream::of(output.slot, &everywhere, true));
        }
        self.streams.sort_unstable();
        self.streams.dedup();
        self.prefetches = match &kernel.work {
            Work::Product(product) => product.tiled,
            _ => self.streams.len() > 2 || kernel.count(Level::Element) < LONG_STREAM,
        };
    }

    /// A cell for `length` elements. Steps write whole iterations, and the last of several runs a vector more.
    fn claim(&mut self, length: usize) -> usize {
        let cell = self.cells;
        self.cells += length.next_multiple_of(SLACK) + SLACK / 4;
        cell
    }

    /// What it needs in a workspace.
    pub fn room(&self) -> Room {
        Room { cells: self.cells, ..Room::default() }
    }

    /// Roughly the cycles that `count` elements take.
    pub fn cycles(&self, count: usize) -> usize {
        count * (self.cost + 20 * self.outputs.len()) / 100
    }
}

/// One instruction as an action and its operands. `given` numbers the arrays that the caller gives.
fn translate(
    plan: &Plan,
    kernel: &Kernel,
    register: Register,
    level: Option<Level>,
    uniform: &[bool],
    given: &mut RangeFrom<usize>,
) -> (Action, Operands) {
    let is_float = |register: Register| kernel.program[register].kind == Kind::Float;
    let code = &kernel.program[register].code;
    let action = match *code {
        Code::Scalar(scalar) => Action::Scalar(scalar),
        Code::Faulted => Action::Faulted,
        Code::Index(ref pattern) => Action::Load(Load::Index(Walker::new(pattern).into())),
        Code::Load(source, ref pattern) => {
            let slot = plan.slot_of[source];
            Action::Load(match plan.values[source].kind {
                Kind::Byte => Load::Bytes(slot, Walker::new(pattern).into()),
                _ if !pattern.is_identity() => Load::Words(slot, Walker::new(pattern).into()),
                _ => Load::Aligned {
                    slot,
                    overwritten: kernel
                        .stores
                        .iter()
                        .any(|store| plan.slot_of[store.value] == slot),
                },
            })
        }
        Code::Gather(source, _) => Action::Gather {
            slot: plan.slot_of[source],
            bytes: plan.values[source].kind == Kind::Byte,
            count: plan.values[source].count,
        },
        Code::Reduce(op, term) if level.is_none() => Action::FoldRows(Fold(op, is_float(term))),
        Code::Reduce(op, term) if level == Some(Level::Element) => {
            Action::Accumulate(Fold(op, is_float(term)), given.next().unwrap_or(0))
        }
        Code::Product | Code::Reduce(..) => {
            return (Action::Given(given.next().unwrap_or(0)), Operands::new());
        }
        Code::Spread(_) => Action::Spread,
        Code::Trap(scalar, ..) => Action::Trap(scalar, is_float(register)),
        Code::Unary(op, x) => Action::Compute(Operation::Unary(op, is_float(x))),
        Code::Binary(op, a, _) => Action::Compute(Operation::Binary(op, is_float(a))),
        Code::Select(condition, ..) if uniform[condition] => Action::Pick,
        Code::Select(..) => Action::Compute(Operation::Select),
    };
    (action, Operands::from_slice(&code.operands()))
}

/// The last step that reads each of so many `registers`, or none if it is dead.
fn last_uses(
    translated: &[(Register, (Action, Operands))],
    kept: &[Register],
    registers: usize,
) -> Vec<Option<usize>> {
    // A step that only points at an operand keeps that operand alive as long as itself.
    let mut last_use: Vec<Option<usize>> = vec![None; registers];
    kept.iter().for_each(|&register| last_use[register] = Some(usize::MAX));
    for (register, (action, operands)) in translated.iter().rev() {
        let Some(own) = last_use[*register] else { continue };
        let until = if matches!(action, Action::Pick | Action::Trap(..)) { own } else { *register };
        operands.iter().for_each(|&operand| last_use[operand] = last_use[operand].max(Some(until)));
    }
    last_use
}

impl Step {
    fn cost(&self) -> usize {
        use wgrad_core::plan::Unary::{Abs, Neg, ToFloat};
        match self.action {
            Action::Compute(Operation::Unary(Neg | Abs | ToFloat, _)) => 10,
            Action::Compute(
                Operation::Unary(..)
                | Operation::ScaledErf
                | Operation::Binary(Binary::Pow | Binary::Div, _),
            )
            | Action::Gather { .. } => 80,
            Action::Load(_) | Action::FoldRows(_) | Action::Accumulate(..) => 25,
            _ => 10,
        }
    }
}
