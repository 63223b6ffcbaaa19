//! Batches of a [`Dataset`], loaded ahead by threads.

use std::num::NonZero;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;

use wgrad_core::{Device, Error, Generator, Result, Tensor};

use crate::batches::Spans;
use crate::dataset::model_inputs;
use crate::lazy::random_order;
use crate::{BatchSource, Dataset, EpochBatches, Example, Standardization};

/// Each worker holds batches in memory, so a large machine does not use every core unasked.
const MAX_DEFAULT_WORKERS: usize = 8;

/// Loads batches of a [`Dataset`] on other threads, for data that does not fit on the device.
///
/// The batches do not depend on the number of threads. An error in [`Dataset::get`] takes the place
/// of its batch, and a panic is raised again in the loop.
#[derive(Clone)]
pub struct DataLoader {
    dataset: Arc<dyn Dataset>,
    device: Device,
    num_workers: usize,
    prefetch_factor: usize,
    statistics: Option<Standardization>,
}

impl DataLoader {
    /// A loader whose batches arrive on `device`.
    pub fn new(dataset: impl Dataset + 'static, device: &Device) -> Self {
        Self {
            dataset: Arc::new(dataset),
            device: device.clone(),
            num_workers: cores().min(MAX_DEFAULT_WORKERS),
            prefetch_factor: 2,
            statistics: None,
        }
    }

    /// The number of loading threads: by default one a core, up to 8. With 0 the loop itself loads.
    pub fn num_workers(self, num_workers: usize) -> Self {
        Self { num_workers, ..self }
    }

    /// How many batches each thread loads ahead. The default is 2.
    #[track_caller]
    pub fn prefetch_factor(self, prefetch_factor: usize) -> Self {
        assert!(prefetch_factor > 0, "prefetch_factor: it must be positive");
        Self { prefetch_factor, ..self }
    }

    /// Standardises the inputs by `statistics`, on the device.
    pub fn standardized(self, statistics: &Standardization) -> Self {
        Self { statistics: Some(statistics.clone()), ..self }
    }

    /// One pass in order, as `(inputs, targets)`. The last batch may be short.
    #[track_caller]
    pub fn batches(&self, batch_size: usize) -> EpochBatches {
        self.epoch(batch_size, None)
    }

    /// One augmented pass in a new random order, drawn from the device's generator.
    #[track_caller]
    pub fn shuffled_batches(&self, batch_size: usize) -> EpochBatches {
        self.epoch(batch_size, Some(self.device.split_generator()))
    }
}

impl BatchSource for DataLoader {
    fn len(&self) -> usize {
        self.dataset.len()
    }

    fn device(&self) -> &Device {
        &self.device
    }

    #[track_caller]
    fn epoch(&self, batch_size: usize, shuffle: Option<Generator>) -> EpochBatches {
        let spans = Spans::new(self.len(), batch_size);
        let loading = Loading {
            loader: self.clone(),
            shuffle,
            pass: None,
            workers: Vec::new(),
            next_worker: 0,
        };
        EpochBatches::loaded(loading, spans)
    }
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// What the threads of one pass share.
struct Pass {
    dataset: Arc<dyn Dataset>,
    /// The index at each position, and the seed of the examples' generators.
    shuffle: Option<(Vec<usize>, u64)>,
    is_stopping: AtomicBool,
}

impl Pass {
    fn new(loader: &DataLoader, shuffle: Option<Generator>) -> Result<Self> {
        let shuffle = shuffle.map(|mut generator| {
            let order = random_order(loader.len(), (&loader.device, &mut generator))?;
            Ok((order, generator.next_u64()))
        });
        Ok(Self {
            dataset: loader.dataset.clone(),
            shuffle: shuffle.transpose()?,
            is_stopping: AtomicBool::new(false),
        })
    }

    /// The example at `position` as a stack of one, and its index.
    fn row(&self, position: usize) -> Result<(Example, usize)> {
        let index = self.shuffle.as_ref().map_or(position, |(order, _)| order[position]);
        let mut example = self.dataset.get(index)?;
        if let Some((_, seed)) = self.shuffle {
            let generator = Generator::from_state([seed, index as u64]).split();
            example = self.dataset.augment(example, generator)?;
        }
        Ok((Example::new(example.input.into_row(), example.target.into_row()), index))
    }

    /// The examples at the positions in `span`. It gives up early if nobody waits for them.
    fn stack(&self, span: Range<usize>) -> Result<Example> {
        let (mut stack, _) = self.row(span.start)?;
        for position in span.skip(1).take_while(|_| !self.is_stopping.load(Ordering::Relaxed)) {
            let (row, index) = self.row(position)?;
            let misfit = |part, problem| {
                Error::invalid(format!(
                    "the {part} of example {index} cannot join its batch: {problem}"
                ))
            };
            stack.input.append(&row.input).map_err(|problem| misfit("input", problem))?;
            stack.target.append(&row.target).map_err(|problem| misfit("target", problem))?;
        }
        Ok(stack)
    }
}

/// A thread that loads every n-th batch.
struct Worker {
    batches: Receiver<Result<Example>>,
    thread: JoinHandle<()>,
}

/// A pass in progress. Nothing starts before the first batch is asked for, so skipping is free.
pub(crate) struct Loading {
    loader: DataLoader,
    shuffle: Option<Generator>,
    pass: Option<Arc<Pass>>,
    workers: Vec<Worker>,
    /// The worker that has the next batch.
    next_worker: usize,
}

impl Loading {
    pub fn device(&self) -> &Device {
        &self.loader.device
    }

    /// The batch at `span`, which is the first of `to_come`.
    pub fn batch(&mut self, span: Range<usize>, to_come: Spans) -> Result<(Tensor, Tensor)> {
        let pass = match &self.pass {
            Some(pass) => pass.clone(),
            None => self.pass.insert(Arc::new(Pass::new(&self.loader, self.shuffle)?)).clone(),
        };
        let stack = if self.loader.num_workers == 0 {
            pass.stack(span)?
        } else {
            if self.workers.is_empty() {
                self.start(&pass, to_come).inspect_err(|_| self.stop())?;
            }
            self.receive()?
        };
        let DataLoader { device, statistics, .. } = &self.loader;
        let affine = statistics.as_ref().map(|own| own.affine(&stack.input.shape[1..], device));
        let affine = affine.transpose().map_err(Error::invalid)?;
        let inputs = model_inputs(stack.input.to_tensor(device), affine.as_ref());
        Ok((inputs, stack.target.to_tensor(device)))
    }

    fn start(&mut self, pass: &Arc<Pass>, to_come: Spans) -> Result<()> {
        pass.is_stopping.store(false, Ordering::Relaxed);
        self.next_worker = 0;
        let batches = to_come.size_hint().0;
        let count = self.loader.num_workers.min(batches);
        for first in 0..count {
            // The batch that a worker is waiting to send is loaded ahead too.
            let (sender, batches) = sync_channel(self.loader.prefetch_factor.min(batches) - 1);
            let pass = pass.clone();
            let spans = to_come.clone();
            let work = move || {
                for span in spans.skip(first).step_by(count) {
                    if sender.send(pass.stack(span)).is_err() {
                        break;
                    }
                }
            };
            let thread = std::thread::Builder::new().name("wgrad loader".into()).spawn(work);
            let thread = thread.map_err(|error| {
                Error::invalid(format!("cannot start a loader thread: {error}"))
            })?;
            self.workers.push(Worker { batches, thread });
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<Example> {
        let Ok(stack) = self.workers[self.next_worker].batches.recv() else {
            let outcome = self.workers.remove(self.next_worker).thread.join();
            self.stop();
            std::panic::resume_unwind(outcome.expect_err("a worker ends early only by a panic"));
        };
        self.next_worker = (self.next_worker + 1) % self.workers.len();
        stack
    }

    /// Ends the threads, each after the example that it is loading.
    pub fn stop(&mut self) {
        if let Some(pass) = self.pass.as_ref().filter(|_| !self.workers.is_empty()) {
            pass.is_stopping.store(true, Ordering::Relaxed);
        }
        let threads: Vec<_> = self.workers.drain(..).map(|worker| worker.thread).collect();
        // A panic over a batch that nobody asked for is not the loop's concern.
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

impl Drop for Loading {
    fn drop(&mut self) {
        self.stop();
    }
}

impl std::fmt::Debug for DataLoader {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("DataLoader")
            .field("len", &self.len())
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}
