//! Saving and restoring an optimizer.

use std::sync::atomic::Ordering::Relaxed;

use wgrad_core::internal::{StateInternals, TensorInternals};
use wgrad_core::{Buffer, Result, Tensor, realize};

use super::{Memory, Rule, RuleOptimizer, Slot};
use crate::nn::{StateDict, Stateful};
use crate::optim::count::StepCount;
use crate::optim::{Optimizer, ParamGroup, Resumption};

/// The rates that were loaded, until the next step.
///
/// A scheduler that is made meanwhile sets its first rates. If it is then loaded too, they give way.
pub(super) struct Loaded {
    pub groups: Vec<ParamGroup>,
    momentum: Option<f32>,
    pub resumption: Resumption,
}

impl Slot {
    fn key(&self, entry: &str) -> String {
        let dot = if self.name.is_empty() { "" } else { "." };
        format!("state.{}{dot}{entry}", self.name)
    }

    /// The memory that `state` describes, which has passed the strict comparison.
    fn recall(&self, names: &[&str], state: &StateDict) -> Result<Memory> {
        let entry = |name: &str| state.tensor(&self.key(name)).ok();
        let tensors = names.iter().filter_map(|name| entry(name));
        let tensors: Vec<_> = tensors.map(|tensor| self.param.conform(tensor)).collect();
        let skipped = entry("skipped").map(|count| count.to(self.param.value().device()));
        realize(&tensors.iter().chain(&skipped).collect::<Vec<_>>())?;
        Ok(Memory {
            steps: StepCount::new(state.count(&self.key("step"))?),
            state: tensors.iter().map(Buffer::new).collect(),
            skipped: skipped.as_ref().map(Buffer::new),
        })
    }
}

impl<R: Rule> RuleOptimizer<R> {
    pub(super) fn resumed(&self) -> Option<&Loaded> {
        self.loaded.as_ref().filter(|loaded| loaded.resumption.load(Relaxed))
    }

    pub(super) fn resume_rates(&mut self) {
        let Some(loaded) = self.loaded.take_if(|loaded| loaded.resumption.load(Relaxed)) else {
            return;
        };
        for (group, saved) in self.groups.iter_mut().zip(loaded.groups) {
            group.lr = saved.lr;
        }
        if let Some((momentum, saved)) = self.rule.momentum_mut().zip(loaded.momentum) {
            *momentum = saved;
        }
    }

    /// The entries that are there before the first step.
    fn numbers(&self) -> StateDict {
        let mut state = StateDict::new();
        for (number, group) in self.groups().iter().enumerate() {
            state.insert(format!("groups.{number}.lr"), group.lr);
            state.insert(format!("groups.{number}.initial_lr"), group.initial_lr);
        }
        if let Some(momentum) = self.resumed().map_or(self.rule.momentum(), |x| x.momentum) {
            state.insert("momentum", momentum);
        }
        for slot in &self.slots {
            if !slot.memory.steps.is_settled() {
                // If the device is lost, its tensors say so.
                let _ = slot.param.value().wait_for_checks();
            }
            let is_new = state.insert(slot.key("step"), slot.memory.steps.get() as i64).is_none();
            assert!(is_new, "state_dict: two of the parameters are called {}", slot.name);
        }
        state
    }
}

/// `groups.N.lr`, `groups.N.initial_lr`, `momentum`, and for each parameter `state.NAME.step`.
/// One that has been stepped also has its rule's tensors, such as `state.NAME.exp_avg`.
impl<R: Rule> Stateful for RuleOptimizer<R> {
    fn state_dict(&self) -> StateDict {
        let mut state = self.numbers();
        for slot in self.slots.iter().filter(|slot| slot.memory.steps.get() > 0) {
            for (number, name) in self.rule.state_names().iter().enumerate() {
                // There is none if the momentum was zero until now.
                let kept = slot.memory.state.get(number).map(Buffer::value);
                state.insert(
                    slot.key(name),
                    kept.unwrap_or_else(|| slot.param.value().zeros_like()),
                );
            }
            if let Some(skipped) = &slot.memory.skipped {
                state.insert(slot.key("skipped"), skipped.value());
            }
        }
        state
    }

    fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        let mut expected = self.numbers();
        let names = self.rule.state_names();
        let has_stepped = |slot: &&Slot| state.int(&slot.key("step")).is_ok_and(|steps| steps != 0);
        for slot in self.slots.iter().filter(has_stepped) {
            let value = slot.param.value();
            if state.get(&slot.key("skipped")).is_some() {
                expected.insert(slot.key("skipped"), Tensor::scalar(0, value.device()));
            }
            for name in names {
                expected.insert(slot.key(name), value.clone());
            }
        }
        state.expect_like(&expected)?;
        let memories = self.slots.iter().map(|slot| slot.recall(names, state));
        let memories = memories.collect::<Result<Vec<_>>>()?;
        // Nothing fails from here on: the comparison has found these entries.
        self.slots.iter_mut().zip(memories).for_each(|(slot, memory)| slot.memory = memory);
        for (number, group) in self.groups.iter_mut().enumerate() {
            group.lr = state.float(&format!("groups.{number}.lr"))? as f32;
            group.initial_lr = state.float(&format!("groups.{number}.initial_lr"))? as f32;
            group.is_scheduled = true;
        }
        if let Some((momentum, saved)) = self.rule.momentum_mut().zip(state.float("momentum").ok())
        {
            *momentum = saved as f32;
        }
        self.loaded = Some(Loaded {
            groups: self.groups.clone(),
            momentum: self.rule.momentum(),
            resumption: Resumption::default(),
        });
        Ok(())
    }
}
