//! The ONNX operator for each operation that `rewrite` leaves.

use wgrad_core::composite::AxisSet;
use wgrad_core::plan::{Binary, Unary};
use wgrad_core::trace::Action;
use wgrad_core::{DType, Error, Result};

use super::batch::{Line, Op};
use super::graph::Graph;
use super::layers::as_convolution;
use super::proto::{AttributeProto, int, ints, string};

fn unsupported(op: Op) -> Error {
    Error::invalid(format!("ONNX has no operator for {}", op.origin()))
}

fn only_axis(axes: AxisSet) -> AttributeProto {
    int("axis", axes.iter().next().expect("on a scalar, the operation is expanded"))
}

impl Graph {
    /// Adds the nodes that compute `op`, and returns their result.
    pub fn convert(&mut self, op: Op) -> Result<String> {
        if let Some(fused) = self.fused(op)? {
            return Ok(fused);
        }
        match op.action {
            Action::Unary(function) => self.unary(function, op),
            Action::Binary(function) => self.binary(function, op),
            Action::Full => {
                let value = self.scalar(op.number()?, op.dtype());
                self.expanded(value, op)
            }
            Action::Arange => {
                let count = op.size(|step, _| step.result.numel())?;
                let range = [Line::fixed(0), count, Line::fixed(1)];
                let range = range.map(|number| self.scalar(number, DType::I32));
                let values = self.node("Range", range, []);
                if op.rank() == 1 { Ok(values) } else { self.reshaped(values, op) }
            }
            _ if op.inputs.is_empty() => Err(unsupported(op)),
            _ => self.on_tensor(op),
        }
    }

    /// `op_type` on all inputs of `op`, which it takes only as numbers.
    fn arithmetic(&mut self, op_type: &str, op: Op) -> String {
        let inputs: Vec<_> = (0..op.inputs.len()).map(|n| self.widened(op.input(n))).collect();
        self.node(op_type, inputs, [])
    }

    fn unary(&mut self, function: Unary, op: Op) -> Result<String> {
        let op_type = match function {
            Unary::ToFloat | Unary::ToInt => {
                return Ok(self.cast(self.value(op.input(0)), op.dtype()));
            }
            Unary::Neg => "Neg",
            Unary::Abs => "Abs",
            Unary::Exp => "Exp",
            Unary::Log => "Log",
            Unary::Sqrt => "Sqrt",
            Unary::Sin => "Sin",
            Unary::Cos => "Cos",
            Unary::Tanh => "Tanh",
            Unary::Erf => "Erf",
            Unary::Floor => "Floor",
            Unary::Round => "Round",
            Unary::IsNan => "IsNaN",
            _ => return Err(unsupported(op)),
        };
        Ok(self.arithmetic(op_type, op))
    }

    fn binary(&mut self, function: Binary, op: Op) -> Result<String> {
        let [left, right] = [0, 1].map(|side| self.value(op.input(side)));
        let number = match function {
            // This is how a cast to bytes is recorded.
            Binary::And if op.dtype() == DType::U8 => self.arithmetic("BitwiseAnd", op),
            Binary::And => return Ok(self.node("And", [left, right], [])),
            Binary::Or => return Ok(self.node("Or", [left, right], [])),
            Binary::Xor => return Ok(self.node("Xor", [left, right], [])),
            Binary::Eq => return Ok(self.arithmetic("Equal", op)),
            Binary::Lt => return Ok(self.arithmetic("Less", op)),
            Binary::Le => return Ok(self.arithmetic("LessOrEqual", op)),
            Binary::Ne => {
                let equal = self.arithmetic("Equal", op);
                return Ok(self.node("Not", [equal], []));
            }
            Binary::Add => self.arithmetic("Add", op),
            Binary::Sub => self.arithmetic("Sub", op),
            Binary::Mul => self.arithmetic("Mul", op),
            Binary::Div => self.arithmetic("Div", op),
            Binary::Pow => self.arithmetic("Pow", op),
            Binary::Max => self.arithmetic("Max", op),
            Binary::Min => self.arithmetic("Min", op),
            _ => return Err(unsupported(op)),
        };
        Ok(self.narrowed(number, op))
    }

    /// An operation on a tensor `x`, and perhaps on others.
    fn on_tensor(&mut self, op: Op) -> Result<String> {
        let x = self.value(op.input(0));
        Ok(match op.action {
            Action::Widen => self.cast(x, op.dtype()),
            Action::Relu => self.node("Relu", [x], []),
            Action::Sigmoid => self.node("Sigmoid", [x], []),
            Action::Softplus => self.node("Softplus", [x], []),
            Action::Ceil => self.node("Ceil", [x], []),
            Action::Reciprocal => self.node("Reciprocal", [x], []),
            Action::Rsqrt => {
                let root = self.node("Sqrt", [x], []);
                self.node("Reciprocal", [root], [])
            }
            Action::IfElse => {
                let [yes, no] = [1, 2].map(|side| self.widened(op.input(side)));
                let chosen = self.node("Where", [x, yes, no], []);
                self.narrowed(chosen, op)
            }

            Action::Softmax(axes) => self.node("Softmax", [x], [only_axis(axes)]),
            Action::LogSoftmax(axes) => self.node("LogSoftmax", [x], [only_axis(axes)]),
            Action::Sum(axes) => self.reduction("ReduceSum", op, axes)?,
            Action::Mean(axes) => self.reduction("ReduceMean", op, axes)?,
            Action::Amax(axes) => self.reduction("ReduceMax", op, axes)?,
            Action::Amin(axes) => self.reduction("ReduceMin", op, axes)?,
            Action::Argmax(axes) => {
                let x = self.widened(op.input(0));
                let keepdims = int("keepdims", usize::from(op.rank() == op.input(0).rank()));
                let position = self.node("ArgMax", [x], [only_axis(axes), keepdims]);
                self.cast(position, DType::I32)
            }
            Action::Cumsum { axis } => {
                let axis = self.scalar(Line::fixed(axis as f64), DType::I32);
                let inputs = [self.widened(op.input(0)), axis];
                self.node("CumSum", inputs, [])
            }
            Action::TopK { axis, largest } => {
                let inputs = [self.widened(op.input(0)), self.sizes(&[op.extent(axis)?])];
                let largest = int("largest", usize::from(largest));
                let [_, positions] = self.node_with("TopK", inputs, [int("axis", axis), largest]);
                self.cast(positions, DType::I32)
            }

            Action::Reshape | Action::Expand if op.is_shaped_as(op.input(0)) => x,
            Action::Reshape => self.reshaped(x, op)?,
            Action::Expand => self.expanded(x, op)?,
            Action::Permute { ref order } if order.is_sorted() => x,
            Action::Permute { ref order } => self.node("Transpose", [x], [ints("perm", order)]),
            Action::Flip(axes) => self.flip(op, axes),
            Action::Slice { axis, step } => self.slice(op, axis, step)?,
            Action::Pad { ref before } => self.pad(op, before)?,
            Action::Cat { axis } => {
                let parts: Vec<_> = (0..op.inputs.len()).map(|n| self.value(op.input(n))).collect();
                self.node("Concat", parts, [int("axis", axis)])
            }

            Action::IndexSelect { axis } => {
                let inputs = [self.widened(op.input(1)), self.sizes(&[Line::fixed(-1)])];
                let index = self.node("Reshape", inputs, []);
                self.node("Gather", [x, index], [int("axis", axis)])
            }
            Action::Take { ref axes } if axes.len() == 1 => {
                let index = self.index(op.input(1), op)?;
                self.node("GatherElements", [x, index], [int("axis", axes[0])])
            }
            Action::ScatterAdd { axis } => {
                let zero = self.scalar(Line::fixed(0), op.dtype());
                let inputs = [self.expanded(zero, op)?, self.index(op.input(1), op.input(0))?, x];
                self.node(
                    "ScatterElements",
                    inputs,
                    [int("axis", axis), string("reduction", "add")],
                )
            }

            Action::Matmul { transposed } => self.matmul(op, transposed, None),
            Action::MaxPool2d(pooling) | Action::AvgPool2d(pooling) => self.pool(op, pooling)?,
            Action::Standardize(axes) => self.layer_norm(op, axes)?,
            _ => {
                let convolution = as_convolution(op).ok_or_else(|| unsupported(op))?;
                self.convolution(op, convolution, None)?
            }
        })
    }

    /// `index`, broadcast to the shape of `like`.
    fn index(&mut self, index: Op, like: Op) -> Result<String> {
        let value = self.widened(index);
        if index.is_shaped_as(like) { Ok(value) } else { self.expanded(value, like) }
    }

    fn reduction(&mut self, op_type: &str, op: Op, axes: AxisSet) -> Result<String> {
        let axes: Vec<_> = axes.iter().collect();
        let is_reduced = |keepdims: bool| {
            op.is_shaped(op.input(0), |shape| {
                let extent = |(axis, &extent)| match axes.contains(&axis) {
                    true => keepdims.then_some(1),
                    false => Some(extent),
                };
                shape.iter().enumerate().filter_map(extent).collect()
            })
        };
        let keepdims = is_reduced(true);
        let mut value = self.widened(op.input(0));
        // To ONNX, no axes would mean all.
        if !axes.is_empty() {
            let inputs = [value, self.fixed_sizes(&axes)];
            value = self.node(op_type, inputs, [int("keepdims", usize::from(keepdims))]);
        }
        if !is_reduced(keepdims) {
            value = self.reshaped(value, op)?;
        }
        Ok(self.narrowed(value, op))
    }

    fn flip(&mut self, op: Op, axes: AxisSet) -> String {
        let x = self.value(op.input(0));
        let axes: Vec<_> = axes.iter().collect();
        if axes.is_empty() {
            return x;
        }
        let backward = self.sizes(&vec![Line::fixed(-1); axes.len()]);
        let past_the_start = self.sizes(&vec![Line::fixed(i64::MIN as f64); axes.len()]);
        let inputs = [x, backward.clone(), past_the_start, self.fixed_sizes(&axes), backward];
        self.node("Slice", inputs, [])
    }

    fn slice(&mut self, op: Op, axis: usize, stride: usize) -> Result<String> {
        let start = op.size(|step, _| step.scalars()[0] as usize)?;
        let end = op.size(|step, _| step.scalars()[0] as usize + step.shape()[axis] * stride)?;
        let inputs = [
            self.value(op.input(0)),
            self.sizes(&[start]),
            self.sizes(&[end]),
            self.fixed_sizes(&[axis]),
            self.fixed_sizes(&[stride]),
        ];
        Ok(self.node("Slice", inputs, []))
    }

    fn pad(&mut self, op: Op, before: &[usize]) -> Result<String> {
        let mut widths: Vec<_> = before.iter().map(|&n| Line::fixed(n as f64)).collect();
        for (axis, before) in before.iter().enumerate() {
            widths.push(op.size(|step, from| step.shape()[axis] - from[axis] - before)?);
        }
        let fill = self.scalar(op.number()?, op.dtype());
        let inputs = [self.value(op.input(0)), self.sizes(&widths), fill];
        Ok(self.node("Pad", inputs, []))
    }
}
