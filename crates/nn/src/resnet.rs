//! Residual networks for images.

use wgrad_core::internal::named;
use wgrad_core::{Device, PoolOptions, Tensor};

use crate::init::{self, Fan, gain};
use crate::layers::*;
use crate::nn::{Layer, Module};

/// A convolution as torchvision's: without a bias, and padded to keep the size at stride 1.
#[track_caller]
fn conv(inputs: usize, outputs: usize, kernel: usize, stride: usize, device: &Device) -> Conv2d {
    let conv = Conv2d::new(inputs, outputs, kernel, device);
    init::kaiming_normal(&conv.weight, Fan::Out, gain::RELU);
    conv.stride(stride).padding(kernel / 2).without_bias()
}

#[derive(Module)]
struct BasicBlock {
    conv1: Conv2d,
    bn1: BatchNorm,
    conv2: Conv2d,
    bn2: BatchNorm,
    /// Empty, and so the identity, where the block keeps the shape.
    downsample: Sequential,
}

impl BasicBlock {
    /// A block that changes the number of channels also halves the height and the width.
    #[track_caller]
    fn new(inputs: usize, outputs: usize, device: &Device) -> Self {
        let mut stride = 1;
        let mut downsample = Sequential::new();
        if inputs != outputs {
            stride = 2;
            downsample = downsample
                .append(conv(inputs, outputs, 1, stride, device))
                .append(BatchNorm::new(outputs, device));
        }
        Self {
            conv1: conv(inputs, outputs, 3, stride, device),
            bn1: BatchNorm::new(outputs, device),
            conv2: conv(outputs, outputs, 3, 1, device),
            bn2: BatchNorm::new(outputs, device),
            downsample,
        }
    }
}

impl Layer for BasicBlock {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        let y = self.bn1.forward(&self.conv1.forward(x)).relu();
        (self.bn2.forward(&self.conv2.forward(&y)) + self.downsample.forward(x)).relu()
    }
}

/// The ResNet of torchvision and timm, with their names, so that their weights load.
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct ResNet {
    /// The first convolution, of three channels.
    pub conv1: Conv2d,
    /// Its normalisation.
    pub bn1: BatchNorm,
    /// The blocks of 64 channels.
    pub layer1: Sequential,
    /// The blocks of 128 channels.
    pub layer2: Sequential,
    /// The blocks of 256 channels.
    pub layer3: Sequential,
    /// The blocks of 512 channels.
    pub layer4: Sequential,
    /// From the 512 features to the classes. Replace it to fine-tune.
    pub fc: Linear,
}

impl ResNet {
    /// ResNet-18, initialised as torchvision's is.
    #[track_caller]
    pub fn resnet18(classes: usize, device: &Device) -> Self {
        let _name = named("ResNet");
        let stage = |inputs, outputs| {
            Sequential::new()
                .append(BasicBlock::new(inputs, outputs, device))
                .append(BasicBlock::new(outputs, outputs, device))
        };
        Self {
            conv1: conv(3, 64, 7, 2, device),
            bn1: BatchNorm::new(64, device),
            layer1: stage(64, 64),
            layer2: stage(64, 128),
            layer3: stage(128, 256),
            layer4: stage(256, 512),
            fc: Linear::new(512, classes, device),
        }
    }

    /// The pooled input of `fc`: from `[images, 3, height, width]` to `[images, 512]`.
    #[track_caller]
    pub fn features(&self, x: &Tensor) -> Tensor {
        let stem = self.bn1.forward(&self.conv1.forward(x)).relu();
        let mut x = stem.max_pool2d(PoolOptions::new(3).stride(2).padding(1));
        for stage in [&self.layer1, &self.layer2, &self.layer3, &self.layer4] {
            x = stage.forward(&x);
        }
        GlobalAvgPool2d.forward(&x)
    }
}

impl Layer for ResNet {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.fc.forward(&self.features(x))
    }
}

/// The nine-layer ResNet for small images, of at least 8 by 8 pixels.
#[derive(Debug, Module)]
pub struct ResNet9 {
    /// From `[images, channels, height, width]` to eight times the width in pooled features.
    pub features: Sequential,
    /// From those to the classes.
    pub fc: Linear,
    in_channels: usize,
    width: usize,
}

impl ResNet9 {
    /// A network of width 64 for images of three channels.
    #[track_caller]
    pub fn new(classes: usize, device: &Device) -> Self {
        Self::build(3, 64, classes, device)
    }

    /// The channels of the first layer, which three later ones double. The parameters are drawn again.
    #[track_caller]
    pub fn width(self, width: usize) -> Self {
        let head = self.fc.weight.value();
        Self::build(self.in_channels, width, head.size(0), head.device())
    }

    /// The channels of an image. The parameters are drawn again.
    #[track_caller]
    pub fn in_channels(self, in_channels: usize) -> Self {
        let width = self.width;
        Self { in_channels, ..self }.width(width)
    }

    #[track_caller]
    fn build(in_channels: usize, width: usize, classes: usize, device: &Device) -> Self {
        let _name = named("ResNet9");
        let unit = |layers: Sequential, inputs, outputs| {
            layers
                .append(Conv2d::new(inputs, outputs, 3, device).padding(1))
                .append(BatchNorm::new(outputs, device))
                .append(ReLU)
        };
        let widen = |layers, inputs| unit(layers, inputs, 2 * inputs).append(MaxPool2d::new(2));
        let residual = |channels| {
            Residual::new(unit(unit(Sequential::new(), channels, channels), channels, channels))
        };
        let layers = unit(Sequential::new(), in_channels, width);
        let layers = widen(layers, width).append(residual(2 * width));
        let layers = widen(widen(layers, 2 * width), 4 * width).append(residual(8 * width));
        let features = layers.append(GlobalAvgPool2d);
        Self { features, fc: Linear::new(8 * width, classes, device), in_channels, width }
    }
}

impl Layer for ResNet9 {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.fc.forward(&self.features.forward(x))
    }
}
