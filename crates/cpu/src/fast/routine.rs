//! Runs a routine's steps on one block of elements.

use fearless_simd::prelude::*;
use wgrad_core::plan::Scalar;

use super::Context;
use super::block::{Block, Runs};
use super::elementwise::{self, Source};
use super::loads::gather;
use super::memory::{Arena, Padded, SLACK};
use super::simd::{LINE, copy_over, fill_over, lanes, load};
use super::steps::{Action, Routine, Step};
use super::tasks::BLOCK;

/// One thread's registers.
#[derive(Default)]
pub(super) struct Machine {
    pub arena: Arena,
    /// Where each register's elements are for the current block.
    sources: Vec<Padded<*const f32>>,
    /// The launch and routine whose hoisted steps have run.
    prepared: (u64, u64),
}

impl Machine {
    /// Computes and stores one block, no larger than the routine was made for.
    ///
    /// # Safety
    /// The context must be that of the routine's kernel, no other thread may have these elements,
    /// and each given array must be readable for [`SLACK`] elements past the block's.
    #[inline(never)]
    pub unsafe fn run<S: Simd>(
        &mut self,
        simd: S,
        routine: &Routine,
        context: &Context,
        block: &Block,
    ) {
        // SAFETY: by the caller's promise.
        simd.vectorize(
            #[inline(always)]
            || unsafe { self.interpret(simd, routine, context, block) },
        );
    }

    /// Runs a product's epilogue on these runs of its elements, whose sums lie without gaps at `sums`.
    ///
    /// # Safety
    /// As for [`Self::run`].
    #[inline(always)]
    pub unsafe fn finish<S: Simd>(
        &mut self,
        simd: S,
        epilogue: &Routine,
        context: &Context,
        runs: Runs,
        sums: *const f32,
    ) {
        let together = (BLOCK / runs.length).max(1);
        for run in (0..runs.count).step_by(together) {
            for done in (0..runs.length).step_by(BLOCK) {
                let elements = Runs {
                    first: runs.first + run * runs.stride + done,
                    length: BLOCK.min(runs.length - done),
                    count: together.min(runs.count - run),
                    ..runs
                };
                let given = [sums.wrapping_add(run * runs.length + done)];
                // SAFETY: by the caller's promise.
                unsafe {
                    self.run(
                        simd,
                        epilogue,
                        context,
                        &Block { elements, rows: elements, given: &given },
                    )
                };
            }
        }
    }

    #[inline(always)]
    unsafe fn interpret<S: Simd>(
        &mut self,
        simd: S,
        routine: &Routine,
        context: &Context,
        block: &Block,
    ) {
        let cells = self.arena.first(routine.cells);
        let launch = (context.launch, routine.part);
        // SAFETY: each cell has room for its step's elements rounded up to `SLACK`, and a vector more.
        unsafe {
            if std::mem::replace(&mut self.prepared, launch) != launch {
                self.sources.resize(routine.registers, Padded(cells));
                for step in &routine.hoisted {
                    let out = cells.add(step.cell);
                    let runs = Runs::single(0..step.hoisted_count);
                    let source = match step.action {
                        Action::Scalar(Scalar::Constant(word)) => uniform(simd, word, out),
                        Action::Scalar(Scalar::Argument(scalar)) => {
                            uniform(simd, context.scalars[scalar], out)
                        }
                        _ => match execute(simd, self, step, context, block, out, &runs) {
                            source if runs.length == 1 => {
                                uniform(simd, (*source.at).to_bits(), out)
                            }
                            source => source,
                        },
                    };
                    self.set(step.register, source);
                }
            }
            // The first step would wait for memory and the others leave it idle, so each asks for
            // its share of a later block.
            let streams = if routine.prefetches { &routine.streams[..] } else { &[] };
            let mut ahead = block.elements.first + 2 * block.elements.length;
            let mut share = 0;
            if !streams.is_empty() {
                share = block.elements.length.div_ceil(routine.steps.len().max(1) * LINE) * LINE;
            }
            for step in &routine.steps {
                for stream in streams {
                    stream.lines(context, ahead..ahead + share).prefetch();
                }
                ahead += share;
                let runs = block.at(step.level);
                let mut out = cells.add(step.cell);
                let source = match step.action {
                    Action::Compute(operation) => {
                        // Loops write `SLACK` elements at a time, so only multiples of that may go
                        // straight to the output.
                        if let Some(slot) = step.direct
                            && runs.count == 1
                            && runs.length.is_multiple_of(SLACK)
                        {
                            out = context.buffers[slot].0.add(runs.first);
                        }
                        let operand = |number: usize| self.get(step.operands[number]);
                        elementwise::apply(simd, operation, out, operand, runs.total());
                        Source { at: out, step: 1 }
                    }
                    Action::Load(ref load) => {
                        load.runs(simd, context, self.get(step.operands[0]), runs, out)
                    }
                    Action::Given(number) => Source { at: block.given[number], step: 1 },
                    _ => execute(simd, self, step, context, block, out, runs),
                };
                self.set(step.register, source);
            }
            self.store(simd, routine, context, block, cells);
        }
    }

    /// A source is kept as one word, with its step in the lowest bit. Two words would be read back
    /// as one vector, which waits until all earlier stores are done.
    #[inline(always)]
    fn set(&mut self, register: usize, source: Source) {
        self.sources[register].0 = source.at.map_addr(|address| address | source.step);
    }

    #[inline(always)]
    fn get(&self, register: usize) -> Source {
        let word = self.sources[register].0;
        Source { at: word.map_addr(|address| address & !1), step: word.addr() & 1 }
    }

    #[inline(always)]
    unsafe fn store<S: Simd>(
        &mut self,
        simd: S,
        routine: &Routine,
        context: &Context,
        block: &Block,
        cells: *mut f32,
    ) {
        // SAFETY: as in `interpret`. Exactly the block's elements are written to each output.
        unsafe {
            // A result that still lies in a buffer is set aside, since another may overwrite it.
            for output in &routine.outputs {
                let runs = block.at(output.level);
                let source = self.get(output.register);
                let is_safe = (cells.cast_const()..cells.add(routine.cells)).contains(&source.at);
                let is_done = source.at == context.buffers[output.slot].0.add(runs.first);
                if source.step == 0 {
                    fill_over(simd, *source.at, cells.add(output.cell), runs.total());
                    self.set(output.register, Source { at: cells.add(output.cell), ..source });
                } else if !is_safe && !is_done && routine.outputs.len() > 1 {
                    source.at.copy_to(cells.add(output.cell), runs.total());
                    self.set(output.register, Source { at: cells.add(output.cell), step: 1 });
                }
            }
            for output in &routine.outputs {
                let runs = block.at(output.level);
                let mut from = self.get(output.register).at;
                for run in runs.each() {
                    let to = context.buffers[output.slot].0.add(run.start);
                    if from != to && runs.length.is_multiple_of(lanes::<S>()) {
                        copy_over(simd, from, to, runs.length);
                    } else if from != to {
                        from.copy_to(to, runs.length);
                    }
                    from = from.add(runs.length);
                }
            }
        }
    }
}

/// # Safety
/// [`SLACK`] elements must be writable at `out`.
#[inline(always)]
unsafe fn uniform<S: Simd>(simd: S, word: u32, out: *mut f32) -> Source {
    // SAFETY: by the caller's promise.
    unsafe { fill_over(simd, f32::from_bits(word), out, SLACK) };
    Source { at: out, step: 0 }
}

/// Any step but a scalar or a given one, out of the way of the usual ones. Returns where its result is.
#[inline(never)]
unsafe fn execute<S: Simd>(
    simd: S,
    machine: &Machine,
    step: &Step,
    context: &Context,
    block: &Block,
    out: *mut f32,
    runs: &Runs,
) -> Source {
    let count = runs.total();
    let rows = block.rows.length;
    // SAFETY: as in `Machine::interpret`.
    simd.vectorize(
        #[inline(always)]
        || unsafe {
            let operands = step.operands.map(|register| machine.get(register));
            let first = operands[0];
            match step.action {
                Action::Compute(operation) => {
                    elementwise::apply(simd, operation, out, |number| operands[number], count)
                }
                Action::Load(ref load) => return load.runs(simd, context, first, runs, out),
                Action::Scalar(_) | Action::Given(_) => unreachable!("these are done in line"),
                Action::Faulted => *out = f32::from_bits(context.faults.is_raised().into()),
                Action::Pick => return operands[if (*first.at).to_bits() != 0 { 1 } else { 2 }],
                Action::Gather { slot, bytes, count: size } => {
                    gather(simd, context.buffers[slot].0, bytes, size, first, out, count)
                }
                Action::Trap(scalar, float) => {
                    let value = first;
                    let safe = operands[1];
                    for at in (0..count).step_by(lanes::<S>()) {
                        let a = load(simd, value.at.add(at * value.step));
                        let b = load(simd, safe.at.add(at * safe.step));
                        let unequal =
                            if float { a.simd_ne(b) } else { a.to_bits().simd_ne(b.to_bits()) };
                        if !unequal.any_true() {
                            continue;
                        }
                        let lane = unequal.to_bitmask().trailing_zeros() as usize;
                        if lane < lanes::<S>().min(count - at) {
                            context.faults.raise(context.scalars[scalar], a[lane].to_bits());
                        }
                    }
                    return safe;
                }
                Action::Accumulate(fold, number) => {
                    fold.accumulate(simd, block.given[number].cast_mut(), first, count)
                }
                Action::FoldRows(fold) => {
                    let length = block.elements.length / count;
                    for row in 0..count {
                        let terms = Source { at: first.at.add(row * length * first.step), ..first };
                        *out.add(row) = fold.total(simd, terms, length);
                    }
                }
                Action::Spread if rows == 1 => return uniform(simd, (*first.at).to_bits(), out),
                Action::Spread => {
                    let length = count / rows;
                    for row in 0..rows {
                        fill_over(
                            simd,
                            *first.at.add(row * first.step),
                            out.add(row * length),
                            length,
                        );
                    }
                }
            }
            Source { at: out, step: 1 }
        },
    )
}
