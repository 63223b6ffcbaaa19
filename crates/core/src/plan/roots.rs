//! Chooses the roots: values that are computed once. All others are inlined where they are used.

use smallvec::SmallVec;

use super::{Binary, Id, Limits, Primitive, Scalar, Value};

/// The most work, in additions, that one root inlines.
const MAX_COST: usize = 96;
/// Work that is cheaper to repeat than to store and load.
const REPEATABLE_COST: usize = 14;
/// Work that may be repeated for every element that it is broadcast to.
const TRIVIAL_COST: usize = 6;

/// Which roots a value would be inlined into.
#[derive(Clone, Copy, PartialEq)]
enum Users {
    None,
    One(Id),
    Many,
}

/// What inlining a value brings into a kernel.
#[derive(Clone, Default)]
struct Footprint {
    cost: usize,
    /// The longest chain of inlined values.
    depth: usize,
    loads: SmallVec<[Id; 4]>,
    scalars: SmallVec<[usize; 4]>,
    traps: bool,
    reads_fault: bool,
}

fn extend_distinct(set: &mut SmallVec<[usize; 4]>, more: impl IntoIterator<Item = usize>) {
    for item in more {
        if !set.contains(&item) {
            set.push(item);
        }
    }
}

/// The inputs that must be in memory.
fn stored_inputs(value: &Value) -> &[Id] {
    match value.primitive {
        Primitive::Product(_) | Primitive::Opaque(_) => &value.inputs,
        Primitive::Take => &value.inputs[..1],
        _ => &[],
    }
}

/// For each value, whether it is a root. Dead values are not.
pub(super) fn choose(values: &[Value], outputs: &[Id], limits: &Limits) -> Vec<bool> {
    let mut chooser = Chooser {
        values,
        limits,
        root: vec![false; values.len()],
        users: vec![Users::None; values.len()],
        broadcast: vec![false; values.len()],
        footprints: vec![Footprint::default(); values.len()],
    };
    outputs.iter().for_each(|&id| chooser.root[id] = true);
    chooser.find_users();
    // A late promotion changes the footprints of earlier users, so repeat until there is none.
    while chooser.weigh() {}
    chooser.root
}

struct Chooser<'a> {
    values: &'a [Value],
    limits: &'a Limits,
    root: Vec<bool>,
    users: Vec<Users>,
    broadcast: Vec<bool>,
    footprints: Vec<Footprint>,
}

impl Chooser<'_> {
    fn is_live(&self, id: Id) -> bool {
        self.root[id] || self.users[id] != Users::None
    }

    fn find_users(&mut self) {
        use Primitive::*;
        for (id, value) in self.values.iter().enumerate().rev() {
            if !self.is_live(id) {
                continue;
            }
            self.root[id] |= matches!(
                value.primitive,
                Input(_) | Copy { .. } | Reduce(..) | Product(_) | Opaque(_)
            );
            stored_inputs(value).iter().for_each(|&input| self.root[input] = true);
            let mut user =
                if self.users[id] == Users::Many { Users::One(id) } else { self.users[id] };
            if let View(pattern) = &value.primitive {
                let input = value.inputs[0];
                let base = &self.values[value.inputs[0]];
                user = self.users[id];
                self.broadcast[input] |= self.broadcast[id] || value.count > base.count;
                // Inlined through a transposition, every load behind it would be strided.
                self.root[input] |= pattern.last().stride > 1
                    && base.anchored == base.count
                    && pattern.is_permutation_of(base.count);
            }
            if self.root[id] {
                user = Users::One(id);
            }
            for &input in &value.inputs {
                let alone = self.users[input] == Users::None || self.users[input] == user;
                self.users[input] = if alone { user } else { Users::Many };
            }
        }
    }

    fn footprint(&self, value: &Value) -> Footprint {
        let mut sum = Footprint::default();
        match &value.primitive {
            Primitive::Fill(Scalar::Argument(scalar)) => sum.scalars.push(*scalar),
            Primitive::Trap(scalar) => (sum.scalars, sum.traps) = ([*scalar][..].into(), true),
            Primitive::Faulted(_) => sum.reads_fault = true,
            Primitive::View(pattern) => {
                sum.scalars.extend(pattern.shifts.iter().map(|shift| shift.scalar));
                // Views that did not fold into one cost divisions.
                sum.cost = 8 * usize::from(matches!(
                    self.values[value.inputs[0]].primitive,
                    Primitive::View(_)
                ));
            }
            Primitive::Unary(op) => sum.cost = op.cost(),
            Primitive::Binary(op) => sum.cost = op.cost(),
            Primitive::Select => sum.cost = 1,
            Primitive::Take => sum.cost = 2,
            _ => {}
        }
        for &input in &value.inputs {
            if self.root[input] {
                extend_distinct(&mut sum.loads, [input]);
            } else {
                let part = &self.footprints[input];
                // Work on a single element is the same for the whole kernel.
                sum.cost += if self.values[input].count == 1 && value.count > 1 {
                    part.cost / 8
                } else {
                    part.cost
                };
                extend_distinct(&mut sum.loads, part.loads.iter().copied());
                extend_distinct(&mut sum.scalars, part.scalars.iter().copied());
                sum.depth = sum.depth.max(part.depth + 1);
                sum.traps |= part.traps;
                sum.reads_fault |= part.reads_fault;
            }
        }
        sum
    }

    /// The inlined input to make a root, if `value` does not fit one kernel.
    fn overflow(&self, value: &Value, footprint: &Footprint) -> Option<Id> {
        let inlined = value.inputs.iter().copied().filter(|&input| !self.root[input]);
        // Its store, the fault record and scratch memory each take a binding too.
        let too_big = footprint.cost.max(footprint.depth) > MAX_COST
            || footprint.loads.len() + 3 > self.limits.bindings
            || footprint.scalars.len() > self.limits.scalars;
        let size = |&input: &Id| {
            let part = &self.footprints[input];
            part.cost + part.depth + 16 * part.loads.len() + 8 * part.scalars.len()
        };
        let input = if footprint.traps && footprint.reads_fault {
            inlined.into_iter().find(|&input| self.footprints[input].traps)?
        } else {
            inlined.max_by_key(size).filter(|_| too_big)?
        };
        Some(match (&self.values[input].primitive, &self.values[input].inputs[..]) {
            (Primitive::View(_), &[base]) if !self.root[base] && size(&base) > 0 => base,
            _ => input,
        })
    }

    /// Whether `value` adds a product to a running sum, as the gradient of a weight in a loop does.
    ///
    /// Each product then adds to that sum in its epilogue. Otherwise they would wait in memory to be
    /// added in groups, and each size of the last group would be another kernel.
    fn accumulates(&self, value: &Value) -> bool {
        use Primitive::{Input, Product};
        let sum = Primitive::Binary(Binary::Add);
        let is_product = |&input: &Id| {
            matches!(self.values[input].primitive, Product(_)) && self.users[input] != Users::Many
        };
        let is_term = |&input: &Id| {
            let primitive = &self.values[input].primitive;
            self.root[input] && (matches!(primitive, Input(_) | Product(_)) || *primitive == sum)
        };
        value.primitive == sum
            && value.inputs.iter().any(is_product)
            && value.inputs.iter().all(is_term)
    }

    fn is_worth_storing(&self, id: Id, footprint: &Footprint) -> bool {
        let value = &self.values[id];
        if matches!(value.primitive, Primitive::View(_)) {
            return false;
        }
        if footprint.loads.is_empty() {
            let is_spread = self.broadcast[id] && value.count > 1 && footprint.cost > TRIVIAL_COST;
            return is_spread
                || (self.users[id] == Users::Many && footprint.cost > 3 * REPEATABLE_COST);
        }
        let loaded: usize =
            footprint.loads.iter().map(|&load| self.values[load].count.min(value.count)).sum();
        // Storing this value in place of a product that nothing else needs is free.
        let replaces_product = footprint.loads.iter().any(|&load| {
            matches!(self.values[load].primitive, Primitive::Product(_))
                && self.users[load] == Users::One(id)
        });
        let dear =
            footprint.cost > REPEATABLE_COST || (value.count > 1 && 4 * loaded > 7 * value.count);
        // What follows a reduction is free in that kernel, once for each row.
        let ends_reduction =
            |&load: &Id| matches!(self.values[load].primitive, Primitive::Reduce(..));
        let repeated = footprint.cost > TRIVIAL_COST
            || footprint.loads.len() > 1
            || footprint.loads.iter().any(ends_reduction);
        (self.users[id] == Users::Many && (dear || replaces_product))
            || (self.broadcast[id] && value.count > 1 && repeated)
    }

    /// One pass over the graph. Returns whether it made a root of a value that it had passed.
    fn weigh(&mut self) -> bool {
        let mut promoted = false;
        for (id, value) in self.values.iter().enumerate() {
            if !self.is_live(id) {
                continue;
            }
            let mut footprint = self.footprint(value);
            while let Some(input) = self.overflow(value, &footprint) {
                (self.root[input], promoted) = (true, true);
                for &view in &value.inputs {
                    self.footprints[view] = self.footprint(&self.values[view]);
                }
                footprint = self.footprint(value);
            }
            self.root[id] |= self.accumulates(value) || self.is_worth_storing(id, &footprint);
            self.footprints[id] = footprint;
        }
        promoted
    }
}
