//! A user's kernel, as plans and backends see it.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::shape::Shape;

type Twin = dyn Fn(&[&[f32]], &[&[usize]], &mut [f32]) + Send + Sync;

/// The code of a user's kernel.
#[derive(Clone)]
pub(crate) struct KernelSource {
    /// Tells it from all other code.
    pub id: usize,
    pub name: Arc<str>,
    pub wgsl: Arc<str>,
    pub twin: Option<Arc<Twin>>,
}

/// A user's kernel with the shapes of one use.
#[derive(Clone)]
pub struct CustomKernel {
    pub(crate) kernel: KernelSource,
    /// Those of the inputs, and then that of the result.
    pub shapes: Vec<Shape>,
}

impl CustomKernel {
    /// The user's name for it.
    pub fn name(&self) -> &str {
        &self.kernel.name
    }

    /// The user's source.
    pub fn wgsl(&self) -> &str {
        &self.kernel.wgsl
    }

    /// An error unless it can run on the CPU.
    pub fn require_twin(&self) -> Result<()> {
        let missing = || {
            format!("kernel {} runs only on a GPU: give it a twin with `Kernel::cpu`", self.name())
        };
        self.kernel.twin.as_ref().map(drop).ok_or_else(|| Error::invalid(missing()))
    }

    /// Runs the CPU twin, if there is one. An input may be longer than its shape says.
    pub fn run_twin(&self, inputs: &[&[f32]], output: &mut [f32]) {
        let shapes: Vec<_> = self.shapes[..inputs.len()].iter().map(|shape| &shape[..]).collect();
        let inputs: Vec<_> =
            inputs.iter().zip(&shapes).map(|(x, shape)| &x[..crate::shape::count(shape)]).collect();
        output.fill(0.0);
        if let Some(twin) = &self.kernel.twin {
            twin(&inputs, &shapes, output);
        }
    }
}

impl PartialEq for CustomKernel {
    fn eq(&self, other: &Self) -> bool {
        self.kernel.id == other.kernel.id && self.shapes == other.shapes
    }
}

impl Eq for CustomKernel {}

impl Hash for CustomKernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.kernel.id.hash(state);
    }
}

impl fmt::Debug for CustomKernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
