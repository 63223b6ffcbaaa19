//! The part of a kernel that goes through its routine together.

use std::ops::Range;

use wgrad_core::plan::Level;

/// Equally long runs of a kernel's elements, equally far apart. Registers hold them without gaps.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    pub first: usize,
    pub length: usize,
    pub count: usize,
    pub stride: usize,
}

impl Runs {
    pub fn single(range: Range<usize>) -> Self {
        Self { first: range.start, length: range.end - range.start, count: 1, stride: 0 }
    }

    #[inline(always)]
    pub fn total(&self) -> usize {
        self.length * self.count
    }

    #[inline(always)]
    pub fn each(&self) -> impl Iterator<Item = Range<usize>> {
        let starts = (0..self.count).map(move |number| self.first + number * self.stride);
        starts.map(move |start| start..start + self.length)
    }
}

pub(super) struct Block<'a> {
    pub elements: Runs,
    pub rows: Runs,
    /// The product, or for each reduction its running sums or its totals.
    pub given: &'a [*const f32],
}

impl<'a> Block<'a> {
    /// For a routine of one level.
    pub fn flat(range: Range<usize>, given: &'a [*const f32]) -> Self {
        Self { elements: Runs::single(range.clone()), rows: Runs::single(range), given }
    }

    #[inline(always)]
    pub fn at(&self, level: Level) -> &Runs {
        if level == Level::Element { &self.elements } else { &self.rows }
    }
}
