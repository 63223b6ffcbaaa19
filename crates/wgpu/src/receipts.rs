//! Proof that each submit ran to its end.
//!
//! On Metal, wgpu counts a command buffer that the system has killed as done, and a read would then
//! give stale memory. A submit's uploads, each of its passes and its copies have command buffers of
//! their own, so each leaves a mark: the uploads write the submit's number, a pass counts itself,
//! and the last copy brings both to the host.

use std::sync::Arc;

use wgpu::BufferUsages as Usage;
use wgrad_core::Result;

use crate::context::{Context, Pipeline};
use crate::download::{Download, download};
use crate::queue::{MAX_IN_FLIGHT, Queue};
use crate::shader::Source;
use crate::templates::render;

/// The least that a binding holds. The passes that have ended come first, and then the submit's number.
const RECORD_BYTES: usize = 16;

pub(crate) struct Receipts {
    context: &'static Context,
    record: wgpu::Buffer,
    counter: Arc<Pipeline>,
    bindings: wgpu::BindGroup,
    passes: u32,
    submits: u32,
    spare_copies: Vec<wgpu::Buffer>,
}

/// The record after one submit, and what it must hold.
pub(crate) struct Receipt {
    copy: Download,
    expected: [u32; 2],
}

impl Receipts {
    pub fn new(context: &'static Context) -> Result<Self> {
        let wgsl = render("receipt.wgsl", minijinja::context! {});
        let source =
            Source { wgsl, written: vec![true], params: 0, uniform_bytes: 0, from_user: None };
        let counter = context.pipelines(&[&source])?.0.remove(0);
        let record = Queue::storage(context, RECORD_BYTES)?;
        let bindings = context.bind(&counter, &[&record]);
        let copy = |_| context.create_buffer(RECORD_BYTES, Usage::MAP_READ | Usage::COPY_DST);
        let spare_copies = (0..MAX_IN_FLIGHT).map(copy).collect::<Result<_>>()?;
        Ok(Self { context, record, counter, bindings, passes: 0, submits: 0, spare_copies })
    }

    /// Adds the last dispatch of `pass`.
    pub fn count(&mut self, pass: &mut wgpu::ComputePass) {
        self.passes = self.passes.wrapping_add(1);
        pass.set_pipeline(&self.counter.raw);
        pass.set_bind_group(0, &self.bindings, &[]);
        pass.dispatch_workgroups(1, 1, 1);
    }

    /// Adds the last command of `encoder`, which must be the next to be submitted.
    pub fn request(&mut self, encoder: &mut wgpu::CommandEncoder) -> Receipt {
        let staging = self.spare_copies.pop().expect("there is a copy for each submit in flight");
        self.submits = self.submits.wrapping_add(1);
        self.context.queue.write_buffer(&self.record, 4, &self.submits.to_ne_bytes());
        let copy = download(encoder, &self.record, 0, RECORD_BYTES, staging);
        Receipt { copy, expected: [self.passes, self.submits] }
    }

    /// Once its submit has ended. If any part of that did not run, the device is lost.
    pub fn verify(&mut self, receipt: Receipt) -> Result<()> {
        let mut record = Vec::new();
        self.spare_copies.push(receipt.copy.finish(self.context, &mut record)?);
        if record[..2] == receipt.expected {
            return Ok(());
        }
        let reason =
            "the system stopped the GPU's work, which may have taken too long or too much memory";
        Err(self.context.lose(reason.into()))
    }
}
