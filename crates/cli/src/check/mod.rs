//! `wgrad check`: runs conformance cases, whose format `conformance/README.md` gives.

mod attributes;
mod layers;
mod ops;

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use attributes::Attributes;
use ops::Argument;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use wgrad::{DType, Device, Error, Tensor};

use crate::{Common, without_panic};

const BUILT_IN_CASES: &str = include_str!("../../cases/cases.jsonl");
const BUILT_IN_TENSORS: &[u8] = include_bytes!("../../cases/tensors.safetensors");

#[derive(clap::Args)]
pub struct Args {
    /// A folder with cases.jsonl and tensors.safetensors [default: the built-in cases]
    #[arg(long)]
    cases: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    inputs: Vec<String>,
    steps: Vec<Step>,
    #[serde(default)]
    expect: Vec<Expectation>,
    #[serde(default)]
    refused: bool,
}

#[derive(Deserialize)]
struct Step {
    out: String,
    op: String,
    args: Vec<Value>,
    #[serde(default)]
    attrs: Map<String, Value>,
}

#[derive(Deserialize)]
struct Expectation {
    value: String,
    rtol: f64,
    atol: f64,
}

fn parse(text: &str) -> Result<Vec<Case>> {
    let lines = (1..)
        .zip(text.trim_start_matches('\u{feff}').lines())
        .filter(|(_, line)| !line.trim().is_empty());
    let cases = lines
        .map(|(number, line)| {
            serde_json::from_str(line).with_context(|| format!("line {number} of cases.jsonl"))
        })
        .collect::<Result<Vec<_>>>()?;
    ensure!(!cases.is_empty(), "cases.jsonl has no cases");
    Ok(cases)
}

/// The type and the elements of a stored value.
fn decode(view: &TensorView) -> Result<(DType, Vec<f64>)> {
    let words = view.data().as_chunks().0.iter();
    Ok(match view.dtype() {
        Dtype::F32 => (DType::F32, words.map(|&word| f32::from_le_bytes(word).into()).collect()),
        Dtype::I32 => (DType::I32, words.map(|&word| i32::from_le_bytes(word).into()).collect()),
        Dtype::BOOL => (DType::Bool, view.data().iter().map(|&byte| byte.into()).collect()),
        Dtype::U8 => (DType::U8, view.data().iter().map(|&byte| byte.into()).collect()),
        other => bail!("a value is stored as {other}, but must be F32, I32, U8 or BOOL"),
    })
}

impl Case {
    fn stored<'a>(&self, tensors: &'a SafeTensors, value: &str) -> Result<TensorView<'a>> {
        Ok(tensors.tensor(&format!("{}:{value}", self.name))?)
    }

    /// Records the steps, and returns the values to read. The others are dropped, so they can fuse.
    fn record(&self, tensors: &SafeTensors, device: &Device) -> Result<Vec<Tensor>> {
        let mut values = HashMap::new();
        for name in &self.inputs {
            let view = self.stored(tensors, name)?;
            let shape = view.shape();
            let (dtype, elements) = decode(&view)?;
            let input = match dtype {
                DType::F32 => Tensor::from_slice(
                    &elements.iter().map(|&x| x as f32).collect::<Vec<_>>(),
                    shape,
                    device,
                )
                .requires_grad(),
                DType::I32 => Tensor::from_slice(
                    &elements.iter().map(|&x| x as i32).collect::<Vec<_>>(),
                    shape,
                    device,
                ),
                DType::U8 => Tensor::from_slice(view.data(), shape, device),
                _ => Tensor::from_slice(
                    &elements.iter().map(|&x| x != 0.0).collect::<Vec<_>>(),
                    shape,
                    device,
                ),
            };
            values.insert(name, input);
        }
        let named = |values: &HashMap<&String, Tensor>, name: &String| {
            values.get(name).cloned().with_context(|| format!("there is no value {name}"))
        };
        for step in &self.steps {
            let argument = |argument: &Value| match argument {
                Value::String(name) => named(&values, name).map(Argument::Tensor),
                number => Argument::number(number, device),
            };
            let arguments = step.args.iter().map(argument).collect::<Result<Vec<_>>>()?;
            let mut attributes = Attributes(step.attrs.clone());
            let result =
                without_panic(|| ops::apply(&step.op, &arguments, &mut attributes, device));
            let result = result.and_then(|result| attributes.finish().map(|()| result));
            values
                .insert(&step.out, result.with_context(|| format!("{} = {}", step.out, step.op))?);
        }
        let last = self.steps.last().map(|step| &step.out).filter(|_| self.refused);
        self.expect
            .iter()
            .map(|expected| &expected.value)
            .chain(last)
            .map(|name| named(&values, name))
            .collect()
    }

    /// What is read decides what is fused, so the values are read both together and one by one.
    fn run(&self, tensors: &SafeTensors, device: &Device) -> Result<()> {
        ensure!(self.refused || !self.expect.is_empty(), "it expects nothing");
        for together in [true, false] {
            let results = self.record(tensors, device)?;
            let started =
                if together { wgrad::realize(&results.iter().collect::<Vec<_>>()) } else { Ok(()) };
            if let Some(last) = results.last().filter(|_| self.refused) {
                match started.and_then(|()| last.float().to_vec::<f32>()) {
                    Err(Error::IndexOutOfRange { .. } | Error::Overflow { .. }) => continue,
                    Err(other) => return Err(other.into()),
                    Ok(_) => bail!("its last step was not refused"),
                }
            }
            started?;
            for (result, expected) in results.iter().zip(&self.expect) {
                let how = if together { "together" } else { "one by one" };
                expected
                    .compare(result, &self.stored(tensors, &expected.value)?)
                    .with_context(|| format!("{} (read {how})", expected.value))?;
            }
        }
        Ok(())
    }
}

impl Expectation {
    fn compare(&self, result: &Tensor, stored: &TensorView) -> Result<()> {
        let shape = stored.shape();
        let (dtype, expected) = decode(stored)?;
        ensure!(
            (result.shape(), result.dtype()) == (shape, dtype),
            "it is {:?} of {}, expected {shape:?} of {dtype}",
            result.shape(),
            result.dtype()
        );
        let actual: Vec<f64> = match dtype {
            DType::F32 => result.to_vec::<f32>()?.into_iter().map(f64::from).collect(),
            _ => result.cast(DType::I32).to_vec::<i32>()?.into_iter().map(f64::from).collect(),
        };
        let agree = |a: f64, e: f64| {
            let is_close = dtype == DType::F32
                && e.is_finite()
                && (a - e).abs() <= self.atol + self.rtol * e.abs();
            a == e || (a.is_nan() && e.is_nan()) || is_close
        };
        let wrong: Vec<_> = (0..actual.len()).filter(|&i| !agree(actual[i], expected[i])).collect();
        let Some(&first) = wrong.first() else { return Ok(()) };
        let index: Vec<_> = (0..shape.len())
            .map(|axis| first / shape[axis + 1..].iter().product::<usize>() % shape[axis])
            .collect();
        let text =
            |x: f64| if dtype == DType::F32 { format!("{:?}", x as f32) } else { x.to_string() };
        bail!(
            "index {index:?} is {}, expected {} ({} of {} differ)",
            text(actual[first]),
            text(expected[first]),
            wrong.len(),
            actual.len()
        )
    }
}

/// Returns whether every case passed.
pub fn run(common: &Common, args: &Args) -> Result<bool> {
    let read =
        |name: &str, built_in: &[u8]| match args.cases.as_ref().map(|folder| folder.join(name)) {
            Some(path) => std::fs::read(&path).with_context(|| path.display().to_string()),
            None => Ok(built_in.to_vec()),
        };
    let cases = parse(
        &String::from_utf8(read("cases.jsonl", BUILT_IN_CASES.as_bytes())?)
            .context("cases.jsonl")?,
    )?;
    let bytes = read("tensors.safetensors", BUILT_IN_TENSORS)?;
    let tensors = SafeTensors::deserialize(&bytes).context("tensors.safetensors")?;
    let device = wgrad::device(common.device_name())?;
    let version = env!("CARGO_PKG_VERSION");
    let platform = format!("{} {}", std::env::consts::OS, std::env::consts::ARCH);
    let row = json!({"version": version, "platform": platform, "device": device.to_string(), "description": device.description()});
    common.print(
        &row,
        format_args!("wgrad {version} on {platform}\n{device}: {}", device.description()),
    )?;

    let bar = indicatif::ProgressBar::new(cases.len() as u64);
    let mut failed = 0;
    for case in &cases {
        // A handle for each case, so that one's failure cannot spill into the next.
        if let Err(error) =
            without_panic(|| case.run(&tensors, &wgrad::device(common.device_name())?))
        {
            let row = json!({"case": case.name, "error": format!("{error:#}")});
            bar.suspend(|| common.print(&row, format_args!("FAILED {}: {error:#}", case.name)))?;
            failed += 1;
        }
        bar.inc(1);
    }
    bar.finish_and_clear();
    let passed = cases.len() - failed;
    common.print(
        json!({"passed": passed, "failed": failed}),
        format_args!("{passed} passed, {failed} failed"),
    )?;
    Ok(failed == 0)
}

#[cfg(test)]
mod tests {
    use wgrad_core::backend::open;

    use super::*;

    fn passes_on(device: &Device) {
        let tensors = SafeTensors::deserialize(BUILT_IN_TENSORS).unwrap();
        for case in parse(BUILT_IN_CASES).unwrap() {
            case.run(&tensors, device).unwrap_or_else(|error| panic!("{}: {error:#}", case.name));
        }
    }

    #[test]
    fn the_cases_pass_with_avx2_on_three_threads() {
        passes_on(&open(Box::new(
            wgrad_cpu::Cpu::open(wgrad_cpu::Options { threads: Some(3), avx2: true }).unwrap(),
        )));
    }
}
