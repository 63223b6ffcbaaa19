//! An ONNX graph in the making. Values go by their names.

use std::collections::{HashMap, HashSet};

use wgrad_core::trace::{Action, Identity};
use wgrad_core::{DType, Result, Tensor};
use wgrad_train::internal::{byte_count, bytes_of};

use super::batch::{Line, Op};
use super::check_size;
use super::proto::{
    AttributeProto, DataType, Dimension, GraphProto, NodeProto, TensorProto, ValueInfoProto, int,
};

const INPUT: &str = "input";
const OUTPUT: &str = "output";

#[derive(Default)]
pub struct Graph {
    nodes: Vec<NodeProto>,
    /// Sizes, axes and the model's plain numbers.
    literals: Vec<TensorProto>,
    /// Not read until it is known that they are used, and fit in a file.
    tensors: Vec<(String, Tensor)>,
    /// The dotted names of parameters and buffers.
    state_names: HashMap<Identity, String>,
    taken_names: HashSet<String>,
    batch_size: Option<String>,
    /// The value of each step so far.
    values: Vec<String>,
}

impl Graph {
    pub fn new(state_names: HashMap<Identity, String>) -> Self {
        let taken_names = [INPUT, OUTPUT].map(String::from).into();
        Self { state_names, taken_names, ..Self::default() }
    }

    /// Adds the next step.
    pub fn push(&mut self, op: Op) -> Result<()> {
        let value = match op.action {
            Action::Input => INPUT.into(),
            Action::Captured(_) | Action::Upload => {
                let name = match self.state_names.get(&Identity::of(&op.result)).cloned() {
                    Some(name) => self.unique(name),
                    None => self.numbered("constant"),
                };
                self.tensors.push((name.clone(), op.result.clone()));
                name
            }
            _ => self.convert(op)?,
        };
        self.values.push(value);
        Ok(())
    }

    fn unique(&mut self, mut name: String) -> String {
        while name.is_empty() || !self.taken_names.insert(name.clone()) {
            name.push('_');
        }
        name
    }

    fn numbered(&mut self, stem: &str) -> String {
        self.unique(format!("/{stem}_{}", self.taken_names.len()))
    }

    pub fn value(&self, op: Op) -> String {
        self.values[op.position].clone()
    }

    pub fn node_with<const N: usize>(
        &mut self,
        op_type: &str,
        inputs: impl Into<Vec<String>>,
        attributes: impl Into<Vec<AttributeProto>>,
    ) -> [String; N] {
        let outputs = std::array::from_fn(|_| self.numbered(op_type));
        self.nodes.push(NodeProto {
            input: inputs.into(),
            output: outputs.to_vec(),
            name: outputs[0].clone(),
            op_type: op_type.into(),
            attribute: attributes.into(),
        });
        outputs
    }

    pub fn node(
        &mut self,
        op_type: &str,
        inputs: impl Into<Vec<String>>,
        attributes: impl Into<Vec<AttributeProto>>,
    ) -> String {
        let [output] = self.node_with(op_type, inputs, attributes);
        output
    }

    pub fn cast(&mut self, value: String, to: impl Into<DataType>) -> String {
        self.node("Cast", [value], [int("to", to.into() as usize)])
    }

    /// The value of `op`, in a type that runtimes do arithmetic on.
    pub fn widened(&mut self, op: Op) -> String {
        let value = self.value(op);
        if op.dtype() < DType::I32 { self.cast(value, DType::I32) } else { value }
    }

    /// Takes the result of such arithmetic back to the type of `op`.
    pub fn narrowed(&mut self, value: String, op: Op) -> String {
        if op.dtype() < DType::I32 { self.cast(value, op.dtype()) } else { value }
    }

    fn literal(&mut self, data_type: DataType, shape: &[usize], values: &[f64]) -> String {
        let bytes = values.iter().flat_map(|&value| match data_type {
            DataType::Float => (value as f32).to_le_bytes().to_vec(),
            DataType::Int32 => (value as i32).to_le_bytes().to_vec(),
            DataType::Int64 => (value as i64).to_le_bytes().to_vec(),
            DataType::Uint8 | DataType::Bool => vec![value as u8],
        });
        let name = self.numbered("literal");
        self.literals.push(TensorProto::new(&name, data_type, shape, bytes.collect()));
        name
    }

    /// A tensor with the value of each line at the batch size of the run.
    fn evaluated(&mut self, data_type: DataType, shape: &[usize], lines: &[Line]) -> String {
        let (offsets, slopes): (Vec<_>, Vec<_>) =
            lines.iter().map(|line| (line.offset, line.slope)).unzip();
        if slopes.iter().all(|&slope| slope == 0.0) {
            return self.literal(data_type, shape, &offsets);
        }
        let wide = if data_type == DataType::Float { data_type } else { DataType::Int64 };
        let batch_size = self.batch_size();
        let batch_size = self.cast(batch_size, wide);
        let slopes = self.literal(wide, shape, &slopes);
        let offsets = self.literal(wide, shape, &offsets);
        let growth = self.node("Mul", [batch_size, slopes], []);
        let sum = self.node("Add", [growth, offsets], []);
        if wide == data_type { sum } else { self.cast(sum, data_type) }
    }

    fn batch_size(&mut self) -> String {
        let known = self.batch_size.take();
        let value = known.unwrap_or_else(|| {
            let first_extent = self.node("Shape", [INPUT.into()], [int("end", 1)]);
            self.node("Squeeze", [first_extent], [])
        });
        self.batch_size.insert(value).clone()
    }

    pub fn scalar(&mut self, value: Line, dtype: DType) -> String {
        self.evaluated(dtype.into(), &[], &[value])
    }

    /// A vector of sizes or positions.
    pub fn sizes(&mut self, lines: &[Line]) -> String {
        self.evaluated(DataType::Int64, &[lines.len()], lines)
    }

    /// A vector of axes, or of sizes that do not follow the batch size.
    pub fn fixed_sizes(&mut self, sizes: &[usize]) -> String {
        self.sizes(&sizes.iter().map(|&size| Line::fixed(size as f64)).collect::<Vec<_>>())
    }

    /// `value`, broadcast to the shape of `like`.
    pub fn expanded(&mut self, value: String, like: Op) -> Result<String> {
        if like.rank() == 0 {
            return Ok(value);
        }
        let shape = self.sizes(&like.extents()?);
        Ok(self.node("Expand", [value, shape], []))
    }

    /// `value`, in the shape of `like`.
    pub fn reshaped(&mut self, value: String, like: Op) -> Result<String> {
        let fixed: Vec<_> = (0..like.rank())
            .map(|axis| like.extent(axis).ok().filter(|line| line.slope == 0.0))
            .collect();
        let is_one_open = fixed.iter().filter(|line| line.is_none()).count() == 1;
        let (extents, allow_zero) = if is_one_open && !fixed.contains(&Some(Line::fixed(0))) {
            (fixed.iter().map(|line| line.unwrap_or(Line::fixed(-1))).collect(), 0)
        } else {
            (like.extents()?, 1)
        };
        let shape = self.sizes(&extents);
        Ok(self.node("Reshape", [value, shape], [int("allowzero", allow_zero)]))
    }

    /// The graph from an input like `example` to `result`, without what that does not need.
    pub fn finish(mut self, example: &Tensor, result: Op) -> Result<GraphProto> {
        let value = self.value(result);
        if self.nodes.last().is_none_or(|last| last.output[0] != value) {
            self.node("Identity", [value], []);
        }
        let mut needed = HashSet::from([OUTPUT.to_owned()]);
        self.nodes.last_mut().expect("there is one by now").output[0] = OUTPUT.into();
        self.nodes.reverse();
        self.nodes.retain(|node| {
            let is_needed = node.output.iter().any(|output| needed.contains(output));
            needed.extend(node.input.iter().filter(|_| is_needed).cloned());
            is_needed
        });
        self.nodes.reverse();
        self.literals.retain(|literal| needed.contains(&literal.name));
        self.tensors.retain(|(name, _)| needed.contains(name));

        check_size(self.tensors.iter().map(|(_, x)| byte_count(x)).fold(0, usize::saturating_add))?;
        let mut initializer = Vec::new();
        for (name, x) in &self.tensors {
            initializer.push(TensorProto::new(name, x.dtype().into(), x.shape(), bytes_of(x)?));
        }
        initializer.append(&mut self.literals);
        let fixed = example.shape()[1..].iter().map(|&extent| Line::fixed(extent as f64));
        let input = [Line::BATCH].into_iter().chain(fixed).map(Some).map(dimension);
        let output = (0..result.rank()).map(|axis| dimension(result.extent(axis).ok()));
        Ok(GraphProto {
            node: self.nodes,
            name: "model".into(),
            initializer,
            input: vec![ValueInfoProto::new(INPUT, example.dtype().into(), input.collect())],
            output: vec![ValueInfoProto::new(OUTPUT, result.dtype().into(), output.collect())],
        })
    }
}

fn dimension(extent: Option<Line>) -> Dimension {
    Dimension {
        dim_value: extent.filter(|line| line.slope == 0.0).map(|line| line.offset as i64),
        dim_param: (extent == Some(Line::BATCH)).then(|| "batch".into()),
    }
}
