//! Runs a routine's steps on one block of elements.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use fearless_simd::prelude::*;
use wgrad_core::plan::{Level, Scalar};

use super::Context;
use super::elementwise::{self, Source};
use super::memory::{Arena, SLACK};
use super::simd::{LINE, copy_over, fill_over, lanes, load, prefetch, store};
use super::steps::{Action, Routine, Step};
use super::walker::Walker;

/// One thread's registers.
#[derive(Default)]
pub(super) struct Machine {
    arena: Arena,
    /// Where each register's elements are for the current block.
    sources: Vec<Source>,
    /// The launch and routine whose hoisted steps have run.
    prepared: (u64, u64),
}

/// The part of a kernel that one call computes.
pub(super) struct Block<'a> {
    pub elements: Range<usize>,
    pub lines: Range<usize>,
    /// The product, or for each reduction its running sums or its totals.
    pub given: &'a [*const f32],
}

impl<'a> Block<'a> {
    /// For a routine of one level.
    pub fn flat(range: Range<usize>, given: &'a [*const f32]) -> Self {
        Self { elements: range.clone(), lines: range, given }
    }

    #[inline(always)]
    fn at(&self, level: Level) -> (usize, usize) {
        let range = if level == Level::Element { &self.elements } else { &self.lines };
        (range.start, range.end - range.start)
    }
}

impl Machine {
    /// Computes and stores one block, no larger than the routine was made for.
    ///
    /// # Safety
    /// The context must be that of the routine's kernel, no other thread may have these elements,
    /// and each given array must be readable for [`SLACK`] elements past the block's.
    #[inline(always)]
    pub unsafe fn run<S: Simd>(
        &mut self,
        simd: S,
        routine: &Routine,
        context: &Context,
        block: &Block,
    ) {
        // SAFETY: by the caller's promise. Going through `vectorize` keeps one copy of this code.
        unsafe { outlined(simd, self, routine, context, block) }
    }

    #[inline(always)]
    unsafe fn interpret<S: Simd>(
        &mut self,
        simd: S,
        routine: &Routine,
        context: &Context,
        block: &Block,
    ) {
        let cells = self.arena.reserve(routine.cells);
        let stale = std::mem::replace(&mut self.prepared, (context.launch, routine.part))
            != (context.launch, routine.part);
        if stale {
            self.sources.resize(routine.registers, Source { at: cells, step: 0 });
        }
        let hoisted = if stale { &routine.hoisted[..] } else { &[] };
        // The first step would wait for memory and the others leave it idle, so each asks for its
        // share of a later block.
        let lines = block.elements.len() / LINE;
        let (mut ahead, share) =
            (block.elements.start + 2 * lines * LINE, lines.div_ceil(routine.steps.len().max(1)));
        // SAFETY: each cell has room for its step's elements and a turn more, and the planner keeps
        // every pattern within its buffer, which has that slack too.
        unsafe {
            for (number, step) in hoisted.iter().chain(&routine.steps).enumerate() {
                let is_hoisted = number < hoisted.len();
                let (first, count) =
                    if is_hoisted { (0, step.hoisted_count) } else { block.at(step.level) };
                if !is_hoisted {
                    for &slot in &routine.streams {
                        (0..share).for_each(|line| {
                            prefetch(context.buffers[slot].0.wrapping_add(ahead + line * LINE))
                        });
                    }
                    ahead += share * LINE;
                }
                // A whole turn is written, so only whole turns may go straight to the output.
                let direct = step.direct.filter(|_| {
                    count.is_multiple_of(SLACK) && matches!(step.action, Action::Compute(_))
                });
                let out =
                    direct.map_or(cells.add(step.cell), |slot| context.buffers[slot].0.add(first));
                let mut source = self.execute(simd, step, context, block, out, (first, count));
                if is_hoisted && count == 1 {
                    fill_over(simd, *source.at, out, SLACK);
                    source = Source { at: out, step: 0 };
                }
                self.sources[step.register] = source;
            }
            // A result that still lies in a buffer is set aside, since another may overwrite it.
            for output in &routine.outputs {
                let ((first, count), source) =
                    (block.at(output.level), &mut self.sources[output.register]);
                let is_safe = (cells.cast_const()..cells.add(routine.cells).cast_const())
                    .contains(&source.at);
                let is_done = source.at == context.buffers[output.slot].0.add(first);
                if source.step == 0 {
                    fill_over(simd, *source.at, cells.add(output.cell), count);
                    source.at = cells.add(output.cell);
                } else if !is_safe && !is_done && routine.outputs.len() > 1 {
                    source.at.copy_to(cells.add(output.cell), count);
                    source.at = cells.add(output.cell);
                }
            }
            for output in &routine.outputs {
                let ((first, count), from) =
                    (block.at(output.level), self.sources[output.register].at);
                let to = context.buffers[output.slot].0.add(first);
                if from != to && count.is_multiple_of(lanes::<S>()) {
                    copy_over(simd, from, to, count);
                } else if from != to {
                    from.copy_to(to, count);
                }
            }
        }
    }

    /// Returns where the step's result is: at `out`, or wherever it already lay.
    #[inline(always)]
    unsafe fn execute<S: Simd>(
        &self,
        simd: S,
        step: &Step,
        context: &Context,
        block: &Block,
        out: *mut f32,
        (first, count): (usize, usize),
    ) -> Source {
        let operand = |number: usize| self.sources[step.operands[number]];
        let (run_at, bits) =
            (|at: *const f32| Source { at, step: 1 }, |at: *const f32| at.cast::<u32>());
        // SAFETY: as in `interpret`.
        unsafe {
            match step.action {
                Action::Compute(operation) => elementwise::apply(
                    simd,
                    operation,
                    out,
                    &[operand(0), operand(1), operand(2), operand(3)],
                    count,
                ),
                Action::Scalar(Scalar::Constant(word)) => *out = f32::from_bits(word),
                Action::Scalar(Scalar::Word(word)) => *out = f32::from_bits(context.words[word]),
                Action::Faulted => *out = f32::from_bits((context.fault.load(Relaxed) != 0).into()),
                Action::Given(number) => return run_at(block.given[number]),
                Action::Cycle(period) => return run_at(operand(0).at.add(first % period)),
                Action::Pick => return operand(if *bits(operand(0).at) != 0 { 1 } else { 2 }),
                Action::Index(ref walker) => {
                    indices(simd, walker, walker.start(context.words), out, first, count)
                }
                Action::Load { slot, bytes: true, ref walker, .. } => {
                    let (base, stride) = (
                        context.buffers[slot].0.cast::<u8>().offset(walker.start(context.words)),
                        walker.run.stride as isize,
                    );
                    walker.walk(
                        first,
                        count,
                        #[inline(always)]
                        |done, address, length| {
                            (0..length).for_each(|i| {
                                *out.add(done + i) = f32::from_bits(
                                    (*base.offset(address + i as isize * stride)).into(),
                                )
                            });
                        },
                    );
                }
                // Reading past the block would race with the thread that overwrites the next.
                Action::Load { slot, overwritten: true, .. } if !count.is_multiple_of(SLACK) => {
                    context.buffers[slot].0.add(first).copy_to(out, count)
                }
                Action::Load { slot, ref walker, .. } => {
                    return fetch(
                        simd,
                        walker,
                        context.buffers[slot].0.offset(walker.start(context.words)),
                        out,
                        first,
                        count,
                    );
                }
                Action::Gather { slot, bytes, count: size } => {
                    gather(simd, context.buffers[slot].0, bytes, size, operand(0), out, count)
                }
                Action::Trap(word, float) => {
                    let (value, safe) = (operand(0), operand(1));
                    for at in (0..count).step_by(lanes::<S>()) {
                        let (a, b) = (
                            load(simd, value.at.add(at * value.step)),
                            load(simd, safe.at.add(at * safe.step)),
                        );
                        let unequal =
                            if float { a.simd_ne(b) } else { a.to_bits().simd_ne(b.to_bits()) };
                        let lane = unequal.to_bitmask().trailing_zeros() as usize;
                        if lane < lanes::<S>().min(count - at) {
                            let record =
                                u64::from(context.words[word]) << 32 | u64::from(a[lane].to_bits());
                            let _ = context.fault.compare_exchange(0, record, Relaxed, Relaxed);
                        }
                    }
                    return safe;
                }
                Action::Accumulate(fold, number) => {
                    fold.accumulate(simd, block.given[number].cast_mut(), operand(0), count)
                }
                Action::FoldRows(fold) => {
                    let (terms, length) = (operand(0), block.elements.len() / count);
                    for row in 0..count {
                        *out.add(row) = fold.total(
                            simd,
                            Source { at: terms.at.add(row * length * terms.step), ..terms },
                            length,
                        );
                    }
                }
                Action::Spread if block.lines.len() == 1 => {
                    fill_over(simd, *operand(0).at, out, SLACK);
                    return Source { at: out, step: 0 };
                }
                Action::Spread => {
                    let (totals, length) = (operand(0), count / block.lines.len());
                    for row in 0..block.lines.len() {
                        fill_over(
                            simd,
                            *totals.at.add(row * totals.step),
                            out.add(row * length),
                            length,
                        );
                    }
                }
            }
        }
        run_at(out)
    }
}

#[inline(never)]
unsafe fn outlined<S: Simd>(
    simd: S,
    machine: &mut Machine,
    routine: &Routine,
    context: &Context,
    block: &Block,
) {
    // SAFETY: by the promise of `Machine::run`'s caller.
    simd.vectorize(
        #[inline(always)]
        || unsafe { machine.interpret(simd, routine, context, block) },
    );
}

#[inline(always)]
unsafe fn fetch<S: Simd>(
    simd: S,
    walker: &Walker,
    base: *const f32,
    out: *mut f32,
    first: usize,
    count: usize,
) -> Source {
    // SAFETY: as in `interpret`. Runs are written in order, so each repairs the last one's excess.
    unsafe {
        match (walker.run.stride as isize, walker.single_run(first, count)) {
            (1, Some(address)) => return Source { at: base.offset(address), step: 1 },
            (0, Some(address)) => {
                fill_over(simd, *base.offset(address), out, SLACK);
                return Source { at: out, step: 0 };
            }
            (1, _) => walker.walk(
                first,
                count,
                #[inline(always)]
                |done, address, length| {
                    copy_over(simd, base.offset(address), out.add(done), length)
                },
            ),
            (0, _) => walker.walk(
                first,
                count,
                #[inline(always)]
                |done, address, length| {
                    fill_over(simd, *base.offset(address), out.add(done), length)
                },
            ),
            (stride, _) => walker.walk(
                first,
                count,
                #[inline(always)]
                |done, address, length| {
                    for i in 0..length {
                        *out.add(done + i) =
                            base.offset(address + i as isize * stride).read_volatile();
                    }
                },
            ),
        }
    }
    Source { at: out, step: 1 }
}

#[inline(always)]
unsafe fn indices<S: Simd>(
    simd: S,
    walker: &Walker,
    start: isize,
    out: *mut f32,
    first: usize,
    count: usize,
) {
    let stride = walker.run.stride as i32;
    let (ramp, advance) = (
        S::i32s::from_fn(simd, |lane| lane as i32) * stride,
        stride.wrapping_mul(lanes::<S>() as i32),
    );
    walker.walk(
        first,
        count,
        #[inline(always)]
        |done, address, length| {
            let mut vector = ramp + (start + address) as i32;
            for at in (done..done + length).step_by(lanes::<S>()) {
                // SAFETY: as in `fetch`.
                unsafe { store::<S>(out.add(at), vector.bitcast()) };
                vector += advance;
            }
        },
    );
}

#[inline(always)]
unsafe fn gather<S: Simd>(
    simd: S,
    base: *const f32,
    bytes: bool,
    size: usize,
    addresses: Source,
    out: *mut f32,
    count: usize,
) {
    let ramp = S::u32s::from_fn(simd, |lane| lane as u32);
    for at in (0..count).step_by(lanes::<S>()) {
        // SAFETY: addresses are clamped to the buffer, and cells have room for a whole vector.
        unsafe {
            let vector =
                load(simd, addresses.at.add(at * addresses.step)).to_bits().min(size as u32 - 1);
            let (is_run, first) = (vector.simd_eq(ramp + vector[0]).all_true(), vector[0] as usize);
            let words = match (bytes, is_run) {
                (false, true) => load(simd, base.add(first)).to_bits(),
                (true, true) => {
                    S::u32s::from_fn(simd, |lane| (*base.cast::<u8>().add(first + lane)).into())
                }
                (false, false) => {
                    S::u32s::from_fn(simd, |lane| (*base.add(vector[lane] as usize)).to_bits())
                }
                (true, false) => S::u32s::from_fn(simd, |lane| {
                    (*base.cast::<u8>().add(vector[lane] as usize)).into()
                }),
            };
            store::<S>(out.add(at), words.bitcast());
        }
    }
}
