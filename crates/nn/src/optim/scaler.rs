//! Dynamic loss scaling for mixed precision.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use wgrad_core::composite::untaped;
use wgrad_core::internal::{GradientsInternals, StepHook, TensorInternals, Transaction};
use wgrad_core::{Buffer, Device, Gradients, Tensor};

use crate::nn::Module;

const INITIAL_SCALE: f32 = 65536.0;
/// Beyond this the scale would overflow gradients that f32 itself can hold.
const LARGEST_SCALE: f32 = (1u64 << 32) as f32;

/// Multiplies the loss, so that small gradients survive f16, and divides the gradients again.
///
/// If a gradient is not finite, the optimizer skips that step and the scale halves; after a stretch
/// of good steps it doubles. It moves once in a step, however many micro-batches that has. All of
/// this is decided on the device, so nothing is read back.
#[derive(Debug, Module)]
pub struct GradScaler {
    scale: Buffer,
    good_steps: Buffer,
    growth_interval: i32,
    #[module(skip)]
    next_move: NextMove,
}

/// The move that gradients carry to their step. A copy of the scaler has no part in it.
#[derive(Debug, Default)]
struct NextMove(Mutex<Weak<Move>>);

impl Clone for NextMove {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// What one step does to the scale.
struct Move {
    scale: Buffer,
    good_steps: Buffer,
    growth_interval: i32,
    /// Whether any of its micro-batches overflowed. None once the move is made.
    overflowed: Mutex<Option<Tensor>>,
}

impl GradScaler {
    /// A scaler that starts at 65,536.
    #[track_caller]
    pub fn new(device: &Device) -> Self {
        Self {
            scale: Buffer::new(&Tensor::scalar(INITIAL_SCALE, device)),
            good_steps: Buffer::new(&Tensor::scalar(0, device)),
            growth_interval: 2000,
            next_move: NextMove::default(),
        }
    }

    /// The good steps in a row after which the scale doubles. Default: 2,000.
    pub fn growth_interval(self, steps: usize) -> Self {
        Self { growth_interval: steps.try_into().unwrap_or(i32::MAX), ..self }
    }

    /// The current scale.
    pub fn scale(&self) -> Tensor {
        self.scale.value()
    }

    /// Use this in place of `loss.backward()`.
    #[track_caller]
    pub fn backward(&self, loss: &Tensor) -> Gradients {
        let scale = self.scale();
        let mut overflows = Tensor::scalar(0, loss.device());
        loss.join_next_run();
        let mut gradients = (loss * &scale).backward().map(|gradient| {
            overflows = overflows.maximum(gradient.isfinite().logical_not().sum(..));
            gradient / &scale
        });
        let overflowed = overflows.gt(0);
        gradients.add_hook(self.move_with(&overflowed));
        gradients.skip_if(&overflowed)
    }

    /// The move of the step to come, with one more micro-batch in it.
    #[track_caller]
    fn move_with(&self, overflowed: &Tensor) -> Arc<Move> {
        let mut next = self.next_move.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(open) = next.upgrade()
            && let Some(earlier) = &mut *open.overflowed()
        {
            *earlier = earlier.logical_or(overflowed);
            // Stored with its micro-batch, it keeps none of that batch's work alive.
            earlier.join_next_run();
            return open.clone();
        }
        let made = Arc::new(Move {
            scale: self.scale.clone(),
            good_steps: self.good_steps.clone(),
            growth_interval: self.growth_interval,
            overflowed: Mutex::new(Some(overflowed.clone())),
        });
        *next = Arc::downgrade(&made);
        made
    }
}

impl Move {
    fn overflowed(&self) -> MutexGuard<'_, Option<Tensor>> {
        self.overflowed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The next scale and count of good steps, unless the move has been made.
    fn make(&self, skip: Option<&Tensor>) -> Option<[Tensor; 2]> {
        let overflowed = self.overflowed().take()?;
        let _scope = untaped();
        let is_good = skip.unwrap_or(&overflowed).to(overflowed.device()).logical_not();
        let streak = overflowed.if_else(0, self.good_steps.value() + is_good);
        let grows = streak.ge(self.growth_interval);
        let scale = self.scale.value() * overflowed.if_else(0.5, grows.if_else(2.0, 1.0));
        Some([scale.clamp(1.0 / LARGEST_SCALE, LARGEST_SCALE), grows.if_else(0, streak)])
    }
}

impl StepHook for Move {
    fn join(&self, step: &mut Transaction) {
        if let Some([scale, good_steps]) = self.make(step.skip_condition()) {
            step.write_even_if_skipped(&self.scale, &scale);
            step.write_even_if_skipped(&self.good_steps, &good_steps);
        }
    }
}

/// Gradients that were used on the host meet no step, and must still move the scale.
impl Drop for Move {
    fn drop(&mut self) {
        if let Some([scale, good_steps]) = self.make(None) {
            let _scope = untaped();
            self.scale.set(&scale);
            self.good_steps.set(&good_steps);
        }
    }
}
