//! Finding an operand's elements, and laying them out for the microkernel.

use std::ops::Range;

use fearless_simd::Simd;
use wgrad_core::plan::{Operand, Pattern};

use crate::fast::Context;
use crate::fast::simd::{Ahead, LINE, copy_over, lanes, transpose};
use crate::fast::walker::Walker;

/// How an operand's elements lie in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Order {
    /// Its columns are consecutive, so packing copies.
    Columns,
    /// Its depth is consecutive, so packing transposes.
    Depths,
    /// Packing takes one element at a time.
    Scattered,
}

impl Order {
    pub fn of(operand: &Operand, lanes: usize) -> Self {
        let run = operand.inner.last();
        if operand.outer.is_contiguous() {
            Self::Columns
        } else if run.stride == 1 && (operand.inner.dims.len() == 1 || run.extent >= lanes) {
            Self::Depths
        } else {
            Self::Scattered
        }
    }
}

/// The addresses of a block's columns and depths.
#[derive(Default)]
pub(super) struct Addresses {
    columns: Vec<isize>,
    depths: Vec<isize>,
}

pub(super) struct Side {
    /// None if it is the padded copy in scratch memory.
    slot: Option<usize>,
    batch: Pattern,
    pub outer: Walker,
    pub inner: Walker,
    pub extent: usize,
    order: Order,
}

impl Side {
    pub fn new(operand: &Operand, slot: Option<usize>, lanes: usize) -> Self {
        Self {
            slot,
            batch: operand.batch.clone(),
            outer: Walker::new(&operand.outer),
            inner: Walker::new(&operand.inner),
            extent: operand.outer.count(),
            order: Order::of(operand, lanes),
        }
    }

    pub fn matrix(&self, context: &Context, batch: usize) -> *const f32 {
        let base = self.slot.map_or_else(|| context.scratch(), |slot| context.buffers[slot].0);
        base.wrapping_offset(
            (self.batch.start(context.scalars) + self.batch.digits_at(batch)) as isize,
        )
    }

    /// Appends the cache lines of a block of columns by depths, if it lies in runs.
    #[inline(always)]
    pub fn list_lines(
        &self,
        matrix: *const f32,
        [columns, depths]: [&Range<usize>; 2],
        ahead: &mut Vec<Ahead>,
    ) {
        let ((across, runs), (along, run)) = match self.order {
            Order::Columns => ((&self.inner, depths), (&self.outer, columns)),
            Order::Depths => ((&self.outer, columns), (&self.inner, depths)),
            Order::Scattered => return,
        };
        let Some(start) = along.single_run(run.start, run.len()) else { return };
        let lines = run.len().div_ceil(LINE) as u32;
        across.walk(runs.start, runs.len(), |_, first, count| {
            for number in 0..count as isize {
                let at =
                    matrix.wrapping_offset(start + first + number * across.run.stride as isize);
                ahead.extend(Ahead { at, lines, written: false }.bursts());
            }
        });
    }

    /// Lays a block of columns by depths out as panels of `width` columns.
    ///
    /// # Safety
    /// `matrix` must be this operand's, and `packed` must have room for whole panels.
    #[inline(always)]
    pub unsafe fn pack<S: Simd>(
        &self,
        simd: S,
        matrix: *const f32,
        [columns, depths]: [&Range<usize>; 2],
        width: usize,
        addresses: &mut Addresses,
        packed: *mut f32,
    ) {
        self.outer.addresses(columns.start, columns.len(), &mut addresses.columns);
        self.inner.addresses(depths.start, depths.len(), &mut addresses.depths);
        let Addresses { columns, depths } = addresses;
        let side = lanes::<S>();
        columns.resize(columns.len().next_multiple_of(width), columns[0]);
        let panel_size = width * depths.len();
        // SAFETY: the tables hold addresses within the operand, whose buffer has slack for a
        // panel's excess: that is at most four vectors of 16.
        unsafe {
            if self.order == Order::Columns {
                for (k, &depth) in depths.iter().enumerate() {
                    for (panel, columns) in columns.chunks(width).enumerate() {
                        let to = packed.add(panel * panel_size + k * width);
                        copy_over(simd, matrix.offset(columns[0] + depth), to, width);
                    }
                }
                return;
            }
            for (group, columns) in columns.chunks(side).enumerate() {
                let to = packed.add(group * side / width * panel_size + group * side % width);
                let mut k = 0;
                while k < depths.len() {
                    let mut run = 1;
                    if self.order == Order::Depths {
                        run = side.min(depths.len() - k);
                        while depths[k + run - 1] - depths[k] != run as isize - 1 {
                            run -= 1;
                        }
                        transpose(
                            simd,
                            #[inline(always)]
                            |i| matrix.offset(columns[i] + depths[k]),
                            to.add(k * width),
                            width,
                            run,
                        );
                    } else {
                        for (j, &column) in columns.iter().enumerate() {
                            *to.add(k * width + j) = *matrix.offset(column + depths[k]);
                        }
                    }
                    k += run;
                }
            }
        }
    }
}
