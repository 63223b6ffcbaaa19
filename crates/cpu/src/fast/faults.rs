//! The record of failed checks, which all threads of a kernel share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use wgrad_core::backend::{FAULT_SLOTS, Fault};

pub(super) struct Faults {
    raised: AtomicBool,
    /// The site in the high half and the value in the low half, or 0.
    slots: [AtomicU64; FAULT_SLOTS],
}

impl Faults {
    pub fn new() -> Self {
        Self { raised: AtomicBool::new(false), slots: [const { AtomicU64::new(0) }; FAULT_SLOTS] }
    }

    pub fn is_raised(&self) -> bool {
        self.raised.load(Relaxed)
    }

    #[cold]
    pub fn raise(&self, site: u32, value: u32) {
        let record = u64::from(site) << 32 | u64::from(value);
        let slot = &self.slots[site as usize % FAULT_SLOTS];
        if slot.compare_exchange(0, record, Relaxed, Relaxed).is_ok() {
            self.raised.store(true, Relaxed);
        }
    }

    pub fn take(&mut self) -> Vec<Fault> {
        if !std::mem::take(self.raised.get_mut()) {
            return Vec::new();
        }
        let records = self.slots.iter_mut().map(|slot| std::mem::take(slot.get_mut()));
        let claimed = records.filter(|&record| record != 0);
        claimed.map(|record| Fault { site: (record >> 32) as u32, value: record as u32 }).collect()
    }
}
