//! Copies from the GPU to the host.

use std::sync::mpsc;
use std::time::Duration;

use wgrad_core::{Error, Result};

use crate::context::Context;

/// A copy on its way to the host.
pub(crate) struct Download {
    staging: wgpu::Buffer,
    bytes: u64,
    mapped: mpsc::Receiver<Result<(), wgpu::BufferAsyncError>>,
}

pub(crate) fn download(
    encoder: &mut wgpu::CommandEncoder,
    from: &wgpu::Buffer,
    offset: usize,
    bytes: usize,
    staging: wgpu::Buffer,
) -> Download {
    let (sender, mapped) = mpsc::sync_channel(1);
    let bytes = bytes as u64;
    encoder.copy_buffer_to_buffer(from, offset as u64, &staging, 0, bytes);
    encoder.map_buffer_on_submit(&staging, wgpu::MapMode::Read, ..bytes, move |result| {
        drop(sender.send(result))
    });
    Download { staging, bytes, mapped }
}

impl Download {
    /// Once its submit has ended: appends the words, and returns the staging buffer.
    pub fn finish(self, context: &Context, words: &mut Vec<u32>) -> Result<wgpu::Buffer> {
        let lost = |reason: &dyn std::fmt::Display| -> Error {
            context.lose(format!("a read failed: {reason}"))
        };
        // Another thread's poll may hold the callback, or may have begun before the map was asked for.
        loop {
            match self.mapped.recv_timeout(Duration::from_millis(1)) {
                Ok(result) => break result.map_err(|error| lost(&error))?,
                Err(mpsc::RecvTimeoutError::Timeout) => context.wait(None)?,
                Err(error) => return Err(lost(&error)),
            }
        }
        words.extend_from_slice(bytemuck::cast_slice(
            &self.staging.get_mapped_range(..self.bytes).map_err(|error| lost(&error))?,
        ));
        self.staging.unmap();
        Ok(self.staging)
    }
}
