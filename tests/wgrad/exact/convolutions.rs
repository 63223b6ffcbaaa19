//! Direct convolutions, whose results depend on their own terms alone.

use wgrad::prelude::*;
use wgrad_core::plan::WinogradFrom;
use wgrad_wgpu::Options;

use super::{INF, assert_exactly};
use crate::common::*;

/// The CPU, and a GPU that takes Winograd's method wherever it can.
fn eager_backends() -> Vec<Device> {
    let winograd = Some(WinogradFrom { channels: 0, products: 0, fused: false });
    [cpu()].into_iter().chain(gpu_with(Options { winograd, ..Default::default() })).collect()
}

#[test]
fn a_direct_masked_convolution_is_causal_to_the_bit() {
    const SIDE: usize = 24;
    const NOW: usize = 9 * SIDE + 10;
    for device in eager_backends() {
        let x = Tensor::randn([4, 32, SIDE, SIDE], &device).requires_grad();
        let place = Tensor::arange(SIDE * SIDE, &device).reshape([SIDE, SIDE]);
        let is_causal = |direct: bool| {
            let conv = Conv2d::new(32, 32, 3, &device).padding(1).direct(direct);
            let sees = Tensor::arange(9, &device).reshape([3, 3]).lt(4);
            conv.weight.set(&(conv.weight.value().detach() * sees));
            let past = |x: &Tensor| conv.forward(x).flatten(2).narrow(2, 0, NOW + 1);
            let other_future = place.lt(NOW).if_else(&x, &x * 100);
            let slopes = wgrad::grad(&past(&x).square().sum(..), &[&x]).remove(0);
            let leaks = values(&slopes.flatten(2).slice(2, NOW..).ne(0).sum(..));
            [bits(&past(&x)) == bits(&past(&other_future)), leaks == [0.0]]
        };
        assert_eq!(is_causal(false), [false; 2], "on {device}");
        assert_eq!(is_causal(true), [true; 2], "on {device}");
        device.set_direct_convolutions(true);
        assert_eq!(is_causal(false), [true; 2], "on {device}");
    }
}

#[test]
fn an_infinity_reaches_only_the_windows_that_hold_it() {
    let direct = ConvOptions::default().direct(true);
    for device in eager_backends() {
        // Winograd's method, few filters, and strides that the filters do and do not fill.
        for (channels, side, taps, options) in [
            (32, 24, 3, direct.padding(1)),
            (2, 64, 3, direct.padding(1)),
            (2, 13, 3, direct.stride(2).padding(1)),
            (2, 14, 2, direct.stride([3, 2]).dilation([2, 3])),
            (2, 12, 4, direct.stride(2).padding(2)),
        ] {
            // The result and the input's gradient, with `spike` in the input and in the result's gradient.
            let forms = |spike: f32, rest: f32| {
                let spiked = |shape: &[usize]| {
                    let count: usize = shape.iter().product();
                    let place = Tensor::arange(count, &device).reshape(shape);
                    place.eq(2 * shape[3] + 2).if_else(spike, rest)
                };
                let x = spiked(&[2, channels, side, side]).requires_grad();
                let weight = Tensor::ones([channels, channels, taps, taps], &device);
                let y = x.conv2d(&weight, options);
                let gradient = wgrad::grad(&(&y * spiked(y.shape())).sum(..), &[&x]).remove(0);
                [y, gradient]
            };
            for ((spoiled, reached), clean) in
                forms(INF, 1.0).iter().zip(forms(1.0, 0.0)).zip(forms(1.0, 1.0))
            {
                assert_exactly(spoiled, &values(&reached.gt(0).if_else(INF, clean)));
            }
        }
    }
}
