//! Adding units and layers without changing what a network computes.

use wgrad_core::{Device, Param, Tensor};

use crate::nn::{Layer, Linear, Residual, Sequential, init};

fn extend(param: &mut Param, extra: &Tensor, axis: usize) {
    let longer = Param::new(&Tensor::cat(&[param.value().detach(), extra.detach()], axis));
    longer.set_frozen(param.is_frozen());
    *param = longer;
}

impl Linear {
    /// Adds `units` outputs with fresh weights, which `next` reads with weights of 0.
    ///
    /// So with an elementwise activation between the two, no output of `next` changes. The longer
    /// parameters are new ones: make the optimizer again, and tie again what was tied to them.
    #[track_caller]
    pub fn grow(&mut self, units: usize, next: &mut Linear) {
        let incoming = self.weight.value();
        let outgoing = next.weight.value();
        assert!(
            incoming.size(0) == outgoing.size(1),
            "grow: this layer has {} outputs, but the next has {} inputs",
            incoming.size(0),
            outgoing.size(1)
        );
        let fresh = Linear::new(incoming.size(1), units, incoming.device());
        extend(&mut self.weight, &fresh.weight.value(), 0);
        if let Some((bias, extra)) = self.bias.as_mut().zip(fresh.bias) {
            extend(bias, &extra.value(), 0);
        }
        extend(&mut next.weight, &Tensor::zeros([outgoing.size(0), units], outgoing.device()), 1);
    }
}

impl Residual {
    /// A hidden layer of `units` beside a skip link, with outgoing weights of 0.
    ///
    /// It starts as the identity, so it can go wherever a trained network has `features` values.
    #[track_caller]
    pub fn neutral(
        features: usize,
        units: usize,
        activation: impl Layer + Send + Sync + 'static,
        device: &Device,
    ) -> Self {
        let incoming = Linear::new(features, units, device);
        let outgoing = Linear::new(units, features, device).without_bias();
        init::constant(&outgoing.weight, 0.0);
        Self::new(Sequential::new().append(incoming).append(activation).append(outgoing))
    }
}
