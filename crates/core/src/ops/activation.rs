//! Activations and softmax, each in a form that stays finite for large inputs.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::math::functions;
use crate::dtype::DType;
use crate::operation::{Action, Call, Operation, Reads};
use crate::record::Record;
use crate::record::TensorInternals;
use crate::shape::{Axes, AxisSet, Int};
use crate::tensor::Tensor;

/// The weight of `x³` in the tanh approximation of GELU, as in PyTorch.
const GELU_CUBIC: f32 = 0.044715;

fn normal_cdf(x: &Tensor) -> Tensor {
    ((x * FRAC_1_SQRT_2).erf() + 1.0) * 0.5
}

/// Of `[value, gate]`: the value where the gate is positive.
static GATE: Operation =
    Operation::composite("relu", |c| c.inputs[1].le(0).if_else(0, &c.inputs[0])).gradient(
        Reads::Inputs,
        |b, input| {
            if input == 0 { gate(b.grad, &b.inputs[1]) } else { b.grad.zeros_like() }
        },
    );

fn gate(value: &Tensor, gate: &Tensor) -> Tensor {
    Record::new(&GATE, value.shape()).of(&[value, gate])
}

functions! {
    /// `max(x, 0)`. NaN stays NaN, and the gradient at 0 is 0.
    relu(I32) = Operation::composite("relu", |c| c.inputs[0].maximum(0)).gradient(Reads::Output, |b, _| gate(b.grad, b.output))
        .action(|()| Action::Relu);
    /// The logistic function, `1 / (1 + e⁻ˣ)`.
    sigmoid(F32) = Operation::composite("sigmoid", |c| {
        let small = (-c.inputs[0].abs()).exp();
        c.inputs[0].ge(0).if_else(1, &small) / (&small + 1)
    })
    .gradient(Reads::Output, |b, _| b.grad * b.output * (1 - b.output))
        .action(|()| Action::Sigmoid);
    /// `log(1 + eˣ)`.
    softplus(F32) = Operation::composite("softplus", |c| c.inputs[0].relu() + (-c.inputs[0].abs()).exp().log1p())
        .gradient(Reads::Inputs, |b, _| b.grad * b.inputs[0].sigmoid())
        .action(|()| Action::Softplus);
    /// `log(sigmoid(x))`.
    logsigmoid(F32) = Operation::composite("logsigmoid", |c| -(-&c.inputs[0]).softplus())
        .gradient(Reads::Inputs, |b, _| b.grad * (-&b.inputs[0]).sigmoid());
    /// `x * sigmoid(x)`.
    silu(F32) = Operation::composite("silu", |c| &c.inputs[0] * c.inputs[0].sigmoid()).gradient(Reads::Inputs, |b, _| {
        let gate = b.inputs[0].sigmoid();
        b.grad * &gate * (&b.inputs[0] * (1 - &gate) + 1)
    });
    /// The exact GELU, `x * Φ(x)`.
    gelu(F32) = Operation::composite("gelu", |c| &c.inputs[0] * normal_cdf(&c.inputs[0])).gradient(Reads::Inputs, |b, _| {
        let x = &b.inputs[0];
        b.grad * (normal_cdf(x) + x * (x.square() * -0.5).exp() * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0))
    });
}

/// The input less its largest element along the axis, so that its exponential cannot overflow.
fn shifted(c: &Call<AxisSet>) -> Tensor {
    &c.inputs[0] - c.inputs[0].amax(c.settings.keepdim())
}

static SOFTMAX: Operation<AxisSet> = Operation::<AxisSet>::composite("softmax", |c| {
    let weights = shifted(c).exp();
    &weights * weights.sum(c.settings.keepdim()).reciprocal()
})
.gradient(Reads::Output, |b, _| b.output * (b.grad - (b.grad * b.output).sum(b.settings.keepdim())))
.action(Action::Softmax);

static LOG_SOFTMAX: Operation<AxisSet> = Operation::<AxisSet>::composite("log_softmax", |c| {
    let shifted = shifted(c);
    &shifted - shifted.exp().sum(c.settings.keepdim()).log()
})
.gradient(Reads::Output, |b, _| b.grad - b.output.exp() * b.grad.sum(b.settings.keepdim()))
.action(Action::LogSoftmax);

impl Tensor {
    /// GELU with the tanh approximation of `Φ`.
    #[track_caller]
    pub fn gelu_tanh(&self) -> Self {
        let twice_argument =
            self * (self.square() * GELU_CUBIC + 1) * (2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
        self * twice_argument.sigmoid()
    }

    /// `x` where it is positive, and `negative_slope * x` elsewhere.
    #[track_caller]
    pub fn leaky_relu(&self, negative_slope: f32) -> Self {
        self.gt(0).if_else(self, self * negative_slope)
    }

    /// `x` where it is positive, and `alpha * (eˣ - 1)` elsewhere.
    #[track_caller]
    pub fn elu(&self, alpha: f32) -> Self {
        self.gt(0).if_else(self, self.gt(0).if_else(0, self).expm1() * alpha)
    }

    /// `eˣ`, scaled to sum to 1 along `axis`.
    #[track_caller]
    pub fn softmax(&self, axis: impl Int) -> Self {
        self.expect_float("softmax");
        let axes = Axes::from(axis.signed()).resolve("softmax", self.shape());
        Record::with(&SOFTMAX, axes, self.shape()).of(&[self])
    }

    /// The logarithm of [`Self::softmax`].
    #[track_caller]
    pub fn log_softmax(&self, axis: impl Int) -> Self {
        self.expect_float("log_softmax");
        let axes = Axes::from(axis.signed()).resolve("log_softmax", self.shape());
        Record::with(&LOG_SOFTMAX, axes, self.shape()).of(&[self])
    }
}
