//! Networks of any topology: a graph of units and links, run a level at a time.

mod graph;
mod levels;
mod run;
mod symmetry;
mod topology;
mod weights;

pub use run::GraphNetwork;
pub use topology::{Activation, Link, Topology, Unit};
use wgrad_core::{Device, Tensor};

fn index_tensor(positions: &[usize], device: &Device) -> Tensor {
    let narrow = |&position: &usize| i32::try_from(position).expect("a tensor's positions fit i32");
    Tensor::from_slice(&positions.iter().map(narrow).collect::<Vec<_>>(), [positions.len()], device)
}

/// The index that picks `positions` out of `count` rows, or none if that would change nothing.
fn selection(positions: &[usize], count: usize, device: &Device) -> Option<Tensor> {
    (!positions.iter().copied().eq(0..count)).then(|| index_tensor(positions, device))
}

#[track_caller]
fn select_rows(x: &Tensor, selection: Option<&Tensor>) -> Tensor {
    match selection {
        Some(index) => x.index_select(0, index),
        None => x.clone(),
    }
}
