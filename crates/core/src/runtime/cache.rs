//! The bounded cache of plans, looked up by the whole key.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::backend::Compiled;
use crate::plan::Plan;

const MAX_PLANS: usize = 512;
/// A bound on the summed sizes of the plans' graphs, which take about 200 bytes a value.
const MAX_VALUES: usize = 1 << 19;

pub(super) struct Cached {
    pub plan: Arc<Plan>,
    pub compiled: Compiled,
    pub bytes_moved: usize,
    /// The number of the last run that used it.
    pub used_at: u64,
}

#[derive(Default)]
pub(super) struct PlanCache {
    plans: FxHashMap<Box<[usize]>, Cached>,
    values: usize,
}

impl PlanCache {
    pub fn get(&mut self, key: &[usize]) -> Option<&mut Cached> {
        self.plans.get_mut(key)
    }

    /// Adds a plan, after dropping the least recently used ones if the cache is full.
    pub fn insert(&mut self, key: &[usize], cached: Cached) -> &mut Cached {
        self.values += cached.plan.values.len();
        while self.plans.len() >= MAX_PLANS || self.values > MAX_VALUES {
            let Some((stale, _)) = self.plans.iter().min_by_key(|(_, cached)| cached.used_at)
            else {
                break;
            };
            self.values -= self.plans.remove(&stale.clone()).map_or(0, |old| old.plan.values.len());
        }
        self.plans.entry(key.into()).or_insert(cached)
    }

    /// Where `key` first departs from the cached key that agrees with it longest.
    pub fn longest_match(&self, key: &[usize]) -> usize {
        let shared = |other: &[usize]| key.iter().zip(other).take_while(|(a, b)| a == b).count();
        self.plans.keys().map(|other| shared(other)).max().unwrap_or(0)
    }
}
