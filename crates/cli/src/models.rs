//! The models of `wgrad train`: built-in ones fitted to the data, or a file.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use wgrad::datasets::{Preparation, Task};
use wgrad::nn::{LayerSpec, ModelSpec};

use crate::formats::parse_json;
use crate::workloads::Workloads;

/// The default. Batch norm makes it train well within seconds, whatever the seed.
const CNN: &str = r#"[
    {"op": "conv", "out": 16, "kernel": 3, "padding": 1}, {"op": "batch_norm"}, {"op": "relu"},
    {"op": "conv", "out": 32, "kernel": 3, "padding": 1}, {"op": "batch_norm"}, {"op": "relu"}, {"op": "max_pool", "k": 2},
    {"op": "flatten"}, {"op": "dropout", "p": 0.25}, {"op": "linear", "out": 64}, {"op": "relu"}, {"op": "linear", "out": 10}
]"#;

/// The side up to which images go through [`CNN`] as they are.
const CNN_SIDE: usize = 32;
const HALVING: &str = r#"[
    {"op": "conv", "out": 16, "kernel": 3, "stride": 2, "padding": 1}, {"op": "batch_norm"}, {"op": "relu"}
]"#;

/// The name of the model for examples of shape `input`, if none is given.
pub fn default_for(input: &[usize]) -> &'static str {
    if matches!(*input, [_, height, width] if height.min(width) > 1) { "cnn" } else { "mlp" }
}

/// [`CNN`], after enough strided layers that its dense layer stays small.
fn cnn(input: &[usize]) -> Result<ModelSpec> {
    let mut model = ModelSpec::default();
    let mut side = input.iter().skip(1).copied().min().unwrap_or(0);
    while side > CNN_SIDE {
        model.layers.extend(serde_json::from_str::<ModelSpec>(HALVING)?.layers);
        side = side.div_ceil(2);
    }
    model.layers.extend(serde_json::from_str::<ModelSpec>(CNN)?.layers);
    Ok(model)
}

/// A list of layers, or an object that has one as its `layers`, such as a run's `model.json`.
fn read_model(path: &Path) -> Result<ModelSpec> {
    #[derive(serde::Deserialize)]
    struct Holder {
        layers: ModelSpec,
    }
    let read = || {
        // Once, since it may be a pipe.
        let bytes = std::fs::read(path)?;
        // Not an untagged enum, whose errors would lose their line.
        match parse_json::<serde_json::Value>(&bytes)?.get("layers") {
            Some(_) => parse_json(&bytes).map(|Holder { layers }| layers),
            None => parse_json(&bytes),
        }
    };
    read().with_context(|| path.display().to_string())
}

/// The model that `name` stands for, for this data.
pub fn resolve(name: &str, data: &Preparation) -> Result<ModelSpec> {
    let input = &data.input_shape()[..];
    let classes = data.outputs();
    let mut model = match name {
        "cnn" => fitted(cnn(input)?, input, classes),
        "mlp" => fitted(Workloads::built_in_model("mlp-small")?, input, classes),
        "lenet" | "convnet" | "resnet9-slim" | "resnet9" => {
            fitted(Workloads::built_in_model(name)?, input, classes)
        }
        "net1" | "net2" | "net3" | "net4" | "net5" => {
            ModelSpec::zip_net(name[3..].parse()?, input, classes)?
        }
        _ if Path::new(name).exists() => read_model(Path::new(name))?,
        _ => bail!(
            "unknown model {name:?}: expected cnn, mlp, lenet, convnet, resnet9-slim, resnet9, net1 to net5 or the path of a model file"
        ),
    };
    // Dense layers take an image as a vector.
    let first = model.layers.iter().find(|layer| !matches!(layer, LayerSpec::Dropout { .. }));
    let is_dense = input.len() > 1 && matches!(first, Some(LayerSpec::Linear { .. }));
    let misfit = || format!("the model {name} does not fit examples of shape {input:?}");
    let output = if is_dense {
        model.output_shape(&[input.iter().product()])
    } else {
        model.output_shape(input)
    }
    .with_context(misfit)?;
    let (fits, kind) = match data.task() {
        Task::Regression => (output == [classes], "numbers to predict"),
        _ => (matches!(output[..], [outputs] if outputs >= classes), "classes"),
    };
    ensure!(fits, "{}: it ends in shape {output:?}, but the data has {classes} {kind}", misfit());
    if is_dense {
        model.layers.insert(0, LayerSpec::Flatten {});
    }
    Ok(model)
}

/// Gives the last layer one output for each class, and pads convolutions where images are too small.
fn fitted(mut model: ModelSpec, input: &[usize], classes: usize) -> ModelSpec {
    if let Some(LayerSpec::Linear { out }) = model.layers.last_mut() {
        *out = classes;
    }
    if model.output_shape(input).is_err() {
        for layer in &mut model.layers {
            if let LayerSpec::Conv { kernel, padding, .. } = layer {
                *padding = *kernel / 2;
            }
        }
    }
    model
}
