//! Builds the graph of primitives: shares repeated work, folds views, and chooses layouts.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::{
    Binary, Check, CheckSet, Id, Limits, Opaque, Operand, Pattern, Primitive, Product, Rows,
    Scalar, ScalarArg, Site, Value, check_set,
};
use crate::dtype::Kind;
use crate::shape::{self, AxisSet, Shape};

/// Reductions this short become elementwise operations, which fuse more freely.
pub const UNROLLED_LENGTH: usize = 4;
/// A view with more run-time offsets than this is copied, since each costs a kernel a scalar.
const MAX_SHIFTS: usize = 3;

/// A value of the graph, seen with a shape.
#[derive(Debug)]
pub struct Array {
    pub(crate) id: Id,
    pub(crate) shape: Shape,
}

impl Clone for Array {
    /// The derived one copies extent by extent.
    fn clone(&self) -> Self {
        self.reshape(&self.shape)
    }
}

impl Array {
    pub(crate) fn reshape(&self, shape: &[usize]) -> Self {
        debug_assert_eq!(shape::count(shape), shape::count(&self.shape));
        Self { id: self.id, shape: Shape::from_slice(shape) }
    }
}

/// What two values have in common if one can stand for the other.
fn identity(value: &Value) -> (&Primitive, &[Id], usize, Kind, bool) {
    (&value.primitive, &value.inputs, value.count, value.kind, value.replayed)
}

/// A graph under construction.
#[derive(Default)]
pub struct Builder {
    pub(crate) limits: Limits,
    pub(super) values: Vec<Value>,
    /// Every value, with the hash of its [`identity`].
    known: HashTable<(u64, Id)>,
    /// The recorded scalars, which each run replaces, followed by the plan's own.
    pub(super) scalars: Vec<u32>,
    pub(super) recorded_scalars: usize,
    sizes: FxHashMap<u32, usize>,
    pub(super) expansions: Vec<(Id, Id)>,
    pub(super) sites: Vec<Site>,
    traps: FxHashMap<(Id, Id, Check), usize>,
    /// If there is a write, the checks that come before the last one.
    pub(super) guards: Option<CheckSet>,
    origin: usize,
    replayed: bool,
}

impl Builder {
    pub(crate) fn new(limits: Limits, recorded_scalars: usize) -> Self {
        Self { limits, scalars: vec![0; recorded_scalars], recorded_scalars, ..Self::default() }
    }

    /// Makes the values that follow part of the recorded operation with this number in the run.
    pub(crate) fn begin(&mut self, origin: usize, replayed: bool) {
        self.origin = origin;
        self.replayed = replayed;
    }

    pub(crate) fn kind(&self, x: &Array) -> Kind {
        self.values[x.id].kind.loaded()
    }

    /// Adds a value whose inputs need no rearranging.
    pub(crate) fn add(
        &mut self,
        primitive: Primitive,
        inputs: &[Id],
        shape: &[usize],
        kind: Kind,
    ) -> Array {
        let count = shape::count(shape);
        let anchored = match &primitive {
            Primitive::Fill(_) | Primitive::Iota | Primitive::Faulted(_) => 0,
            Primitive::View(pattern) => self.values[inputs[0]].anchored.min(pattern.distinct()),
            Primitive::Unary(_) | Primitive::Binary(_) | Primitive::Select | Primitive::Trap(_) => {
                inputs.iter().map(|&input| self.values[input].anchored).max().unwrap_or(0)
            }
            _ => count,
        };
        let value = Value {
            primitive,
            inputs: SmallVec::from_slice(inputs),
            count,
            kind,
            origin: self.origin,
            replayed: self.replayed,
            anchored,
        };
        let hash = FxBuildHasher.hash_one(identity(&value));
        let is_same = |&(_, id): &(u64, Id)| identity(&self.values[id]) == identity(&value);
        let entry = self.known.entry(hash, is_same, |&(hash, _)| hash);
        let &(_, id) = entry.or_insert((hash, self.values.len())).get();
        if id == self.values.len() {
            self.values.push(value);
        }
        Array { id, shape: Shape::from_slice(shape) }
    }

    pub(crate) fn fill(&mut self, scalar: ScalarArg, shape: &[usize], kind: Kind) -> Array {
        let scalar = match scalar {
            ScalarArg::Value(bits) => Scalar::Constant(bits),
            ScalarArg::Slot(slot) => Scalar::Argument(slot as usize),
            ScalarArg::Size(bits) => {
                Scalar::Argument(*self.sizes.entry(bits).or_insert_with(|| {
                    self.scalars.push(bits);
                    self.scalars.len() - 1
                }))
            }
        };
        self.add(Primitive::Fill(scalar), &[], shape, kind)
    }

    pub(crate) fn zeros(&mut self, shape: &[usize], kind: Kind) -> Array {
        self.fill(ScalarArg::Value(0), shape, kind)
    }

    /// The value that `x` is a view of, and the pattern that leads there.
    pub(crate) fn base(&self, x: &Array) -> (Id, Pattern) {
        let value = &self.values[x.id];
        match &value.primitive {
            Primitive::View(pattern) => (value.inputs[0], pattern.clone()),
            _ => (x.id, Pattern::identity(value.count)),
        }
    }

    pub(crate) fn view(&mut self, x: &Array, pattern: Pattern, shape: &[usize]) -> Array {
        if let Value { primitive: Primitive::Fill(scalar), kind, .. } = self.values[x.id] {
            return self.add(Primitive::Fill(scalar), &[], shape, kind);
        }
        let (mut base, inner) = self.base(x);
        let pattern = match pattern.then(&inner) {
            Some(both) if both.shifts.len() <= MAX_SHIFTS => both,
            Some(_) => {
                base = self.copy(x, false).id;
                pattern
            }
            None => {
                base = x.id;
                pattern
            }
        };
        let value = &self.values[base];
        if pattern.is_identity() && pattern.count() == value.count {
            return Array { id: base, shape: Shape::from_slice(shape) };
        }
        self.add(Primitive::View(pattern), &[base], shape, value.kind.loaded())
    }

    pub(crate) fn permute(&mut self, x: &Array, order: &[usize]) -> Array {
        if order.is_sorted() {
            return x.clone();
        }
        let shape: Shape = order.iter().map(|&axis| x.shape[axis]).collect();
        self.view(x, Pattern::permutation(&x.shape, order), &shape)
    }

    pub(crate) fn broadcast(&mut self, x: &Array, shape: &[usize]) -> Array {
        if x.shape[..] == *shape {
            return x.clone();
        }
        self.view(x, Pattern::broadcast(&x.shape, shape), shape)
    }

    fn copy(&mut self, x: &Array, sealed: bool) -> Array {
        self.add(Primitive::Copy { sealed }, &[x.id], &x.shape, self.kind(x))
    }

    /// `x` as 32-bit elements in row-major order, copied if it is not.
    pub(crate) fn dense(&mut self, x: &Array) -> Array {
        let value = &self.values[x.id];
        let ready = !matches!(value.primitive, Primitive::View(_)) && value.kind != Kind::Byte;
        if ready { x.clone() } else { self.copy(x, false) }
    }

    /// `x`, such that every consumer sees the same bits: recomputing it might round differently.
    pub(crate) fn pinned(&mut self, x: &Array) -> Array {
        let (base, pattern) = self.base(x);
        let value = &self.values[base];
        if matches!(value.primitive, Primitive::Input(_) | Primitive::Copy { sealed: true }) {
            return x.clone();
        }
        let copy = self.copy(&Array { id: base, shape: [value.count][..].into() }, true);
        self.view(&copy, pattern, &x.shape)
    }

    /// The axis order in which most of the data behind `operands` lies.
    pub(crate) fn order(&self, operands: &[Array]) -> Shape {
        let mut order = None;
        let mut weight = 0;
        for x in operands {
            let value = &self.values[x.id];
            if value.anchored <= weight {
                continue;
            }
            order = match &value.primitive {
                Primitive::View(pattern) => match pattern.axis_order(&x.shape) {
                    None => continue,
                    own => own,
                },
                _ => None,
            };
            weight = value.anchored;
        }
        order.unwrap_or_else(|| (0..operands[0].shape.len()).collect())
    }

    /// An elementwise primitive. It broadcasts its operands and inherits their layout.
    pub(crate) fn map(
        &mut self,
        primitive: Primitive,
        operands: &[Array],
        shape: &[usize],
        kind: Kind,
    ) -> Array {
        let operands: SmallVec<[_; 3]> =
            operands.iter().map(|x| self.broadcast(x, shape)).collect();
        let order = self.order(&operands);
        if order.is_sorted() {
            let ids: SmallVec<[Id; 3]> = operands.iter().map(|x| x.id).collect();
            return self.add(primitive, &ids, shape, kind);
        }
        let ids: SmallVec<[Id; 3]> = operands.iter().map(|x| self.permute(x, &order).id).collect();
        let ordered: Shape = order.iter().map(|&axis| shape[axis]).collect();
        let result = self.add(primitive, &ids, &ordered, kind);
        self.permute(&result, &shape::inverse(&order))
    }

    fn binary(&mut self, op: Binary, a: &Array, b: &Array) -> Array {
        self.add(Primitive::Binary(op), &[a.id, b.id], &a.shape, self.kind(a))
    }

    /// `safe`, with a fault raised wherever `value` is not equal to it.
    pub(crate) fn trap(&mut self, value: &Array, safe: &Array, check: Check) -> Array {
        let scalar = *self.traps.entry((value.id, safe.id, check)).or_insert_with(|| {
            self.sites.push(Site { scalar: self.scalars.len(), origin: self.origin, check });
            self.scalars.push(0);
            self.scalars.len() - 1
        });
        let operands = [value.clone(), safe.clone()];
        self.map(Primitive::Trap(scalar), &operands, &value.shape, self.kind(value))
    }

    /// `new`, or `fallback` if any check so far has failed, in this run or an unsettled one.
    pub(crate) fn unless_faulted(&mut self, new: &Array, fallback: &Array) -> Array {
        self.guards = Some(
            self.sites
                .len()
                .checked_sub(1)
                .map_or(0, |last| check_set(last) | (check_set(last) - 1)),
        );
        let faulted = self.add(Primitive::Faulted(self.sites.len()), &[], &[], Kind::Int);
        let operands = [faulted, fallback.clone(), new.clone()];
        self.map(Primitive::Select, &operands, &new.shape, self.kind(new))
    }

    /// Folds the axes in `mask`, which remain with extent 1.
    pub(crate) fn reduce(&mut self, op: Binary, x: &Array, axes: AxisSet) -> Array {
        let folded = |axis: usize| axes.contains(axis);
        if x.shape.contains(&0) {
            let kept: Shape = x
                .shape
                .iter()
                .enumerate()
                .map(|(axis, &n)| if folded(axis) { 1 } else { n })
                .collect();
            return self.zeros(&kept, self.kind(x));
        }
        let mut order = self.order(std::slice::from_ref(x));
        // The kept axes that follow the last folded one in memory are the rows' inner side.
        let end = order
            .iter()
            .rposition(|&axis| folded(axis) && x.shape[axis] > 1)
            .map_or(0, |at| at + 1);
        let inner = order[end..].iter().map(|&axis| x.shape[axis]).product();
        order[..end].sort_by_key(|&axis| folded(axis));
        let kept: Shape =
            order.iter().map(|&axis| if folded(axis) { 1 } else { x.shape[axis] }).collect();
        let length =
            (0..x.shape.len()).filter(|&axis| folded(axis)).map(|axis| x.shape[axis]).product();
        let rows = Rows { outer: shape::count(&kept) / inner, length, inner };
        let kind = self.kind(x);
        let result = if length <= UNROLLED_LENGTH {
            let x = self.permute(x, &order);
            let first = Pattern::new([(rows.outer, (length * inner) as i64), (inner, 1)]);
            let mut total = self.view(&x, first.clone(), &kept);
            for step in 1..length {
                let next = self.view(&x, first.clone().moved((step * inner) as i64), &kept);
                total = self.binary(op, &total, &next);
            }
            total
        } else {
            let x = self.permute(x, &order);
            self.add(Primitive::Reduce(op, rows), &[x.id], &kept, kind)
        };
        self.permute(&result, &shape::inverse(&order))
    }

    /// `x`, with the coordinate along each listed axis given by an array that broadcasts to `shape`.
    pub(crate) fn take(&mut self, x: &Array, indices: &[(usize, Array)], shape: &[usize]) -> Array {
        let strides_of = |pattern: &Pattern| {
            let axes =
                pattern.per_axis(&x.shape).filter(|axes| axes.iter().all(|a| a.dims.len() <= 1))?;
            Some(axes.iter().map(|axis| axis.last().stride).collect::<Vec<_>>())
        };
        let (source, pattern) = self.base(x);
        let Some(strides) = strides_of(&pattern) else {
            let x = self.dense(x);
            return self.take(&x, indices, shape);
        };
        let order = pattern.axis_order(&x.shape).unwrap_or_else(|| (0..shape.len()).collect());
        let ordered: Shape = order.iter().map(|&axis| shape[axis]).collect();
        let given = |axis: usize| indices.iter().any(|(indexed, _)| *indexed == axis);
        let own =
            order.iter().map(|&axis| (shape[axis], if given(axis) { 0 } else { strides[axis] }));
        let own = Pattern { offset: pattern.offset, shifts: pattern.shifts, ..Pattern::new(own) };
        let iota = self.add(Primitive::Iota, &[], &[self.values[source].count], Kind::Int);
        let mut address = self.view(&iota, own, &ordered);
        for (axis, index) in indices {
            let index = self.broadcast(index, shape);
            let index = self.permute(&index, &order);
            let stride = self.fill(ScalarArg::Value(strides[*axis] as u32), &ordered, Kind::Int);
            let step = self.binary(Binary::Mul, &index, &stride);
            address = self.binary(Binary::Add, &address, &step);
        }
        let result = self.add(Primitive::Take, &[source, address.id], &ordered, self.kind(x));
        self.permute(&result, &shape::inverse(&order))
    }

    /// `arrange(x)` as a batch of matrices. `x` is copied unless rows or columns are runs in memory.
    pub(crate) fn operand(
        &mut self,
        x: &Array,
        [outer, inner]: [usize; 2],
        arrange: impl Fn(&mut Self, &Array) -> Array,
    ) -> Operand {
        let arranged = arrange(self, x);
        let runs = |side: &Pattern| side.dims.is_empty() || matches!(side.last().stride, 0 | 1);
        let in_place = |builder: &Self, x: &Array| {
            let (source, pattern) = builder.base(x);
            let (rest, inner) = pattern.split(inner)?;
            let (batch, outer) = rest.split(outer)?;
            (runs(&outer) || runs(&inner)).then_some(Operand {
                source,
                batch,
                outer,
                inner,
                patches: None,
            })
        };
        // A copy in `x`'s own order serves the forward product and the gradient's alike.
        let found = in_place(self, &arranged).or_else(|| {
            let copy = self.dense(x);
            let arranged = arrange(self, &copy);
            in_place(self, &arranged)
        });
        found.expect("a matrix that is stored densely has runs")
    }

    pub(crate) fn product(&mut self, product: Product, shape: &[usize]) -> Array {
        let sources = [product.left.source, product.right.source];
        self.add(Primitive::Product(product.into()), &sources, shape, Kind::Float)
    }

    pub(crate) fn opaque(
        &mut self,
        opaque: Opaque,
        inputs: &[Array],
        shape: &[usize],
        kind: Kind,
    ) -> Array {
        let ids: Vec<_> = inputs.iter().map(|x| self.dense(x).id).collect();
        self.add(Primitive::Opaque(opaque.into()), &ids, shape, kind)
    }

    /// Notes that `fast`, from a fast kernel, stands for `plain`, from the operation's expansion.
    pub(crate) fn note_expansion(&mut self, fast: &Array, plain: &Array) {
        // Views fold into their users, so it is the value behind them that a checker meets.
        let (base, layout) = self.base(fast);
        let count = self.values[base].count;
        assert!(layout.is_permutation_of(count), "a fast kernel's result is a whole value");
        let in_its_order = self.view(plain, layout.inverse(), &[count]);
        if in_its_order.id != base {
            self.expansions.push((base, in_its_order.id));
        }
    }

    /// A value to store for `x`, and where each of `x`'s elements lies in it.
    pub(super) fn output(&mut self, x: &Array) -> (Id, Pattern) {
        let (base, pattern) = self.base(x);
        if pattern.is_permutation_of(self.values[base].count) {
            return (base, pattern);
        }
        let order = self.order(std::slice::from_ref(x));
        let ordered = self.permute(x, &order);
        let stored = self.dense(&ordered);
        (stored.id, Pattern::permutation(&stored.shape, &shape::inverse(&order)))
    }
}
