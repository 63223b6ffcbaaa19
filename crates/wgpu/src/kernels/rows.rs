//! Rows that stay in registers, to be reduced and mapped again.

use minijinja::context;
use minijinja::value::Serde;
use wgrad_core::plan::{Code, Kernel, Level, Rows};

use super::fold::{Fold, Segment};
use super::{Hardware, Placement, lanes_for};
use crate::program::{Place, Printer};
use crate::shader::{Dispatch, Shader};

/// The vectors of a row that each thread takes, or a multiple of that. Smaller segments have less
/// to exchange, and each number of parts is a shader of its own.
const PARTS: usize = 4;
/// Shorter rows are spread over as many threads as they can use.
const SHORT_ROW: usize = 16;

pub(super) fn lower(
    kernel: &Kernel,
    placement: &Placement,
    hardware: &Hardware,
    rows: Rows,
) -> Dispatch {
    let lanes = lanes_for(rows.length);
    let steps = rows.length / lanes;
    let multiple = if rows.length < SHORT_ROW { 1 } else { PARTS };
    let segment = Segment::new(steps.div_ceil(multiple), true);
    let parts = Place::parts(steps.div_ceil(segment.size).next_multiple_of(multiple));
    let row = Place { live: "leads".into(), ..Place::new("row", false) };

    let mut shader = Shader::new(lanes, hardware);
    let mut folds = Vec::new();
    let mut printer = Printer::new(&mut shader, kernel, placement);
    for (register, instruction) in kernel.program.iter().enumerate() {
        match (&instruction.code, instruction.level) {
            (&Code::Reduce(op, term), _) => {
                let number = folds.len();
                let fold = Fold::new(op, instruction.kind, String::new());
                let terms = parts.iter().map(|part| {
                    format!(
                        "select({}, {}, {})",
                        fold.identity,
                        printer.name(term, part),
                        part.live
                    )
                });
                let own =
                    terms.reduce(|a, b| format!("combine{number}({a}, {b})")).unwrap_or_default();
                let name = printer.name(register, &row);
                printer.statement(format_args!("let {name} = fold{number}({own}, thread);"));
                folds.push(fold);
            }
            (_, Level::Row) => printer.instruction(register, &row),
            (_, Level::Element) => {
                for part in &parts {
                    printer.instruction(register, part);
                }
            }
        }
    }
    for part in &parts {
        printer.stores(Level::Element, part);
    }
    if kernel.program.iter().any(|step| step.level == Level::Row && step.code.source().is_some()) {
        // The whole segment reads a row's value, which its leader may be about to overwrite.
        printer.statement(format_args!("storageBarrier();"));
    }
    printer.stores(Level::Row, &row);
    let body = printer.take();
    shader.params([("rows", rows.outer), ("length", rows.length)]);
    let holes = context! {
        segment => segment.holes(&mut shader, hardware),
        folds => Serde(&folds),
        lanes_share_row => lanes == 4,
        parts => parts.len(),
        body,
    };
    shader.finish("rows.wgsl", holes, rows.outer.div_ceil(segment.per_group()))
}
