//! Dynamic loss scaling for mixed precision.

use wgrad_core::internal::TensorInternals;
use wgrad_core::{Buffer, Device, Gradients, Tensor};

use crate::nn::Module;

const INITIAL_SCALE: f32 = 65536.0;
/// Beyond this the scale would overflow gradients that f32 itself can hold.
const LARGEST_SCALE: f32 = (1u64 << 32) as f32;

/// Multiplies the loss, so that small gradients survive f16, and divides the gradients again.
///
/// If a gradient is not finite, the optimizer skips that step and the scale halves; after a stretch
/// of good steps it doubles. All of this is decided on the device, so nothing is read back.
#[derive(Debug, Module)]
pub struct GradScaler {
    scale: Buffer,
    good_steps: Buffer,
    growth_interval: i32,
}

impl GradScaler {
    /// A scaler that starts at 65,536.
    pub fn new(device: &Device) -> Self {
        let (scale, good_steps) =
            (Tensor::scalar(INITIAL_SCALE, device), Tensor::scalar(0, device));
        Self {
            scale: Buffer::new(&scale),
            good_steps: Buffer::new(&good_steps),
            growth_interval: 2000,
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
        let (scale, mut overflows) = (self.scale(), Tensor::scalar(0, loss.device()));
        loss.join_next_run();
        let gradients = (loss * &scale).backward().map(|gradient| {
            overflows = overflows.maximum(gradient.isfinite().logical_not().sum(..));
            gradient / &scale
        });
        let overflowed = overflows.gt(0);
        let streak = overflowed.if_else(0, self.good_steps.value() + 1);
        let grows = streak.ge(self.growth_interval);
        self.scale.set(
            &(&scale * overflowed.if_else(0.5, grows.if_else(2.0, 1.0)))
                .clamp(1.0 / LARGEST_SCALE, LARGEST_SCALE),
        );
        self.good_steps.set(&grows.if_else(0, streak));
        gradients.skip_if(&overflowed)
    }
}
