//! The operations that write a cell. Each keeps the old value as a fallback until it has run.

use crate::operation::{Action, Operation, Step, Write};
use crate::plan::builder::{Array, Builder};
use crate::shape::{self, Shape};
use crate::tensor::Tensor;

/// Of `[new, fallback]`. The settings are as in [`lay_out`].
pub(super) static SET: Operation<Shape> = Operation {
    write: Some(Write::Single),
    ..Operation::primitive("set", guard).action(|_| Action::Write)
};

/// The same, as one of a step's writes.
pub(super) static UPDATE: Operation<Shape> = Operation {
    write: Some(Write::OfStep),
    ..Operation::primitive("update", guard).action(|_| Action::Write)
};

/// Its input, in a cell's layout. It has no fallback.
pub(super) static LAY_OUT: Operation<Shape> =
    Operation::primitive("set", lay_out).action(|_| Action::Write);

fn guard(builder: &mut Builder, step: &Step<Shape>) -> Array {
    let chosen = builder.unless_faulted(&step.inputs[0], &step.inputs[1]);
    in_order(builder, &chosen, &step.settings)
}

/// The input, with its axes in memory in the order of the settings. None means row-major.
fn lay_out(builder: &mut Builder, step: &Step<Shape>) -> Array {
    let x = &step.inputs[0];
    // A constant has no layout until it is stored.
    let x = if step.settings.is_empty() { x.clone() } else { builder.pinned(x) };
    in_order(builder, &x, &step.settings)
}

fn in_order(builder: &mut Builder, x: &Array, order: &[usize]) -> Array {
    if order.is_empty() {
        return builder.dense(x);
    }
    let ordered = builder.permute(x, order);
    let stored = builder.dense(&ordered);
    builder.permute(&stored, &shape::inverse(order))
}

/// The new value and the fallback of `tensor`, if it is a write of this kind that has not run.
pub(super) fn pending(tensor: &Tensor, kind: Write) -> Option<[Tensor; 2]> {
    if tensor.operation().write != Some(kind) || tensor.is_stored() {
        return None;
    }
    match &tensor.node().inputs()[..] {
        [new, fallback] => Some([new.clone(), fallback.clone()]),
        _ => None,
    }
}
