//! Adam and AdamW.

use wgrad_core::Tensor;
use wgrad_core::composite::{Call, Operation, Record};

use super::{Rule, RuleOptimizer, Update, average_squares};
use crate::nn::Module;
use crate::optim::{at_least_zero, blend};

/// Of `[value, mean, mean square]`. Scalars: the step size and epsilon, both corrected for bias.
static STEP: Operation = Operation::composite("adam", |c| descend(c, c.float(0), c.float(1)));

/// The same, corrected on the device, which alone knows the skipped steps: the fourth input.
/// Scalars: the rate, epsilon, all steps, and the logarithm of each beta.
static STEP_AFTER_SKIPS: Operation = Operation::composite("adam", |c| {
    let steps = c.float(2) - c.inputs[3].float();
    let correction = |index| -(&steps * c.float(index)).expm1();
    let root = correction(4).sqrt();
    descend(c, c.float(0) * &root / correction(3), c.float(1) * root)
});

fn descend(c: &Call, size: Tensor, eps: Tensor) -> Tensor {
    &c.inputs[0] - &c.inputs[1] / (c.inputs[2].sqrt() + eps) * size
}

/// The rule of [`Adam`] and [`AdamW`].
#[derive(Debug)]
pub struct Moments<const DECOUPLED: bool> {
    betas: [f32; 2],
    eps: f32,
}

impl<const DECOUPLED: bool> Rule for Moments<DECOUPLED> {
    fn state_names(&self) -> &[&str] {
        &["exp_avg", "exp_avg_sq"]
    }

    fn next(&self, update: &mut Update) -> Tensor {
        let skipped = update.skipped_steps();
        let Update { value, gradient, state, lr, steps, .. } = update;
        state[0] = blend(&state[0], self.betas[0], gradient, 1.0 - self.betas[0]);
        state[1] = average_squares(&state[1], gradient, self.betas[1]);
        if let Some(skipped) = skipped {
            let [first, second] = self.betas.map(|beta| beta.max(f32::MIN_POSITIVE).ln());
            return Record::new(&STEP_AFTER_SKIPS, value.shape())
                .scalars([*lr, self.eps, *steps as f32, first, second])
                .of(&[value, &state[0], &state[1], &skipped]);
        }
        let steps = i32::try_from(*steps).unwrap_or(i32::MAX);
        let [first, second] = self.betas.map(|beta| 1.0 - f64::from(beta).powi(steps));
        let scalars = [f64::from(*lr) / first, f64::from(self.eps)]
            .map(|scalar| (scalar * second.sqrt()) as f32);
        Record::new(&STEP, value.shape()).scalars(scalars).of(&[value, &state[0], &state[1]])
    }

    fn decouples_decay(&self) -> bool {
        DECOUPLED
    }

    fn momentum_mut(&mut self) -> Option<&mut f32> {
        Some(&mut self.betas[0])
    }

    fn momentum(&self) -> Option<f32> {
        Some(self.betas[0])
    }
}

/// Steps along the average gradient, over the root of its average square.
///
/// Make it with `Adam::new(&module, lr)`. Its settings are listed with [`RuleOptimizer`].
pub type Adam = RuleOptimizer<Moments<false>>;

/// [`Adam`], with weight decay that is not scaled by the gradient's size.
///
/// Make it with `AdamW::new(&module, lr)`. Its settings are listed with [`RuleOptimizer`].
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let net = Linear::new(4, 2, &device);
/// let mut adamw = AdamW::new(&net, 1e-3)
///     .weight_decay(0.1)
///     .group(&net.bias, ParamGroup::new(1e-3).weight_decay(0.0));
/// adamw.step(net.forward(&Tensor::randn([8, 4], &device)).square().mean(..).backward())?;
/// # Ok::<(), wgrad::Error>(())
/// ```
pub type AdamW = RuleOptimizer<Moments<true>>;

impl<const DECOUPLED: bool> RuleOptimizer<Moments<DECOUPLED>> {
    /// An optimizer of the parameters of `module`, with PyTorch's defaults.
    #[track_caller]
    pub fn new(module: &(impl Module + ?Sized), lr: f32) -> Self {
        Self::with_rule(module, lr, Moments { betas: [0.9, 0.999], eps: 1e-8 })
            .weight_decay(if DECOUPLED { 0.01 } else { 0.0 })
    }

    /// The decay of the averages of the gradient and of its square. Default: 0.9 and 0.999.
    #[track_caller]
    pub fn betas(mut self, first: f32, second: f32) -> Self {
        assert!(
            [first, second].iter().all(|beta| (0.0..1.0).contains(beta)),
            "betas: {first} and {second} must be at least 0 and below 1"
        );
        self.rule.betas = [first, second];
        self
    }

    /// Added to the step's divisor. Default: 1e-8.
    #[track_caller]
    pub fn eps(mut self, eps: f32) -> Self {
        self.rule.eps = at_least_zero("eps", eps);
        self
    }
}
