//! What the library's own code needs of a tensor.

use super::log;
use crate::dtype::DType;
use crate::error::Result;
use crate::tensor::Tensor;

/// Steering when a tensor runs, and checking its type.
pub trait TensorInternals {
    /// [`Tensor::realize`] without its result: after a failure the value stays pending, and the
    /// error comes again when it is used.
    fn start(&self);

    /// Has this thread's next run store this tensor, if it is still held then.
    fn join_next_run(&self);

    /// Waits until every check of an index or a label on its device has passed or failed.
    fn wait_for_checks(&self) -> Result<()>;

    /// The value of an i32 scalar. Any error stays for a caller that can return it.
    fn peek_int(&self) -> Option<i32>;

    /// Panics unless the elements are f32.
    #[track_caller]
    fn expect_float(&self, operation: &str);

    /// Panics unless the elements are integers.
    #[track_caller]
    fn expect_index(&self, operation: &str);
}

impl TensorInternals for Tensor {
    fn start(&self) {
        if !log::is_symbolic(self) {
            self.device().engine().start(&[self]);
        }
    }

    fn join_next_run(&self) {
        self.device().engine().join_next_run(self);
    }

    fn wait_for_checks(&self) -> Result<()> {
        self.device().engine().wait_for_checks()
    }

    fn peek_int(&self) -> Option<i32> {
        Some(self.read(false).ok()?[0].cast_signed())
    }

    fn expect_float(&self, operation: &str) {
        let shape = self.shape();
        let dtype = self.dtype();
        assert!(
            dtype == DType::F32,
            "{operation}: the tensor of shape {shape:?} holds {dtype}, but must hold f32: `cast` it first"
        );
    }

    fn expect_index(&self, operation: &str) {
        let shape = self.shape();
        let dtype = self.dtype();
        assert!(
            matches!(dtype, DType::I32 | DType::U8),
            "{operation}: the indices of shape {shape:?} hold {dtype}, but must hold i32"
        );
    }
}
