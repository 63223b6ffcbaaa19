//! A user's own kernel.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::context;
use crate::dtype::Kind;
use crate::node::Extra;
use crate::operation::Operation;
use crate::plan::{CustomKernel, KernelSource, Opaque};
use crate::record::Record;
use crate::record::TensorInternals;
use crate::tensor::Tensor;

type ShapeRule = dyn Fn(&[&[usize]]) -> Vec<usize> + Send + Sync;
type GradientRule = dyn Fn(&Tensor, &[Tensor], &Tensor) -> Vec<Tensor> + Send + Sync;

/// One input of each of the least bindings that a GPU has, less the output.
const MAX_INPUTS: usize = 7;

/// Its setting is the kernel's id.
static KERNEL: Operation<usize> = Operation::primitive("kernel", |builder, step| {
    let kernel = step.custom_kernel.expect("`apply` attaches the kernel");
    let shapes = step.inputs.iter().map(|x| x.shape.clone()).chain([step.shape.into()]).collect();
    // An empty buffer cannot be bound, so one unread element stands in.
    let inputs: Vec<_> = (step.inputs.iter())
        .map(|x| if x.shape.contains(&0) { builder.zeros(&[], Kind::Float) } else { x.clone() })
        .collect();
    builder.opaque(
        Opaque::Custom(CustomKernel { kernel: kernel.clone(), shapes }),
        &inputs,
        step.shape,
        Kind::Float,
    )
});

/// An operation of your own, written in WGSL, from up to seven f32 tensors to one.
///
/// The source defines `fn element(i: u32) -> f32`, which gives element `i` of the row-major result.
/// It reads the row-major arrays `in0`, `in1`, …, and the constants `in0_shape`, … and `out_shape`.
/// Make a kernel once and reuse it: each `Kernel::new` is a new operation to the plan cache.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let twice = wgrad::Kernel::new("twice", "fn element(i: u32) -> f32 { return 2.0 * in0[i]; }")
///     .gradient(|grad, _, _| vec![grad * 2])
///     .cpu(|inputs, _, output| output.iter_mut().zip(inputs[0]).for_each(|(y, x)| *y = 2.0 * x));
/// assert_eq!(twice.apply(&[&Tensor::ones([2], &device)]).to_vec::<f32>()?, [2.0, 2.0]);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel {
    source: KernelSource,
    shape: Option<Arc<ShapeRule>>,
    gradient: Option<Arc<GradientRule>>,
}

fn fresh_id() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    NEXT.fetch_add(1, Relaxed)
}

impl Kernel {
    /// A kernel whose result has the shape of its first input.
    pub fn new(name: &str, wgsl: &str) -> Self {
        let source =
            KernelSource { id: fresh_id(), name: name.into(), wgsl: wgsl.into(), twin: None };
        Self { source, shape: None, gradient: None }
    }

    /// The result's shape, from the shapes of the inputs.
    pub fn shape(self, rule: impl Fn(&[&[usize]]) -> Vec<usize> + Send + Sync + 'static) -> Self {
        Self { shape: Some(Arc::new(rule)), ..self }
    }

    /// The gradient rule, as for [`Tensor::with_gradient`]. Without one, differentiating panics.
    pub fn gradient(
        self,
        rule: impl Fn(&Tensor, &[Tensor], &Tensor) -> Vec<Tensor> + Send + Sync + 'static,
    ) -> Self {
        Self { gradient: Some(Arc::new(rule)), ..self }
    }

    /// The same computation in Rust, as `twin(inputs, input_shapes, output)`.
    ///
    /// With it the kernel runs on `cpu` and `reference`, and `checked:gpu` checks it.
    pub fn cpu(
        self,
        twin: impl Fn(&[&[f32]], &[&[usize]], &mut [f32]) + Send + Sync + 'static,
    ) -> Self {
        let source = KernelSource { id: fresh_id(), twin: Some(Arc::new(twin)), ..self.source };
        Self { source, ..self }
    }

    /// Records the kernel on `inputs`.
    #[track_caller]
    pub fn apply(&self, inputs: &[&Tensor]) -> Tensor {
        let name = self.source.name.clone();
        let count = inputs.len();
        assert!(
            (1..=MAX_INPUTS).contains(&count),
            "{name}: a kernel takes 1 to {MAX_INPUTS} tensors, not {count}"
        );
        for input in inputs {
            input.expect_float(&name);
        }
        let shapes: Vec<_> = inputs.iter().map(|x| x.shape()).collect();
        let shape = self.shape.as_ref().map_or_else(|| shapes[0].to_vec(), |rule| rule(&shapes));
        let value = Record::with(&KERNEL, self.source.id, &shape)
            .extra(Extra::Kernel(self.source.clone()))
            .of(inputs);
        let rule = self.gradient.clone();
        let location = context::caller();
        value.with_gradient(inputs, move |grad, inputs, output| match &rule {
            Some(rule) => rule(grad, inputs, output),
            None => panic!("{name} at {location} has no gradient: give it one with `Kernel::gradient`, or `detach` its result"),
        })
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Kernel({:?})", self.source.name)
    }
}
