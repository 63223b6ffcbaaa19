//! A compiled dispatch, and the buffers that it is bound to.

use std::sync::Arc;

use smallvec::SmallVec;
use wgrad_core::Result;
use wgrad_core::backend::{Launch, Memory};

use crate::context::{Context, Pipeline};
use crate::kernels::Lowered;
use crate::shader::{Dispatch, Param, Target};

/// The sets of buffers that a dispatch remembers a bind group for.
const MAX_BIND_GROUPS: usize = 32;

pub(crate) struct GpuBuffer {
    pub id: u64,
    pub raw: wgpu::Buffer,
}

pub(crate) fn buffer(memory: &Memory) -> &GpuBuffer {
    memory.downcast_ref().expect("a device only meets its own buffers")
}

/// A dispatch with its pipeline.
pub(crate) struct Step {
    pipeline: Arc<Pipeline>,
    pub targets: Vec<Target>,
    /// The immediates that stay the same, with gaps for the run's scalar arguments.
    immediates: Vec<u32>,
    /// The position of each gap, and the number of its scalar.
    gaps: Vec<(usize, usize)>,
    uniform: Option<wgpu::Buffer>,
    grid: [u32; 2],
    /// By the ids of the buffers, the latest last.
    bind_groups: Vec<(SmallVec<[u64; 8]>, wgpu::BindGroup)>,
}

impl Step {
    /// The steps of each kernel, and the number of shaders that had to be compiled.
    pub fn compile(context: &Context, kernels: Vec<Lowered>) -> Result<(Vec<Vec<Self>>, usize)> {
        let sources: Vec<_> = kernels
            .iter()
            .flat_map(|kernel| &kernel.dispatches)
            .map(|dispatch| &dispatch.source)
            .collect();
        let (pipelines, compiled) = context.pipelines(&sources)?;
        let mut pipelines = pipelines.into_iter();
        let steps = kernels.into_iter().map(|kernel| {
            let steps = kernel.dispatches.into_iter().zip(&mut pipelines);
            steps.map(|(dispatch, pipeline)| Self::new(context, dispatch, pipeline)).collect()
        });
        Ok((steps.collect::<Result<_>>()?, compiled))
    }

    fn new(context: &Context, dispatch: Dispatch, pipeline: Arc<Pipeline>) -> Result<Self> {
        let Dispatch { source, targets, params, uniform, grid } = dispatch;
        let uniform = match source.uniform_bytes {
            0 => None,
            bytes => Some(context.create_uniform(bytes, &uniform)?),
        };
        let mut immediates = vec![0; params.len()];
        let mut gaps = Vec::new();
        for (position, param) in params.into_iter().enumerate() {
            match param {
                Param::Fixed(value) => immediates[position] = value,
                Param::Scalar(number) => gaps.push((position, number)),
            }
        }
        Ok(Self { pipeline, targets, immediates, gaps, uniform, grid, bind_groups: Vec::new() })
    }

    /// Binds one buffer for each target.
    pub fn bind<'a>(
        &'a self,
        context: &Context,
        buffers: impl Iterator<Item = &'a wgpu::Buffer>,
    ) -> wgpu::BindGroup {
        context.bind(&self.pipeline, &buffers.chain(&self.uniform).collect::<Vec<_>>())
    }

    pub fn encode(
        &self,
        pass: &mut wgpu::ComputePass,
        bind_group: &wgpu::BindGroup,
        scalars: &[u32],
    ) {
        let mut immediates = SmallVec::<[u32; 32]>::from_slice(&self.immediates);
        for &(position, number) in &self.gaps {
            immediates[position] = scalars[number];
        }
        pass.set_pipeline(&self.pipeline.raw);
        pass.set_bind_group(0, bind_group, &[]);
        pass.set_immediates(0, bytemuck::cast_slice(&immediates));
        pass.dispatch_workgroups(self.grid[0], self.grid[1], 1);
    }

    pub fn launch(
        &mut self,
        pass: &mut wgpu::ComputePass,
        launch: &Launch,
        context: &Context,
        fault: &wgpu::Buffer,
    ) {
        let bound = |target: &Target| match *target {
            Target::Slot(slot) => {
                (buffer(launch.buffers[slot]).id, &buffer(launch.buffers[slot]).raw)
            }
            Target::Fault => (0, fault),
        };
        let ids: SmallVec<_> = self.targets.iter().map(|target| bound(target).0).collect();
        let known = self.bind_groups.iter().rposition(|(known, _)| *known == ids);
        let position = known.unwrap_or_else(|| {
            if self.bind_groups.len() == MAX_BIND_GROUPS {
                self.bind_groups.remove(0);
            }
            let bind_group = self.bind(context, self.targets.iter().map(|target| bound(target).1));
            self.bind_groups.push((ids, bind_group));
            self.bind_groups.len() - 1
        });
        self.encode(pass, &self.bind_groups[position].1, launch.scalars);
    }
}
