//! Copies a convolution's images inside a border of zeros, so that patches need no bounds checks.

use wgrad_core::plan::{Operand, Patches, Pattern};

use crate::fast::Context;
use crate::fast::tasks::piece;

pub(super) struct Padding {
    patches: Patches,
    slot: usize,
    /// Has the offsets of the first window.
    start: Pattern,
    /// The height and width with the border.
    size: [usize; 2],
}

impl Padding {
    /// If `operand` reads any padding: the copy, and the operand that reads the same from it.
    pub fn of(operand: &Operand, slot: usize) -> Option<(Self, Operand)> {
        let patches = operand.patches.filter(|_| !operand.bounds().is_empty())?;
        let size = [0, 1].map(|axis| (patches.span(axis) + patches.padding[axis]) as usize);
        let padded = Patches { size, padding: [0; 2], ..patches }
            .operand(operand.source, &Pattern::default());
        Some((Self { patches, slot, start: operand.batch.clone(), size }, padded))
    }

    /// The elements of the copy.
    pub fn count(&self) -> usize {
        self.patches.images * self.size[0] * self.size[1] * self.patches.channels
    }

    /// # Safety
    /// The context must be the kernel's, and its scratch memory must have room for the copy.
    pub unsafe fn fill(&self, context: &Context) {
        let Patches { images, size: [height, width], channels, padding: [top, left], .. } =
            self.patches;
        let rows = images * self.size[0];
        let row_length = self.size[1] * channels;
        let inside =
            left.clamp(0, self.size[1] as i64)..(left + width as i64).clamp(0, self.size[1] as i64);
        let before = inside.start as usize * channels;
        let length = (inside.end - inside.start) as usize * channels;
        let first = self.start.start(context.scalars)
            + self.patches.lead()
            + (inside.start - left) * channels as i64;
        let per_task = 16384usize.div_ceil(row_length);
        context.threads.each(rows.div_ceil(per_task), self.count() / 4, &|_, task| {
            for row in piece(task, per_task, rows) {
                // SAFETY: each row of the copy belongs to one task.
                let to = unsafe {
                    std::slice::from_raw_parts_mut(
                        context.scratch().add(row * row_length),
                        row_length,
                    )
                };
                let y = (row % self.size[0]) as i64 - top;
                if length == 0 || !(0..height as i64).contains(&y) {
                    to.fill(0.0);
                    continue;
                }
                let from =
                    first as usize + (row / self.size[0] * height + y as usize) * width * channels;
                to[..before].fill(0.0);
                // SAFETY: this part of the row lies inside the image.
                to[before..before + length].copy_from_slice(unsafe {
                    std::slice::from_raw_parts(context.buffers[self.slot].0.add(from), length)
                });
                to[before + length..].fill(0.0);
            }
        });
    }
}
