//! Adam and AdamW.

use wgrad_core::Tensor;
use wgrad_core::composite::{Operation, Record};

use super::{Common, Rule, Update, average_squares, blend, optimizer};
use crate::nn::Module;

/// Of `[value, mean, mean square]`. Words: the step size and epsilon, both corrected for bias.
static STEP: Operation = Operation::composite("adam", |c| {
    &c.inputs[0] - &c.inputs[1] / (c.inputs[2].sqrt() + c.float(1)) * c.float(0)
});

struct Moments {
    betas: [f32; 2],
    eps: f32,
    decoupled: bool,
}

impl Rule for Moments {
    fn next(&self, update: &mut Update, lr: f32) -> Tensor {
        let mean = blend(&update.state(0), self.betas[0], &update.gradient, 1.0 - self.betas[0]);
        let square = average_squares(&update.state(1), &update.gradient, self.betas[1]);
        update.set_state(0, &mean);
        update.set_state(1, &square);
        let [first, second] = self.betas.map(|beta| 1.0 - f64::from(beta).powi(update.steps));
        let words =
            [f64::from(lr) / first, f64::from(self.eps)].map(|word| (word * second.sqrt()) as f32);
        Record::new(&STEP, mean.shape()).words(words).of(&[&update.value, &mean, &square])
    }

    fn decouples_decay(&self) -> bool {
        self.decoupled
    }
}

macro_rules! adam {
    ($(#[$doc:meta])* $name:ident, $weight_decay:literal, $decoupled:literal) => {
        $(#[$doc])*
        pub struct $name {
            common: Common,
            rule: Moments,
        }

        optimizer!($name);

        impl $name {
            /// An optimizer of the parameters of `module`, with PyTorch's defaults.
            pub fn new(module: &(impl Module + ?Sized), lr: f32) -> Self {
                let rule = Moments { betas: [0.9, 0.999], eps: 1e-8, decoupled: $decoupled };
                Self { common: Common::new(module, lr, $weight_decay), rule }
            }

            /// The decay of the averages of the gradient and of its square. Default: 0.9 and 0.999.
            #[track_caller]
            pub fn betas(mut self, first: f32, second: f32) -> Self {
                assert!([first, second].iter().all(|beta| (0.0..1.0).contains(beta)), "betas: {first} and {second} must be at least 0 and below 1");
                self.rule.betas = [first, second];
                self
            }

            /// Added to the step's divisor. Default: 1e-8.
            pub fn eps(mut self, eps: f32) -> Self {
                self.rule.eps = eps;
                self
            }
        }
    };
}

adam! {
    /// Steps along the average gradient, over the root of its average square.
    Adam, 0.0, false
}

adam! {
    /// [`Adam`], with weight decay that is not scaled by the gradient's size.
    AdamW, 0.01, true
}
