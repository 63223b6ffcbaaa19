//! What the checker computes for each kernel of a plan, and how long it needs each stored value.

use std::collections::{HashMap, HashSet};

use wgrad_core::plan::{Id, Plan, Primitive};

pub(super) struct Schedule {
    /// The values that are taken from an expansion, and not from a fast kernel's own primitives.
    pub expansions: HashMap<Id, Id>,
    /// For each kernel: its stores, and all between them and stored values, inputs first.
    pub computed: Vec<Vec<Id>>,
    /// The last kernel for which each stored value is needed.
    pub last_read: HashMap<Id, usize>,
}

impl Schedule {
    pub fn of(plan: &Plan) -> Self {
        let mut schedule = Self {
            expansions: plan.expansions.iter().copied().collect(),
            computed: Vec::new(),
            last_read: HashMap::new(),
        };
        let mut stored = HashSet::new();
        for (number, kernel) in plan.kernels.iter().enumerate() {
            let stores = kernel.stores.iter().map(|store| store.value);
            let mut computed = Vec::new();
            let mut seen = HashSet::new();
            let mut stack: Vec<_> = stores.clone().map(|id| (id, false)).collect();
            while let Some((id, has_inputs)) = stack.pop() {
                let value = &plan.values[id];
                if has_inputs {
                    computed.push(id);
                } else if stored.contains(&id) || matches!(value.primitive, Primitive::Input(_)) {
                    schedule.last_read.insert(id, number);
                } else if seen.insert(id) {
                    let expansion = schedule.expansions.get(&id).map(std::slice::from_ref);
                    stack.push((id, true));
                    stack.extend(expansion.unwrap_or(&value.inputs).iter().map(|&id| (id, false)));
                }
            }
            stored.extend(stores);
            schedule.computed.push(computed);
        }
        schedule
    }
}
