//! Each operation of `conformance/ops.py`, in terms of the public API.

use anyhow::{Context, Result, bail};
use serde_json::Value;
use wgrad::prelude::*;

use super::attributes::Attributes;

pub enum Argument {
    Tensor(Tensor),
    /// A plain number, and the same as a tensor.
    Number(f64, Tensor),
}

impl Argument {
    pub fn number(value: &Value, device: &Device) -> Result<Self> {
        let number = value
            .as_f64()
            .or(value.as_bool().map(f64::from))
            .with_context(|| format!("{value} is neither a name nor a number"))?;
        let tensor = match value {
            Value::Bool(flag) => Tensor::scalar(*flag, device),
            _ if value.is_i64() => Tensor::scalar(number as i32, device),
            _ => Tensor::scalar(number as f32, device),
        };
        Ok(Self::Number(number, tensor))
    }
}

/// Passes a number as a number, since the library may treat that apart from a tensor.
macro_rules! with_operand {
    ($argument:expr, |$operand:ident| $body:expr) => {
        match $argument {
            Argument::Number($operand, tensor) if tensor.dtype() == DType::F32 => $body,
            Argument::Number(number, _) => {
                let $operand = *number as i32;
                $body
            }
            Argument::Tensor($operand) => $body,
        }
    };
}

fn clamp(x: &Tensor, min: Option<&Argument>, max: Option<&Argument>) -> Tensor {
    let x = min.map_or(x.clone(), |min| with_operand!(min, |min| x.clamp_min(min)));
    max.map_or(x.clone(), |max| with_operand!(max, |max| x.clamp_max(max)))
}

pub fn apply(
    op: &str,
    arguments: &[Argument],
    attrs: &mut Attributes,
    device: &Device,
) -> Result<Tensor> {
    let tensors: Vec<_> =
        arguments.iter().map(|(Argument::Tensor(x) | Argument::Number(_, x))| x).collect();
    Ok(match (op, &tensors[..]) {
        ("full", []) => {
            Tensor::full(attrs.get::<Vec<usize>>("shape")?, attrs.get::<f32>("value")?, device)
        }
        ("arange", []) => Tensor::arange(attrs.get("count")?, device),
        ("linspace", []) => {
            Tensor::linspace(attrs.get("start")?, attrs.get("end")?, attrs.get("count")?, device)
        }
        ("concat", parts) => Tensor::cat(parts, attrs.axis()?),
        ("stack", parts) => Tensor::stack(parts, attrs.axis()?),
        ("pow", [x, _]) => with_operand!(&arguments[1], |exponent| x.pow(exponent)),
        ("clamp", [x, _, ..]) if tensors.len() <= 3 => clamp(x, arguments.get(1), arguments.get(2)),
        ("lerp", [start, end, weight]) => start.lerp(end, weight),
        ("where", [condition, yes, no]) => condition.if_else(yes, no),
        ("masked_fill", [x, mask, value]) => x.masked_fill(mask, value),
        ("scatter_add", [x, index, values]) => x.scatter_add(attrs.axis()?, index, values),
        (_, [x]) if let Some(result) = unary(op, x, attrs)? => result,
        (_, [a, b]) if let Some(result) = binary(op, a, b, attrs)? => result,
        (_, tensors) => super::layers::apply(op, tensors, attrs)?,
    })
}

/// Matches each listed name to the method of that name.
macro_rules! by_name {
    ($op:expr, $x:ident, $($arguments:tt: $($method:ident)*;)*) => {
        match $op {
            $($(stringify!($method) => return Ok(Some($x.$method $arguments)),)*)*
            _ => {}
        }
    };
}

fn unary(op: &str, x: &Tensor, attrs: &mut Attributes) -> Result<Option<Tensor>> {
    by_name!(op, x,
        (): abs sign exp expm1 log log1p sqrt rsqrt reciprocal sin cos tanh sigmoid erf lgamma floor ceil round relu silu logsigmoid detach logical_not;
        (attrs.axes()?): sum mean std logsumexp;
        (attrs.axis()?): argmax argmin argsort cumsum softmax log_softmax squeeze unsqueeze;
        (attrs.or("diagonal", 0)?): tril triu;
        (attrs.get::<Vec<i64>>("shape")?): reshape expand;
    );
    Ok(Some(match op {
        "neg" => -x,
        "flip" => x.flip(&attrs.list::<i64>("axes")?[..]),
        "clamp" => {
            let mut bound = |name| {
                attrs
                    .optional::<Value>(name)?
                    .map(|bound| Argument::number(&bound, x.device()))
                    .transpose()
            };
            clamp(x, bound("min")?.as_ref(), bound("max")?.as_ref())
        }
        "leaky_relu" => x.leaky_relu(attrs.or("negative_slope", 0.01)?),
        "elu" => x.elu(attrs.or("alpha", 1.0)?),
        "softplus" => attrs
            .optional::<f32>("beta")?
            .map_or_else(|| x.softplus(), |beta| (x * beta).softplus() / beta),
        "gelu" if attrs.or("approximate", "none".to_owned())? == "tanh" => x.gelu_tanh(),
        "gelu" => x.gelu(),
        "cast" => x.cast(match attrs.get::<String>("dtype")?.as_str() {
            "f32" => DType::F32,
            "i32" => DType::I32,
            "bool" => DType::Bool,
            other => bail!("unknown type {other}"),
        }),
        "one_hot" => x.one_hot(attrs.get("classes")?),
        "max" => x.amax(attrs.axes()?),
        "min" => x.amin(attrs.axes()?),
        "var" => x.var_with_correction(attrs.axes()?, attrs.or("correction", 1)?),
        "norm" => x.norm(attrs.or("ord", 2.0)?, attrs.axes()?),
        "sort" => x.sort(attrs.axis()?).0,
        "topk" => x.topk(attrs.get("k")?, attrs.axis()?).0,
        "topk_indices" => x.topk(attrs.get("k")?, attrs.axis()?).1,
        "permute" => x.permute(attrs.get::<Vec<i64>>("axes")?),
        "transpose" => {
            attrs.get::<[i64; 2]>("axes").map(|[first, second]| x.transpose(first, second))?
        }
        "slice" => x.slice_step(
            attrs.axis()?,
            attrs.or("start", 0)?..attrs.or("end", i64::MAX)?,
            attrs.or("step", 1)?,
        ),
        "select" => x.select(attrs.axis()?, attrs.get::<i64>("index")?),
        "split" => x
            .split(attrs.get("size")?, attrs.axis()?)
            .into_iter()
            .nth(attrs.get("part")?)
            .context("there is no such part")?,
        "unfold" => x.unfold(attrs.axis()?, attrs.get("size")?, attrs.get("step")?),
        "pad" => x.pad(&attrs.get::<Vec<_>>("widths")?, attrs.or("value", 0f64)?),
        "pad_reflect" => x.pad_reflect(&attrs.get::<Vec<_>>("widths")?),
        _ => return Ok(None),
    }))
}

fn binary(op: &str, a: &Tensor, b: &Tensor, attrs: &mut Attributes) -> Result<Option<Tensor>> {
    by_name!(op, a,
        (b): maximum minimum eq ne lt le gt ge logical_and logical_or logical_xor remainder matmul;
        (attrs.axis()?, b): index_select gather;
    );
    Ok(Some(match op {
        "add" => a + b,
        "sub" => a - b,
        "mul" => a * b,
        "div" => a / b,
        "grad" => wgrad::grad_or_zeros(a, &[b]).remove(0),
        _ => return Ok(None),
    }))
}
