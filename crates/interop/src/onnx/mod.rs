//! Export to ONNX: trace the model, free its batch axis, and map each step to operators.

mod batch;
mod graph;
mod layers;
mod operators;
mod proto;
mod rewrite;

use std::path::Path;

use prost::Message;
use wgrad_core::trace::Identity;
use wgrad_core::{Error, Result, Tensor};
use wgrad_nn::nn::Layer;
use wgrad_train::internal::check_savable;
use wgrad_train::train::save_file;

use self::batch::Traces;
use self::graph::Graph;
use self::proto::{ModelProto, OperatorSetIdProto};

/// Those of ONNX 1.13, the first with all the operators in use.
const OPSET: i64 = 18;
const IR_VERSION: i64 = 8;

/// Writes `model`, in evaluation mode, as an ONNX file that runs at any batch size.
///
/// `example` gives the input's type and shape, and its first axis is the batch. The file's input is
/// called `input` and its output `output`. The model's modes are restored afterwards, and an
/// earlier file is replaced whole or not at all.
///
/// It is an error, with the line, if the model draws random numbers, runs a `Kernel`, writes its
/// state, reads a value that depends on its input, or does other things at other batch sizes. A
/// NaN in its state, or an infinite parameter, is an error that names the tensor.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("net.onnx");
/// let net = Sequential::new().append(Linear::new(4, 2, &device)).append(Sigmoid);
/// wgrad::train::export_onnx(&net, &Tensor::zeros([1, 4], &device), &path)?;
/// # Ok::<(), wgrad::Error>(())
/// ```
#[track_caller]
pub fn export_onnx(
    model: &(impl Layer + ?Sized),
    example: &Tensor,
    path: impl AsRef<Path>,
) -> Result<()> {
    assert!(example.ndim() > 0, "export_onnx: the example has shape [], but needs a batch axis");
    let message = convert(model, example).map_err(|error| match error {
        Error::Invalid { message } => Error::invalid(format!("cannot export the model: {message}")),
        other => other,
    })?;
    let path = path.as_ref();
    check_savable(model, path)?;
    save_file(path, message.encode_to_vec())
}

fn convert(model: &(impl Layer + ?Sized), example: &Tensor) -> Result<ModelProto> {
    let _modes = model.evaluating();
    let traces = Traces::new(|x| model.forward(x), example)?;
    let params = model.named_parameters().into_iter();
    let params = params.map(|(name, param)| (Identity::Param(param.id()), name));
    let buffers = model.named_buffers().into_iter();
    let buffers = buffers.map(|(name, buffer)| (Identity::of(&buffer.value()), name));
    // Reversed, so that a tied weight keeps its first name.
    let mut graph = Graph::new(params.chain(buffers).rev().collect());
    traces.ops().try_for_each(|op| graph.push(op))?;
    let result = traces.ops().next_back().expect("a trace ends with its result");
    let message = ModelProto {
        ir_version: IR_VERSION,
        producer_name: "wgrad".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        graph: graph.finish(example, result)?,
        opset_import: vec![OperatorSetIdProto { domain: String::new(), version: OPSET }],
    };
    check_size(message.encoded_len())?;
    Ok(message)
}

fn check_size(bytes: usize) -> Result<()> {
    if i32::try_from(bytes).is_ok() {
        return Ok(());
    }
    Err(Error::invalid(format!("it takes {bytes} bytes, but an ONNX file holds less than 2 GiB")))
}
