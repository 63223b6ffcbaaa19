//! Losses that compare a prediction with a target of the same shape.

use wgrad_core::composite::{Operation, Reads, Record};
use wgrad_core::{DType, Tensor};

use super::{Reduction, expect_same_shape};

macro_rules! loss {
    ($(#[$doc:meta])* $name:ident, $function:ident { $($field:ident: $default:expr),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        #[must_use]
        pub struct $name {
            reduction: Reduction,
            $($field: f32,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { reduction: Reduction::Mean, $($field: $default,)* }
            }
        }

        impl $name {
            /// Default: the mean over all elements.
            pub fn reduction(mut self, reduction: Reduction) -> Self {
                self.reduction = reduction;
                self
            }

            /// The loss of `prediction` against a `target` of the same shape.
            #[track_caller]
            pub fn forward(&self, prediction: &Tensor, target: &Tensor) -> Tensor {
                expect_same_shape(stringify!($function), [("prediction", prediction), ("target", target)]);
                self.reduction.apply(self.each(prediction, target))
            }
        }

        #[doc = concat!("[`", stringify!($name), "`] with its defaults.")]
        #[track_caller]
        pub fn $function(prediction: &Tensor, target: &Tensor) -> Tensor {
            $name::default().forward(prediction, target)
        }
    };
}

loss! {
    /// The squared error.
    MSELoss, mse_loss {}
}

impl MSELoss {
    #[track_caller]
    fn each(&self, prediction: &Tensor, target: &Tensor) -> Tensor {
        (prediction - target).square()
    }
}

loss! {
    /// The absolute error.
    L1Loss, l1_loss {}
}

impl L1Loss {
    #[track_caller]
    fn each(&self, prediction: &Tensor, target: &Tensor) -> Tensor {
        (prediction - target).abs()
    }
}

loss! {
    /// `target · (log(target) - prediction)`, of predicted log-probabilities and target probabilities.
    ///
    /// As in PyTorch, the mean is over all elements. The divergence itself is the sum over the classes.
    KLDivLoss, kl_div {}
}

impl KLDivLoss {
    #[track_caller]
    fn each(&self, prediction: &Tensor, target: &Tensor) -> Tensor {
        let is_possible = target.ne(0);
        target * is_possible.if_else(is_possible.if_else(target, 1).log() - prediction, 0)
    }
}

loss! {
    /// Half the squared error up to `delta`, and linear beyond.
    HuberLoss, huber_loss { delta: 1.0 }
}

impl HuberLoss {
    /// Default: 1.
    #[track_caller]
    pub fn delta(self, delta: f32) -> Self {
        assert!(delta > 0.0, "HuberLoss: delta is {delta}, but must be above 0");
        Self { delta, ..self }
    }

    #[track_caller]
    fn each(&self, prediction: &Tensor, target: &Tensor) -> Tensor {
        let error = prediction - target;
        let slope = error.abs().lt(self.delta).if_else(&error, error.detach().sign() * self.delta);
        &slope * (error - &slope * 0.5)
    }
}

loss! {
    /// The binary cross-entropy of `sigmoid(prediction)`, which stays finite for any logit.
    BCEWithLogitsLoss, binary_cross_entropy_with_logits {}
}

static BINARY_CROSS_ENTROPY: Operation =
    Operation::composite("binary_cross_entropy_with_logits", |c| {
        let logit = &c.inputs[0];
        let target = &c.inputs[1];
        logit * (logit.gt(0) - target) + (-logit.abs()).softplus()
    })
    .gradient(Reads::Inputs, |b, input| {
        if input == 0 {
            b.grad * (b.inputs[0].sigmoid() - &b.inputs[1])
        } else {
            -b.grad * &b.inputs[0]
        }
    });

impl BCEWithLogitsLoss {
    #[track_caller]
    fn each(&self, logits: &Tensor, target: &Tensor) -> Tensor {
        Record::new(&BINARY_CROSS_ENTROPY, logits.shape())
            .dtype(DType::F32)
            .of(&[&logits.float(), &target.float()])
    }
}

loss! {
    /// `log(1 + exp(-2 · target · prediction))`, for targets of -1 and 1.
    ///
    /// `tanh(prediction)` estimates the target. PyTorch's `SoftMarginLoss` lacks the 2.
    LogisticLoss, logistic_loss {}
}

impl LogisticLoss {
    #[track_caller]
    fn each(&self, prediction: &Tensor, target: &Tensor) -> Tensor {
        BCEWithLogitsLoss::default().each(&(prediction * 2.0), &((target + 1.0) * 0.5))
    }
}
