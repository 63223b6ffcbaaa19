//! Flushing subnormal results to zero, as GPUs do.
//!
//! A dead unit's momentum decays until it sticks at the smallest subnormal, and x86 processors
//! take up to a hundred times as long over those. Inputs are still read as they are.

/// While it lives, this thread's subnormal results are zero.
pub(super) struct Flushing {
    #[cfg(target_arch = "x86_64")]
    earlier: u32,
}

#[cfg(target_arch = "x86_64")]
impl Flushing {
    const FLUSH_TO_ZERO: u32 = 1 << 15;

    pub fn start() -> Self {
        let mut earlier = 0;
        // SAFETY: it writes the control register's four bytes to a `u32`.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut earlier, options(nostack)) };
        Self::set(earlier | Self::FLUSH_TO_ZERO);
        Self { earlier }
    }

    fn set(control: u32) {
        // SAFETY: the compiler assumes the default mode, so what it folds may keep a subnormal that
        // would have been flushed. Only kernels run in this mode: they allow either result, and
        // clamp every address that comes from a float.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const control, options(nostack)) };
    }
}

#[cfg(target_arch = "x86_64")]
impl Drop for Flushing {
    fn drop(&mut self) {
        Self::set(self.earlier);
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl Flushing {
    /// ARM processors take subnormals at full speed.
    pub fn start() -> Self {
        Self {}
    }
}
