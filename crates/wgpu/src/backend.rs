//! The `Backend` of a GPU.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use wgrad_core::Result;
use wgrad_core::backend::{Backend, Compiled, Counters, Fault, Kind, Launch, Memory};
use wgrad_core::internal::try_large_vec;
use wgrad_core::plan::{FastKernels, Kernel, Limits, Plan, WinogradFrom, Work};

use crate::adapters::{Adapter, AdapterKind, IMMEDIATE_BYTES, max_tensor_bytes};
use crate::choice::{Choice, Tiling};
use crate::context::Context;
use crate::kernels::{self, Hardware, Lowered, Placement};
use crate::queue::Queue;
use crate::receipts::Receipts;
use crate::step::{GpuBuffer, Step, buffer};
use crate::tune::{Table, Tuner};

/// The immediates that a kernel keeps for `p.zero` and the sizes of its own loops.
const OWN_PARAMS: usize = 6;
/// More bindings only make kernels slow to bind.
const MAX_BINDINGS: usize = 16;
/// What a launch costs, and what one compute unit does in a second. These only size the submits.
const LAUNCH_SECONDS: f64 = 3e-6;
const UNIT_FLOPS: f64 = 2e11;
const UNIT_BYTES: f64 = 2e10;

/// Ways to open a GPU other than the usual one, for tests and for tuning.
#[derive(Clone, Default)]
pub struct Options {
    /// The smallest limits that WebGPU allows, and no subgroups.
    pub minimal: bool,
    /// The variant of every product that it fits.
    pub variant: Option<Choice>,
    /// Where to use Winograd's convolution, in place of the adapter's own threshold.
    pub winograd: Option<WinogradFrom>,
    /// Times every product that is compiled.
    pub tuner: Option<Tuner>,
    /// Checks that each submit ran to its end, as is always done on Metal.
    pub receipts: bool,
    /// Picks kernels for this class of adapter, in place of its own.
    pub kind: Option<AdapterKind>,
}

struct Executable {
    kernels: Vec<Vec<Step>>,
    /// Roughly how long each kernel takes.
    seconds: Vec<f64>,
    may_fault: bool,
}

/// One handle to a GPU.
pub struct Gpu {
    adapter: &'static Adapter,
    queue: Queue,
    hardware: Hardware,
    tiling: Tiling,
    winograd: Option<WinogradFrom>,
    tuner: Option<Tuner>,
    buffers_made: u64,
    shaders_compiled: u64,
}

impl Gpu {
    /// Opens `adapter`, with the variants that `wgrad tune` saved for it, if any.
    pub fn open(adapter: &'static Adapter, options: Options) -> Result<Self> {
        let context = Context::shared(adapter, options.minimal)?;
        let limits = context.device.limits();
        // Where a driver may pick narrow subgroups for each shader, it may also leave them part full.
        let subgroups = adapter
            .subgroups
            .filter(|[least, most]| !options.minimal && (least == most || *least >= 32));
        let kind = options.kind.unwrap_or(adapter.kind);
        let hardware = Hardware {
            subgroup_lanes: subgroups.map_or(1, |[least, _]| least as usize),
            matrices: adapter
                .cooperative_matrix
                .zip(subgroups)
                .map(|(side, [_, most])| [side, most].map(|n| n as usize)),
            lane_stores: adapter.raw.get_info().backend == wgpu::Backend::Vulkan,
            int64: context.device.features().contains(wgpu::Features::SHADER_INT64),
            bindings: MAX_BINDINGS.min(limits.max_storage_buffers_per_shader_stage as usize),
            scalars: IMMEDIATE_BYTES as usize / 4 - OWN_PARAMS,
            workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
            buffer_bytes: max_tensor_bytes(&limits) as usize,
            units: compute_units(&adapter.name, kind),
            is_software: kind == AdapterKind::Software,
        };
        let table = if options.tuner.is_some() { Table::default() } else { Table::load(adapter)? };
        let tiling = Tiling { forced: options.variant, table };
        let winograd = options.winograd.or(winograd_threshold(adapter, &hardware));
        let needs_receipts =
            options.receipts || adapter.raw.get_info().backend == wgpu::Backend::Metal;
        let receipts = needs_receipts.then(|| Receipts::new(context)).transpose()?;
        Ok(Self {
            adapter,
            winograd,
            queue: Queue::new(context, receipts)?,
            hardware,
            tiling,
            tuner: options.tuner,
            buffers_made: 0,
            shaders_compiled: 0,
        })
    }

    /// The source of each shader that `plan` would run. Nothing is compiled.
    pub fn shaders(&self, plan: &Plan) -> Vec<Arc<str>> {
        let dispatches = self.lower(plan).into_iter().flat_map(|kernel| kernel.dispatches);
        dispatches.map(|dispatch| dispatch.source.wgsl).collect()
    }

    fn lower(&self, plan: &Plan) -> Vec<Lowered> {
        let kinds: Vec<_> = plan.values.iter().map(|value| value.kind).collect();
        let placement =
            Placement { slot_of: &plan.slot_of, kinds: &kinds, scratch: plan.slots.len() };
        kernels::lower(&plan.kernels, &placement, &self.hardware, &self.tiling)
    }

    /// A switch that loses the device, for every handle to it, as a driver reset would.
    pub fn kill_switch(&self) -> impl Fn() + use<> {
        let context = self.queue.context;
        move || context.device.destroy()
    }

    /// A switch that throws away this handle's next batch of kernels silently, as Metal can.
    pub fn drop_switch(&self) -> impl Fn() + use<> {
        let drops_batch = self.queue.drops_batch.clone();
        move || drops_batch.store(true, Relaxed)
    }
}

/// No API tells how large a GPU is, so this goes by its class.
fn compute_units(name: &str, kind: AdapterKind) -> usize {
    const LARGEST: [&str; 6] = ["H100", "H200", "A100", "L40", "4090", "5090"];
    match kind {
        _ if LARGEST.iter().any(|model| name.contains(model)) => 132,
        AdapterKind::Discrete => 48,
        AdapterKind::Integrated | AdapterKind::Other => 16,
        AdapterKind::Software => 2,
    }
}

/// The more arithmetic a GPU does for each byte of memory traffic, the more channels it takes for
/// the transforms to pay. Consumer cards do about three times as much as those with stacked memory.
fn winograd_threshold(adapter: &Adapter, hardware: &Hardware) -> Option<WinogradFrom> {
    let has_stacked_memory =
        ["H100", "H200", "A100"].iter().any(|name| adapter.name.contains(name));
    let channels = if has_stacked_memory { 31 } else { 110 };
    (!hardware.is_software).then_some(WinogradFrom {
        channels,
        products: hardware.units << 23,
        fused: false,
    })
}

impl Backend for Gpu {
    fn name(&self) -> String {
        format!("gpu:{}", self.adapter.index)
    }

    fn description(&self) -> String {
        self.adapter.to_string()
    }

    fn limits(&self) -> Limits {
        let Hardware { bindings, scalars, buffer_bytes, matrices, .. } = self.hardware;
        Limits {
            lanes: 0,
            fast_kernels: FastKernels::WhereTheyFit,
            bindings,
            scalars,
            buffer_bytes,
            mixed_precision: matrices.is_some(),
            winograd: self.winograd,
        }
    }

    fn allocate(&mut self, bytes: usize) -> Result<Box<Memory>> {
        self.buffers_made += 1;
        Ok(Box::new(GpuBuffer {
            id: self.buffers_made,
            raw: Queue::storage(self.queue.context, bytes)?,
        }))
    }

    fn free(&mut self, memory: Box<Memory>) {
        // Remembered bind groups would keep it alive. An upload into it must be submitted first.
        if self.queue.submit(self.queue.encoder()).is_ok() {
            buffer(&*memory).raw.destroy();
        }
    }

    fn write(&mut self, memory: &Memory, _: Kind, bytes: &[u8]) -> Result<()> {
        self.queue.write(&buffer(memory).raw, bytes)
    }

    fn read(&mut self, memory: &Memory, kind: Kind, count: usize) -> Result<Vec<u32>> {
        let words = self.queue.read(&buffer(memory).raw, (count * kind.size()).div_ceil(4))?;
        if kind != Kind::Byte {
            return Ok(words);
        }
        let bytes: &[u8] = bytemuck::cast_slice(&words);
        try_large_vec(bytes[..count].iter().map(|&byte| byte.into()))
    }

    fn compile(&mut self, plan: &Arc<Plan>) -> Result<Compiled> {
        for kernel in &plan.kernels {
            if let (Some(tuner), Work::Product(product)) = (&self.tuner, &kernel.work) {
                let counts = [&product.left, &product.right]
                    .map(|operand| plan.values[operand.source].count);
                tuner.tune(product, counts, &mut self.queue, &self.hardware, &mut self.tiling)?;
            }
        }
        let lowered = self.lower(plan);
        let scratch_bytes = lowered.iter().map(|kernel| kernel.scratch_bytes).max().unwrap_or(0);
        let (kernels, compiled) = Step::compile(self.queue.context, lowered)?;
        self.shaders_compiled += compiled as u64;
        let dispatches = kernels.iter().map(Vec::len).sum();
        let estimate = |kernel: &Kernel| {
            LAUNCH_SECONDS
                + (kernel.flops() / UNIT_FLOPS + plan.bytes_moved(kernel) as f64 / UNIT_BYTES)
                    / self.hardware.units as f64
        };
        let seconds = plan.kernels.iter().map(estimate).collect();
        let executable = Executable {
            kernels,
            seconds,
            may_fault: plan.kernels.iter().any(|kernel| kernel.traps()),
        };
        Ok(Compiled { program: Box::new(executable), scratch_bytes, dispatches })
    }

    fn run(&mut self, program: &mut dyn Any, launch: &Launch) -> Result<Vec<f64>> {
        let Executable { kernels, seconds, may_fault } =
            program.downcast_mut().expect("a device only meets its own programs");
        let context = self.queue.context;
        let fault = self.queue.fault_record.clone();
        let mut encode = |kernel: usize, pass: &mut wgpu::ComputePass| {
            for step in &mut kernels[kernel] {
                step.launch(pass, launch, context, &fault);
            }
        };
        if launch.timed {
            return self.queue.time(launch.kernels.len(), |number, pass| {
                encode(launch.kernels.start + number, pass)
            });
        }
        for kernel in launch.kernels.clone() {
            encode(kernel, self.queue.pass(seconds[kernel])?);
        }
        self.queue.end_run(*may_fault)?;
        Ok(Vec::new())
    }

    fn synchronize(&mut self) -> Result<()> {
        self.queue.finish()
    }

    fn take_faults(&mut self) -> Result<Vec<Fault>> {
        self.queue.take_faults()
    }

    fn fault_delay(&self) -> u64 {
        wgrad_core::backend::FAULT_DELAY
    }

    fn counters(&self) -> Counters {
        Counters { shaders_compiled: self.shaders_compiled, device_time: self.queue.waited }
    }
}
