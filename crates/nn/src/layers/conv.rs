//! The convolutional layers.

use wgrad_core::internal::named;
use wgrad_core::{ConvOptions, Device, Pair, Param, Tensor};

use super::initial;
use crate::nn::{Layer, Module};

/// A weight of shape `[channels, kernel]` and a bias, drawn as PyTorch's are.
#[track_caller]
fn draw(channels: [usize; 2], kernel: &[usize], outputs: usize, device: &Device) -> [Param; 2] {
    let _name = named("the weight of a convolution");
    let fan_in = kernel.iter().fold(channels[1], |count, &taps| count.saturating_mul(taps));
    // Channels-last, as the kernels read it and its gradient arrives.
    let stored = initial(&[&channels[..1], kernel, &channels[1..]].concat(), fan_in, device);
    let axes: Vec<_> = [0, kernel.len() + 1].into_iter().chain(1..=kernel.len()).collect();
    [Param::new(&stored.permute(axes)), Param::new(&initial(&[outputs], fan_in, device))]
}

macro_rules! convolution {
    (
        $(#[$doc:meta])* $name:ident: $method:ident,
        setting: $setting:ty, axes: $axes:literal, transposed: $transposed:literal, weight: $shape:literal
    ) => {
        $(#[$doc])*
        #[derive(Debug, Module)]
        pub struct $name {
            #[doc = concat!("Of shape `", $shape, "`.")]
            pub weight: Param,
            /// Of shape `[out_channels]`.
            pub bias: Option<Param>,
            #[module(skip)]
            options: ConvOptions,
            in_channels: usize,
            out_channels: usize,
        }

        impl $name {
            /// A layer with a bias, stride 1 and no padding, initialised as PyTorch's is.
            #[track_caller]
            pub fn new(in_channels: usize, out_channels: usize, kernel: $setting, device: &Device) -> Self {
                let channels = if $transposed { [in_channels, out_channels] } else { [out_channels, in_channels] };
                let [weight, bias] = draw(channels, &kernel.pair()[..$axes], out_channels, device);
                Self { weight, bias: Some(bias), options: ConvOptions::default(), in_channels, out_channels }
            }

            /// See [`ConvOptions::stride`].
            pub fn stride(self, stride: $setting) -> Self {
                Self { options: self.options.stride(stride), ..self }
            }

            /// See [`ConvOptions::padding`].
            pub fn padding(self, padding: $setting) -> Self {
                Self { options: self.options.padding(padding), ..self }
            }

            /// See [`ConvOptions::dilation`].
            pub fn dilation(self, dilation: $setting) -> Self {
                Self { options: self.options.dilation(dilation), ..self }
            }

            /// See [`ConvOptions::groups`]. The parameters are drawn again, since the weight shrinks.
            #[track_caller]
            pub fn groups(self, groups: usize) -> Self {
let inputs = self.in_channels;
let outputs = self.out_channels;
                assert!(
                    groups > 0 && inputs % groups == 0 && outputs % groups == 0,
                    "{}: {groups} groups do not divide {inputs} input and {outputs} output channels",
                    stringify!($name)
                );
                let old = self.weight.value();
                let channels = [old.size(0), if $transposed { outputs } else { inputs } / groups];
                let [weight, bias] = draw(channels, &old.shape()[2..], outputs, old.device());
                Self { weight, bias: self.bias.and(Some(bias)), options: self.options.groups(groups), ..self }
            }

            /// See [`ConvOptions::direct`].
            pub fn direct(self, direct: bool) -> Self {
                Self { options: self.options.direct(direct), ..self }
            }

            /// Drops the bias.
            pub fn without_bias(self) -> Self {
                Self { bias: None, ..self }
            }
        }

        impl Layer for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                let y = x.$method(&self.weight.value(), self.options);
                match &self.bias {
                    Some(bias) => y + bias.value().reshape(&[-1, 1, 1][..=$axes]),
                    None => y,
                }
            }
        }
    };
}

convolution! {
    /// A convolution over `[batch, channels, length]`.
    Conv1d: conv1d, setting: usize, axes: 1, transposed: false,
    weight: "[out_channels, in_channels / groups, kernel]"
}

convolution! {
    /// A convolution over `[images, channels, height, width]`.
    ///
    /// ```
    /// # use wgrad::prelude::*;
    /// # let device = wgrad::device("cpu")?;
    /// let conv = Conv2d::new(3, 16, 3, &device).stride(2).padding(1);
    /// assert_eq!(conv.forward(&Tensor::randn([4, 3, 8, 8], &device)).shape(), [4, 16, 4, 4]);
    /// # Ok::<(), wgrad::Error>(())
    /// ```
    Conv2d: conv2d, setting: impl Pair, axes: 2, transposed: false,
    weight: "[out_channels, in_channels / groups, kernel_height, kernel_width]"
}

convolution! {
    /// The transpose of [`Conv2d`], whose stride makes images larger.
    ConvTranspose2d: conv_transpose2d, setting: impl Pair, axes: 2, transposed: true,
    weight: "[in_channels, out_channels / groups, kernel_height, kernel_width]"
}

impl ConvTranspose2d {
    /// See [`ConvOptions::output_padding`].
    pub fn output_padding(self, output_padding: impl Pair) -> Self {
        Self { options: self.options.output_padding(output_padding), ..self }
    }
}
