//! Kernels that nothing fuses into: scan, scatter and a user's CPU twin.

use wgrad_core::backend::Kind;
use wgrad_core::plan::{Id, Opaque, Plan, Rows};

use super::{Context, Runnable};

pub(super) struct Plain {
    work: Opaque,
    /// The slot and length of each input.
    inputs: Vec<(usize, usize)>,
    output: (usize, usize),
    float: bool,
}

impl Plain {
    pub fn new(plan: &Plan, work: &Opaque, inputs: &[Id], output: Id) -> Self {
        let place = |&id: &Id| (plan.slot_of[id], plan.values[id].count);
        Self {
            work: work.clone(),
            inputs: inputs.iter().map(place).collect(),
            output: place(&output),
            float: plan.values[output].kind == Kind::Float,
        }
    }

    fn add(&self, sums: &mut [f32], terms: &[f32]) {
        for (sum, term) in sums.iter_mut().zip(terms) {
            *sum = if self.float {
                *sum + term
            } else {
                f32::from_bits(sum.to_bits().wrapping_add(term.to_bits()))
            };
        }
    }

    /// Computes the part of the result that has one outer index.
    fn plane(
        &self,
        outer: usize,
        Rows { length, inner, .. }: Rows,
        inputs: &[&[f32]],
        output: &mut [f32],
    ) {
        let plane = |input: usize| &inputs[input][outer * length * inner..][..length * inner];
        match self.work {
            Opaque::Scan(_) => {
                output.copy_from_slice(plane(0));
                for step in 1..length {
                    let (earlier, rest) = output.split_at_mut(step * inner);
                    self.add(&mut rest[..inner], &earlier[(step - 1) * inner..]);
                }
            }
            Opaque::Scatter { shared_index, .. } => {
                output.fill(0.0);
                let (indices, width) =
                    if shared_index { (inputs[0], inner) } else { (plane(0), 1) };
                for (number, (index, values)) in
                    indices.iter().zip(plane(1).chunks(width)).enumerate()
                {
                    self.add(
                        &mut output[index.to_bits() as usize * inner + number * width % inner..],
                        values,
                    );
                }
            }
            Opaque::Sort(_) | Opaque::Custom(_) | Opaque::Tiles(_) => {
                unreachable!("these have no planes")
            }
        }
    }
}

impl Runnable for Plain {
    unsafe fn run(&self, context: &Context) {
        // SAFETY: these buffers have these lengths, and none of them is the output.
        let input = |&(slot, count): &(usize, usize)| unsafe {
            std::slice::from_raw_parts(context.buffers[slot].0, count)
        };
        let inputs = self.inputs.iter().map(input).collect::<Vec<_>>();
        let (slot, count) = self.output;
        // SAFETY: each part of the output is handed out once.
        let output = |start: usize, length: usize| unsafe {
            std::slice::from_raw_parts_mut(context.buffers[slot].0.add(start), length)
        };
        match self.work {
            Opaque::Sort(_) => unreachable!("sorting has a kernel of its own"),
            Opaque::Tiles(_) => {
                unreachable!("the CPU's limits ask for Winograd's method within products")
            }
            Opaque::Custom(ref kernel) => kernel.run_twin(&inputs, output(0, count)),
            Opaque::Scan(rows) | Opaque::Scatter { rows, .. } => {
                let size = count / rows.outer;
                let per_task = 4096usize.div_ceil(rows.length * rows.inner);
                context.threads.each(
                    rows.outer.div_ceil(per_task),
                    2 * rows.count() * rows.length,
                    &|_, task| {
                        for outer in super::tasks::piece(task, per_task, rows.outer) {
                            self.plane(outer, rows, &inputs, output(outer * size, size));
                        }
                    },
                );
            }
        }
    }
}
