//! The scalar arguments of operations.

/// A 32-bit scalar argument of an operation. Unlike a setting, it may change without a new plan.
///
/// The variants differ only inside the expansion of a composite.
#[derive(Clone, Copy, Debug)]
pub enum ScalarArg {
    /// These bits. An expansion's own numbers become part of the kernel.
    Value(u32),
    /// Bits that follow from a shape. They stay out of kernels, which then serve any batch size.
    Size(u32),
    /// The run's argument at this index.
    Slot(u32),
}

impl ScalarArg {
    /// The bits of a recorded argument.
    pub(crate) fn bits(self) -> u32 {
        match self {
            Self::Value(bits) | Self::Size(bits) => bits,
            Self::Slot(_) => unreachable!("slots stay inside expansions"),
        }
    }
}

impl From<f32> for ScalarArg {
    fn from(value: f32) -> Self {
        Self::Value(value.to_bits())
    }
}

impl From<usize> for ScalarArg {
    fn from(value: usize) -> Self {
        Self::Value(value as u32)
    }
}
