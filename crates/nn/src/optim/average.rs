//! The moving average of a module's weights.

use std::collections::HashSet;

use wgrad_core::composite::{Operation, Record, untaped};
use wgrad_core::internal::{Outcome, StateInternals, TensorInternals};
use wgrad_core::{Buffer, DType, Param, Result, Tensor};

use super::count::StepCount;
use super::unless_skipped;
use crate::module::copy::{Copier, copy_to_box};
use crate::module::state_dict::load_module;
use crate::nn::{Module, StateDict, Stateful};

/// Of `[average, value]`. In this form a weight that stands still keeps its bits.
static APPROACH: Operation =
    Operation::composite("average", |c| &c.inputs[0] + (&c.inputs[1] - &c.inputs[0]) * c.float(0));

/// A copy of a module whose weights are the exponential moving average of the original's.
///
/// It is PyTorch's `AveragedModel` with `get_ema_multi_avg_fn(decay)`.
pub struct AveragedModel<M: ?Sized> {
    module: Box<M>,
    /// Each average with its original.
    params: Vec<(Param, Param)>,
    buffers: Vec<(Buffer, Buffer)>,
    decay: f32,
    use_buffers: bool,
    updates: StepCount,
    /// How many of them followed a skipped step, if any could have.
    skipped: Option<Buffer>,
}

impl<M: Module + ?Sized> AveragedModel<M> {
    /// Takes a [`Module::deep_copy`] of `module`, in evaluation mode. An update keeps `decay` of it.
    #[track_caller]
    pub fn new(module: &M, decay: f32) -> Self {
        assert!(
            (0.0..=1.0).contains(&decay),
            "AveragedModel: the decay is {decay}, but must be from 0 to 1"
        );
        let mut copier = Copier::new();
        let copy = match copy_to_box(module, &mut copier) {
            Ok(copy) => copy,
            Err(error) => panic!("AveragedModel: {error}"),
        };
        copy.eval();
        let params = module.parameters().into_iter().map(|x| (copier.param(&x), x)).collect();
        let mut seen = HashSet::new();
        let buffers = module.named_buffers().into_iter().filter(|(_, x)| seen.insert(x.id()));
        let buffers = buffers.map(|(_, x)| (copier.buffer(&x), x)).collect();
        Self {
            module: copy,
            params,
            buffers,
            decay,
            use_buffers: false,
            updates: StepCount::default(),
            skipped: None,
        }
    }

    /// Whether f32 buffers, such as running statistics, are averaged too. Default: they are copied.
    pub fn use_buffers(self, use_buffers: bool) -> Self {
        Self { use_buffers, ..self }
    }

    /// The averaged copy, to evaluate or to save.
    pub fn module(&self) -> &M {
        &self.module
    }

    /// Call this after each step. The first update copies. The work joins the next run.
    ///
    /// After a step that was skipped or called off, it does nothing.
    #[track_caller]
    pub fn update(&mut self) {
        let _scope = untaped();
        let originals = self.params.iter().map(|(_, original)| original);
        let mut trained = originals.filter(|original| !original.is_frozen());
        let step = trained.find_map(Param::last_step);
        let step = step.as_ref();
        if step.and_then(Outcome::called_off) == Some(true) {
            return;
        }
        let updates = self.updates.get();
        let skip = step.and_then(Outcome::skip_condition);
        if let Some(skip) = skip.filter(|_| self.skipped.is_none()) {
            self.skipped = Some(Buffer::new(&Tensor::from_slice(&[0], [], skip.device())));
        }
        // Only the device knows whether all the updates so far were skipped.
        let is_first = self.skipped.as_ref().map(|skipped| skipped.value().eq(updates as i32));
        let next = |average: Tensor, value: Tensor, is_averaged: bool| {
            let mut new = value.clone();
            if is_averaged && updates > 0 && value.dtype() == DType::F32 {
                let record = Record::new(&APPROACH, value.shape()).scalars([1.0 - self.decay]);
                new = record.of(&[&average, &value]);
                if let Some(is_first) = &is_first {
                    new = is_first.to(value.device()).if_else(value, new);
                }
            }
            unless_skipped(step, &average, new)
        };
        for (average, original) in &self.params {
            average.set(&next(average.value(), original.value(), true));
        }
        for (average, original) in &self.buffers {
            average.set(&next(average.value(), original.value(), self.use_buffers));
        }
        if let Some((skipped, skip)) = self.skipped.as_ref().zip(skip) {
            skipped.set(&(skipped.value() + skip.to(skipped.value().device())));
        }
        self.updates.add(step);
    }

    /// The updates that took effect. It waits for the device, whose loss the weights would show.
    fn averaged(&self) -> usize {
        if let Some((average, _)) = self.params.first().filter(|_| !self.updates.is_settled()) {
            let _ = average.value().wait_for_checks();
        }
        let skipped = self.skipped.as_ref().and_then(|skipped| skipped.value().peek_int());
        self.updates.get().saturating_sub(skipped.unwrap_or(0) as usize)
    }
}

/// `n_averaged`, and the copy's entries under `module`.
impl<M: Module + ?Sized> Stateful for AveragedModel<M> {
    fn state_dict(&self) -> StateDict {
        let mut state = StateDict::new();
        state.insert("n_averaged", self.averaged() as i64);
        state.insert_nested("module", self.module.state_dict());
        state
    }

    fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        state.expect_like(&self.state_dict())?;
        let updates = state.count("n_averaged")?;
        load_module(&self.module, &state.nested("module"), true)?;
        self.updates = StepCount::new(updates);
        self.skipped = None;
        Ok(())
    }
}

impl<M: ?Sized> std::fmt::Debug for AveragedModel<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("AveragedModel")
            .field("decay", &self.decay)
            .field("updates", &self.updates.get())
            .finish_non_exhaustive()
    }
}
