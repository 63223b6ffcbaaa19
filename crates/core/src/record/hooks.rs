//! The two things that parameters and buffers must hear of from recording, which lies below them.

use std::cell::Cell;

use crate::node::Attachment;
use crate::tensor::Tensor;

/// Makes the attachment of a node with these inputs.
type Attach = fn(&[&Tensor]) -> Attachment;

thread_local! {
    static ON_NEXT_TAPED: Cell<Option<Attach>> = const { Cell::new(None) };
    static ON_FAILURE: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// Has the result of `attach` hung on this thread's next taped operation.
pub(crate) fn on_next_taped(attach: Attach) {
    ON_NEXT_TAPED.set(Some(attach));
}

/// What waits for the taped operation that is being recorded on `inputs`.
#[inline]
pub(crate) fn claim_attachment(inputs: &[&Tensor]) -> Option<Attachment> {
    ON_NEXT_TAPED.take().map(|attach| attach(inputs))
}

/// Has `listener` called whenever a read or a `realize` gives this thread an error.
pub(crate) fn on_failure(listener: fn()) {
    ON_FAILURE.set(Some(listener));
}

pub(super) fn note_failure() {
    if let Some(listener) = ON_FAILURE.get() {
        listener();
    }
}
