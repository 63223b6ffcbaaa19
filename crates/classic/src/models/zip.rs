//! Le Cun's five networks for ZIP-code digits.

use wgrad_core::{Error, Result};

use super::{LayerSpec, ModelSpec};

/// Each unit has its own weights on a patch. The maps are half as wide as those below.
fn local(kernel: usize) -> Vec<LayerSpec> {
    vec![LayerSpec::Local { out: 1, kernel, stride: 2, padding: kernel / 2 }, LayerSpec::Tanh {}]
}

/// The same, with `maps` whose units share a kernel but not a bias.
fn shared(maps: usize, kernel: usize) -> Vec<LayerSpec> {
    let conv = LayerSpec::Conv { out: maps, kernel, stride: 2, padding: kernel / 2, bias: false };
    vec![conv, LayerSpec::UnitBias {}, LayerSpec::Tanh {}]
}

impl ModelSpec {
    /// Net-1 to Net-5 of *The Elements of Statistical Learning*, section 11.7, with tanh units and
    /// `outputs` logits.
    ///
    /// `input` is the shape of one example: `[channels, height, width]` of any size, or a vector,
    /// which Net-3 to Net-5 read as a square grey image. The book's are 16×16, with 10 outputs.
    pub fn zip_net(number: usize, input: &[usize], outputs: usize) -> Result<Self> {
        let refuse = |problem: String| Err(Error::invalid(problem));
        let flatten = || vec![LayerSpec::Flatten {}];
        let mut layers = match number {
            1 => flatten(),
            2 => [flatten(), vec![LayerSpec::Linear { out: 12 }, LayerSpec::Tanh {}]].concat(),
            3 => [local(3), local(5), flatten()].concat(),
            4 => [shared(2, 3), local(5), flatten()].concat(),
            5 => [shared(2, 3), shared(4, 5), flatten()].concat(),
            _ => return refuse(format!("there is no Net-{number}: they go from 1 to 5")),
        };
        if let (3.., &[pixels]) = (number, input) {
            let side = pixels.isqrt();
            if side * side != pixels {
                return refuse(format!(
                    "Net-{number} takes images, but {pixels} features do not make a square one"
                ));
            }
            layers.insert(0, LayerSpec::Unflatten { shape: vec![1, side, side] });
        }
        layers.push(LayerSpec::Linear { out: outputs });
        let model = Self { layers };
        model.output_shape(input)?;
        Ok(model)
    }
}
