//! Reductions along rows of any length. A row is the elements that give one result.

use minijinja::context;
use minijinja::value::Serde;
use wgrad_core::backend::Kind;
use wgrad_core::plan::{Binary, Code, Kernel, Level, Rows};

use super::fold::{Fold, Segment};
use super::{GROUPS_PER_UNIT, Hardware, Lowered, Placement, lanes_for};
use crate::program::{Place, Printer};
use crate::shader::{Dispatch, Shader, THREADS};

/// The most terms that one thread adds in a row. It bounds rounding, and keeps far below the
/// 65,535 iterations after which old Mesa drivers silently leave a loop.
const MAX_ITERATIONS: usize = 1024;
/// Up to this many iterations, a second dispatch would cost more than it saves.
const CHEAP_ITERATIONS: usize = 16;
/// The iterations that a thread should have, to be worth its share of the exchange that follows.
const WORTHWHILE_ITERATIONS: usize = 4;
/// Neighbouring segments of a strided reduction read neighbouring vectors, and this many fill a
/// cache line.
const VECTORS_IN_CACHE_LINE: usize = 8;
/// As many fill a sector of one, which is the least that memory delivers.
const VECTORS_IN_SECTOR: usize = 2;

/// Terms that lie in `slot` from `start`, as one dense array for each of `operations`.
struct Stored<'a> {
    slot: usize,
    start: usize,
    operations: &'a [(Binary, Kind)],
}

/// How the rows of a reduction are dealt out to threads.
struct Layout {
    rows: Rows,
    lanes: usize,
    segment: Segment,
    row_groups: usize,
    chunk_length: usize,
}

impl Layout {
    fn new(rows: Rows, hardware: &Hardware, may_split: bool) -> Self {
        let contiguous = rows.inner == 1;
        // Partial results are too few to be worth a shader that loads them as vectors along a row.
        let lanes = lanes_for(if contiguous && may_split { rows.length } else { rows.inner });
        let segments = if contiguous { rows.outer } else { rows.count() / lanes };
        let steps = if contiguous { rows.length / lanes } else { rows.length };
        let wanted_groups = GROUPS_PER_UNIT * hardware.units;
        let size = if contiguous {
            steps.div_ceil(WORTHWHILE_ITERATIONS)
        } else {
            let is_long = steps > CHEAP_ITERATIONS * THREADS / VECTORS_IN_CACHE_LINE;
            let side_by_side =
                if is_long && !may_split { VECTORS_IN_SECTOR } else { VECTORS_IN_CACHE_LINE };
            let widest = THREADS / segments.next_power_of_two().min(side_by_side);
            (wanted_groups * THREADS)
                .div_ceil(segments)
                .max(steps.div_ceil(MAX_ITERATIONS))
                .min(steps.div_ceil(2))
                .min(widest)
        };
        let segment = Segment::new(size, contiguous);
        let row_groups = segments.div_ceil(segment.per_group());
        let iterations = steps.div_ceil(segment.size);
        let chunks = if may_split && iterations > CHEAP_ITERATIONS {
            let filling = (wanted_groups / row_groups).min(iterations / WORTHWHILE_ITERATIONS);
            filling.max(iterations.div_ceil(MAX_ITERATIONS))
        } else {
            1
        };
        let chunk_length = iterations.div_ceil(chunks) * segment.size * (rows.length / steps);
        Self { rows, lanes, segment, row_groups, chunk_length }
    }

    fn chunks(&self) -> usize {
        self.rows.length.div_ceil(self.chunk_length)
    }

    fn row_place(&self) -> Place {
        Place::new("row", self.rows.inner > 1)
    }

    /// Reduces `terms`, and runs `level` of `kernel` on the totals.
    fn reduce_stored(
        &self,
        terms: Stored,
        kernel: &Kernel,
        level: Level,
        placement: &Placement,
        hardware: &Hardware,
    ) -> Dispatch {
        let mut shader = Shader::new(self.lanes, hardware);
        shader.params([("start", terms.start)]);
        let mut printer = Printer::new(&mut shader, kernel, placement);
        let mut folds = Vec::new();
        for (number, &(op, kind)) in terms.operations.iter().enumerate() {
            let address = format!("p.start + {number}u * p.length * p.rows + i");
            folds.push(Fold::new(op, kind, printer.reload(terms.slot, &address, kind)));
        }
        printer.statement(format_args!("let product = total0;"));
        let row_body = printer.whole_level(level, &[self.row_place()]);
        self.finish(shader, hardware, &folds, String::new(), row_body)
    }

    fn finish(
        &self,
        mut shader: Shader,
        hardware: &Hardware,
        folds: &[Fold],
        element_body: String,
        row_body: String,
    ) -> Dispatch {
        let Self { rows, row_groups, chunk_length, .. } = *self;
        shader.params([
            ("rows", rows.count()),
            ("length", rows.length),
            ("row_groups", row_groups),
            ("chunk_length", chunk_length),
        ]);
        let inner = match rows.inner {
            1 => "1u".to_owned(),
            inner => shader.sizes.unshared(inner as u32),
        };
        let holes = context! {
            segment => self.segment.holes(&mut shader, hardware),
            outer => shader.sizes.unshared_quotient("row", rows.inner),
            folds => Serde(folds),
            lanes_share_row => self.lanes == 4 && rows.inner == 1,
            inner,
            element_body,
            row_body,
        };
        shader.finish("reduce.wgsl", holes, row_groups * self.chunks())
    }
}

pub(super) fn lower(
    kernel: &Kernel,
    placement: &Placement,
    hardware: &Hardware,
    rows: Rows,
) -> Lowered {
    let mut operations = Vec::new();
    let mut terms = Vec::new();
    for instruction in &kernel.program {
        if let Code::Reduce(op, term) = instruction.code {
            operations.push((op, instruction.kind));
            terms.push(term);
        }
    }
    let layout = Layout::new(rows, hardware, true);
    // A short sum, such as a bias gradient, then has the shader that ends a long one.
    if let Some((source, _)) = kernel.plain_sum()
        && layout.chunks() == 1
        && rows.outer == 1
        && rows.inner > 1
        && placement.kind(source) == Kind::Float
    {
        let terms = Stored { slot: placement.slot(source), start: 0, operations: &operations };
        return layout.reduce_stored(terms, kernel, Level::Row, placement, hardware).into();
    }
    let mut shader = Shader::new(layout.lanes, hardware);
    let mut printer = Printer::new(&mut shader, kernel, placement);
    let element = Place::new("i", true);
    let fold = |(&(op, kind), term)| Fold::new(op, kind, printer.name(term, &element));
    let folds: Vec<_> = operations.iter().zip(terms).map(fold).collect();
    let element_body = printer.whole_level(Level::Element, &[element]);
    if layout.chunks() == 1 {
        let row_body = printer.whole_level(Level::Row, &[layout.row_place()]);
        return layout.finish(shader, hardware, &folds, element_body, row_body).into();
    }
    for number in 0..folds.len() {
        let address = format!("{number}u * p.partials + chunk * p.rows + row");
        printer.store(placement.scratch, &address, &format!("total{number}"), &layout.row_place());
    }
    let row_body = printer.take();
    let partials = Partials { start: 0, parts: layout.chunks(), count: rows.count() };
    shader.params([("partials", partials.end())]);
    let mut lowered = partials.reduce(kernel, placement, hardware, &operations, Level::Row);
    lowered.dispatches.insert(0, layout.finish(shader, hardware, &folds, element_body, row_body));
    lowered
}

/// Partial results in scratch memory: from `start`, a `[parts, count]` array for each reduction.
#[derive(Clone, Copy)]
pub(super) struct Partials {
    pub start: usize,
    pub parts: usize,
    pub count: usize,
}

impl Partials {
    /// Where the first array ends.
    pub fn end(self) -> usize {
        self.start + self.parts * self.count
    }

    /// Reduces the parts by `operations`, and runs `level` of `kernel` on the totals.
    pub fn reduce(
        self,
        kernel: &Kernel,
        placement: &Placement,
        hardware: &Hardware,
        operations: &[(Binary, Kind)],
        level: Level,
    ) -> Lowered {
        let Self { start, parts, count } = self;
        let layout = Layout::new(Rows { outer: 1, length: parts, inner: count }, hardware, false);
        let terms = Stored { slot: placement.scratch, start, operations };
        Lowered {
            dispatches: vec![layout.reduce_stored(terms, kernel, level, placement, hardware)],
            scratch_bytes: 4 * (start + operations.len() * parts * count),
        }
    }
}
