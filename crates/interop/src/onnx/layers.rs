//! Products, pools and norms as the operators that runtimes tune and viewers draw.

use wgrad_core::composite::AxisSet;
use wgrad_core::plan::Binary;
use wgrad_core::trace::{Action, Convolution, Pooling, Step};
use wgrad_core::{DType, Result};

use super::batch::Op;
use super::graph::Graph;
use super::proto::{float, int, ints};

/// A pool, in ONNX's terms.
pub struct Pool {
    is_average: bool,
    pooling: Pooling,
    counts_padding: bool,
    /// The padding after each axis, with what a last window hangs over. ONNX's own `ceil_mode` has
    /// changed its meaning between versions, so this takes its place.
    far_padding: [usize; 2],
}

impl Pool {
    pub fn new<Input>(pooling: Pooling, step: &Step<Input>, input: &[usize]) -> Self {
        let Pooling { kernel, stride, padding, dilation, count_include_pad } = pooling;
        let far_padding = [0, 1].map(|axis| {
            let last_start = (step.shape()[axis + 2] - 1) * stride[axis];
            let end = last_start + (kernel[axis] - 1) * dilation[axis] + 1;
            end.saturating_sub(padding[axis] + input[axis + 2]).max(padding[axis])
        });
        Self {
            is_average: matches!(step.action, Action::AvgPool2d(_)),
            pooling,
            counts_padding: count_include_pad && padding != [0; 2],
            far_padding,
        }
    }

    /// ONNX Runtime wants less padding than taps. An average has no dilation in this opset, and
    /// cannot count only a part of the padding.
    pub fn has_operator(&self) -> bool {
        let Pooling { kernel, padding, dilation, .. } = self.pooling;
        let counts_a_part = self.counts_padding && self.far_padding != padding;
        (0..2).all(|axis| self.far_padding[axis] < kernel[axis])
            && !(self.is_average && (dilation != [1; 2] || counts_a_part))
    }
}

/// The settings of `op`, if it is a convolution that ONNX has. In a gradient, a forward one may
/// leave out its last windows.
pub fn as_convolution(op: Op) -> Option<Convolution> {
    match op.action {
        Action::Conv2d(convolution) if !op.origin().backward => Some(convolution),
        Action::ConvTranspose2d(convolution) => Some(convolution),
        _ => None,
    }
}

fn operands(op: Op, function: Binary) -> Option<[Op; 2]> {
    (op.action == Action::Binary(function)).then(|| [op.input(0), op.input(1)])
}

fn operand(op: Op, action: Action) -> Option<Op> {
    (op.action == action).then(|| op.input(0))
}

/// The vector behind `op`, if that holds one element for each channel of `x`.
fn per_channel<'a>(op: Op<'a>, x: Op) -> Option<Op<'a>> {
    let lined_up = |shape: &[usize]| [&shape[1..2], &vec![1; shape.len() - 2]].concat();
    operand(op, Action::Reshape)
        .filter(|v| v.rank() == 1 && x.rank() >= 2 && op.is_shaped(x, lined_up))
}

/// If `sum` is `(x - mean) * (rsqrt(variance + eps) * weight) + bias`: ONNX's inputs, and `eps`.
fn batch_norm(sum: Op) -> Option<([Op; 5], f32)> {
    let [scaled, bias] = operands(sum, Binary::Add)?;
    let [centred, gain] = operands(scaled, Binary::Mul)?;
    let [x, mean] = operands(centred, Binary::Sub)?;
    let [inverse, weight] = operands(gain, Binary::Mul)?;
    let [variance, eps] = operands(operand(inverse, Action::Rsqrt)?, Binary::Add)?;
    let is_number = eps.action == Action::Full && eps.rank() == 0;
    let eps = is_number.then(|| eps.number().ok())?.filter(|line| line.slope == 0.0)?;
    let [weight, bias, mean, variance] = [weight, bias, mean, variance].map(|v| per_channel(v, x));
    (x.dtype() == DType::F32).then_some(([x, weight?, bias?, mean?, variance?], eps.offset as f32))
}

impl Graph {
    /// One node for `op` and what is behind it, if it adds the bias of a layer.
    pub fn fused(&mut self, op: Op) -> Result<Option<String>> {
        if let Some((inputs, eps)) = batch_norm(op) {
            let inputs = inputs.map(|input| self.value(input));
            return Ok(Some(self.node("BatchNormalization", inputs, [float("epsilon", eps)])));
        }
        let Some([product, bias]) = operands(op, Binary::Add) else { return Ok(None) };
        if !product.has_one_use() || !op.is_shaped_as(product) {
            return Ok(None);
        }
        if let Action::Matmul { transposed } = product.action
            && op.rank() == 2
        {
            return Ok(Some(self.matmul(product, transposed, Some(bias))));
        }
        let Some(convolution) = as_convolution(product) else { return Ok(None) };
        let Some(bias) = per_channel(bias, op) else { return Ok(None) };
        self.convolution(product, convolution, Some(bias)).map(Some)
    }

    fn with_bias(&self, op: Op, bias: Option<Op>) -> Vec<String> {
        [op.input(0), op.input(1)].into_iter().chain(bias).map(|x| self.value(x)).collect()
    }

    /// Only a product of two matrices takes a `bias`.
    pub fn matmul(&mut self, op: Op, transposed: [bool; 2], bias: Option<Op>) -> String {
        let mut inputs = self.with_bias(op, bias);
        if op.rank() == 2 {
            let flags = [
                int("transA", usize::from(transposed[0])),
                int("transB", usize::from(transposed[1])),
            ];
            return self.node("Gemm", inputs, flags);
        }
        for side in (0..2).filter(|&side| transposed[side]) {
            let rank = op.input(side).rank();
            let order: Vec<_> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
            inputs[side] = self.node("Transpose", [inputs[side].clone()], [ints("perm", &order)]);
        }
        self.node("MatMul", inputs, [])
    }

    pub fn convolution(
        &mut self,
        op: Op,
        convolution: Convolution,
        bias: Option<Op>,
    ) -> Result<String> {
        let Convolution { stride, padding, dilation, groups } = convolution;
        let mut kernel = [0; 2];
        for (axis, taps) in kernel.iter_mut().enumerate() {
            *taps = op.input(1).fixed_size(|weight, _| weight.shape()[axis + 2])?;
        }
        let mut attributes = vec![
            ints("kernel_shape", &kernel),
            ints("strides", &stride),
            ints("pads", &padding.repeat(2)),
            ints("dilations", &dilation),
            int("group", groups),
        ];
        let mut inputs = self.with_bias(op, bias);
        if matches!(op.action, Action::Conv2d(_)) {
            return Ok(self.node("Conv", inputs, attributes));
        }
        let added = |axis: usize| {
            let reach = (kernel[axis] - 1) * dilation[axis] + 1;
            op.fixed_size(|step, from| {
                let last_start = from[axis + 2].saturating_sub(1) * stride[axis];
                step.shape()[axis + 2] + 2 * padding[axis] - last_start - reach
            })
        };
        let added = [added(0)?, added(1)?];
        attributes.push(ints("output_padding", &[0, 1].map(|axis| added[axis] % stride[axis])));
        // ONNX Runtime adds less than a stride. Each zero after the input adds a whole one.
        let [rows, columns] = [0, 1].map(|axis| added[axis] / stride[axis]);
        if rows + columns > 0 {
            let widths = self.fixed_sizes(&[0, 0, 0, 0, 0, 0, rows, columns]);
            inputs[0] = self.node("Pad", [inputs[0].clone(), widths], []);
        }
        Ok(self.node("ConvTranspose", inputs, attributes))
    }

    pub fn pool(&mut self, op: Op, pooling: Pooling) -> Result<String> {
        let pool = Pool::new(pooling, &op, op.input(0).shape());
        let far =
            |axis| op.fixed_size(|step, from| Pool::new(pooling, step, from).far_padding[axis]);
        let (op_type, own_setting) = match pool.is_average {
            true => ("AveragePool", int("count_include_pad", usize::from(pool.counts_padding))),
            false => ("MaxPool", ints("dilations", &pooling.dilation)),
        };
        let attributes = [
            ints("kernel_shape", &pooling.kernel),
            ints("strides", &pooling.stride),
            ints("pads", &[pooling.padding, [far(0)?, far(1)?]].concat()),
            own_setting,
        ];
        Ok(self.node(op_type, [self.value(op.input(0))], attributes))
    }

    /// Of `[x, scale, ..]`, along `axes`, which are the last.
    pub fn layer_norm(&mut self, op: Op, axes: AxisSet) -> Result<String> {
        let first_axis = op.rank() - axes.len();
        let extents = axes.iter().map(|axis| op.extent(axis));
        let shape = self.sizes(&extents.collect::<Result<Vec<_>>>()?);
        let scale = self.node("Expand", [self.value(op.input(1)), shape], []);
        let attributes =
            [int("axis", first_axis), float("epsilon", f32::from_bits(op.scalars()[0]))];
        Ok(self.node("LayerNormalization", [self.value(op.input(0)), scale], attributes))
    }
}
