//! `wgrad export`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;
use wgrad::datasets::Preparation;
use wgrad::prelude::*;

use crate::Common;
use crate::predict::from_origins;
use crate::run::Description;

#[derive(clap::Args)]
pub struct Args {
    /// The folder of a run
    run: PathBuf,
    /// The .onnx file to write
    file: PathBuf,
}

/// A run's model, from and to the data's own units, less any origins.
#[derive(Module)]
struct Deployed {
    #[module(rename = "")]
    model: Sequential,
    #[module(skip)]
    preparation: Preparation,
}

impl Layer for Deployed {
    fn forward(&self, x: &Tensor) -> Tensor {
        from_origins(&self.preparation, &self.model.forward(&self.preparation.standardize(x)))
    }
}

pub fn run(common: &Common, args: &Args) -> Result<()> {
    // So that a slip cannot replace the data or the run's own files.
    let is_onnx =
        args.file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"));
    ensure!(is_onnx, "{} does not end in .onnx", args.file.display());
    let description = Description::of_run(&args.run)?;
    let device = wgrad::device("cpu")?;
    let model = description.trained_model(&args.run, &device)?;
    let deployed = Deployed { model, preparation: description.preparation };
    let preparation = &deployed.preparation;
    let shape = deployed.preparation.input_shape();
    wgrad::train::export_onnx(
        &deployed,
        &Tensor::zeros([&[1], &shape[..]].concat(), &device),
        &args.file,
    )?;

    let features = preparation.feature_names();
    let classes = preparation.classes();
    let mut text = format!(
        "wrote {}, which takes a batch of examples of shape {shape:?}",
        args.file.display()
    );
    if !features.is_empty() {
        text += &format!("\ninputs: {features:?}");
    }
    text += &match classes {
        Some(classes) => format!("\noutputs: the logits of {classes:?}"),
        None => format!("\noutputs: {}", preparation.target_name()),
    };
    let input_origins = preparation.input_origins();
    let target_origins = preparation.target_origins();
    if !input_origins.is_empty() {
        text += &format!("\nsubtract from the input's channels first: {input_origins:?}");
    }
    if !target_origins.is_empty() {
        text += &format!("\nadd to the outputs, in f64: {target_origins:?}");
    }
    let row = json!({
        "file": args.file.to_string_lossy(),
        "input": shape,
        "features": features,
        "classes": classes,
        "input_origins": input_origins,
        "target_origins": target_origins,
    });
    Ok(common.print(row, text)?)
}
