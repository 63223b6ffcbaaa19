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

/// The most pieces that [`cut`] takes from one stored tensor.
const MOST_VIEWS: usize = 8;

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

/// `x` cut along its first axis into pieces of these sizes.
///
/// It halves again and again. The gradient of a slice is as large as its source, so slicing each
/// piece straight from `x` would take time quadratic in their number.
#[track_caller]
fn cut(x: &Tensor, sizes: &[usize]) -> Vec<Tensor> {
    if sizes.len() <= 1 {
        return vec![x.clone(); sizes.len()];
    }
    // A deep network takes many runs, and each would walk a long chain of views again.
    let x = if sizes.len() > MOST_VIEWS { x.contiguous() } else { x.clone() };
    let (front, back) = sizes.split_at(sizes.len() / 2);
    let middle = front.iter().sum();
    let mut pieces = cut(&x.narrow(0, 0, middle), front);
    pieces.extend(cut(&x.narrow(0, middle, x.size(0) - middle), back));
    pieces
}
