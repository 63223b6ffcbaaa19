//! The positions that sort each row of integer keys.

use wgrad_core::plan::Rows;

use super::tasks::piece;
use super::{Context, Runnable};

/// Shorter rows are sorted on their task's stack. Longer ones take scratch memory, which the device
/// allocates before the run, so that a lack of it is an error.
const SHORT_ROW: usize = 4096;

pub(super) struct Sort {
    pub rows: Rows,
    /// The slots of the input and the output.
    pub keys: usize,
    pub positions: usize,
}

/// All three have the row's length.
fn sort_row(keys: &[i32], pairs: &mut [i64], positions: &mut [i32]) {
    // The position in the low half makes the order stable.
    for ((pair, &key), position) in pairs.iter_mut().zip(keys).zip(0..) {
        *pair = i64::from(key) << 32 | position;
    }
    pairs.sort_unstable();
    for (position, &pair) in positions.iter_mut().zip(&*pairs) {
        *position = pair as i32;
    }
}

impl Runnable for Sort {
    fn scratch_bytes(&self) -> usize {
        let Rows { outer, length, .. } = self.rows;
        if length > SHORT_ROW { size_of::<i64>() * outer * length } else { 0 }
    }

    unsafe fn run(&self, context: &Context) {
        use std::slice::{from_raw_parts, from_raw_parts_mut};
        let Rows { outer, length, .. } = self.rows;
        let per_task = SHORT_ROW.div_ceil(length);
        context.threads.each(outer.div_ceil(per_task), 2 * outer * length, &|_, task| {
            let mut on_stack = [0; SHORT_ROW];
            for row in piece(task, per_task, outer) {
                let first = row * length;
                // SAFETY: the two buffers differ and hold every row, as the scratch memory does of
                // long ones. Each starts on a cache line, and each row belongs to one task.
                unsafe {
                    let keys = context.buffers[self.keys].0.cast::<i32>().add(first);
                    let positions = context.buffers[self.positions].0.cast::<i32>().add(first);
                    let pairs = if length > SHORT_ROW {
                        from_raw_parts_mut(context.scratch().cast::<i64>().add(first), length)
                    } else {
                        &mut on_stack[..length]
                    };
                    sort_row(
                        from_raw_parts(keys, length),
                        pairs,
                        from_raw_parts_mut(positions, length),
                    );
                }
            }
        });
    }
}
