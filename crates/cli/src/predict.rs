//! `wgrad predict`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;
use wgrad::datasets::Preparation;
use wgrad::prelude::*;

use crate::run::Description;
use crate::{Common, formats};

/// The input values that go through the model together.
const BATCH_VALUES: usize = 1 << 19;
const MOST_ROWS: usize = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// The folder of a run
    run: PathBuf,
    /// A table, an array, an image or a folder of images
    input: PathBuf,
    /// Also print the probability of every class
    #[arg(long)]
    probabilities: bool,
}

enum Cell<'a> {
    Text(&'a str),
    Number(f32),
    /// A number that f32 is too coarse for.
    Wide(f64),
}

/// Prints rows as CSV, or as JSON objects.
enum Output {
    Csv(Box<csv::Writer<std::io::Stdout>>),
    Json(Vec<String>, std::io::BufWriter<std::io::Stdout>),
}

impl Output {
    fn new(json: bool, header: Vec<String>) -> std::io::Result<Self> {
        if json {
            return Ok(Self::Json(header, std::io::BufWriter::new(std::io::stdout())));
        }
        let mut output = Self::Csv(Box::new(csv::Writer::from_writer(std::io::stdout())));
        output.row(header.iter().map(|name| Cell::Text(name))).map(|()| output)
    }

    fn row<'a>(&mut self, cells: impl Iterator<Item = Cell<'a>>) -> std::io::Result<()> {
        match self {
            Self::Csv(csv) => {
                let texts = cells.map(|cell| match cell {
                    Cell::Text(text) => formats::as_text(text),
                    Cell::Number(x) => x.to_string(),
                    Cell::Wide(x) => x.to_string(),
                });
                csv.write_record(texts).map_err(|error| match error.into_kind() {
                    csv::ErrorKind::Io(error) => error,
                    other => std::io::Error::other(format!("{other:?}")),
                })
            }
            Self::Json(header, out) => {
                let values = cells.map(|cell| match cell {
                    Cell::Text(text) => text.into(),
                    // The shortest decimal that gives back the f32, not that of its f64 widening.
                    Cell::Number(x) => x.to_string().parse().unwrap_or(Value::Null),
                    Cell::Wide(x) => x.into(),
                });
                writeln!(out, "{}", Value::Object(header.iter().cloned().zip(values).collect()))
            }
        }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        match self {
            Self::Csv(csv) => csv.flush(),
            Self::Json(_, out) => out.flush(),
        }
    }
}

fn header(preparation: &Preparation, has_files: bool, probabilities: bool) -> Vec<String> {
    let target = preparation.target_name();
    let mut names: Vec<_> = has_files.then(|| "file".to_owned()).into_iter().collect();
    match (preparation.classes(), preparation.outputs()) {
        (Some(classes), _) => {
            names.extend([target.into(), format!("{target}_probability")]);
            names.extend(
                classes.iter().filter(|_| probabilities).map(|class| format!("{target}={class}")),
            );
        }
        (None, 1) => names.push(target.into()),
        (None, outputs) => names.extend((1..=outputs).map(|number| format!("{target}_{number}"))),
    }
    names
}

/// A regression's `outputs` in the target's own units, less its origins if it has any.
pub fn from_origins(preparation: &Preparation, outputs: &Tensor) -> Tensor {
    match preparation.target_scale() {
        Some(scale) if !preparation.target_origins().is_empty() => {
            outputs * Tensor::from_slice(&scale.std, [scale.std.len()], outputs.device())
        }
        _ => preparation.unscale(outputs),
    }
}

pub fn run(common: &Common, args: &Args) -> Result<()> {
    let description = Description::of_run(&args.run)?;
    let preparation = &description.preparation;
    let device = wgrad::device(common.device_name())?;
    let model = description.trained_model(&args.run, &device)?;
    let prepared = preparation.input_batches(&args.input, &device)?;
    prepared.notes.iter().for_each(|line| note!("{line}"));
    let rows = prepared.rows();
    let outputs = preparation.outputs();
    let example: usize = preparation.input_shape().iter().product();
    let batch_size = (BATCH_VALUES / example).clamp(1, MOST_ROWS);
    let header = header(preparation, !prepared.files.is_empty(), args.probabilities);
    let mut output = Output::new(common.json, header)?;
    for start in (0..rows).step_by(batch_size) {
        let x = prepared.inputs(start..rows.min(start + batch_size));
        let y = no_grad(|| model.forward(&x));
        let y = if preparation.classes().is_some() {
            y.softmax(1)
        } else {
            from_origins(preparation, &y)
        };
        for (row, values) in (start..).zip(y.to_vec::<f32>()?.chunks(outputs)) {
            anyhow::ensure!(
                values.iter().all(|x| x.is_finite()),
                "{}: example {} is so far from the training data that its prediction is not finite",
                args.input.display(),
                row + 1
            );
            let file = prepared.files.get(row).map(|file| file.to_string_lossy());
            let mut cells: Vec<_> = file.as_deref().map(Cell::Text).into_iter().collect();
            if let Some(classes) = preparation.classes() {
                let best = (0..outputs)
                    .fold(0, |best, class| if values[class] > values[best] { class } else { best });
                cells.extend([Cell::Text(&classes[best]), Cell::Number(values[best])]);
            }
            let lists_all = args.probabilities || preparation.classes().is_none();
            if lists_all {
                let cell = |(at, &x): (usize, &f32)| match preparation.target_origins().get(at) {
                    Some(origin) => Cell::Wide(origin + f64::from(x)),
                    None => Cell::Number(x),
                };
                cells.extend(values.iter().enumerate().map(cell));
            }
            output.row(cells.into_iter())?;
        }
    }
    Ok(output.flush()?)
}
