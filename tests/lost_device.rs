//! Losing the GPU ends every handle to it, so this test has a process of its own.

use wgrad::Error;
use wgrad::prelude::*;

#[test]
fn a_lost_device_is_an_error_and_can_be_opened_again() {
    let Some(adapter) = wgrad::adapters().first() else {
        return assert!(std::env::var_os("CI").is_none(), "CI is set, but there is no GPU adapter");
    };
    let gpu = wgrad_wgpu::Gpu::open(adapter, Default::default()).unwrap();
    let (kill, device) = (gpu.kill_switch(), wgrad_core::backend::open(Box::new(gpu)));
    let stored = Tensor::from_slice(&[1f32, 2.0], [2], &device);
    assert_eq!((&stored + 1).to_vec::<f32>().unwrap(), [2.0, 3.0]);
    let started = &stored + 2;
    started.realize().unwrap();

    kill();
    for tensor in [
        started,
        &stored + 3,
        stored.exp(),
        Tensor::from_slice(&[0f32; 999], [999], &device),
        stored,
    ] {
        assert!(matches!(tensor.to_vec::<f32>(), Err(Error::DeviceLost { .. })));
    }
    assert!(matches!(device.synchronize(), Err(Error::DeviceLost { .. })));
    assert_eq!(Tensor::ones([3], &wgrad::device("gpu").unwrap()).sum(..).item().unwrap(), 3.0);
}

#[test]
fn work_that_the_system_killed_never_reads_back_as_numbers() {
    let Some(adapter) = wgrad::adapters().first() else { return };
    // The smallest limits have a device of their own, which the other test does not lose.
    let options = wgrad_wgpu::Options { receipts: true, minimal: true, ..Default::default() };
    for reads_at_once in [true, false] {
        let gpu = wgrad_wgpu::Gpu::open(adapter, options.clone()).unwrap();
        let (drop_batch, device) = (gpu.drop_switch(), wgrad_core::backend::open(Box::new(gpu)));
        let mut x = Tensor::zeros([2], &device);
        for _ in 0..10 {
            x += Tensor::from_slice(&[1f32, 2.0], [2], &device);
            x.realize().unwrap();
        }
        assert_eq!(device.profile(|| (&x + 1).to_vec::<f32>()).0.unwrap(), [11.0, 21.0]);

        drop_batch();
        x += 1;
        x.realize().unwrap();
        if !reads_at_once {
            // The upload submits the batch, and a later one runs to its end.
            x += Tensor::from_slice(&[1f32, 2.0], [2], &device);
        }
        for _ in 0..2 {
            assert!(matches!(x.to_vec::<f32>(), Err(Error::DeviceLost { .. })));
        }
    }
}
