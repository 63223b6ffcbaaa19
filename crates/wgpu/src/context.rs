//! An open adapter, which all handles to it share, with its compiled pipelines.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use wgrad_core::backend::failure;
use wgrad_core::{Error, Result};

use crate::adapters::{Adapter, IMMEDIATE_BYTES};
use crate::shader::Source;

/// Past this many, the cache starts afresh. Plans keep the pipelines that they use.
const MAX_PIPELINES: usize = 4096;

pub(crate) struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

pub(crate) struct Context {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    /// Why the device can no longer be trusted.
    lost: Arc<OnceLock<String>>,
    pipelines: Mutex<FxHashMap<Source, Arc<Pipeline>>>,
}

impl Context {
    /// The process's context for `adapter`. It is never dropped, which would crash some drivers.
    pub fn shared(adapter: &Adapter, minimal: bool) -> Result<&'static Self> {
        static OPEN: Mutex<Vec<((usize, bool), &Context)>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock();
        let key = (adapter.index, minimal);
        if let Some((_, context)) =
            open.iter().find(|(other, context)| *other == key && context.check().is_ok())
        {
            return Ok(context);
        }
        let context = Box::leak(Box::new(Self::new(adapter, minimal)?));
        open.push((key, context));
        Ok(context)
    }

    /// With `minimal`, the device has the smallest limits that WebGPU allows, and no extras.
    fn new(adapter: &Adapter, minimal: bool) -> Result<Self> {
        use wgpu::Features;
        let mut features = Features::IMMEDIATES;
        if !minimal {
            let optional = Features::SUBGROUP | Features::TIMESTAMP_QUERY | Features::SHADER_INT64;
            features |= adapter.raw.features() & optional;
            if adapter.cooperative_matrix.is_some() {
                features |= Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SHADER_F16;
            }
        }
        let smallest =
            wgpu::Limits { max_immediate_size: IMMEDIATE_BYTES, ..wgpu::Limits::defaults() };
        let descriptor = wgpu::DeviceDescriptor {
            required_features: features,
            required_limits: if minimal { smallest } else { adapter.raw.limits() },
            // SAFETY: the only experimental feature is cooperative matrices, which only mixed
            // precision uses, and then with a tile that the adapter lists.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..Default::default()
        };
        let (device, queue) =
            pollster::block_on(adapter.raw.request_device(&descriptor)).map_err(|error| {
                Error::NoAdapter { reason: format!("{} did not open: {error}", adapter.name) }
            })?;
        let lost = Arc::new(OnceLock::new());
        let on_loss = lost.clone();
        let on_error = lost.clone();
        device.set_device_lost_callback(move |reason, message| {
            drop(on_loss.set(format!("{reason:?} {message}").trim().to_owned()))
        });
        // An invalid command discards its whole submit, whose outputs would then read as zeros.
        device.on_uncaptured_error(Arc::new(move |error| drop(on_error.set(one_line(&error)))));
        Ok(Self { device, queue, lost, pipelines: Mutex::default() })
    }

    /// An error if the device is lost.
    pub fn check(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |reason| Err(Error::DeviceLost { reason: reason.clone() }))
    }

    pub fn lose(&self, reason: String) -> Error {
        Error::DeviceLost { reason: self.lost.get_or_init(|| reason).clone() }
    }

    /// Waits for a submit, or for all of them.
    pub fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        // wgpu panics if the driver reports a loss during the wait.
        let poll = std::panic::AssertUnwindSafe(|| {
            self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None })
        });
        match std::panic::catch_unwind(poll) {
            Ok(Ok(_)) => self.check(),
            Ok(Err(error)) => Err(self.lose(error.to_string())),
            Err(_) => Err(self.lose("the driver failed during a wait".into())),
        }
    }

    pub fn create_buffer(&self, bytes: usize, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        let scope = self.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let buffer = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: bytes as u64,
            usage,
            mapped_at_creation: false,
        });
        match pollster::block_on(scope.pop()) {
            Some(_) => {
                Err(Error::OutOfMemory { requested: bytes, in_use: 0, budget: None, origin: None })
            }
            None => self.check().map(|()| buffer),
        }
    }

    /// A uniform buffer of `bytes` that starts with `sizes`.
    pub fn create_uniform(&self, bytes: usize, sizes: &[u32]) -> Result<wgpu::Buffer> {
        let usage = wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST;
        let buffer = self.create_buffer(bytes, usage)?;
        self.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(sizes));
        Ok(buffer)
    }

    pub fn bind(&self, pipeline: &Pipeline, buffers: &[&wgpu::Buffer]) -> wgpu::BindGroup {
        let entries: Vec<_> = (0..)
            .zip(buffers)
            .map(|(binding, buffer)| wgpu::BindGroupEntry {
                binding,
                resource: buffer.as_entire_binding(),
            })
            .collect();
        self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.layout,
            entries: &entries,
        })
    }

    /// The pipeline of each source, and how many of them were new. New ones compile in parallel.
    pub fn pipelines(&self, sources: &[&Source]) -> Result<(Vec<Arc<Pipeline>>, usize)> {
        let mut found: FxHashMap<&Source, Option<Arc<Pipeline>>> = {
            let cache = self.pipelines.lock();
            sources.iter().map(|&source| (source, cache.get(source).cloned())).collect()
        };
        let missing: Vec<_> = found
            .iter()
            .filter(|(_, pipeline)| pipeline.is_none())
            .map(|(&source, _)| source)
            .collect();
        let next = AtomicUsize::new(0);
        let compiled = Mutex::new(Vec::new());
        let work = || {
            while let Some(&source) = missing.get(next.fetch_add(1, Relaxed)) {
                let pipeline = self.compile(source);
                compiled.lock().push((source, pipeline));
            }
        };
        let threads =
            missing.len().min(std::thread::available_parallelism().map_or(1, usize::from));
        std::thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(work);
            }
        });
        let mut cache = self.pipelines.lock();
        if cache.len() > MAX_PIPELINES {
            cache.clear();
        }
        for (source, pipeline) in compiled.into_inner() {
            let pipeline = Arc::new(pipeline?);
            cache.insert(source.clone(), pipeline.clone());
            found.insert(source, Some(pipeline));
        }
        Ok((sources.iter().filter_map(|source| found[source].clone()).collect(), missing.len()))
    }

    fn compile(&self, source: &Source) -> Result<Pipeline> {
        let device = &self.device;
        let scopes = [wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::Validation]
            .map(|filter| device.push_error_scope(filter));
        let checks = if source.from_user.is_some() {
            wgpu::ShaderRuntimeChecks::checked()
        } else {
            wgpu::ShaderRuntimeChecks::unchecked()
        };
        let descriptor = wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(source.wgsl.as_ref().into()),
        };
        // SAFETY: a user's code keeps every check. In our own, each loop has a fixed bound, each
        // divisor is positive, and each index is in range by construction or is clamped.
        let module = unsafe { device.create_shader_module_trusted(descriptor, checks) };
        let entry = |(binding, (ty, bytes))| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty,
                has_dynamic_offset: false,
                min_binding_size: wgpu::BufferSize::new(bytes),
            },
            count: None,
        };
        let storage =
            |written: &bool| (wgpu::BufferBindingType::Storage { read_only: !written }, 16);
        let uniform = (source.uniform_bytes > 0)
            .then_some((wgpu::BufferBindingType::Uniform, source.uniform_bytes as u64));
        let types = source.written.iter().map(storage).chain(uniform);
        let entries: Vec<_> = (0..).zip(types).map(entry).collect();
        let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label: None,
            entries: &entries,
        });
        let immediate_size = 4 * source.params as u32;
        let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&layout)],
            immediate_size,
        });
        let raw = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&pipeline_layout),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: source.from_user.is_some(),
            },
            cache: None,
        });
        let errors: Vec<_> =
            scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        let Some(error) = errors.first() else {
            return self.check().map(|()| Pipeline { raw, layout });
        };
        let messages = pollster::block_on(module.get_compilation_info()).messages;
        let detail = messages
            .first()
            .map_or_else(|| one_line(error), |first| first.message.trim().to_owned());
        let name = source.from_user.as_deref().unwrap_or("of wgrad's own");
        Err(failure(format!("the kernel {name} did not compile: {detail}")))
    }
}

fn one_line(error: &wgpu::Error) -> String {
    error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}
