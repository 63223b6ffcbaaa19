//! What a mean loss was divided by. Averaging it over batches takes that, since labels can be ignored.

use std::cell::RefCell;

use wgrad_core::Tensor;

thread_local! {
    /// `Some` while someone collects.
    static DIVISORS: RefCell<Option<Vec<Tensor>>> = const { RefCell::new(None) };
}

/// Puts back the collection of an outer call, also after a panic.
struct Outer(Option<Vec<Tensor>>);

impl Drop for Outer {
    fn drop(&mut self) {
        DIVISORS.set(self.0.take());
    }
}

/// The result of `f`, and the divisor of each mean over labels that it took.
pub fn with_divisors<T>(f: impl FnOnce() -> T) -> (T, Vec<Tensor>) {
    let _outer = Outer(DIVISORS.replace(Some(Vec::new())));
    let result = f();
    (result, DIVISORS.take().unwrap_or_default())
}

/// `divisor` is only called if someone collects.
pub(super) fn report_divisor(divisor: impl FnOnce() -> Tensor) {
    DIVISORS.with_borrow_mut(|divisors| {
        if let Some(divisors) = divisors {
            divisors.push(divisor().detach());
        }
    });
}
