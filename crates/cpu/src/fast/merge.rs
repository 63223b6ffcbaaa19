//! The groups of instructions that have a vector loop of their own.

use smallvec::{SmallVec, smallvec};
use wgrad_core::backend::Kind;
use wgrad_core::plan::{Binary, Code, Program, Register, Unary};

use super::elementwise::Operation;

pub(super) type Operands = SmallVec<[Register; 4]>;

/// One operation, with its operands, for `register` and some of the instructions that feed it.
///
/// `inner` gives an instruction's code if nothing else needs its result.
pub(super) fn merged<'a>(
    program: &'a Program,
    register: Register,
    inner: &impl Fn(Register) -> Option<&'a Code>,
) -> Option<(Operation, Operands)> {
    let is_float = |register: Register| program[register].kind == Kind::Float;
    let parts = |wanted: Binary, register: Register| match inner(register) {
        Some(&Code::Binary(op, a, b)) if op == wanted && is_float(register) => Some((a, b)),
        _ => None,
    };
    let factors = |register: Register| parts(Binary::Mul, register);
    Some(match program[register].code {
        Code::Binary(Binary::Add, left, right) => match (factors(left), factors(right)) {
            (Some((a, b)), Some((c, d))) => match factors(c) {
                Some((root, same)) if root == same => {
                    (Operation::BlendSquare, smallvec![a, b, root, d])
                }
                _ => (Operation::Blend, smallvec![a, b, c, d]),
            },
            (Some((a, b)), None) => (Operation::MulAdd, smallvec![a, b, right]),
            (None, other) => other.map(|(a, b)| (Operation::MulAdd, smallvec![a, b, left]))?,
        },
        Code::Binary(Binary::Sub, left, right) => {
            factors(right).map(|(a, b)| (Operation::MulSubFrom, smallvec![a, b, left]))?
        }
        Code::Binary(Binary::Mul, sum, d) => {
            let (erf, c) = parts(Binary::Add, sum)?;
            let &Code::Unary(Unary::Erf, product) = inner(erf)? else { return None };
            factors(product).map(|(a, b)| (Operation::ScaledErf, smallvec![a, b, c, d]))?
        }
        Code::Binary(Binary::Div, a, divisor) => {
            let (root, c) = parts(Binary::Add, divisor)?;
            let &Code::Unary(Unary::Sqrt, b) = inner(root)? else { return None };
            (Operation::OverRoot, smallvec![a, b, c])
        }
        Code::Select(condition, yes, no) => match *inner(condition)? {
            Code::Binary(op @ (Binary::Lt | Binary::Le | Binary::Eq), a, b) => {
                (Operation::Choose(op, is_float(a)), smallvec![a, b, yes, no])
            }
            _ => return None,
        },
        _ => return None,
    })
}
