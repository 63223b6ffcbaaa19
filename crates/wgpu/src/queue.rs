//! One handle's stream of work: submits in flight, its fault record, uploads and reads.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use wgpu::BufferUsages as Usage;
use wgrad_core::Result;
use wgrad_core::backend::{FAULT_DELAY, FAULT_SLOTS, Fault};
use wgrad_core::internal::try_vec_with_room;

use crate::context::Context;
use crate::download::{Download, download};
use crate::receipts::{Receipt, Receipts};

/// More would only pin memory and delay errors.
pub(crate) const MAX_IN_FLIGHT: usize = 3;
/// The estimated seconds of work below which a submit waits for the next run.
const SHORTEST_BATCH: f64 = 2e-4;
/// Those above which a run takes another submit, far below what makes a driver's watchdog bite.
const LONGEST_BATCH: f64 = 1e-2;
/// Transfers go in pieces, since running out of staging memory loses the device.
const TRANSFER_BYTES: usize = 32 << 20;
/// The fault record is a flag, and then each slot's claim, site and value. See `common.wgsl`.
const FAULT_WORDS: usize = 1 + 3 * FAULT_SLOTS;
/// The start of the record, which is all that is fetched until the flag is up.
const FAULT_BYTES: usize = 16;

struct Submit {
    index: Option<wgpu::SubmissionIndex>,
    /// If it could raise a fault: the first run that could, and the record after it.
    fault: Option<(u64, Download)>,
    receipt: Option<Receipt>,
}

/// Dispatches that are not submitted yet. Small runs share a submit, which costs more than they do.
struct Batch {
    // The pass is dropped first.
    pass: wgpu::ComputePass<'static>,
    encoder: wgpu::CommandEncoder,
    seconds: f64,
    /// The first run in it that could raise a fault.
    faulting_run: Option<u64>,
}

pub(crate) struct Queue {
    pub context: &'static Context,
    pub fault_record: wgpu::Buffer,
    batch: Option<Batch>,
    in_flight: VecDeque<Submit>,
    runs: u64,
    staged_bytes: usize,
    spare_fault_copies: Vec<wgpu::Buffer>,
    /// The staging buffer of the last read.
    spare_staging: Option<wgpu::Buffer>,
    has_fault: bool,
    receipts: Option<Receipts>,
    /// For tests: the next batch is thrown away, as if the driver had killed it.
    pub drops_batch: Arc<AtomicBool>,
    pub waited: Duration,
}

impl Queue {
    pub fn new(context: &'static Context, receipts: Option<Receipts>) -> Result<Self> {
        let copy = |_| context.create_buffer(FAULT_BYTES, Usage::MAP_READ | Usage::COPY_DST);
        Ok(Self {
            context,
            fault_record: Self::storage(context, 4 * FAULT_WORDS)?,
            batch: None,
            in_flight: VecDeque::new(),
            runs: 0,
            staged_bytes: 0,
            spare_fault_copies: (0..MAX_IN_FLIGHT).map(copy).collect::<Result<_>>()?,
            spare_staging: None,
            has_fault: false,
            receipts,
            drops_batch: Arc::default(),
            waited: Duration::ZERO,
        })
    }

    pub fn storage(context: &Context, bytes: usize) -> Result<wgpu::Buffer> {
        context.create_buffer(bytes, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST)
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.context.device.create_command_encoder(&Default::default())
    }

    /// The pass for a kernel that takes about `seconds`.
    pub fn pass(&mut self, seconds: f64) -> Result<&mut wgpu::ComputePass<'static>> {
        if self.batch.as_ref().is_some_and(|batch| batch.seconds > LONGEST_BATCH) {
            self.flush()?;
        }
        let context = self.context;
        let batch = self.batch.get_or_insert_with(|| {
            let mut encoder = context.device.create_command_encoder(&Default::default());
            Batch {
                pass: encoder.begin_compute_pass(&Default::default()).forget_lifetime(),
                encoder,
                seconds: 0.0,
                faulting_run: None,
            }
        });
        batch.seconds += seconds;
        Ok(&mut batch.pass)
    }

    /// Ends a run. It then waits for any run that could have raised a fault three runs ago.
    pub fn end_run(&mut self, may_fault: bool) -> Result<()> {
        self.runs += 1;
        if let Some(batch) = &mut self.batch {
            batch.faulting_run = batch.faulting_run.or(may_fault.then_some(self.runs));
            if batch.seconds > SHORTEST_BATCH
                || batch.faulting_run.is_some_and(|run| run < self.runs)
            {
                self.flush()?;
            }
        }
        let is_due = |submit: &Submit| {
            submit.fault.as_ref().is_some_and(|(run, _)| self.runs - run >= FAULT_DELAY)
        };
        let keep = self.in_flight.iter().rev().position(is_due).unwrap_or(MAX_IN_FLIGHT);
        self.retire(keep)
    }

    fn end_pass(&mut self, mut pass: wgpu::ComputePass) {
        if let Some(receipts) = &mut self.receipts {
            receipts.count(&mut pass);
        }
    }

    /// The commands of the open batch, and its first run that could raise a fault.
    fn close_batch(&mut self) -> Option<(wgpu::CommandEncoder, Option<u64>)> {
        let Batch { pass, encoder, faulting_run, .. } = self.batch.take()?;
        self.end_pass(pass);
        let encoder = if self.drops_batch.swap(false, Relaxed) { self.encoder() } else { encoder };
        Some((encoder, faulting_run))
    }

    fn flush(&mut self) -> Result<()> {
        let Some((encoder, faulting_run)) = self.close_batch() else {
            return Ok(());
        };
        self.send(encoder, faulting_run)
    }

    fn send(&mut self, mut encoder: wgpu::CommandEncoder, faulting_run: Option<u64>) -> Result<()> {
        self.retire(MAX_IN_FLIGHT - 1)?;
        let copy = faulting_run.and_then(|run| Some((run, self.spare_fault_copies.pop()?)));
        let fault = copy.map(|(run, staging)| {
            (run, download(&mut encoder, &self.fault_record, 0, FAULT_BYTES, staging))
        });
        let receipt = self.receipts.as_mut().map(|receipts| receipts.request(&mut encoder));
        let commands = encoder.finish();
        let start = Instant::now();
        let index = self.context.queue.submit([commands]);
        self.waited += start.elapsed();
        self.staged_bytes = 0;
        self.in_flight.push_back(Submit { index, fault, receipt });
        self.context.check()
    }

    /// Submits `encoder` now, after all earlier work.
    pub fn submit(&mut self, encoder: wgpu::CommandEncoder) -> Result<()> {
        self.flush()?;
        self.send(encoder, None)
    }

    /// Waits for all work.
    pub fn finish(&mut self) -> Result<()> {
        self.flush()?;
        self.retire(0)
    }

    /// Waits until at most `keep` submits are in flight.
    fn retire(&mut self, keep: usize) -> Result<()> {
        self.context.check()?;
        while self.in_flight.len() > keep
            && let Some(submit) = self.in_flight.pop_front()
        {
            let start = Instant::now();
            self.context.wait(submit.index)?;
            self.waited += start.elapsed();
            if let (Some(receipts), Some(receipt)) = (&mut self.receipts, submit.receipt) {
                receipts.verify(receipt)?;
            }
            if let Some((_, copy)) = submit.fault {
                let mut record = Vec::new();
                self.spare_fault_copies.push(copy.finish(self.context, &mut record)?);
                self.has_fault |= record[0] != 0;
            }
        }
        Ok(())
    }

    pub fn take_faults(&mut self) -> Result<Vec<Fault>> {
        if !self.has_fault {
            return self.context.check().map(|()| Vec::new());
        }
        // This waits for the work in flight, which must still see the flag and skip its writes.
        let record = self.read(&self.fault_record.clone(), FAULT_WORDS)?;
        self.context.queue.write_buffer(&self.fault_record, 0, &[0; 4 * FAULT_WORDS]);
        self.has_fault = false;
        let claimed = record[1..].chunks(3).filter(|slot| slot[0] != 0);
        Ok(claimed.map(|slot| Fault { site: slot[1], value: slot[2] }).collect())
    }

    pub fn write(&mut self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<()> {
        // A write lands before the next submit, and so before any work that is still held back.
        self.flush()?;
        let (words, rest) = bytes.split_at(bytes.len() / 4 * 4);
        for (offset, piece) in (0..).step_by(TRANSFER_BYTES).zip(words.chunks(TRANSFER_BYTES)) {
            self.context.queue.write_buffer(buffer, offset, piece);
            // Staging memory is only freed after a submit.
            self.staged_bytes += piece.len().max(4096);
            if self.staged_bytes >= TRANSFER_BYTES {
                self.submit(self.encoder())?;
            }
        }
        if !rest.is_empty() {
            let mut last = [0; 4];
            last[..rest.len()].copy_from_slice(rest);
            self.context.queue.write_buffer(buffer, words.len() as u64, &last);
        }
        self.context.check()
    }

    /// Waits for all earlier work, and returns the first `count` words of `buffer`.
    pub fn read(&mut self, buffer: &wgpu::Buffer, count: usize) -> Result<Vec<u32>> {
        let mut words = try_vec_with_room(count)?;
        while words.len() < count {
            let bytes = (4 * (count - words.len())).min(TRANSFER_BYTES);
            let staging =
                match self.spare_staging.take().filter(|spare| spare.size() >= bytes as u64) {
                    Some(spare) => spare,
                    None => self.context.create_buffer(
                        bytes.next_power_of_two().max(4096),
                        Usage::MAP_READ | Usage::COPY_DST,
                    )?,
                };
            let (mut encoder, faulting_run) =
                self.close_batch().unwrap_or_else(|| (self.encoder(), None));
            let copy = download(&mut encoder, buffer, 4 * words.len(), bytes, staging);
            self.send(encoder, faulting_run)?;
            self.retire(0)?;
            self.spare_staging = Some(copy.finish(self.context, &mut words)?);
        }
        Ok(words)
    }

    /// The seconds on the GPU of each of `count` passes, which `encode` fills by number.
    pub fn time(
        &mut self,
        count: usize,
        mut encode: impl FnMut(usize, &mut wgpu::ComputePass),
    ) -> Result<Vec<f64>> {
        self.finish()?;
        let device = &self.context.device;
        let mut seconds = Vec::new();
        if !device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            for number in 0..count {
                let mut encoder = self.encoder();
                let start = Instant::now();
                let mut pass = encoder.begin_compute_pass(&Default::default());
                encode(number, &mut pass);
                self.end_pass(pass);
                self.send(encoder, Some(self.runs)).and_then(|()| self.retire(0))?;
                seconds.push(start.elapsed().as_secs_f64());
            }
            return Ok(seconds);
        }
        // Few enough that a submit of long kernels stays short.
        const PASSES: usize = 32;
        let query_set = &device.create_query_set(&wgpu::QuerySetDescriptor {
            label: None,
            ty: wgpu::QueryType::Timestamp,
            count: 2 * PASSES as u32,
        });
        let resolved =
            self.context.create_buffer(16 * PASSES, Usage::QUERY_RESOLVE | Usage::COPY_SRC)?;
        while seconds.len() < count {
            let mut encoder = self.encoder();
            let passes = (count - seconds.len()).min(PASSES) as u32;
            for pass in 0..passes {
                let writes = wgpu::ComputePassTimestampWrites {
                    query_set,
                    beginning_of_pass_write_index: Some(2 * pass),
                    end_of_pass_write_index: Some(2 * pass + 1),
                };
                let descriptor =
                    wgpu::ComputePassDescriptor { label: None, timestamp_writes: Some(writes) };
                let mut timed = encoder.begin_compute_pass(&descriptor);
                encode(seconds.len() + pass as usize, &mut timed);
                self.end_pass(timed);
            }
            encoder.resolve_query_set(query_set, 0..2 * passes, &resolved, 0);
            self.send(encoder, Some(self.runs))?;
            let ticks: Vec<u64> =
                bytemuck::pod_collect_to_vec(&self.read(&resolved, 4 * passes as usize)?);
            let period = f64::from(self.context.queue.get_timestamp_period()) * 1e-9;
            seconds.extend(
                ticks.chunks(2).map(|pair| pair[1].saturating_sub(pair[0]) as f64 * period),
            );
        }
        Ok(seconds)
    }
}

impl Drop for Queue {
    /// A driver that is still at work when the process ends may crash it.
    fn drop(&mut self) {
        let _ = self.retire(0);
    }
}
