//! Walks a range of a pattern's indices in runs, without a division for each.

use smallvec::{SmallVec, smallvec};
use wgrad_core::plan::{Dim, Pattern};

/// The most runs whose starts are tabulated.
const MAX_TABLE: usize = 2048;
/// A table of this many starts hides the cost of a carry into the next digit.
const ENOUGH: usize = 64;
/// So does a run of this length.
const LONG_RUN: usize = 16;

pub(super) struct Walker {
    /// The innermost digit.
    pub run: Dim,
    /// The starts of the runs under the next few digits.
    table: SmallVec<[isize; 1]>,
    /// The remaining digits, with the offsets.
    outer: Pattern,
}

impl Walker {
    pub fn new(pattern: &Pattern) -> Self {
        let mut outer = pattern.clone();
        let run = outer.dims.pop().unwrap_or(pattern.last());
        let mut table: SmallVec<_> = smallvec![0];
        let most = if run.extent < LONG_RUN { MAX_TABLE } else { ENOUGH };
        while let Some(&Dim { extent, stride }) = outer.dims.last()
            && table.len() * extent <= most
            && table.len() < ENOUGH
        {
            let inner = table.len();
            table.reserve_exact(inner * (extent - 1));
            for at in inner..inner * extent {
                table.push(table[at - inner] + stride as isize);
            }
            outer.dims.pop();
        }
        Self { run, table, outer }
    }

    /// The pattern's offset in this launch.
    pub fn start(&self, scalars: &[u32]) -> isize {
        self.outer.start(scalars) as isize
    }

    /// Calls `visit(done, address, length)` for each run of `first..first + count`, without the offset.
    #[inline(always)]
    pub fn walk(&self, first: usize, count: usize, mut visit: impl FnMut(usize, isize, usize)) {
        let length = self.run.extent;
        let next = self.outer.last();
        if self.table.len() == 1 && self.outer.dims.is_empty() {
            return visit(0, first as isize * self.run.stride as isize, count);
        }
        let mut block = first / length / self.table.len();
        let mut row = first / length % self.table.len();
        let skipped = first % length;
        let mut base = self.outer.digits_at(block) as isize;
        let mut until_carry = next.extent - block % next.extent;
        let mut done = (length - skipped).min(count);
        visit(0, base + self.table[row] + skipped as isize * self.run.stride as isize, done);
        row += 1;
        while done < count {
            if row == self.table.len() {
                block += 1;
                row = 0;
                until_carry -= 1;
                base += next.stride as isize;
                if until_carry == 0 {
                    base = self.outer.digits_at(block) as isize;
                    until_carry = next.extent;
                }
            }
            for &start in &self.table[row..] {
                if done + length > count {
                    if done < count {
                        visit(done, base + start, count - done);
                    }
                    return;
                }
                visit(done, base + start, length);
                done += length;
            }
            row = self.table.len();
        }
    }

    /// The address of `first`, if all of the range lies in one run.
    pub fn single_run(&self, first: usize, count: usize) -> Option<isize> {
        let length = self.run.extent;
        let stride = self.run.stride as isize;
        if self.table.len() == 1 && self.outer.dims.is_empty() {
            return Some(first as isize * stride);
        }
        (count <= length && first % length + count <= length).then(|| {
            let run = first / length;
            let rows = self.table.len();
            self.outer.digits_at(run / rows) as isize
                + self.table[run % rows]
                + (first % length) as isize * stride
        })
    }

    /// Replaces `addresses` by those of `first..first + count`, without the offset.
    #[inline(always)]
    pub fn addresses(&self, first: usize, count: usize, addresses: &mut Vec<isize>) {
        addresses.resize(count, 0);
        let stride = self.run.stride as isize;
        self.walk(
            first,
            count,
            #[inline(always)]
            |done, start, length| {
                let mut address = start;
                for slot in &mut addresses[done..done + length] {
                    *slot = address;
                    address += stride;
                }
            },
        );
    }
}
