//! Models as data: the JSON list of layers that model files and benchmark workloads use.

use serde::{Deserialize, Serialize};
use wgrad_core::internal::{count, named};
use wgrad_core::{Device, Error, Result};
use wgrad_nn::nn::*;

use crate::layers::{LocallyConnected2d, Subsampling2d, UnitBias};

/// The largest size, kernel, stride or padding in a model.
const MAX_SETTING: usize = 1 << 24;
/// The most axes that a model can give an example.
const MAX_AXES: usize = 4;

/// One layer, written as `{"op": "conv", "out": 32, "kernel": 3}`. Its input's size is inferred.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "op",
    rename_all = "snake_case",
    deny_unknown_fields,
    expecting = r#"a layer, such as {"op": "relu"}"#
)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the layer of that name")]
pub enum LayerSpec {
    Linear {
        out: usize,
    },
    Conv {
        out: usize,
        kernel: usize,
        #[serde(default = "one")]
        stride: usize,
        #[serde(default)]
        padding: usize,
        #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
        bias: bool,
    },
    /// [`LocallyConnected2d`].
    Local {
        out: usize,
        kernel: usize,
        #[serde(default = "one")]
        stride: usize,
        #[serde(default)]
        padding: usize,
    },
    /// [`Subsampling2d`], of sums unless `max` is set.
    Subsample {
        k: usize,
        #[serde(default)]
        max: bool,
    },
    /// From a vector to examples of this shape.
    Unflatten {
        shape: Vec<usize>,
    },
    MaxPool {
        k: usize,
    },
    AvgPool {
        k: usize,
    },
    Dropout {
        p: f32,
    },
    GroupNorm {
        groups: usize,
    },
    Residual {
        layers: ModelSpec,
    },
    // The braces make a stray field an error.
    BatchNorm {},
    /// Over all axes of an example.
    LayerNorm {},
    GlobalAvgPool {},
    UnitBias {},
    Flatten {},
    Relu {},
    Tanh {},
    Sigmoid {},
    Gelu {},
    Silu {},
}

fn one() -> usize {
    1
}

fn yes() -> bool {
    true
}

impl LayerSpec {
    /// The shape of one example after this layer, or why the layer cannot take `input`.
    pub fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        let refuse = |problem: String| Err(Error::invalid(problem));
        let in_range =
            |settings: &[usize]| settings.iter().all(|setting| (1..=MAX_SETTING).contains(setting));
        let windows = |channels, sides: &[usize], kernel: usize, stride: usize, padding: usize| {
            let fitting: Option<Vec<_>> = sides
                .iter()
                .map(|side| Some((side + 2 * padding).checked_sub(kernel)? / stride + 1))
                .collect();
            fitting.map_or_else(
                || {
                    refuse(format!(
                        "a window of {kernel} does not fit its input of shape {input:?}"
                    ))
                },
                |sides| Ok([vec![channels], sides].concat()),
            )
        };
        match (self, input) {
            (
                &Self::Linear { out: size }
                | &Self::MaxPool { k: size }
                | &Self::AvgPool { k: size }
                | &Self::Subsample { k: size, .. },
                _,
            ) if !in_range(&[size]) => {
                refuse(format!("its size is {size}, but must be from 1 to {MAX_SETTING}"))
            }
            (
                &Self::Conv { out, kernel, stride, padding, .. }
                | &Self::Local { out, kernel, stride, padding },
                _,
            ) if !in_range(&[out, kernel, stride, padding.max(1)]) => refuse(format!(
                "out, kernel and stride must be at least 1, and no setting above {MAX_SETTING}"
            )),
            (Self::Dropout { p }, _) if !(0.0..=1.0).contains(p) => {
                refuse(format!("p is {p}, but must be from 0 to 1"))
            }
            (&Self::GroupNorm { groups }, [channels, ..]) if !channels.is_multiple_of(groups) => {
                refuse(format!("{groups} groups do not divide its {channels} channels"))
            }
            (&Self::Linear { out }, [_]) => Ok(vec![out]),
            (Self::Linear { .. }, _) => {
                refuse(format!("its input has shape {input:?}: put a flatten layer before it"))
            }
            (
                &Self::Conv { out, kernel, stride, padding, .. }
                | &Self::Local { out, kernel, stride, padding },
                [_, _, _],
            ) => windows(out, &input[1..], kernel, stride, padding),
            (
                &Self::MaxPool { k } | &Self::AvgPool { k } | &Self::Subsample { k, .. },
                &[channels, _, _],
            ) => windows(channels, &input[1..], k, k, 0),
            (Self::GlobalAvgPool {}, &[channels, _, _]) => Ok(vec![channels]),
            (
                Self::Conv { .. }
                | Self::Local { .. }
                | Self::Subsample { .. }
                | Self::MaxPool { .. }
                | Self::AvgPool { .. }
                | Self::GlobalAvgPool {},
                _,
            ) => refuse(format!(
                "its input has shape {input:?}, but must be [channels, height, width]"
            )),
            (Self::Flatten {}, _) => Ok(vec![count(input)]),
            (Self::Unflatten { shape }, &[size])
                if (1..=MAX_AXES).contains(&shape.len()) && count(shape) == size =>
            {
                Ok(shape.clone())
            }
            (Self::Unflatten { shape }, _) => refuse(format!(
                "its input has shape {input:?}, but must be a vector with the elements of {shape:?}, in 1 to {MAX_AXES} axes"
            )),
            (Self::Residual { layers }, _) => match layers.output_shape(input)? {
                output if output == input => Ok(output),
                output => refuse(format!(
                    "its layers turn shape {input:?} into {output:?}, but must keep it"
                )),
            },
            _ => Ok(input.to_vec()),
        }
    }

    fn append_to(&self, model: Sequential, input: &[usize], device: &Device) -> Result<Sequential> {
        Ok(match *self {
            Self::Linear { out } => model.append(Linear::new(input[0], out, device)),
            Self::Conv { out, kernel, stride, padding, bias } => {
                let conv =
                    Conv2d::new(input[0], out, kernel, device).stride(stride).padding(padding);
                model.append(if bias { conv } else { conv.without_bias() })
            }
            Self::Local { out, kernel, stride, padding } => {
                let image = [input[0], input[1], input[2]];
                model.append(LocallyConnected2d::square(
                    image,
                    out,
                    [kernel, stride, padding],
                    device,
                ))
            }
            Self::Subsample { k, max } => {
                let sums = Subsampling2d::new(input[0], k, device);
                model.append(if max { sums.maximum() } else { sums })
            }
            Self::UnitBias {} => model.append(UnitBias::new(input, device)),
            Self::Unflatten { ref shape } => model.append(Unflatten::new(1, shape)),
            Self::MaxPool { k } => model.append(MaxPool2d::new(k)),
            Self::AvgPool { k } => model.append(AvgPool2d::new(k)),
            Self::Dropout { p } => model.append(Dropout::new(p)),
            Self::Residual { ref layers } => {
                model.append(Residual::new(layers.assemble(input, device)?))
            }
            Self::BatchNorm {} => model.append(BatchNorm::new(input[0], device)),
            Self::LayerNorm {} => model.append(LayerNorm::new(input, device)),
            Self::GroupNorm { groups } => model.append(GroupNorm::new(groups, input[0], device)),
            Self::GlobalAvgPool {} => model.append(GlobalAvgPool2d),
            Self::Flatten {} => model.append(Flatten),
            Self::Relu {} => model.append(ReLU),
            Self::Tanh {} => model.append(Tanh),
            Self::Sigmoid {} => model.append(Sigmoid),
            Self::Gelu {} => model.append(GELU),
            Self::Silu {} => model.append(SiLU),
        })
    }
}

/// Layers in a row. It reads and writes as a JSON list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ModelSpec {
    /// The layers, first to last.
    pub layers: Vec<LayerSpec>,
}

impl ModelSpec {
    /// The shape of one example after all layers, or an error that names the one that does not fit.
    pub fn output_shape(&self, input: &[usize]) -> Result<Vec<usize>> {
        if input.is_empty() || input.contains(&0) {
            return Err(Error::invalid(format!("a model cannot take examples of shape {input:?}")));
        }
        self.layers.iter().zip(1..).try_fold(input.to_vec(), |shape, (layer, number)| {
            let name = format!("{layer:?}");
            let name = name.split(' ').next().unwrap_or_default();
            layer
                .output_shape(&shape)
                .map_err(|problem| Error::invalid(format!("layer {number} ({name}): {problem}")))
        })
    }

    /// A fresh model for examples of shape `input`, which leaves out the batch axis.
    ///
    /// A weight that does not fit the device is an error that names it.
    #[track_caller]
    pub fn build(&self, input: &[usize], device: &Device) -> Result<Sequential> {
        self.output_shape(input)?;
        let _name = named("ModelSpec");
        let model = self.assemble(input, device)?;
        for (name, param) in model.named_parameters() {
            let value = param.value();
            let problem = match value.realize() {
                Err(Error::TooLarge { bytes, limit, .. }) => {
                    format!("needs {bytes} bytes, but this device allows at most {limit}")
                }
                Err(Error::OutOfMemory { requested, in_use, .. }) => {
                    format!("needs {requested} bytes beside {in_use} in use: out of memory")
                }
                other => {
                    other?;
                    continue;
                }
            };
            let shape = value.shape();
            return Err(Error::invalid(format!("parameter {name}, of shape {shape:?}, {problem}")));
        }
        Ok(model)
    }

    fn assemble(&self, input: &[usize], device: &Device) -> Result<Sequential> {
        let mut model = Sequential::new();
        let mut shape = input.to_vec();
        for layer in &self.layers {
            model = layer.append_to(model, &shape, device)?;
            shape = layer.output_shape(&shape)?;
        }
        Ok(model)
    }
}
