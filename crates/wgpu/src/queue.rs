//! One handle's stream of work: submits in flight, its fault record, uploads and reads.

use std::collections::VecDeque;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use wgpu::BufferUsages as Usage;
use wgrad_core::backend::Fault;
use wgrad_core::{Error, Result};

use crate::context::Context;

/// More would only pin memory and delay errors.
pub(crate) const MAX_IN_FLIGHT: usize = 3;
/// Transfers go in pieces, since running out of staging memory loses the device.
const TRANSFER_BYTES: usize = 32 << 20;
const FAULT_BYTES: usize = 16;

/// A copy on its way to the host.
struct Download {
    staging: wgpu::Buffer,
    bytes: u64,
    mapped: mpsc::Receiver<Result<(), wgpu::BufferAsyncError>>,
}

struct Submit {
    index: Option<wgpu::SubmissionIndex>,
    /// The fault record after it, if it could raise a fault.
    fault: Option<Download>,
}

pub(crate) struct Queue {
    pub context: &'static Context,
    pub fault_record: wgpu::Buffer,
    in_flight: VecDeque<Submit>,
    spare_fault_copies: Vec<wgpu::Buffer>,
    /// The staging buffer of the last read.
    spare_staging: Option<wgpu::Buffer>,
    fault: Option<Fault>,
    pub device_time: Duration,
}

impl Queue {
    pub fn new(context: &'static Context) -> Result<Self> {
        let copy = |_| context.create_buffer(FAULT_BYTES, Usage::MAP_READ | Usage::COPY_DST);
        Ok(Self {
            context,
            fault_record: Self::storage(context, FAULT_BYTES)?,
            in_flight: VecDeque::new(),
            spare_fault_copies: (0..MAX_IN_FLIGHT).map(copy).collect::<Result<_>>()?,
            spare_staging: None,
            fault: None,
            device_time: Duration::ZERO,
        })
    }

    pub fn storage(context: &Context, bytes: usize) -> Result<wgpu::Buffer> {
        context.create_buffer(bytes, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST)
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.context.device.create_command_encoder(&Default::default())
    }

    pub fn submit(&mut self, mut encoder: wgpu::CommandEncoder, may_fault: bool) -> Result<()> {
        self.retire(MAX_IN_FLIGHT - 1)?;
        let copy = if may_fault { self.spare_fault_copies.pop() } else { None };
        let fault = copy.map(|staging| download(&mut encoder, &self.fault_record, 0, FAULT_BYTES, staging));
        let (commands, start) = (encoder.finish(), Instant::now());
        let index = self.context.queue.submit([commands]);
        self.device_time += start.elapsed();
        self.in_flight.push_back(Submit { index, fault });
        self.context.check()
    }

    /// Waits until at most `keep` submits are in flight.
    pub fn retire(&mut self, keep: usize) -> Result<()> {
        self.context.check()?;
        while self.in_flight.len() > keep && let Some(submit) = self.in_flight.pop_front() {
            let start = Instant::now();
            self.context.wait(submit.index)?;
            self.device_time += start.elapsed();
            if let Some(copy) = submit.fault {
                let mut record = Vec::new();
                self.spare_fault_copies.push(copy.finish(self.context, &mut record)?);
                self.fault = self.fault.or((record[0] != 0).then_some(Fault { site: record[0], value: record[2] }));
            }
        }
        Ok(())
    }

    pub fn take_fault(&mut self) -> Result<Option<Fault>> {
        if self.fault.is_some() {
            // Work in flight must still see the record, and skip its writes.
            self.retire(0)?;
            self.context.queue.write_buffer(&self.fault_record, 0, &[0; FAULT_BYTES]);
        }
        self.context.check().map(|()| self.fault.take())
    }

    pub fn write(&mut self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<()> {
        let (words, rest) = bytes.split_at(bytes.len() / 4 * 4);
        for (offset, piece) in (0..).step_by(TRANSFER_BYTES).zip(words.chunks(TRANSFER_BYTES)) {
            self.context.queue.write_buffer(buffer, offset, piece);
            if piece.len() == TRANSFER_BYTES {
                self.submit(self.encoder(), false)?;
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
        let mut words = Vec::with_capacity(count);
        while words.len() < count {
            let bytes = (4 * (count - words.len())).min(TRANSFER_BYTES);
            let staging = match self.spare_staging.take().filter(|spare| spare.size() >= bytes as u64) {
                Some(spare) => spare,
                None => self.context.create_buffer(bytes.next_power_of_two().max(4096), Usage::MAP_READ | Usage::COPY_DST)?,
            };
            let mut encoder = self.encoder();
            let copy = download(&mut encoder, buffer, 4 * words.len(), bytes, staging);
            self.submit(encoder, false)?;
            self.retire(0)?;
            self.spare_staging = Some(copy.finish(self.context, &mut words)?);
        }
        Ok(words)
    }

    /// The seconds on the GPU of each of `count` passes, which `encode` fills by number.
    pub fn time(&mut self, count: usize, may_fault: bool, mut encode: impl FnMut(usize, &mut wgpu::ComputePass)) -> Result<Vec<f64>> {
        let (device, mut seconds) = (&self.context.device, Vec::new());
        if !device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            for number in 0..count {
                self.retire(0)?;
                let (mut encoder, start) = (self.encoder(), Instant::now());
                encode(number, &mut encoder.begin_compute_pass(&Default::default()));
                self.submit(encoder, may_fault).and_then(|()| self.retire(0))?;
                seconds.push(start.elapsed().as_secs_f64());
            }
            return Ok(seconds);
        }
        const PASSES: usize = 256;
        let query_set = &device.create_query_set(&wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 * PASSES as u32 });
        let resolved = self.context.create_buffer(16 * PASSES, Usage::QUERY_RESOLVE | Usage::COPY_SRC)?;
        while seconds.len() < count {
            let (mut encoder, passes) = (self.encoder(), (count - seconds.len()).min(PASSES) as u32);
            for pass in 0..passes {
                let writes = wgpu::ComputePassTimestampWrites { query_set, beginning_of_pass_write_index: Some(2 * pass), end_of_pass_write_index: Some(2 * pass + 1) };
                let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes: Some(writes) };
                encode(seconds.len() + pass as usize, &mut encoder.begin_compute_pass(&descriptor));
            }
            encoder.resolve_query_set(query_set, 0..2 * passes, &resolved, 0);
            self.submit(encoder, may_fault)?;
            let ticks: Vec<u64> = bytemuck::pod_collect_to_vec(&self.read(&resolved, 4 * passes as usize)?);
            let period = f64::from(self.context.queue.get_timestamp_period()) * 1e-9;
            seconds.extend(ticks.chunks(2).map(|pair| pair[1].saturating_sub(pair[0]) as f64 * period));
        }
        Ok(seconds)
    }
}

fn download(encoder: &mut wgpu::CommandEncoder, from: &wgpu::Buffer, offset: usize, bytes: usize, staging: wgpu::Buffer) -> Download {
    let ((sender, mapped), bytes) = (mpsc::sync_channel(1), bytes as u64);
    encoder.copy_buffer_to_buffer(from, offset as u64, &staging, 0, bytes);
    encoder.map_buffer_on_submit(&staging, wgpu::MapMode::Read, ..bytes, move |result| drop(sender.send(result)));
    Download { staging, bytes, mapped }
}

impl Download {
    /// Once its submit has ended: appends the words, and returns the staging buffer.
    fn finish(self, context: &Context, words: &mut Vec<u32>) -> Result<wgpu::Buffer> {
        let lost = |reason: &dyn std::fmt::Display| -> Error { context.lose(format!("a read failed: {reason}")) };
        // Another thread's poll may hold the callback, or may have begun before the map was asked for.
        loop {
            match self.mapped.recv_timeout(Duration::from_millis(1)) {
                Ok(result) => break result.map_err(|error| lost(&error))?,
                Err(mpsc::RecvTimeoutError::Timeout) => context.wait(None)?,
                Err(error) => return Err(lost(&error)),
            }
        }
        words.extend_from_slice(bytemuck::cast_slice(&self.staging.get_mapped_range(..self.bytes).map_err(|error| lost(&error))?));
        self.staging.unmap();
        Ok(self.staging)
    }
}
