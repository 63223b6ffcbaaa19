//! A kernel: what one pass over memory computes.

use super::{Binary, Code, Id, Level, Opaque, Product, Program, Register, Rows};
use crate::dtype::Kind;

/// The loops of a kernel, around its program.
#[derive(Clone, Debug)]
pub enum Work {
    /// The program, on this many elements.
    Map(usize),
    /// The program, on the elements and the rows of an array.
    ///
    /// It has [`Code::Spread`] only if `inner` is 1 and `length` is at most [`MAX_ROW_LENGTH`].
    Reduce(Rows),
    /// A matrix product, with the program as its epilogue.
    Product(Box<Product>),
    /// No program: from these inputs to the kernel's one store.
    Opaque(Opaque, Vec<Id>),
}

/// The longest row that a kernel keeps in registers to reduce it and then map it.
pub const MAX_ROW_LENGTH: usize = 4096;

/// A register that is written to memory, densely, in the order of its level's index.
///
/// The value may share its slot with one that the program loads at the same index, so an
/// element's loads must come before its stores.
#[derive(Clone, Copy, Debug)]
pub struct Store {
    /// The value of the graph that this is.
    pub value: Id,
    /// Where the program has it.
    pub register: Register,
}

/// Fused work.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// Its loops.
    pub work: Work,
    /// Its arithmetic.
    pub program: Program,
    /// Its results.
    pub stores: Vec<Store>,
}

impl Kernel {
    /// How often an instruction at `level` runs.
    pub fn count(&self, level: Level) -> usize {
        match (&self.work, level) {
            (Work::Map(count), Level::Element) => *count,
            (Work::Reduce(rows), Level::Element) => rows.count() * rows.length,
            (Work::Reduce(rows), Level::Row) => rows.count(),
            (Work::Product(product), Level::Element) => product.sizes()[..3].iter().product(),
            _ => 0,
        }
    }

    /// The values that its loops read, apart from the program.
    pub fn operands(&self) -> Vec<Id> {
        match &self.work {
            Work::Product(product) => vec![product.left.source, product.right.source],
            Work::Opaque(_, inputs) => inputs.clone(),
            Work::Map(_) | Work::Reduce(_) => Vec::new(),
        }
    }

    /// Every stored value that it reads, once each.
    pub fn sources(&self) -> Vec<Id> {
        distinct(self.operands().into_iter().chain(self.codes().filter_map(Code::source)))
    }

    /// Every scalar argument that it reads, once each.
    pub fn scalars(&self) -> Vec<usize> {
        let mut scalars: Vec<_> = self.codes().flat_map(Code::scalars).collect();
        if let Work::Product(product) = &self.work {
            scalars.extend(
                product
                    .left
                    .batch
                    .shifts
                    .iter()
                    .chain(&product.right.batch.shifts)
                    .map(|s| s.scalar),
            );
        }
        distinct(scalars)
    }

    /// Whether it may raise a fault.
    pub fn traps(&self) -> bool {
        self.codes().any(|code| matches!(code, Code::Trap(..)))
    }

    /// Whether it looks at the fault record.
    pub fn reads_fault(&self) -> bool {
        self.codes().any(|code| *code == Code::Faulted)
    }

    /// Whether it maps a row after reducing it.
    pub fn spreads(&self) -> bool {
        self.codes().any(|code| matches!(code, Code::Spread(_)))
    }

    /// If all that it does to its elements is to add up one stored float array: that, and how.
    pub fn plain_sum(&self) -> Option<(Id, Rows)> {
        let (Work::Reduce(rows), [load, sum, rest @ ..]) = (&self.work, &self.program[..]) else {
            return None;
        };
        let Code::Load(source, pattern) = &load.code else { return None };
        let is_sum = pattern.is_identity()
            && sum.code == Code::Reduce(Binary::Add, 0)
            && sum.kind == Kind::Float;
        let per_row = rest
            .iter()
            .all(|step| step.level == Level::Row && !matches!(step.code, Code::Reduce(..)));
        (is_sum && per_row && self.stores.iter().all(|store| store.register > 0))
            .then_some((*source, *rows))
    }

    /// The multiplications and additions of its matrix product.
    pub fn flops(&self) -> f64 {
        let Work::Product(product) = &self.work else { return 0.0 };
        product.sizes().iter().fold(2.0, |flops, &size| flops * size as f64)
    }

    pub(super) fn codes(&self) -> impl Iterator<Item = &Code> {
        self.program.iter().map(|instruction| &instruction.code)
    }
}

fn distinct(items: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort_unstable();
    items.dedup();
    items
}
