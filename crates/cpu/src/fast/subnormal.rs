//! Flushing subnormal results to zero, as GPUs do.
//!
//! A dead unit's momentum decays until it sticks at the smallest subnormal, and x86 processors
//! take up to a hundred times as long over those. Inputs are still read as they are.
//!
//! Rust does not define this. The documentation of `_mm_setcsr` says that the compiler assumes the
//! default mode, and allows another only within one `asm!` block, so every kernel would have to be
//! assembly. Flushing by hand adds instructions to every step, and cannot reach inside a
//! multiply-add. So this relies on what the compiler does with its assumption:
//!
//! 1. It may compute a float ahead of time, or move its computation across the switch. Either way
//!    the result differs only in being a subnormal or zero, and it does nothing worse.
//! 2. It moves no arithmetic into or out of a call that it cannot see through. So the caller's
//!    arithmetic stays in the default mode, and a kernel gives the same bits on every thread.
//!
//! Kernels must keep the first harmless: no length, and no address that is not clamped or checked
//! afterwards, may come from a float. And no code of the user's may run in this mode, apart from a
//! global allocator, or a panic hook after a bug.

/// Runs `work` with this thread's subnormal results flushed to zero.
#[cfg(target_arch = "x86_64")]
#[inline(never)]
pub(super) fn flushing(work: &dyn Fn()) {
    use std::arch::asm;

    /// The bit in MXCSR.
    const FLUSH_TO_ZERO: u32 = 1 << 15;

    fn set_mode(mode: u32) {
        // SAFETY: not by Rust's rules; the top of this file says what is relied on.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }

    /// Puts the mode back, also after a panic.
    struct Restore(u32);

    impl Drop for Restore {
        fn drop(&mut self) {
            set_mode(self.0);
        }
    }

    let mut earlier = 0;
    // SAFETY: it writes the control register's four bytes to a `u32`.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut earlier, options(nostack)) };
    let _restore = Restore(earlier);
    set_mode(earlier | FLUSH_TO_ZERO);
    std::hint::black_box(work)();
}

/// ARM processors take subnormals at full speed.
#[cfg(not(target_arch = "x86_64"))]
pub(super) fn flushing(work: &dyn Fn()) {
    work();
}
