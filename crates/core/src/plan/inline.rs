//! Writes the program of one root, with everything down to other roots inlined.

use rustc_hash::{FxHashMap, FxHashSet};

use super::program::intern;
use super::{
    Binary, Code, Id, Instruction, Level, Pattern, Primitive, Program, Register, Scalar, Value,
};
use crate::dtype::Kind;

/// Which element of a value is wanted: a pattern of the kernel's index, or of a register.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Position {
    from: Option<Register>,
    pattern: Pattern,
}

struct Inliner<'a> {
    values: &'a [Value],
    roots: &'a [bool],
    /// The traps that an earlier root runs on every element, and that need not run again.
    sprung: &'a mut FxHashSet<Id>,
    program: Program,
    known: FxHashMap<(Id, Position), Register>,
}

/// The program that computes `root`, and the register of its result.
pub(super) fn inline(
    values: &[Value],
    roots: &[bool],
    sprung: &mut FxHashSet<Id>,
    root: Id,
) -> (Program, Register) {
    let mut inliner =
        Inliner { values, roots, sprung, program: Program::new(), known: FxHashMap::default() };
    let everywhere = |id: Id| Position { from: None, pattern: Pattern::identity(values[id].count) };
    let value = &values[root];
    let result = match value.primitive {
        Primitive::Product(_) => inliner.emit(Code::Product, Kind::Float),
        Primitive::Reduce(op, _) => {
            let element = inliner.read(value.inputs[0], &everywhere(value.inputs[0]));
            let fold = Instruction {
                code: Code::Reduce(op, element),
                kind: value.kind,
                level: Level::Line,
            };
            intern(&mut inliner.program, fold)
        }
        _ => inliner.compute(root, &everywhere(root)),
    };
    (inliner.program, result)
}

impl Inliner<'_> {
    fn emit(&mut self, code: Code, kind: Kind) -> Register {
        intern(&mut self.program, Instruction { code, kind, level: Level::Element })
    }

    fn integer(&mut self, op: Binary, a: Register, b: Register) -> Register {
        self.emit(Code::Binary(op, a, b), Kind::Int)
    }

    fn with_constant(&mut self, op: Binary, a: Register, constant: i64) -> Register {
        let constant = self.emit(Code::Scalar(Scalar::Constant(constant as u32)), Kind::Int);
        self.integer(op, a, constant)
    }

    fn index(&mut self, at: &Position) -> Register {
        let Some(mut rest) = at.from else {
            return self.emit(Code::Index(at.pattern.clone()), Kind::Int);
        };
        let start = Pattern { dims: Default::default(), ..at.pattern.clone() };
        let mut sum = self.emit(Code::Index(start), Kind::Int);
        for (place, dim) in at.pattern.dims.iter().enumerate().rev() {
            let mut digit = rest;
            if place > 0 {
                rest = self.with_constant(Binary::Div, digit, dim.extent as i64);
                let whole = self.with_constant(Binary::Mul, rest, dim.extent as i64);
                digit = self.integer(Binary::Sub, digit, whole);
            }
            let step = self.with_constant(Binary::Mul, digit, dim.stride);
            sum = self.integer(Binary::Add, sum, step);
        }
        sum
    }

    fn read(&mut self, id: Id, at: &Position) -> Register {
        if let Some(&register) = self.known.get(&(id, at.clone())) {
            return register;
        }
        let kind = self.values[id].kind.loaded();
        let register = match (self.roots[id], at.from) {
            (false, _) => self.compute(id, at),
            (true, None) => self.emit(Code::Load(id, at.pattern.clone()), kind),
            (true, Some(_)) => {
                let address = self.index(at);
                self.emit(Code::Gather(id, address), kind)
            }
        };
        self.known.insert((id, at.clone()), register);
        register
    }

    fn compute(&mut self, id: Id, at: &Position) -> Register {
        let Value { primitive, inputs, kind, count, .. } = &self.values[id];
        if self.sprung.contains(&id) {
            return self.read(inputs[1], at);
        }
        let unrepeated = Pattern::new(
            at.pattern
                .dims
                .iter()
                .filter(|dim| dim.stride != 0)
                .map(|dim| (dim.extent, dim.stride)),
        );
        if matches!(primitive, Primitive::Trap(_))
            && at.from.is_none()
            && unrepeated.is_permutation_of(*count)
        {
            self.sprung.insert(id);
        }
        let mut input = |number: usize| self.read(inputs[number], at);
        let code = match primitive {
            Primitive::Fill(scalar) => Code::Scalar(*scalar),
            Primitive::Faulted(_) => Code::Faulted,
            Primitive::Copy { .. } => return input(0),
            Primitive::Unary(op) => Code::Unary(*op, input(0)),
            Primitive::Binary(op) => Code::Binary(*op, input(0), input(1)),
            Primitive::Select => Code::Select(input(0), input(1), input(2)),
            Primitive::Trap(word) => Code::Trap(*word, input(0), input(1)),
            Primitive::Take => Code::Gather(inputs[0], input(1)),
            Primitive::Iota => return self.index(at),
            Primitive::View(view) => {
                let behind = match at.pattern.then(view) {
                    Some(pattern) => Position { from: at.from, pattern },
                    None => Position { from: Some(self.index(at)), pattern: view.clone() },
                };
                return self.read(inputs[0], &behind);
            }
            Primitive::Input(_)
            | Primitive::Reduce(..)
            | Primitive::Product(_)
            | Primitive::Opaque(_) => {
                unreachable!("{primitive:?} is always a root")
            }
        };
        self.emit(code, *kind)
    }
}
