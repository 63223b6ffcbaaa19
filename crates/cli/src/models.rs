//! The models of `wgrad train`: built-in ones fitted to the data, or a file.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use wgrad::nn::{LayerSpec, ModelSpec};

use crate::bench::Workloads;

/// The default. Batch norm makes it train well within seconds, whatever the seed.
const CNN: &str = r#"[
    {"op": "conv", "out": 16, "kernel": 3, "padding": 1}, {"op": "batch_norm"}, {"op": "relu"},
    {"op": "conv", "out": 32, "kernel": 3, "padding": 1}, {"op": "batch_norm"}, {"op": "relu"}, {"op": "max_pool", "k": 2},
    {"op": "flatten"}, {"op": "dropout", "p": 0.25}, {"op": "linear", "out": 64}, {"op": "relu"}, {"op": "linear", "out": 10}
]"#;

/// The model that `name` stands for, for examples of shape `input`.
pub fn resolve(name: &str, input: &[usize], classes: usize) -> Result<ModelSpec> {
    let mut model = match name {
        "cnn" => fitted(serde_json::from_str(CNN)?, input, classes),
        "mlp" => fitted(Workloads::built_in_model("mlp-small")?, input, classes),
        "lenet" | "convnet" => fitted(Workloads::built_in_model(name)?, input, classes),
        _ if Path::new(name).exists() => crate::bench::read_json(Path::new(name))?,
        _ => bail!(
            "unknown model {name:?}: expected cnn, mlp, lenet, convnet or the path of a model file"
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
    ensure!(
        matches!(output[..], [outputs] if outputs >= classes),
        "{}: it ends in shape {output:?}, but the data has {classes} classes",
        misfit()
    );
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
