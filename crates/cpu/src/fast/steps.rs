//! Compiles a fused program into the steps of a routine: merges pairs, hoists constants, and
//! packs the registers into few cells, so that they stay in the first-level cache.

use wgrad_core::backend::Kind;
use wgrad_core::plan::{Binary, Code, Kernel, Level, Plan, Register, Scalar};

use super::elementwise::{Fold, Operation};
use super::memory::SLACK;
use super::walker::Walker;

const STREAM_BYTES: usize = 256 << 10;

/// What a step does.
pub(super) enum Action {
    Scalar(Scalar),
    Faulted,
    Index(Walker),
    Load {
        slot: usize,
        bytes: bool,
        walker: Walker,
        overwritten: bool,
    },
    /// A short pattern that repeats, such as a bias. Its load is hoisted, with one more block.
    Cycle(usize),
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
    /// The word, and whether the values are floats.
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
    /// The slots that it reads or writes at each element's own index.
    pub streams: Vec<usize>,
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
        let is_float = |register: Register| program[register].kind == Kind::Float;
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

        let (mut uses, mut uniform) = (vec![0; program.len()], vec![false; program.len()]);
        program
            .iter()
            .flat_map(|step| step.code.operands())
            .chain(kept.iter().copied())
            .for_each(|register| uses[register] += 1);
        for (register, step) in program.iter().enumerate() {
            uniform[register] = match &step.code {
                Code::Index(pattern) | Code::Load(_, pattern) => pattern.distinct() == 1,
                Code::Product | Code::Reduce(..) | Code::Spread(_) => false,
                code => code.operands().iter().all(|&operand| uniform[operand]),
            };
        }

        let written: Vec<_> = kernel.stores.iter().map(|store| plan.slot_of[store.value]).collect();
        let mergeable = |register: Register| {
            (uses[register] == 1 && !uniform[register]).then(|| &program[register].code)
        };
        let mut given = 0..;
        let mut translate = |register: Register| -> (Action, Vec<Register>) {
            let code = &program[register].code;
            let action = match *code {
                Code::Scalar(scalar) => Action::Scalar(scalar),
                Code::Faulted => Action::Faulted,
                Code::Index(ref pattern) => Action::Index(Walker::new(pattern)),
                Code::Load(source, ref pattern) => {
                    let (slot, bytes) =
                        (plan.slot_of[source], plan.values[source].kind == Kind::Byte);
                    Action::Load {
                        slot,
                        bytes,
                        walker: Walker::new(pattern),
                        overwritten: written.contains(&slot),
                    }
                }
                Code::Gather(source, _) => Action::Gather {
                    slot: plan.slot_of[source],
                    bytes: plan.values[source].kind == Kind::Byte,
                    count: plan.values[source].count,
                },
                Code::Reduce(op, term) if level.is_none() => {
                    Action::FoldRows(Fold(op, is_float(term)))
                }
                Code::Reduce(op, term) if accumulates(register) => {
                    Action::Accumulate(Fold(op, is_float(term)), given.next().unwrap_or(0))
                }
                Code::Product | Code::Reduce(..) => {
                    return (Action::Given(given.next().unwrap_or(0)), Vec::new());
                }
                Code::Spread(_) => Action::Spread,
                Code::Trap(word, ..) => Action::Trap(word, is_float(register)),
                Code::Unary(op, x) => Action::Compute(Operation::Unary(op, is_float(x))),
                Code::Binary(op, a, b) => match (op, mergeable(a), mergeable(b)) {
                    (Binary::Add, Some(&Code::Binary(Binary::Mul, x, y)), _) if is_float(a) => {
                        return (Action::Compute(Operation::MulAdd), vec![x, y, b]);
                    }
                    (Binary::Add | Binary::Sub, _, Some(&Code::Binary(Binary::Mul, x, y)))
                        if is_float(a) =>
                    {
                        return (
                            Action::Compute(if op == Binary::Add {
                                Operation::MulAdd
                            } else {
                                Operation::MulSubFrom
                            }),
                            vec![x, y, a],
                        );
                    }
                    _ => Action::Compute(Operation::Binary(op, is_float(a))),
                },
                Code::Select(condition, ..) if uniform[condition] => Action::Pick,
                Code::Select(condition, yes, no) => match mergeable(condition) {
                    Some(&Code::Binary(op @ (Binary::Lt | Binary::Le | Binary::Eq), a, b)) => {
                        return (
                            Action::Compute(Operation::Choose(op, is_float(a))),
                            vec![a, b, yes, no],
                        );
                    }
                    _ => Action::Compute(Operation::Select),
                },
            };
            (action, code.operands().to_vec())
        };
        let translated: Vec<_> = (0..program.len())
            .filter(|&register| included(register))
            .map(|register| (register, translate(register)))
            .collect();

        // A step that only points at an operand keeps that operand alive as long as itself.
        let mut last_use: Vec<Option<usize>> = vec![None; program.len()];
        kept.iter().for_each(|&register| last_use[register] = Some(usize::MAX));
        for (register, (action, operands)) in translated.iter().rev() {
            let Some(own) = last_use[*register] else { continue };
            let until =
                if matches!(action, Action::Pick | Action::Trap(..)) { own } else { *register };
            operands
                .iter()
                .for_each(|&operand| last_use[operand] = last_use[operand].max(Some(until)));
        }

        let part = u64::from(level == Some(Level::Line));
        let mut routine = Self {
            hoisted: Vec::new(),
            steps: Vec::new(),
            outputs: Vec::new(),
            folds: Vec::new(),
            streams: Vec::new(),
            registers: 2 * program.len(),
            cells: 0,
            cost: 0,
            part,
        };
        let (mut cell_of, mut occupied, sources) =
            (vec![0; program.len()], Vec::<(usize, usize)>::new(), kernel.sources());
        for (register, (action, operands)) in translated {
            let Some(dies_at) = last_use[register] else { continue };
            let (level, operands) = (
                level.unwrap_or(program[register].level),
                std::array::from_fn(|i| operands.get(i).copied().unwrap_or(0)),
            );
            let mut step =
                Step { action, register, operands, level, cell: 0, hoisted_count: 1, direct: None };
            if let Code::Load(_, pattern) = &program[register].code
                && let Some(outermost) =
                    pattern.dims.first().filter(|dim| dim.stride == 0 && !uniform[register])
                && let period = pattern.count() / outermost.extent
                && period <= 4 * block
                && pattern.count() >= 4 * (period + block)
            {
                let load = std::mem::replace(&mut step.action, Action::Cycle(period));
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
                (Action::Load { slot, bytes: false, .. }, Code::Load(_, pattern))
                    if pattern.is_identity() =>
                {
                    routine.streams.push(*slot)
                }
                _ => {}
            }
            let slot = stores
                .iter()
                .find(|store| store.register == register)
                .map(|store| plan.slot_of[store.value]);
            let is_read =
                |slot: &usize| sources.iter().any(|&source| plan.slot_of[source] == *slot);
            step.direct = slot.filter(|slot| {
                !is_read(slot) || (stores.len() == 1 && register + 1 == program.len())
            });
            routine.steps.push(step);
        }
        let output = |store: &&wgrad_core::plan::Store| Output {
            slot: plan.slot_of[store.value],
            register: store.register,
            level: program[store.register].level,
            cell: cell_of[store.register],
        };
        routine.outputs = stores.iter().map(output).collect();
        routine.streams.extend(routine.outputs.iter().map(|output| output.slot));
        // Small arrays stay in the cache, and a row's own values are not at an element's index.
        routine.streams.retain(|&slot| {
            plan.slots[slot].bytes >= (4 * kernel.count(Level::Element)).max(STREAM_BYTES)
        });
        routine.streams.sort_unstable();
        routine.streams.dedup();
        routine
    }

    fn claim(&mut self, length: usize) -> usize {
        let cell = self.cells;
        self.cells += length.next_multiple_of(SLACK) + SLACK / 4;
        cell
    }

    /// Roughly the cycles that `count` elements take.
    pub fn cycles(&self, count: usize) -> usize {
        count * (self.cost + 20 * self.outputs.len()) / 100
    }
}

impl Step {
    fn cost(&self) -> usize {
        use wgrad_core::plan::Unary::{Abs, Neg, ToFloat};
        match self.action {
            Action::Compute(Operation::Unary(Neg | Abs | ToFloat, _)) => 10,
            Action::Compute(
                Operation::Unary(..) | Operation::Binary(Binary::Pow | Binary::Div, _),
            )
            | Action::Gather { .. } => 80,
            Action::Load { .. } | Action::FoldRows(_) | Action::Accumulate(..) => 25,
            _ => 10,
        }
    }
}
