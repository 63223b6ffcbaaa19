//! The same values with another place on the tape.

use super::Record;
use crate::dtype::DType;
use crate::node::LeafId;
use crate::operation::{Action, Operation};
use crate::tensor::Tensor;

static DETACH: Operation =
    Operation::primitive("detach", |_, step| step.inputs[0].clone()).action(|()| Action::Unchanged);

impl Tensor {
    /// The same values, off the tape.
    #[track_caller]
    pub fn detach(&self) -> Self {
        self.relabelled(None)
    }

    /// The same values, as a new leaf of the tape that gradients can be taken for.
    ///
    /// A tensor that is on the tape already stays as it is. To cut it off, [`Self::detach`] it first.
    #[track_caller]
    pub fn requires_grad(&self) -> Self {
        assert!(
            self.dtype() == DType::F32,
            "requires_grad: only f32 has gradients, not {}",
            self.dtype()
        );
        if self.is_taped() { self.clone() } else { self.relabelled(Some(LeafId::fresh())) }
    }

    #[track_caller]
    pub(crate) fn relabelled(&self, leaf: Option<LeafId>) -> Self {
        let storage = self.storage().cloned();
        Record::new(&DETACH, self.shape()).leaf(leaf).finish(self.device(), &[self], storage)
    }
}
