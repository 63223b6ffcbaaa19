//! The moving average of a module's weights.

use std::collections::HashSet;

use wgrad_core::composite::{Operation, Record, untaped};
use wgrad_core::{Buffer, DType, Param, Result, Tensor};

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
    updates: usize,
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
        Self { module: copy, params, buffers, decay, use_buffers: false, updates: 0 }
    }

    /// Whether f32 buffers, such as running statistics, are averaged too. Default: they are copied.
    pub fn use_buffers(self, use_buffers: bool) -> Self {
        Self { use_buffers, ..self }
    }

    /// The averaged copy, to evaluate or to save.
    pub fn module(&self) -> &M {
        &self.module
    }

    /// Call this after each step. The first update copies. The work joins the device's next run.
    #[track_caller]
    pub fn update(&mut self) {
        let _scope = untaped();
        let next = |average: Tensor, value: Tensor| {
            if self.updates == 0 || value.dtype() != DType::F32 {
                return value;
            }
            Record::new(&APPROACH, value.shape()).words([1.0 - self.decay]).of(&[&average, &value])
        };
        for (average, original) in &self.params {
            average.set(&next(average.value(), original.value()));
        }
        for (average, original) in &self.buffers {
            let value = original.value();
            average.set(&if self.use_buffers { next(average.value(), value) } else { value });
        }
        self.updates += 1;
    }
}

/// `n_averaged`, and the copy's entries under `module`.
impl<M: Module + ?Sized> Stateful for AveragedModel<M> {
    fn state_dict(&self) -> StateDict {
        let mut state = StateDict::new();
        state.insert("n_averaged", self.updates as i64);
        state.insert_nested("module", self.module.state_dict());
        state
    }

    fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        state.expect_like(&self.state_dict())?;
        let updates = state.count("n_averaged")?;
        load_module(&self.module, &state.nested("module"), true)?;
        self.updates = updates;
        Ok(())
    }
}

impl<M: ?Sized> std::fmt::Debug for AveragedModel<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("AveragedModel")
            .field("decay", &self.decay)
            .field("updates", &self.updates)
            .finish_non_exhaustive()
    }
}
