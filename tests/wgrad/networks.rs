//! Networks as graphs, the classic layers and losses, and outputs that are densities.

mod constraints;
mod densities;
mod facts;
mod graphs;
mod layers;
mod losses;
mod refusals;
mod symmetries;
mod time;

use wgrad::nn::Activation as A;
use wgrad::prelude::*;

use crate::common::*;

/// The gradient of the sum of `f` at `x`.
fn slope(x: &Tensor, f: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
    let x = x.requires_grad();
    grad(&f(&x).sum(..), &[&x]).remove(0)
}

fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{prefix}{n}")).collect()
}

/// Full layers of these sizes, with identity outputs. Their units are `a0`, `a1`.., `b0`, `b1`...
fn layered(sizes: &[usize], hidden: Activation) -> Topology {
    let layer = |(&size, letter): (&usize, char)| names(&letter.to_string(), size);
    let layers: Vec<_> = sizes.iter().zip('a'..).map(layer).collect();
    let last = layers.len() - 1;
    (1..=last).fold(Topology::new(&layers[0], &layers[last]), |topology, n| {
        let activation = if n == last { A::Identity } else { hidden };
        topology
            .units(layers[n].iter().map(|name| Unit::new(name, activation)))
            .links(Link::all(&layers[n - 1], &layers[n]))
    })
}

/// The element of `all`, which is shaped as the network's weight, for one link.
fn at(all: &Tensor, net: &GraphNetwork, from: &str, to: &str) -> Tensor {
    all.select(-1, net.weight_index(&Link::new(from, to)).unwrap())
}

fn weight_gradient(net: &GraphNetwork, x: &Tensor) -> Tensor {
    net.forward(x).square().sum(..).backward().remove(&net.weight).unwrap()
}

/// Takes optimizer steps on `loss`, and checks that the later ones build no plan.
#[track_caller]
fn descend(module: &impl Module, lr: f32, steps: usize, loss: impl Fn() -> Tensor) {
    let device = module.parameters()[0].value().device().clone();
    let (mut adam, mut warm) = (Adam::new(module, lr), 0);
    for step in 0..steps {
        let error = loss();
        adam.step(error.backward()).unwrap();
        if step == 2 {
            warm = device.stats().plans_built;
        }
    }
    assert_eq!(device.stats().plans_built, warm, "on {device}");
}
