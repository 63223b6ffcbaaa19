//! Layers without parameters.

use wgrad_core::{PoolOptions, Tensor};

use crate::nn::{Layer, Module};

macro_rules! layers {
    ($($(#[$doc:meta])* $name:ident: $method:ident($($argument:expr)?);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, Module)]
        pub struct $name;

        impl Layer for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                x.$method($($argument)?)
            }
        }
    )*};
}

layers! {
    /// [`Tensor::relu`] as a layer.
    ReLU: relu();
    /// [`Tensor::tanh`] as a layer.
    Tanh: tanh();
    /// [`Tensor::sigmoid`] as a layer.
    Sigmoid: sigmoid();
    /// [`Tensor::gelu`] as a layer.
    GELU: gelu();
    /// [`Tensor::silu`] as a layer.
    SiLU: silu();
    /// [`Tensor::softplus`] as a layer.
    Softplus: softplus();
    /// Merges all axes but the first.
    Flatten: flatten(1);
    /// The mean of each channel: from `[images, channels, height, width]` to `[images, channels]`.
    GlobalAvgPool2d: mean([2, 3]);
}

macro_rules! layers_with_setting {
    ($($(#[$doc:meta])* $name:ident: $method:ident($setting:ident: $given:ty => $kept:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Module)]
        pub struct $name(#[module(skip)] $kept);

        impl $name {
            #[doc = concat!("See [`Tensor::", stringify!($method), "`].")]
            pub fn new($setting: $given) -> Self {
                Self($setting.into())
            }
        }

        impl Layer for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                x.$method(self.0)
            }
        }
    )*};
}

layers_with_setting! {
    /// [`Tensor::leaky_relu`] as a layer.
    LeakyReLU: leaky_relu(negative_slope: f32 => f32);
    /// [`Tensor::elu`] as a layer.
    ELU: elu(alpha: f32 => f32);
    /// [`Tensor::max_pool2d`] as a layer.
    MaxPool2d: max_pool2d(options: impl Into<PoolOptions> => PoolOptions);
    /// [`Tensor::avg_pool2d`] as a layer.
    AvgPool2d: avg_pool2d(options: impl Into<PoolOptions> => PoolOptions);
}
