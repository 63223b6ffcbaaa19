//! Outputs that are densities: a network's last layer gives their parameters for each case.

mod gamma;
mod histogram;
mod mixture;

pub use histogram::HistogramDensity;
pub use mixture::MixtureDensity;
use wgrad_core::{Device, Generator, RandomSource, Tensor};

/// Panics unless `target` has the cases of `parameters`, and `width` values for each.
#[track_caller]
fn expect_target(density: &str, parameters: &Tensor, width: usize, target: &Tensor) {
    let expected = [&parameters.shape()[..parameters.ndim() - 1], &[width]].concat();
    assert!(
        target.shape() == expected,
        "{density}: the target has shape {:?}, but must have {expected:?}",
        target.shape()
    );
}

/// Several draws for the price of one from a source, which can be used only once.
struct Draws {
    device: Device,
    generator: Generator,
}

impl Draws {
    fn new(mut source: impl RandomSource) -> Self {
        let (device, key) = source.draw();
        Self { device: device.clone(), generator: Generator::new(key) }
    }

    fn source(&mut self) -> impl RandomSource {
        (&self.device, &mut self.generator)
    }
}
