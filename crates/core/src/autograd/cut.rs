//! Cuts in a long pass. The stretches between them run one by one, so equal ones share a plan.

use crate::context;
use crate::operation::{Operation, Reads};
use crate::record::Record;
use crate::tensor::Tensor;

static CUT: Operation = Operation::view("cut", |_, step| step.inputs[0].clone())
    .gradient(Reads::Nothing, |b, _| b.grad.clone());

/// Starts the work behind `tensors` as one run. A backward pass does the same for their gradients.
///
/// Each is replaced by an equal tensor, through which that gradient passes.
#[track_caller]
pub fn cut<'a>(tensors: impl IntoIterator<Item = &'a mut Tensor>) {
    if context::current().tracing {
        return;
    }
    let mut roots = Vec::new();
    for x in tensors {
        *x = Record::new(&CUT, x.shape()).finish(x.device(), &[x], x.storage().cloned());
        roots.push(&*x);
    }
    start(&roots);
}

fn start(roots: &[&Tensor]) {
    if let Some(first) = roots.first() {
        first.device().engine().start(roots);
    }
}

/// The gradients that have reached the cut which a backward pass is crossing.
#[derive(Default)]
pub(super) struct Crossing(Vec<Tensor>);

impl Crossing {
    /// The pass, which goes from the latest tensor to the earliest, has come to `tensor`.
    pub fn reach(&mut self, tensor: &Tensor, grad: Option<&Tensor>) {
        let is_elsewhere = self.0.first().is_some_and(|first| first.device() != tensor.device());
        let is_cut = tensor.node().description.settings_of(&CUT).is_some();
        if !self.0.is_empty() && (!is_cut || is_elsewhere) {
            start(&self.0.iter().collect::<Vec<_>>());
            self.0.clear();
        }
        if is_cut {
            self.0.extend(grad.cloned());
        }
    }
}
