//! Passes over a data set, one batch at a time.

use std::ops::Range;

use wgrad_core::{Device, Generator, Result, Tensor};

use crate::TensorDataset;
use crate::loader::Loading;

/// What a training or evaluation loop takes its batches from: a [`TensorDataset`] or a
/// [`DataLoader`](crate::DataLoader).
pub trait BatchSource {
    /// The number of examples.
    fn len(&self) -> usize;

    /// Whether there are no examples.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The device that batches arrive on.
    fn device(&self) -> &Device;

    /// One pass, as `(inputs, targets)`: in order, or shuffled and augmented if given a generator.
    ///
    /// The batches follow from `shuffle` alone, and the device's generator is not drawn from. So
    /// `epoch(size, Some(generator)).skip(done)` resumes a pass, and skips without loading.
    #[track_caller]
    fn epoch(&self, batch_size: usize, shuffle: Option<Generator>) -> EpochBatches;
}

/// The positions of the examples in each batch that is still to come.
#[derive(Clone)]
pub(crate) struct Spans {
    left: Range<usize>,
    batch_size: usize,
    /// Which share of each batch is wanted, and of how many.
    share: [usize; 2],
}

impl Spans {
    #[track_caller]
    pub fn new(count: usize, batch_size: usize) -> Self {
        assert!(batch_size > 0, "batches: the batch size must be positive");
        Self { left: 0..count, batch_size, share: [0, 1] }
    }

    /// The examples of the next batch, and those among them that are this share's own.
    ///
    /// Shares have at least two examples where they can, since batch norm cannot train on one.
    fn next_share(&self) -> (usize, Range<usize>) {
        let all = self.batch_size.min(self.left.len());
        let [part, parts] = self.share;
        let parts = parts.min(all / 2).max(1);
        let edge = |part: usize| part.min(parts) * all / parts;
        (all, edge(part)..edge(part + 1))
    }

    fn drop_last(&mut self) {
        self.left.end -= self.left.len() % self.batch_size;
    }

    fn pass_over(&mut self, batches: usize) {
        self.left.start += batches.saturating_mul(self.batch_size).min(self.left.len());
    }
}

impl Iterator for Spans {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Self::Item> {
        let start = self.left.start;
        let (all, own) = self.next_share();
        self.pass_over(1);
        // A share with nothing of its own gets a stand-in, so that it runs the same code.
        let taken = if own.is_empty() { 0..all.min(2) } else { own };
        (all > 0).then_some(start + taken.start..start + taken.end)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.left.len().div_ceil(self.batch_size);
        (left, Some(left))
    }
}

/// One pass over a [`TensorDataset`].
pub struct Batches {
    data: TensorDataset,
    spans: Spans,
}

impl Batches {
    #[track_caller]
    pub(crate) fn new(data: TensorDataset, batch_size: usize) -> Self {
        Self { spans: Spans::new(data.len(), batch_size), data }
    }

    /// Leaves out the last batch if it is short.
    pub fn drop_last(mut self) -> Self {
        self.spans.drop_last();
        self
    }
}

impl Iterator for Batches {
    type Item = (Tensor, Tensor);

    fn next(&mut self) -> Option<Self::Item> {
        self.spans.next().map(|span| self.data.batch(span))
    }

    fn nth(&mut self, skipped: usize) -> Option<Self::Item> {
        self.spans.pass_over(skipped);
        self.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.spans.size_hint()
    }
}

impl ExactSizeIterator for Batches {}

/// One pass over a [`BatchSource`]. A batch that cannot be loaded is an error, and the next follows.
///
/// Dropping it stops the threads that load for it.
pub struct EpochBatches {
    supply: Supply,
    spans: Spans,
}

enum Supply {
    Stored(TensorDataset),
    Loaded(Loading),
}

impl EpochBatches {
    #[track_caller]
    pub(crate) fn stored(data: TensorDataset, batch_size: usize) -> Self {
        Self { spans: Spans::new(data.len(), batch_size), supply: Supply::Stored(data) }
    }

    pub(crate) fn loaded(loading: Loading, spans: Spans) -> Self {
        Self { supply: Supply::Loaded(loading), spans }
    }

    /// Leaves out the last batch if it is short.
    pub fn drop_last(mut self) -> Self {
        self.spans.drop_last();
        self
    }

    /// Passes over `batches` batches. Unlike [`Iterator::skip`], it never loads the last of them.
    pub fn skip(mut self, batches: usize) -> Self {
        self.pass_over(batches);
        self
    }

    fn pass_over(&mut self, batches: usize) {
        if let (Supply::Loaded(loading), 1..) = (&mut self.supply, batches) {
            loading.stop();
        }
        self.spans.pass_over(batches);
    }
}

/// Dealing batches out among ranks, for the crate that trains.
pub trait Shares {
    /// Gives only share `part` of `parts` of each batch.
    fn share(self, part: usize, parts: usize) -> Self;

    /// How many examples of the next batch count for this share, and how many it has in all.
    fn next_counts(&self) -> [usize; 2];

    /// The device that the batches arrive on.
    fn device(&self) -> &Device;
}

impl Shares for EpochBatches {
    fn share(mut self, part: usize, parts: usize) -> Self {
        if let Supply::Loaded(loading) = &mut self.supply {
            loading.stop();
        }
        self.spans.share = [part, parts];
        self
    }

    fn next_counts(&self) -> [usize; 2] {
        let (all, own) = self.spans.next_share();
        [own.len(), all]
    }

    fn device(&self) -> &Device {
        match &self.supply {
            Supply::Stored(data) => data.device(),
            Supply::Loaded(loading) => loading.device(),
        }
    }
}

impl Iterator for EpochBatches {
    type Item = Result<(Tensor, Tensor)>;

    fn next(&mut self) -> Option<Self::Item> {
        let to_come = self.spans.clone();
        let span = self.spans.next()?;
        Some(match &mut self.supply {
            Supply::Stored(data) => Ok(data.batch(span)),
            Supply::Loaded(loading) => loading.batch(span, to_come),
        })
    }

    fn nth(&mut self, skipped: usize) -> Option<Self::Item> {
        self.pass_over(skipped);
        self.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.spans.size_hint()
    }
}

impl ExactSizeIterator for EpochBatches {}

impl std::fmt::Debug for EpochBatches {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("EpochBatches").field("left", &self.len()).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Batches {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Batches").field("left", &self.len()).finish_non_exhaustive()
    }
}
