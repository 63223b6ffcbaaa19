//! The bounded cache of plans, looked up by the whole key.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::plan::Plan;
use crate::storage::backend::Compiled;

const MAX_PLANS: usize = 512;
/// A bound on the summed sizes of the plans' graphs. With its kernels, a value takes about 500 bytes.
const MAX_VALUES: usize = 1 << 19;
/// The same for plans that have run only once, which may never come again.
const MAX_UNPROVEN_VALUES: usize = 1 << 16;
const MAX_FORGOTTEN: usize = 4096;

pub(super) struct Cached {
    pub plan: Arc<Plan>,
    pub compiled: Compiled,
    pub bytes_moved: usize,
    /// The number of the last run that used it.
    pub used_at: u64,
    /// Its runs in a row that needed new buffers.
    pub shortages: u32,
}

struct Entry {
    cached: Cached,
    /// Whether it has been asked for twice.
    is_proven: bool,
}

#[derive(Default)]
pub(super) struct PlanCache {
    plans: FxHashMap<Box<[usize]>, Entry>,
    /// The hashes of dropped keys. One that comes again is proven, so a long step is not built anew
    /// each time.
    forgotten: FxHashSet<u64>,
}

impl PlanCache {
    pub fn get(&mut self, key: &[usize]) -> Option<&mut Cached> {
        let entry = self.plans.get_mut(key)?;
        entry.is_proven = true;
        Some(&mut entry.cached)
    }

    /// Adds a plan, after dropping the least recently used ones if the cache is full.
    pub fn insert(&mut self, key: &[usize], cached: Cached) -> &mut Cached {
        let is_proven = self.forgotten.remove(&FxBuildHasher.hash_one(key));
        self.trim(MAX_UNPROVEN_VALUES, |entry| !entry.is_proven);
        self.trim(MAX_VALUES.saturating_sub(cached.plan.values.len()), |_| true);
        &mut self.plans.entry(key.into()).or_insert(Entry { cached, is_proven }).cached
    }

    /// Drops plans that `counts`, until they have at most `values` and there is room for another.
    fn trim(&mut self, values: usize, counts: impl Fn(&Entry) -> bool) {
        loop {
            let counted = || self.plans.iter().filter(|(_, entry)| counts(entry));
            let held: usize = counted().map(|(_, entry)| entry.cached.plan.values.len()).sum();
            let is_full = held > values || counted().count() >= MAX_PLANS;
            let stale = counted().min_by_key(|(_, entry)| entry.cached.used_at).filter(|_| is_full);
            let Some(stale) = stale.map(|(key, _)| key.clone()) else { return };
            if self.forgotten.len() == MAX_FORGOTTEN {
                self.forgotten.clear();
            }
            self.forgotten.insert(FxBuildHasher.hash_one(&stale));
            self.plans.remove(&stale);
        }
    }

    /// Where `key` first departs from the cached key that agrees with it longest.
    pub fn longest_match(&self, key: &[usize]) -> usize {
        let shared = |other: &[usize]| key.iter().zip(other).take_while(|(a, b)| a == b).count();
        self.plans.keys().map(|other| shared(other)).max().unwrap_or(0)
    }
}
