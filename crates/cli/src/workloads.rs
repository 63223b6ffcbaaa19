//! The workloads file, which the peers read too, and the steps that it describes.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use wgrad::prelude::*;
use wgrad::{AdapterKind, Error};

use crate::formats::read_json;

/// The batches that a training workload takes in turn.
pub const BATCHES: usize = 8;

#[derive(Deserialize)]
pub struct Workloads {
    #[serde(default)]
    training: Vec<Training>,
    #[serde(default)]
    kernels: Vec<Kernel>,
}

#[derive(Deserialize)]
pub struct Training {
    name: String,
    devices: Vec<String>,
    batch: usize,
    input: Vec<usize>,
    classes: i32,
    optimizer: OptimizerSpec,
    layers: ModelSpec,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum OptimizerSpec {
    Sgd {
        lr: f32,
        #[serde(default)]
        momentum: f32,
    },
    Adam {
        lr: f32,
    },
}

#[derive(Deserialize)]
pub struct Kernel {
    name: String,
    devices: Vec<String>,
    inputs: Vec<Vec<usize>>,
    #[serde(flatten)]
    op: KernelOp,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
enum KernelOp {
    Matmul,
    Softmax,
    GeluChain,
    Dropout { p: f32 },
    Sum { axis: i32 },
    Conv2d { stride: usize, padding: usize },
}

#[derive(Clone, Copy)]
pub enum Workload<'a> {
    Training(&'a Training),
    Kernel(&'a Kernel),
}

/// Starts the step on the batch with this number, and returns its loss or its output.
pub type Step = Box<dyn FnMut(usize) -> wgrad::Result<Tensor>>;

impl Workloads {
    fn built_in() -> Result<Self> {
        Ok(serde_json::from_str(include_str!("../workloads.json"))?)
    }

    pub fn built_in_model(name: &str) -> Result<ModelSpec> {
        let found = Self::built_in()?.training.into_iter().find(|workload| workload.name == name);
        found
            .map(|workload| workload.layers)
            .with_context(|| format!("there is no workload {name}"))
    }

    fn all(&self) -> impl Iterator<Item = Workload<'_>> {
        self.training
            .iter()
            .map(Workload::Training)
            .chain(self.kernels.iter().map(Workload::Kernel))
    }
}

#[derive(clap::Args)]
pub struct Selection {
    /// A JSON file of workloads [default: the built-in ones]
    #[arg(long)]
    workloads: Option<PathBuf>,
    /// Only these workloads, separated by commas
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Round the inputs of products to f16, with loss scaling
    #[arg(long)]
    pub mixed_precision: bool,
}

impl Selection {
    pub fn load(&self) -> Result<Workloads> {
        let workloads = self.workloads.as_deref().map_or_else(Workloads::built_in, read_json)?;
        let known: Vec<_> = workloads.all().map(Workload::name).collect();
        ensure!(!known.is_empty(), "the workloads file has neither `training` nor `kernels`");
        for name in &self.only {
            ensure!(
                known.contains(&name.as_str()),
                "unknown workload {name:?}: expected one of {}",
                known.join(", ")
            );
        }
        Ok(workloads)
    }

    pub fn chosen<'a>(&self, workloads: &'a Workloads) -> Vec<Workload<'a>> {
        workloads
            .all()
            .filter(|workload| {
                self.only.is_empty() || self.only.iter().any(|name| name == workload.name())
            })
            .collect()
    }

    /// The chosen workloads that suit `device`. Those named with `--only` run on any CPU.
    pub fn for_device<'a>(&self, workloads: &'a Workloads, device: &Device) -> Vec<Workload<'a>> {
        let adapter = device
            .to_string()
            .strip_prefix("gpu:")
            .and_then(|index| wgrad::adapters().get(index.parse::<usize>().ok()?));
        let mut chosen = self.chosen(workloads);
        chosen.retain(|workload| match adapter.map(|adapter| adapter.kind) {
            Some(AdapterKind::Software) if !workload.suits("cpu") => {
                note!(
                    "skipping {} on {device}: it needs a real GPU, and this is a software adapter",
                    workload.name()
                );
                false
            }
            Some(_) => workload.suits("gpu") || !self.only.is_empty(),
            None => workload.suits("cpu") || !self.only.is_empty(),
        });
        chosen
    }
}

/// Normal draws, stored. Images are channels-last, which the peers may choose too.
fn input(shape: &[usize], device: &Device) -> wgrad::Result<Tensor> {
    let x = match *shape {
        [images, channels, height, width] => {
            Tensor::randn([images, height, width, channels], device).permute([0, 3, 1, 2])
        }
        _ => Tensor::randn(shape, device),
    };
    x.realize().map(|()| x)
}

/// The multiply-adds for one example of each dense or convolutional layer.
fn multiply_adds(model: &ModelSpec, input: &[usize]) -> Result<Vec<f64>, Error> {
    let mut shape = input.to_vec();
    let mut counts = Vec::new();
    for layer in &model.layers {
        let output = layer.output_shape(&shape)?;
        let dense = output.iter().fold(shape[0] as f64, |count, &extent| count * extent as f64);
        match layer {
            LayerSpec::Linear { .. } => counts.push(dense),
            LayerSpec::Conv { kernel, .. } | LayerSpec::Local { kernel, .. } => {
                counts.push(dense * (*kernel as f64).powi(2))
            }
            LayerSpec::Residual { layers } => counts.extend(multiply_adds(layers, &shape)?),
            _ => {}
        }
        shape = output;
    }
    Ok(counts)
}

impl<'a> Workload<'a> {
    pub fn name(self) -> &'a str {
        let (Self::Training(Training { name, .. }) | Self::Kernel(Kernel { name, .. })) = self;
        name
    }

    fn suits(self, kind: &str) -> bool {
        let (Self::Training(Training { devices, .. }) | Self::Kernel(Kernel { devices, .. })) =
            self;
        devices.iter().any(|listed| listed == kind)
    }

    /// The arithmetic of one step's products, counted as the peers do. `output` is the step's.
    pub fn flops(self, output: &Tensor) -> Result<f64> {
        Ok(match self {
            Self::Training(training) => {
                // Forward and both gradients; the first layer needs none for its input.
                let counts = multiply_adds(&training.layers, &training.input)?;
                2.0 * training.batch as f64
                    * (3.0 * counts.iter().sum::<f64>() - counts.first().unwrap_or(&0.0))
            }
            Self::Kernel(Kernel { op: KernelOp::Matmul, inputs, .. }) => {
                2.0 * (output.numel() * inputs[0].last().unwrap_or(&0)) as f64
            }
            Self::Kernel(Kernel { op: KernelOp::Conv2d { .. }, inputs, .. }) => {
                2.0 * (output.numel() * inputs[1][1..].iter().product::<usize>()) as f64
            }
            Self::Kernel(_) => 0.0,
        })
    }

    /// The peers' `loss` field: the loss, or the mean square of a kernel's output.
    pub fn loss(self, output: &Tensor) -> wgrad::Result<f32> {
        if let Self::Kernel(_) = self { output.square().mean(..).item() } else { output.item() }
    }

    /// Puts the data on the device.
    pub fn prepare(self, device: &Device, mixed_precision: bool) -> wgrad::Result<Step> {
        device.seed(0);
        let step = match self {
            Self::Training(training) => training.prepare(device, mixed_precision)?,
            Self::Kernel(kernel) if mixed_precision => {
                let mut step = kernel.prepare(device)?;
                let device = device.clone();
                Box::new(move |number| device.autocast(|| step(number)))
            }
            Self::Kernel(kernel) => kernel.prepare(device)?,
        };
        device.synchronize().map(|()| step)
    }
}

impl Training {
    fn prepare(&self, device: &Device, mixed_precision: bool) -> wgrad::Result<Step> {
        let model = self.layers.build(&self.input, device)?;
        let batch = |_| {
            let labels = Tensor::randint([self.batch], 0, self.classes, device);
            labels.realize().and_then(|()| {
                Ok((input(&[&[self.batch], &self.input[..]].concat(), device)?, labels))
            })
        };
        let batches = (0..BATCHES).map(batch).collect::<wgrad::Result<Vec<_>>>()?;
        let mut optimizer: Box<dyn Optimizer> = match self.optimizer {
            OptimizerSpec::Sgd { lr, momentum } => {
                Box::new(SGD::new(&model, lr).momentum(momentum))
            }
            OptimizerSpec::Adam { lr } => Box::new(Adam::new(&model, lr)),
        };
        let scaler = mixed_precision.then(|| GradScaler::new(device));
        Ok(Box::new(move |number| {
            let (x, y) = &batches[number];
            let forward = || cross_entropy(&model.forward(x), y);
            let loss = if scaler.is_some() { x.device().autocast(forward) } else { forward() };
            optimizer
                .step(
                    scaler
                        .as_ref()
                        .map_or_else(|| loss.backward(), |scaler| scaler.backward(&loss)),
                )
                .map(|()| loss)
        }))
    }
}

impl Kernel {
    fn prepare(&self, device: &Device) -> wgrad::Result<Step> {
        let op = self.op;
        let inputs = self
            .inputs
            .iter()
            .map(|shape| input(shape, device))
            .collect::<wgrad::Result<Vec<_>>>()?;
        Ok(Box::new(move |_| {
            let output = match (op, &inputs[..]) {
                (KernelOp::Matmul, [a, b]) => a.matmul(b),
                (KernelOp::Softmax, [x]) => x.softmax(-1),
                (KernelOp::GeluChain, [a, b, c]) => (a * b + c).gelu(),
                (KernelOp::Dropout { p }, [x]) => x.dropout(p),
                (KernelOp::Sum { axis }, [x]) => x.sum(axis),
                (KernelOp::Conv2d { stride, padding }, [x, weight]) => {
                    x.conv2d(weight, ConvOptions::default().stride(stride).padding(padding))
                }
                _ => {
                    return Err(Error::Invalid {
                        message: format!("this kernel does not take {} inputs", inputs.len()),
                    });
                }
            };
            output.realize().map(|()| output)
        }))
    }
}
