//! Reductions: along lines of any length, and over rows that stay in registers.

use minijinja::context;
use minijinja::value::Serde;
use wgrad_core::backend::Kind;
use wgrad_core::plan::{Binary, Code, Kernel, Level, Lines, Register};

use super::team::{Fold, Team};
use super::{Hardware, Lowered, Placement, lanes_for};
use crate::program::{Place, Printer};
use crate::shader::{Dispatch, Shader, THREADS};

/// The most terms that one thread adds in a row. It bounds rounding, and keeps far below the
/// 65,535 turns after which old Mesa drivers silently leave a loop.
const MAX_TURNS: usize = 1024;
/// Up to this many turns, a second dispatch would cost more than it saves.
const CHEAP_TURNS: usize = 16;

/// How the lines of a reduction are dealt out to threads.
struct Layout {
    lines: Lines,
    lanes: usize,
    team: Team,
    line_groups: usize,
    chunk_length: usize,
}

impl Layout {
    fn new(lines: Lines, hardware: &Hardware, may_split: bool) -> Self {
        let contiguous = lines.inner == 1;
        let lanes = lanes_for(if contiguous { lines.length } else { lines.inner });
        let (teams, steps) = if contiguous {
            (lines.outer, lines.length / lanes)
        } else {
            (lines.count() / lanes, lines.length)
        };
        let wanted_threads = 4 * hardware.units * THREADS;
        let mut size = if contiguous {
            steps.div_ceil(4)
        } else {
            // Neighbouring teams read neighbouring words, and eight of them fill a cache line.
            let side_by_side = if steps > CHEAP_TURNS * THREADS / 8 && !may_split { 2 } else { 8 };
            let widest = THREADS / teams.next_power_of_two().min(side_by_side);
            wanted_threads
                .div_ceil(teams)
                .max(steps.div_ceil(MAX_TURNS))
                .min(steps.div_ceil(2))
                .min(widest)
        };
        size = size.next_power_of_two().min(THREADS);
        let team = Team::new(THREADS, size, contiguous, hardware);
        let (line_groups, turns) = (teams.div_ceil(team.per_group()), steps.div_ceil(size));
        let filling = (wanted_threads / THREADS / line_groups).min(turns / 4);
        let chunks = if may_split && turns > CHEAP_TURNS {
            filling.max(turns.div_ceil(MAX_TURNS))
        } else {
            1
        };
        let chunk_length = turns.div_ceil(chunks) * size * (lines.length / steps);
        Self { lines, lanes, team, line_groups, chunk_length }
    }

    fn chunks(&self) -> usize {
        self.lines.length.div_ceil(self.chunk_length)
    }

    fn line_place(&self) -> Place {
        Place::new("line", self.lines.inner > 1)
    }

    /// `inner` is the expression for the lines' inner extent.
    fn finish(
        &self,
        mut shader: Shader,
        inner: &str,
        folds: &[Fold],
        [element_body, line_body]: [String; 2],
    ) -> Dispatch {
        let Self { lines, line_groups, chunk_length, .. } = *self;
        shader.sizes([
            ("lines", lines.count()),
            ("length", lines.length),
            ("line_groups", line_groups),
            ("chunk_length", chunk_length),
        ]);
        let lanes_share_line = self.lanes == 4 && lines.inner == 1;
        let holes = context! { team => Serde(&self.team), folds => Serde(folds), inner, lanes_share_line, element_body, line_body };
        shader.finish("reduce.wgsl", holes, line_groups * self.chunks())
    }
}

/// Each reduction of `kernel`: how it folds, what kind, and which register.
fn reductions(kernel: &Kernel) -> Vec<(Binary, Kind, Register)> {
    let folds = kernel.program.iter().filter_map(|step| match step.code {
        Code::Reduce(op, term) => Some((op, step.kind, term)),
        _ => None,
    });
    folds.collect()
}

pub(super) fn lines(
    kernel: &Kernel,
    placement: &Placement,
    hardware: &Hardware,
    lines: Lines,
) -> Lowered {
    let (layout, reductions) = (Layout::new(lines, hardware, true), reductions(kernel));
    let folds: Vec<_> = reductions
        .iter()
        .map(|&(op, kind, term)| Fold::new(op, kind, format!("r{term}")))
        .collect();
    let (mut shader, inner, chunks) =
        (Shader::new(layout.lanes), format!("{}u", lines.inner), layout.chunks());
    let mut printer = Printer::new(&mut shader, kernel, placement);
    let element_body = printer.whole_level(Level::Element, &[Place::new("i", true)]);
    if chunks == 1 {
        let line_body = printer.whole_level(Level::Line, &[layout.line_place()]);
        return layout.finish(shader, &inner, &folds, [element_body, line_body]).into();
    }
    for number in 0..folds.len() {
        let address = format!("{number}u * p.partials + chunk * p.lines + line");
        printer.store(placement.scratch, &address, &format!("total{number}"), &layout.line_place());
    }
    let line_body = printer.take();
    shader.sizes([("partials", chunks * lines.count())]);
    let first = layout.finish(shader, &inner, &folds, [element_body, line_body]);
    let operations: Vec<_> = reductions.iter().map(|&(op, kind, _)| (op, kind)).collect();
    let second = gather_partials(
        kernel,
        placement,
        hardware,
        [0, chunks, lines.count()],
        &operations,
        Level::Line,
    );
    Lowered {
        dispatches: vec![first, second],
        scratch_bytes: 4 * folds.len() * chunks * lines.count(),
    }
}

/// Folds `[operation][part][count]` partial results at `start` in scratch memory, and runs `level` on the totals.
pub(super) fn gather_partials(
    kernel: &Kernel,
    placement: &Placement,
    hardware: &Hardware,
    [start, parts, count]: [usize; 3],
    operations: &[(Binary, Kind)],
    level: Level,
) -> Dispatch {
    let layout = Layout::new(Lines { outer: 1, length: parts, inner: count }, hardware, false);
    let mut shader = Shader::new(layout.lanes);
    shader.sizes([("start", start)]);
    let mut printer = Printer::new(&mut shader, kernel, placement);
    let fold = |(number, &(op, kind)): (usize, &(Binary, Kind))| {
        Fold::new(
            op,
            kind,
            printer.fetch(
                placement.scratch,
                &format!("p.start + {number}u * p.length * p.lines + i"),
                kind,
            ),
        )
    };
    let folds: Vec<_> = operations.iter().enumerate().map(fold).collect();
    printer.line(format_args!("let product = total0;"));
    let line_body = printer.whole_level(level, &[layout.line_place()]);
    layout.finish(shader, "p.lines", &folds, [String::new(), line_body])
}

pub(super) fn rows(
    kernel: &Kernel,
    placement: &Placement,
    hardware: &Hardware,
    rows: Lines,
) -> Dispatch {
    let lanes = lanes_for(rows.length);
    let steps = rows.length / lanes;
    // Many rows fill the GPU even with small teams, which have less to exchange.
    let per_thread = if rows.outer * steps >= 16 * hardware.units * THREADS { 4 } else { 1 };
    let team = Team::new(
        THREADS,
        steps.div_ceil(per_thread).next_power_of_two().min(THREADS),
        true,
        hardware,
    );
    let parts = Place::parts(steps.div_ceil(team.size));
    let line = Place { live: "leads".into(), ..Place::new("line", false) };

    let (mut shader, mut folds) = (Shader::new(lanes), Vec::new());
    let mut printer = Printer::new(&mut shader, kernel, placement);
    for (register, step) in kernel.program.iter().enumerate() {
        match (&step.code, step.level) {
            (&Code::Reduce(op, term), _) => {
                let (number, fold) = (folds.len(), Fold::new(op, step.kind, String::new()));
                let terms = parts.iter().map(|part| {
                    format!("select({}, r{term}{}, {})", fold.identity, part.suffix, part.live)
                });
                let own =
                    terms.reduce(|a, b| format!("combine{number}({a}, {b})")).unwrap_or_default();
                printer.line(format_args!("let r{register} = fold{number}({own}, thread);"));
                folds.push(fold);
            }
            (_, Level::Line) => printer.instruction(register, &line),
            (_, Level::Element) => {
                parts.iter().for_each(|part| printer.instruction(register, part))
            }
        }
    }
    parts.iter().for_each(|part| printer.stores(Level::Element, part));
    if kernel.program.iter().any(|step| step.level == Level::Line && step.code.source().is_some()) {
        // The whole team reads a row's value, which its leader may be about to overwrite.
        printer.line(format_args!("storageBarrier();"));
    }
    printer.stores(Level::Line, &line);
    let body = printer.take();
    shader.sizes([("lines", rows.outer)]);
    let holes = context! {
        team => Serde(&team), folds => Serde(&folds), lanes_share_line => lanes == 4, parts => parts.len(), length => rows.length, body
    };
    shader.finish("rows.wgsl", holes, rows.outer.div_ceil(team.per_group()))
}
