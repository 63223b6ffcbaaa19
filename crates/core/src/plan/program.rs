//! The scalar program that fusion emits. The GPU prints it as WGSL; the CPU runs it on blocks.

use smallvec::{SmallVec, smallvec};

use super::{Binary, Id, Pattern, Scalar, Unary};
use crate::dtype::Kind;

/// An instruction's position in its program, which names its result.
pub type Register = usize;

/// How often an instruction runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Level {
    /// Once for each element of the kernel.
    Element,
    /// Once for each row of a reduction.
    Row,
}

/// What an instruction computes. Patterns map the flat index at the instruction's level.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Code {
    /// A constant or a scalar argument.
    Scalar(Scalar),
    /// The pattern's result.
    Index(Pattern),
    /// The stored value's element at the pattern's result.
    Load(Id, Pattern),
    /// The stored value's element at an address, which is clamped to the value's size.
    Gather(Id, Register),
    /// This element of the kernel's matrix product.
    Product,
    /// Whether a fault is waiting to be reported.
    Faulted,
    /// See [`Unary`].
    Unary(Unary, Register),
    /// See [`Binary`].
    Binary(Binary, Register, Register),
    /// Condition, yes, no.
    Select(Register, Register, Register),
    /// Scalar, value, safe: gives `safe`. The first value that differs from it is recorded, with the scalar.
    Trap(usize, Register, Register),
    /// Folds an element register along each row.
    Reduce(Binary, Register),
    /// A row register, for each element of the row.
    Spread(Register),
}

impl Code {
    /// The registers that it reads.
    pub fn operands(&self) -> SmallVec<[Register; 3]> {
        match *self {
            Self::Gather(_, a) | Self::Unary(_, a) | Self::Reduce(_, a) | Self::Spread(a) => {
                SmallVec::from_slice(&[a])
            }
            Self::Binary(_, a, b) | Self::Trap(_, a, b) => SmallVec::from_slice(&[a, b]),
            Self::Select(a, b, c) => SmallVec::from_buf([a, b, c]),
            _ => SmallVec::new(),
        }
    }

    /// The same code, with `renamed(register)` in place of each operand.
    pub(super) fn renamed(&self, renamed: impl Fn(Register) -> Register) -> Self {
        match *self {
            Self::Gather(source, a) => Self::Gather(source, renamed(a)),
            Self::Unary(op, a) => Self::Unary(op, renamed(a)),
            Self::Reduce(op, a) => Self::Reduce(op, renamed(a)),
            Self::Spread(a) => Self::Spread(renamed(a)),
            Self::Binary(op, a, b) => Self::Binary(op, renamed(a), renamed(b)),
            Self::Trap(scalar, a, b) => Self::Trap(scalar, renamed(a), renamed(b)),
            Self::Select(a, b, c) => Self::Select(renamed(a), renamed(b), renamed(c)),
            _ => self.clone(),
        }
    }

    /// The stored value that it reads.
    pub fn source(&self) -> Option<Id> {
        match self {
            Self::Load(source, _) | Self::Gather(source, _) => Some(*source),
            _ => None,
        }
    }

    /// The scalar arguments that it reads.
    pub fn scalars(&self) -> SmallVec<[usize; 3]> {
        match self {
            Self::Scalar(Scalar::Argument(scalar)) | Self::Trap(scalar, ..) => smallvec![*scalar],
            Self::Index(pattern) | Self::Load(_, pattern) => {
                pattern.shifts.iter().map(|s| s.scalar).collect()
            }
            _ => smallvec![],
        }
    }
}

/// One step of a program.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    /// What it computes.
    pub code: Code,
    /// The kind of its result: never `Byte`.
    pub kind: Kind,
    /// How often it runs.
    pub level: Level,
}

/// Instructions in an order in which they can run.
pub type Program = Vec<Instruction>;

/// The register that holds `instruction`, which is appended unless it is there already.
pub(super) fn intern(program: &mut Program, instruction: Instruction) -> Register {
    program.iter().position(|known| *known == instruction).unwrap_or_else(|| {
        program.push(instruction);
        program.len() - 1
    })
}
