//! Groups roots into kernels: each joins a kernel that makes or loads its inputs, if it can.

use rustc_hash::FxHashMap;

use super::inline::Inliner;
use super::program::intern;
use super::{
    Code, Id, Instruction, Kernel, Level, Limits, MAX_ROW_LENGTH, Pattern, Primitive, Store, Value,
    Work,
};

/// Longer programs spill registers and compile slowly.
const MAX_INSTRUCTIONS: usize = 192;
/// A write of up to this many elements costs less than its launch.
const SMALL_WRITE: usize = 4096;
/// How far back such a write looks for a kernel to share.
const RECENT_WRITES: usize = 64;

/// A kernel that may still grow. Until the end, its stores list every root that it computes.
struct Group {
    kernel: Kernel,
    /// Groups run in the order of this number.
    time: usize,
    /// Whether another group must run after it, so that it cannot be put off.
    awaited: bool,
    /// Whether it runs right after the other group of its time.
    follows: bool,
}

struct Fuser<'a> {
    values: &'a [Value],
    limits: &'a Limits,
    groups: Vec<Group>,
    group_of: Vec<Option<usize>>,
    /// For each root, its readers that are not in its group. An output counts as one.
    outside_readers: Vec<usize>,
    /// The last group to load a value in this way.
    loaded_by: FxHashMap<(Id, Pattern), usize>,
    trapping: Vec<usize>,
    /// The groups that look at the fault record, the latest last.
    guarded: Vec<usize>,
    clock: usize,
}

/// The kernels that compute `outputs`, in order.
pub(super) fn fuse(
    values: &[Value],
    roots: &[bool],
    outputs: &[Id],
    limits: &Limits,
) -> Vec<Kernel> {
    let computed = |&id: &Id| roots[id] && !matches!(values[id].primitive, Primitive::Input(_));
    let mut inliner = Inliner::new(values, roots);
    let singles: Vec<_> =
        (0..values.len()).filter(computed).map(|id| alone(values, &mut inliner, id)).collect();
    let mut fuser = Fuser {
        values,
        limits,
        groups: Vec::new(),
        group_of: vec![None; values.len()],
        outside_readers: vec![0; values.len()],
        loaded_by: FxHashMap::default(),
        trapping: Vec::new(),
        guarded: Vec::new(),
        clock: 0,
    };
    for source in singles.iter().flat_map(Kernel::sources).chain(outputs.iter().copied()) {
        fuser.outside_readers[source] += 1;
    }
    singles.into_iter().for_each(|single| fuser.place(single));
    fuser.move_bias_gradients();
    fuser.groups.sort_by_key(|group| (group.time, group.follows));
    let finish = |Group { mut kernel, .. }| {
        kernel.stores.retain(|store| fuser.outside_readers[store.value] > 0);
        kernel.program.shrink_to_fit();
        kernel
    };
    fuser.groups.into_iter().map(finish).collect()
}

/// The kernel that computes just `root`.
fn alone(values: &[Value], inliner: &mut Inliner, root: Id) -> Kernel {
    let work = match &values[root].primitive {
        Primitive::Reduce(_, rows) => Work::Reduce(*rows),
        Primitive::Product(product) => Work::Product(product.clone()),
        Primitive::Opaque(opaque) => Work::Opaque((**opaque).clone(), values[root].inputs.to_vec()),
        _ => Work::Map(values[root].count),
    };
    let (program, register) = match work {
        Work::Opaque(..) => Default::default(),
        _ => inliner.program_of(root),
    };
    Kernel { work, program, stores: vec![Store { value: root, register }] }
}

impl Fuser<'_> {
    fn place(&mut self, single: Kernel) {
        let root = single.stores[0].value;
        let sources = single.sources();
        let mut needed: Vec<_> =
            sources.iter().filter_map(|&source| self.group_of[source]).collect();
        let loads: Vec<_> = (single.codes())
            .filter_map(|code| match code {
                Code::Load(source, pattern) if pattern.distinct() == pattern.count() => {
                    Some((*source, pattern.clone()))
                }
                _ => None,
            })
            .collect();
        let mut candidates = needed.clone();
        candidates.extend(loads.iter().filter_map(|load| self.loaded_by.get(load)));
        candidates.sort_by_key(|&group| std::cmp::Reverse(self.groups[group].time));
        candidates.dedup();
        // A write must see the faults of the traps before it, and of no others.
        if single.reads_fault() {
            needed.extend(&self.trapping);
            // Small writes, such as running statistics, need no kernel of their own.
            let count = single.count(Level::Element);
            let has_count = |&&group: &&usize| {
                let kernel = &self.groups[group].kernel;
                [Level::Element, Level::Row].iter().any(|&level| kernel.count(level) == count)
            };
            let recent = self.guarded.iter().rev().take(RECENT_WRITES).filter(has_count);
            candidates.extend(recent.filter(|_| count <= SMALL_WRITE));
        } else if single.traps() {
            needed.extend(&self.guarded);
        }
        let latest = needed.iter().map(|&group| self.groups[group].time).max().unwrap_or(0);
        let joined = candidates.into_iter().find_map(|index| {
            let group = &self.groups[index];
            let in_time = group.time >= latest || !group.awaited;
            Some((index, in_time.then(|| self.join(&group.kernel, &single, &sources)).flatten()?))
        });
        self.clock += 1;
        let (index, kernel) = joined.unwrap_or((self.groups.len(), single));
        if kernel.traps() && !self.trapping.contains(&index) {
            self.trapping.push(index);
        }
        if kernel.reads_fault() && self.guarded.last() != Some(&index) {
            self.guarded.push(index);
        }
        match self.groups.get_mut(index) {
            Some(group) if group.time >= latest => group.kernel = kernel,
            Some(group) => (group.kernel, group.time) = (kernel, self.clock),
            None => {
                self.groups.push(Group { kernel, time: self.clock, awaited: false, follows: false })
            }
        }
        needed
            .into_iter()
            .filter(|&group| group != index)
            .for_each(|group| self.groups[group].awaited = true);
        for source in sources.into_iter().filter(|&source| self.group_of[source] == Some(index)) {
            self.outside_readers[source] -= 1;
        }
        self.loaded_by.extend(loads.into_iter().map(|load| (load, index)));
        self.group_of[root] = Some(index);
    }

    /// Puts a sum off until after the next product that reads its terms, which may take it over.
    fn move_bias_gradients(&mut self) {
        let mut products: FxHashMap<Id, Vec<usize>> = FxHashMap::default();
        for (index, group) in self.groups.iter().enumerate() {
            group
                .kernel
                .operands()
                .first()
                .into_iter()
                .for_each(|&left| products.entry(left).or_default().push(index));
        }
        for index in 0..self.groups.len() {
            let group = &self.groups[index];
            let Some((source, rows)) = group.kernel.plain_sum().filter(|_| !group.awaited) else {
                continue;
            };
            let mut readers =
                products.get(&source).into_iter().flatten().map(|&other| &self.groups[other]);
            let sums_it = |other: &&Group| matches!(&other.kernel.work, Work::Product(product) if product.sums_left_as(source, rows));
            if let Some(time) =
                readers.find(sums_it).map(|other| other.time).filter(|&time| time > group.time)
            {
                (self.groups[index].time, self.groups[index].follows) = (time, true);
            }
        }
    }

    /// `host` with `guest`'s root added, if their loops agree and the result is within the limits.
    fn join(&self, host: &Kernel, guest: &Kernel, guest_sources: &[Id]) -> Option<Kernel> {
        let elements = guest.count(Level::Element);
        let same_size = host.count(Level::Element) == elements;
        let (work, guest_level) = match (&host.work, &guest.work) {
            (_, Work::Map(_)) if same_size => (&host.work, Level::Element),
            (_, Work::Map(_)) if host.count(Level::Row) == elements => (&host.work, Level::Row),
            (Work::Map(_), Work::Reduce(_)) if same_size => (&guest.work, Level::Element),
            (Work::Reduce(a), Work::Reduce(b)) if a == b => (&host.work, Level::Element),
            _ => return None,
        };
        let replayed = |kernel: &Kernel| self.values[kernel.stores[0].value].replayed;
        if replayed(host) != replayed(guest) {
            return None;
        }
        let mut program = Vec::with_capacity(host.program.len() + guest.program.len());
        program.extend_from_slice(&host.program);
        let mut kernel = Kernel { work: work.clone(), program, stores: host.stores.clone() };
        let mut registers = Vec::with_capacity(guest.program.len());
        for instruction in &guest.program {
            let instruction = Instruction {
                code: instruction.code.renamed(|register| registers[register]),
                level: if instruction.level == Level::Element { guest_level } else { Level::Row },
                kind: instruction.kind,
            };
            let made_here =
                host.stores.iter().find(|store| Some(store.value) == instruction.code.source());
            registers.push(match made_here {
                Some(store) => self.forward(&mut kernel, store, instruction)?,
                None => intern(&mut kernel.program, instruction),
            });
        }
        kernel
            .stores
            .push(Store { register: registers[guest.stores[0].register], ..guest.stores[0] });

        let is_stored = |store: &&Store| {
            self.outside_readers[store.value] > usize::from(guest_sources.contains(&store.value))
        };
        let bindings = kernel.sources().len()
            + kernel.stores.iter().filter(is_stored).count()
            + usize::from(kernel.traps() || kernel.reads_fault())
            + usize::from(matches!(kernel.work, Work::Reduce(_)));
        let fits = bindings <= self.limits.bindings
            && kernel.scalars().len() <= self.limits.scalars
            && kernel.program.len() <= MAX_INSTRUCTIONS
            && !(kernel.traps() && kernel.reads_fault());
        fits.then_some(kernel)
    }

    /// The register that can stand for `load`, which reads a value that `kernel` itself computes.
    fn forward(&self, kernel: &mut Kernel, store: &Store, load: Instruction) -> Option<usize> {
        let Code::Load(_, pattern) = &load.code else { return None };
        if self.values[store.value].primitive == (Primitive::Copy { sealed: true }) {
            return None;
        }
        match (kernel.program[store.register].level, load.level, &kernel.work) {
            (made, wanted, _) if made == wanted => pattern.is_identity().then_some(store.register),
            (Level::Row, _, Work::Reduce(rows))
                if rows.inner == 1 && rows.length <= MAX_ROW_LENGTH =>
            {
                let along_rows = *pattern == Pattern::new([(rows.outer, 1), (rows.length, 0)]);
                let spread = Instruction { code: Code::Spread(store.register), ..load };
                along_rows.then(|| intern(&mut kernel.program, spread))
            }
            _ => None,
        }
    }
}
