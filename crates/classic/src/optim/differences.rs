//! Derivatives from values alone.

use wgrad_core::{Gradients, Result, Tensor, no_grad};
use wgrad_nn::internal::Variables;
use wgrad_nn::nn::Module;

use crate::elements::element_by_element;

/// A way to estimate derivatives from values, with its step ε.
///
/// In f32, rounding spoils steps much below 1e-3. The `reference` device works in f64.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum FiniteDifference {
    /// `(f(ε) - f(0)) / ε`, whose error is of the order of ε.
    Forward(f32),
    /// `(f(ε) - f(-ε)) / 2ε`, whose error is of the order of ε².
    Central(f32),
}

impl FiniteDifference {
    /// The derivative of `f` at 0.
    #[track_caller]
    pub fn derivative(self, mut f: impl FnMut(f32) -> Tensor) -> Tensor {
        let [low, high] = self.ends();
        (f(high) - f(low)) / (high - low)
    }

    #[track_caller]
    fn ends(self) -> [f32; 2] {
        let (Self::Forward(step) | Self::Central(step)) = self;
        assert!(
            step > 0.0 && step.is_finite(),
            "FiniteDifference: the step is {step}, but must be positive and finite"
        );
        [if self == Self::Forward(step) { 0.0 } else { -step }, step]
    }

    /// The gradient of the scalar `loss` for each trainable parameter of `module`, without the tape.
    ///
    /// It evaluates `loss` once, and then once or twice for every weight, each time with the same
    /// random draws. The weights end as they were, and the buffers as after one evaluation.
    #[track_caller]
    pub fn gradients(
        self,
        module: &(impl Module + ?Sized),
        mut loss: impl FnMut() -> Tensor,
    ) -> Result<Gradients> {
        self.ends();
        let variables = Variables::of("FiniteDifference", module);
        let device = variables.values()[0].device().clone();
        let buffers = module.named_buffers();
        let read_buffers = || buffers.iter().map(|(_, buffer)| buffer.value()).collect::<Vec<_>>();
        let write_buffers = |values: &[Tensor]| {
            buffers.iter().zip(values).for_each(|((_, buffer), value)| buffer.set(value));
        };
        let generator = device.generator();
        let buffers_before = read_buffers();
        let unmoved = no_grad(&mut loss);
        assert!(
            unmoved.numel() == 1,
            "FiniteDifference: the loss has shape {:?}, but must be one number",
            unmoved.shape()
        );
        unmoved.realize()?;
        let buffers_after = read_buffers();

        let mut gradients = Gradients::default();
        for param in variables.params() {
            let start = param.value().detach();
            let gradient = element_by_element(&start, |here| {
                let slope = self.derivative(|step| {
                    if step == 0.0 {
                        return unmoved.clone();
                    }
                    param.set(&here.if_else(&start + step, &start));
                    device.set_generator(generator);
                    write_buffers(&buffers_before);
                    no_grad(&mut loss)
                });
                slope.sum(..).to(start.device())
            });
            param.set(&start);
            write_buffers(&buffers_after);
            gradients.insert(param, &gradient?);
        }
        Ok(gradients)
    }
}
