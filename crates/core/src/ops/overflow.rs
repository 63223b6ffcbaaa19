//! Finding the integer sums that have wrapped.

use crate::dtype::DType;
use crate::operation::{Action, Operation};
use crate::plan::Check;
use crate::record::Record;
use crate::tensor::Tensor;

static REFUSE_OVERFLOW: Operation = Operation::primitive("check", |builder, step| {
    builder.trap(&step.inputs[0], &step.inputs[1], Check::Overflow)
})
.action(|()| Action::Unchanged);

/// `add_up(terms)`, in a composite, for sums of at most `length` terms. An integer sum that does
/// not fit an i32 raises a fault.
pub(super) fn checked_sums(
    terms: &Tensor,
    length: usize,
    add_up: impl Fn(&Tensor) -> Tensor,
) -> Tensor {
    let sums = add_up(terms);
    if !may_overflow(terms.dtype(), length) {
        return sums;
    }
    // A wrapped sum is off by a multiple of 2³², which the same sum in f32 is close enough to show.
    let has_wrapped = (add_up(&terms.float()) - &sums).abs().gt(2f32.powi(31));
    Record::new(&REFUSE_OVERFLOW, sums.shape()).of(&[&(&sums + has_wrapped), &sums])
}

/// Whether `length` terms of this type can add up to more than an i32 holds.
fn may_overflow(dtype: DType, length: usize) -> bool {
    match dtype {
        DType::Bool | DType::F32 => false,
        DType::U8 => length > i32::MAX as usize / usize::from(u8::MAX),
        DType::I32 => length > 1,
    }
}
