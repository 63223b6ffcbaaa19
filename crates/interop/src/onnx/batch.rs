//! Freeing the batch axis: the model is traced at several batch sizes, which must give the same
//! steps, and each number in them must be fixed or lie on a line through the batch sizes.

use std::panic::{AssertUnwindSafe, catch_unwind};

use wgrad_core::plan::Binary;
use wgrad_core::trace::{Action, Step, trace};
use wgrad_core::{DType, Error, Result, Tensor};
use wgrad_train::internal::bytes_of;

use super::rewrite::rewrite;

/// Small ones first, so that a loop over the batch is refused before it gets long. The last
/// finds limits, such as a slice of at most so many rows, and costs nothing since nothing runs.
const BATCH_SIZES: [usize; 4] = [1, 2, 3, 65_536];

/// `offset + slope * batch size`.
#[derive(Clone, Copy, PartialEq)]
pub struct Line {
    pub offset: f64,
    pub slope: f64,
}

impl Line {
    pub const BATCH: Self = Self { offset: 0.0, slope: 1.0 };

    pub fn fixed(value: impl Into<f64>) -> Self {
        Self { offset: value.into(), slope: 0.0 }
    }
}

struct Trace {
    batch_size: usize,
    steps: Vec<Step>,
}

/// A model's steps at each batch size.
pub struct Traces {
    traces: Vec<Trace>,
    /// For each step, how many others use it.
    uses: Vec<usize>,
}

impl Traces {
    pub fn new(forward: impl Fn(&Tensor) -> Tensor, example: &Tensor) -> Result<Self> {
        // This one fills whatever the model caches, and finds what no batch size would mend.
        trace(example, &forward, rewrite)?.iter().try_for_each(check_exportable)?;
        let sized = |batch_size| {
            let zero = Tensor::scalar(false, example.device()).cast(example.dtype());
            zero.expand([&[batch_size], &example.shape()[1..]].concat())
        };
        let mut traces: Vec<Trace> = Vec::new();
        // The example is last too, in case the model keeps something of its latest call.
        for input in BATCH_SIZES.map(sized).iter().chain([example]) {
            let batch_size = input.size(0);
            let traced = catch_unwind(AssertUnwindSafe(|| trace(input, &forward, rewrite)));
            let steps = traced.map_err(|panic| {
                let message = panic.downcast_ref::<String>().map(String::as_str);
                let message = message.or(panic.downcast_ref().copied()).unwrap_or("it panicked");
                Error::invalid(format!("it does not run at batch size {batch_size}: {message}"))
            })??;
            let next = Trace { batch_size, steps };
            traces.first().map_or(Ok(()), |first| check_alike(first, &next))?;
            traces.push(next);
        }
        let mut uses = vec![0; traces[0].steps.len()];
        traces[0].steps.iter().flat_map(|step| &step.inputs).for_each(|&input| uses[input] += 1);
        Ok(Self { traces, uses })
    }

    /// The steps in order. The last gives the result.
    pub fn ops(&self) -> impl DoubleEndedIterator<Item = Op<'_>> {
        (0..self.uses.len()).map(|position| Op { traces: self, position })
    }
}

fn check_exportable(step: &Step) -> Result<()> {
    let origin = step.origin();
    Err(Error::invalid(match &step.action {
        Action::Kernel(name) => format!("ONNX cannot run the kernel {name} at {}", origin.source()),
        Action::Binary(Binary::Mix) => format!("{origin} is a random draw"),
        _ => return Ok(()),
    }))
}

fn check_alike(first: &Trace, other: &Trace) -> Result<()> {
    let sizes = format!("batch sizes {} and {}", first.batch_size, other.batch_size);
    let differs = |step: &Step| {
        Error::invalid(format!(
            "{} differs between {sizes}, and the batch is the first axis",
            step.origin()
        ))
    };
    for (a, b) in first.steps.iter().zip(&other.steps) {
        if matches!((&a.action, &b.action), (Action::Captured(a), Action::Captured(b)) if a != b) {
            let origin = b.origin();
            return Err(Error::invalid(format!(
                "{origin} is new in each call, but was not recorded by that call on its thread"
            )));
        }
        let is_alike = (&a.action, &a.inputs) == (&b.action, &b.inputs)
            && (a.dtype(), a.shape().len()) == (b.dtype(), b.shape().len())
            && match a.action {
                Action::Upload => {
                    a.shape() == b.shape() && bytes_of(&a.result)? == bytes_of(&b.result)?
                }
                // The scalars of these may follow the batch size, and the others have none in use.
                Action::Full | Action::Slice { .. } | Action::Input | Action::Captured(_) => true,
                _ => a.scalars() == b.scalars(),
            };
        if !is_alike {
            return Err(differs(b));
        }
    }
    let common = first.steps.len().min(other.steps.len());
    let surplus = first.steps.get(common).or(other.steps.get(common));
    surplus.map_or(Ok(()), |step| Err(differs(step)))
}

/// One step at all batch sizes. It dereferences to that at the first.
#[derive(Clone, Copy)]
pub struct Op<'a> {
    traces: &'a Traces,
    pub position: usize,
}

impl std::ops::Deref for Op<'_> {
    type Target = Step;

    fn deref(&self) -> &Step {
        &self.traces.traces[0].steps[self.position]
    }
}

impl<'a> Op<'a> {
    pub fn input(self, number: usize) -> Self {
        Self { position: self.inputs[number], ..self }
    }

    pub fn rank(self) -> usize {
        self.shape().len()
    }

    pub fn has_one_use(self) -> bool {
        self.traces.uses[self.position] == 1
    }

    /// At each batch size, this step and the shape of `other`.
    fn beside(self, other: Self) -> impl Iterator<Item = (&'a Step, &'a [usize])> {
        let traces = self.traces.traces.iter();
        traces.map(move |trace| (&trace.steps[self.position], trace.steps[other.position].shape()))
    }

    /// Whether its shape is always what `rule` makes of that of `other`.
    pub fn is_shaped(self, other: Self, rule: impl Fn(&[usize]) -> Vec<usize>) -> bool {
        self.beside(other).all(|(step, shape)| step.shape() == rule(shape))
    }

    pub fn is_shaped_as(self, other: Self) -> bool {
        self.is_shaped(other, <[usize]>::to_vec)
    }

    /// The line through `values`, one for each batch size, if none is off it by over `tolerance`.
    fn line(self, values: Vec<f64>, tolerance: f64) -> Result<Line> {
        let sizes = || self.traces.traces.iter().map(|trace| trace.batch_size as f64);
        let far = BATCH_SIZES.len() - 1;
        let slope = (values[far] - values[0]) / (BATCH_SIZES[far] - BATCH_SIZES[0]) as f64;
        let offset = values[0] - slope * BATCH_SIZES[0] as f64;
        let fits = sizes().zip(&values).all(|(size, value)| {
            (offset + slope * size - value).abs() <= tolerance * (value.abs() + offset.abs())
        });
        if fits { Ok(Line { offset, slope }) } else { Err(self.too_dependent()) }
    }

    fn too_dependent(self) -> Error {
        let origin = self.origin();
        Error::invalid(format!(
            "{origin} depends on the batch size in a way that ONNX cannot follow"
        ))
    }

    /// How a size, found from this step and the shape of its first input, follows the batch size.
    pub fn size(self, size: impl Fn(&Step, &[usize]) -> usize) -> Result<Line> {
        let input = if self.inputs.is_empty() { self } else { self.input(0) };
        self.line(self.beside(input).map(|(step, from)| size(step, from) as f64).collect(), 0.0)
    }

    /// As [`Self::size`], for an attribute, which cannot follow it.
    pub fn fixed_size(self, size: impl Fn(&Step, &[usize]) -> usize) -> Result<usize> {
        let line = self.size(size)?;
        if line.slope == 0.0 { Ok(line.offset as usize) } else { Err(self.too_dependent()) }
    }

    pub fn extent(self, axis: usize) -> Result<Line> {
        self.size(|step, _| step.shape()[axis])
    }

    pub fn extents(self) -> Result<Vec<Line>> {
        (0..self.rank()).map(|axis| self.extent(axis)).collect()
    }

    /// Its first scalar argument, as a number of its type.
    pub fn number(self) -> Result<Line> {
        let is_float = self.dtype() == DType::F32;
        let value = |bits: u32| match is_float {
            true => f64::from(f32::from_bits(bits)),
            false => f64::from(bits.cast_signed()),
        };
        let scalars: Vec<_> = self.beside(self).map(|(step, _)| step.scalars()[0]).collect();
        if scalars.iter().all(|&bits| bits == scalars[0]) {
            return Ok(Line::fixed(value(scalars[0])));
        }
        let rounding = if is_float { 2.0 * f64::from(f32::EPSILON) } else { 0.0 };
        self.line(scalars.into_iter().map(value).collect(), rounding)
    }
}
