//! The mean of a loss over batches, in some of which few labels count, or none.

use wgrad_core::composite::untaped;
use wgrad_core::{Buffer, Device, Result, Tensor};
use wgrad_nn::internal::with_divisors;
use wgrad_nn::nn::{Module, StateDict, Stateful};

/// A batch's mean loss, and how much it counts among other batches.
pub(crate) struct BatchLoss {
    pub mean: Tensor,
    /// The labels that a cross-entropy counted, or else the examples.
    pub weight: Tensor,
}

impl BatchLoss {
    /// Of the `loss` of a batch of so many `examples`.
    pub fn of(examples: usize, loss: impl FnOnce() -> Tensor) -> Self {
        let (mean, divisors) = with_divisors(loss);
        let divisors: Vec<_> = divisors.iter().map(|x| x.to(mean.device())).collect();
        let weight = match &divisors[..] {
            [] => Tensor::scalar(examples as f32, mean.device()),
            [only] => only.clone(),
            several => {
                // One term with no label makes the whole loss NaN.
                let several = Tensor::stack(several, 0);
                let is_void = several.amin(..).eq(0) & mean.detach().reshape(()).isnan();
                is_void.if_else(0, several.amax(..))
            }
        };
        Self { mean, weight }
    }

    /// The mean times the weight. With no label the mean is 0/0, which is no sign of divergence.
    pub fn total(&self) -> Tensor {
        let mean = self.mean.detach().float().reshape(());
        (self.weight.eq(0) & mean.isnan()).if_else(0, mean * &self.weight)
    }
}

/// The sums over an epoch so far. A buffer's write joins the step's own run, so it costs no wait.
pub(crate) struct LossSum {
    total: Buffer,
    weight: Buffer,
    lacks_weight: bool,
}

/// The names of the two in a checkpoint.
const TOTAL: &str = "";
const WEIGHT: &str = "weight";

impl LossSum {
    pub fn new(device: &Device) -> Self {
        let zero = || Buffer::new(&Tensor::zeros([], device));
        Self { total: zero(), weight: zero(), lacks_weight: false }
    }

    /// Adds a batch, or a rank's share that stands for a batch `scale` times its size.
    pub fn add(&self, batch: &BatchLoss, scale: f32) {
        // As the library's own writes, these stand if the step is skipped, and so show a NaN.
        let _scope = untaped();
        self.total.set(&(self.total.value() + batch.total() * scale));
        self.weight.set(&(self.weight.value() + &batch.weight * scale));
    }

    /// For the ranks to average.
    pub fn buffers(&self) -> impl Module {
        [&self.total, &self.weight]
    }

    /// The mean, unless no label has counted yet.
    pub fn mean(&self) -> Result<Option<f32>> {
        let total = self.total.value().item()?;
        let weight = self.weight.value().item()?;
        Ok((weight != 0.0 || total != 0.0).then(|| total / weight))
    }

    /// A checkpoint of wgrad 0.1.0 has the total alone, in which each of the `examples` weighs 1.
    pub fn fill_in_weight(&mut self, examples: usize) {
        if std::mem::take(&mut self.lacks_weight) {
            self.weight = Buffer::new(&self.weight.value().full_like(examples as f32));
        }
    }
}

impl Stateful for LossSum {
    fn state_dict(&self) -> StateDict {
        let mut state = StateDict::new();
        state.insert(TOTAL, self.total.value());
        state.insert(WEIGHT, self.weight.value());
        state
    }

    fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        let mut state = state.clone();
        let lacks_weight = state.get(WEIGHT).is_none();
        if lacks_weight {
            state.insert(WEIGHT, self.weight.value());
        }
        state.expect_like(&self.state_dict())?;
        let device = self.total.value().device().clone();
        let total = Buffer::new(&state.tensor(TOTAL)?.to(&device));
        let weight = Buffer::new(&state.tensor(WEIGHT)?.to(&device));
        *self = Self { total, weight, lacks_weight };
        Ok(())
    }
}
