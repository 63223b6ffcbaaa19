//! Writes the program of one root, with everything down to other roots inlined.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::program::intern;
use super::{
    Binary, Code, Id, Instruction, Level, Pattern, Primitive, Program, Register, Scalar, Value,
};
use crate::dtype::Kind;

/// Which element of a value is wanted: a pattern of the kernel's index, or of a register.
#[derive(Clone, PartialEq, Eq)]
struct Position {
    from: Option<Register>,
    pattern: Pattern,
}

pub(super) struct Inliner<'a> {
    values: &'a [Value],
    roots: &'a [bool],
    /// The traps that an earlier root runs on every element, and that need not run again.
    sprung: FxHashSet<Id>,
    program: Program,
    /// For each value, the positions at which this program has it, and in which registers.
    known: FxHashMap<Id, SmallVec<[(Position, Register); 1]>>,
}

impl<'a> Inliner<'a> {
    pub fn new(values: &'a [Value], roots: &'a [bool]) -> Self {
        Self {
            values,
            roots,
            sprung: FxHashSet::default(),
            program: Program::new(),
            known: FxHashMap::default(),
        }
    }

    /// The program that computes `root`, and the register of its result.
    pub fn program_of(&mut self, root: Id) -> (Program, Register) {
        let values = self.values;
        let everywhere =
            |id: Id| Position { from: None, pattern: Pattern::identity(values[id].count) };
        let value = &values[root];
        let result = match value.primitive {
            Primitive::Product(_) => self.emit(Code::Product, Kind::Float),
            Primitive::Reduce(op, _) => {
                let element = self.read(value.inputs[0], &everywhere(value.inputs[0]));
                let fold = Instruction {
                    code: Code::Reduce(op, element),
                    kind: value.kind,
                    level: Level::Row,
                };
                intern(&mut self.program, fold)
            }
            _ => self.compute(root, &everywhere(root)),
        };
        self.known.clear();
        // Its memory serves the next root too.
        (self.program.drain(..).collect(), result)
    }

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
        let mut known = self.known.get(&id).into_iter().flatten();
        if let Some(&(_, register)) = known.find(|(position, _)| position == at) {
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
        self.known.entry(id).or_default().push((at.clone(), register));
        register
    }

    fn compute(&mut self, id: Id, at: &Position) -> Register {
        let Value { primitive, inputs, kind, count, .. } = &self.values[id];
        if let Primitive::Trap(_) = primitive {
            if self.sprung.contains(&id) {
                return self.read(inputs[1], at);
            }
            let moving = at.pattern.dims.iter().filter(|dim| dim.stride != 0);
            let unrepeated = Pattern::new(moving.map(|dim| (dim.extent, dim.stride)));
            if at.from.is_none() && unrepeated.is_permutation_of(*count) {
                self.sprung.insert(id);
            }
        }
        let mut input = |number: usize| self.read(inputs[number], at);
        let code = match primitive {
            Primitive::Fill(scalar) => Code::Scalar(*scalar),
            Primitive::Faulted(_) => Code::Faulted,
            Primitive::Copy { .. } => return input(0),
            Primitive::Unary(op) => Code::Unary(*op, input(0)),
            Primitive::Binary(op) => Code::Binary(*op, input(0), input(1)),
            Primitive::Select => Code::Select(input(0), input(1), input(2)),
            Primitive::Trap(scalar) => Code::Trap(*scalar, input(0), input(1)),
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
