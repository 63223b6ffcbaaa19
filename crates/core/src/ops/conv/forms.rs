//! Convolution in its three forms, which differentiate into each other. All run channels-last.

use super::winograd::Winograd;
use super::{ConvOptions, FROM_CHANNELS_LAST, TO_CHANNELS_LAST, widen};
use crate::dtype::Kind;
use crate::operation::{Action, Backward, Convolution, Operation, Reads};
use crate::plan::builder::{Array, Builder};
use crate::plan::{Operand, Patches, Product};
use crate::record::Record;
use crate::tensor::Tensor;

impl ConvOptions {
    /// A trace never sees the negative padding inside an expansion.
    fn convolution(self) -> Convolution {
        let Self { stride, padding, dilation, groups, .. } = self;
        Convolution { stride, padding: padding.map(|width| width as usize), dilation, groups }
    }

    #[track_caller]
    pub(super) fn record(
        self,
        form: &'static Operation<ConvOptions>,
        shape: &[usize],
        inputs: [&Tensor; 2],
    ) -> Tensor {
        let is_depthwise = self.groups > 1 && self.groups == inputs[0].shape()[1];
        let form = match form {
            _ if is_depthwise && form.id() == FORWARD.id() => &DEPTHWISE,
            _ if is_depthwise && form.id() == WEIGHT_GRADIENT.id() => &DEPTHWISE_WEIGHT_GRADIENT,
            _ => form,
        };
        // The output padding is in `shape` by now.
        Record::with(form, Self { output_padding: [0; 2], ..self }, shape).of(&inputs)
    }

    /// In full precision, where the backend has no other.
    fn supported(self, builder: &Builder) -> Self {
        Self { mixed_precision: self.mixed_precision && builder.limits.mixed_precision, ..self }
    }

    fn winograd(&self, builder: &Builder, weight: &[usize], result: &[usize]) -> Option<Winograd> {
        let is_plain = *self == Self { padding: self.padding, ..Self::default() };
        is_plain.then(|| Winograd::choose(builder, weight, result, self.padding)).flatten()
    }

    fn product(&self, operands: [Operand; 2], winograd: Option<Winograd>) -> Product {
        Product { tiled: winograd.is_some(), ..Product::new(operands, self.mixed_precision) }
    }

    /// The `[images, height, width, kernel height, kernel width, channels, 1]` windows of `x`.
    fn windows(&self, x: &Tensor, weight: &[usize], result: &[usize]) -> Tensor {
        let mut x = x.permute(TO_CHANNELS_LAST);
        let mut widths = [[0; 2]; 3];
        let spans = [0, 1].map(|axis| {
            (result[axis + 2] - 1) * self.stride[axis] + self.reach(axis, weight[axis + 2]) as usize
        });
        for axis in 0..2 {
            widths[axis] = [
                self.padding[axis],
                spans[axis] as i64 - self.padding[axis] - x.size(axis + 1) as i64,
            ]
            .map(|width| width.max(0) as usize);
        }
        x = x.pad(&widths, 0.0).contiguous();
        for axis in 0..2 {
            x = x.narrow(axis + 1, (-self.padding[axis]).max(0) as usize, spans[axis]);
            x = x
                .unfold(axis + 1, self.reach(axis, weight[axis + 2]) as usize, self.stride[axis])
                .slice_step(-1, 0.., self.dilation[axis]);
        }
        x.permute([0, 1, 2, 4, 5, 3]).unsqueeze(-1)
    }

    /// The patches of `images`, for a weight and a result of these shapes.
    fn patches(
        self,
        builder: &mut Builder,
        images: &Array,
        weight: &[usize],
        result: &[usize],
        sums_pixels: bool,
    ) -> Operand {
        let mut x = builder.permute(images, &TO_CHANNELS_LAST);
        if !builder.base(&x).1.is_contiguous() {
            x = builder.dense(&x);
        }
        let (source, start) = builder.base(&x);
        let Self { stride, padding, dilation, groups, .. } = self;
        let size = [x.shape[1], x.shape[2]];
        let kernel = [weight[2], weight[3]];
        let output = [result[2], result[3]];
        let images = x.shape[0];
        let channels = x.shape[3];
        Patches {
            images,
            size,
            channels,
            groups,
            kernel,
            stride,
            dilation,
            padding,
            output,
            sums_pixels,
        }
        .operand(source, &start)
    }
}

/// Of `[input, weight]`.
pub(super) static FORWARD: Operation<ConvOptions> =
    Operation::primitive("conv2d", |builder, step| {
        let options = ConvOptions::supported(step.settings, builder);
        let x = &step.inputs[0];
        let weight = &step.inputs[1];
        if x.shape.contains(&0) {
            return builder.zeros(step.shape, Kind::Float);
        }
        let winograd = options.winograd(builder, &weight.shape, step.shape);
        if let Some(winograd) = winograd.as_ref().filter(|winograd| !winograd.fused) {
            return winograd.forward(builder, x, weight, step.shape);
        }
        let &[images, channels, height, width] = step.shape else {
            unreachable!("results have four axes")
        };
        let patches = options.patches(builder, x, &weight.shape, step.shape, false);
        let filters = builder.permute(weight, &TO_CHANNELS_LAST);
        let filters = builder.operand(
            &filters,
            [channels / options.groups, patches.inner.count()],
            |_, filters| filters.clone(),
        );
        let grouped = [options.groups, images, height * width, channels / options.groups];
        let result = builder.product(options.product([patches, filters], winograd), &grouped);
        builder.permute(&result, &[1, 0, 3, 2]).reshape(step.shape)
    })
    .rewrite(widen::forward)
    .gradient(Reads::Inputs, |b, input| match input {
        0 => other_form(b, 0, &INPUT_GRADIENT, [b.grad, &b.inputs[1]]),
        _ => other_form(b, 1, &WEIGHT_GRADIENT, [&b.inputs[0], b.grad]),
    })
    .action(|options| Action::Conv2d(options.convolution()));

/// Of `[input, output gradient]`.
pub(super) static WEIGHT_GRADIENT: Operation<ConvOptions> =
    Operation::primitive("conv2d", |builder, step| {
        let options = ConvOptions::supported(step.settings, builder);
        let x = &step.inputs[0];
        let grad = &step.inputs[1];
        if x.shape.contains(&0) {
            return builder.zeros(step.shape, Kind::Float);
        }
        let winograd = options.winograd(builder, step.shape, &grad.shape);
        if let Some(winograd) = winograd.as_ref().filter(|winograd| !winograd.fused) {
            return winograd.weight_gradient(builder, x, grad, step.shape);
        }
        let patches = options.patches(builder, x, step.shape, &grad.shape, true);
        let pixels = patches.inner.count();
        let filters = step.shape[0] / options.groups;
        // The same copy, if one is needed, serves the input gradient.
        let grad = builder.permute(grad, &TO_CHANNELS_LAST);
        let grad = builder.dense(&grad).reshape(&[pixels, options.groups, filters]);
        let grad = builder
            .operand(&grad, [filters, pixels], |builder, grad| builder.permute(grad, &[1, 2, 0]));
        let result = builder.product(
            options.product([grad, patches], winograd),
            &TO_CHANNELS_LAST.map(|axis| step.shape[axis]),
        );
        builder.permute(&result, &FROM_CHANNELS_LAST)
    })
    .rewrite(widen::weight_gradient)
    .gradient(Reads::Inputs, |b, input| match input {
        0 => other_form(b, 0, &INPUT_GRADIENT, [&b.inputs[1], b.grad]),
        _ => other_form(b, 1, &FORWARD, [&b.inputs[0], b.grad]),
    });

/// With one channel in each group there are no matrices to multiply, so it is a sum over windows.
static DEPTHWISE: Operation<ConvOptions> = Operation::composite("conv2d", |c| {
    let options: ConvOptions = c.settings;
    let weight = &c.inputs[1];
    let filters = weight.permute([2, 3, 0, 1]).contiguous().reshape([
        weight.size(2),
        weight.size(3),
        options.groups,
        c.shape[1] / options.groups,
    ]);
    (options.windows(&c.inputs[0], weight.shape(), c.shape) * filters)
        .sum([3, 4])
        .flatten(3)
        .permute(FROM_CHANNELS_LAST)
})
.form_of(&FORWARD);

static DEPTHWISE_WEIGHT_GRADIENT: Operation<ConvOptions> = Operation::composite("conv2d", |c| {
    let options: ConvOptions = c.settings;
    let grad = &c.inputs[1];
    let spread = [
        grad.size(0),
        grad.size(2),
        grad.size(3),
        1,
        1,
        options.groups,
        c.shape[0] / options.groups,
    ];
    let terms = options.windows(&c.inputs[0], c.shape, grad.shape())
        * grad.permute(TO_CHANNELS_LAST).contiguous().reshape(spread);
    terms.sum([0, 1, 2]).flatten(2).permute([2, 0, 1]).unsqueeze(1)
})
.form_of(&WEIGHT_GRADIENT);

/// Of `[output gradient, weight]`.
pub(super) static INPUT_GRADIENT: Operation<ConvOptions> =
    Operation::composite("conv_transpose2d", super::transposed::expand)
        .gradient(Reads::Inputs, |b, input| match input {
            0 => other_form(b, 0, &FORWARD, [b.grad, &b.inputs[1]]),
            _ => other_form(b, 1, &WEIGHT_GRADIENT, [b.grad, &b.inputs[0]]),
        })
        .action(|options| Action::ConvTranspose2d(options.convolution()));

fn other_form(
    b: &Backward<ConvOptions>,
    input: usize,
    form: &'static Operation<ConvOptions>,
    inputs: [&Tensor; 2],
) -> Tensor {
    b.settings.record(form, b.inputs[input].shape(), inputs)
}
