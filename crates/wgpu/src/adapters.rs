//! The machine's adapters.

use std::fmt;
use std::sync::OnceLock;

/// What sort of hardware an adapter is, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum AdapterKind {
    /// A card with its own memory.
    Discrete,
    /// A GPU that shares the CPU's memory.
    Integrated,
    /// A virtual or unknown GPU.
    Other,
    /// A GPU emulated on the CPU, such as lavapipe. It is for tests: `cpu` is far faster.
    Software,
}

impl fmt::Display for AdapterKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A GPU, as one driver offers it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Adapter {
    /// The `N` of `gpu:N`.
    pub index: usize,
    /// The driver's name for it.
    pub name: String,
    /// What sort of hardware it is.
    pub kind: AdapterKind,
    /// Vulkan, Metal or DirectX 12.
    pub api: String,
    /// The driver and its version.
    pub driver: String,
    /// The least and greatest subgroup size, if it has subgroup operations.
    pub subgroups: Option<[u32; 2]>,
    /// The side of the f16 cooperative matrices with f32 sums, if it has such.
    pub cooperative_matrix: Option<u32>,
    /// Whether it can time kernels itself.
    pub timestamps: bool,
    /// The size of the largest tensor.
    pub max_tensor_bytes: u64,
    /// Buffers that one kernel can bind.
    pub max_bindings: u32,
    /// Bytes of memory that a workgroup can share.
    pub workgroup_bytes: u32,
    pub(crate) raw: wgpu::Adapter,
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, {}, {}, {}", self.name, self.kind, self.api, self.driver)
    }
}

/// The bytes of run-time scalars that a kernel takes. Every native driver offers this many.
pub(crate) const IMMEDIATE_BYTES: u32 = 128;

/// The usable adapters, best first.
pub fn adapters() -> &'static [Adapter] {
    // One instance for good: some drivers crash when instances are made in parallel, or dropped.
    static FOUND: OnceLock<(wgpu::Instance, Vec<Adapter>)> = OnceLock::new();
    let find = || {
        // A debug build's default flags would turn shader optimisation off.
        let descriptor = wgpu::InstanceDescriptor {
            flags: wgpu::InstanceFlags::empty(),
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        };
        let instance = wgpu::Instance::new(descriptor.with_env());
        let mut raw = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
        raw.retain(|adapter| {
            adapter.features().contains(wgpu::Features::IMMEDIATES)
                && adapter.limits().max_immediate_size >= IMMEDIATE_BYTES
        });
        // DirectX lacks subgroups without an extra compiler, so a card's Vulkan driver comes first.
        raw.sort_by_key(|adapter| {
            (kind(&adapter.get_info()), adapter.get_info().backend == wgpu::Backend::Dx12)
        });
        (instance, raw.into_iter().enumerate().map(describe).collect())
    };
    &FOUND.get_or_init(find).1
}

fn kind(info: &wgpu::AdapterInfo) -> AdapterKind {
    match info.device_type {
        wgpu::DeviceType::DiscreteGpu => AdapterKind::Discrete,
        wgpu::DeviceType::IntegratedGpu => AdapterKind::Integrated,
        wgpu::DeviceType::Cpu => AdapterKind::Software,
        wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => AdapterKind::Other,
    }
}

fn describe((index, raw): (usize, wgpu::Adapter)) -> Adapter {
    use wgpu::{CooperativeScalarType as Scalar, Features};
    let info = raw.get_info();
    let features = raw.features();
    let limits = raw.limits();
    // WGSL can only spell square tiles of 8 and 16, and wgpu does not check them against this list.
    let tiles = raw.cooperative_matrix_properties().into_iter().filter(|tile| {
        let square =
            [tile.n_size, tile.k_size] == [tile.m_size; 2] && matches!(tile.m_size, 8 | 16);
        square
            && (tile.ab_type, tile.cr_type) == (Scalar::F16, Scalar::F32)
            && !tile.saturating_accumulation
    });
    // Only SPIR-V can load a tile from the vectors that the kernel keeps in workgroup memory.
    let has_tiles = info.backend == wgpu::Backend::Vulkan
        && features.contains(
            Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SHADER_F16 | Features::SUBGROUP,
        );
    Adapter {
        index,
        kind: kind(&info),
        api: format!("{:?}", info.backend),
        driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
        subgroups: features
            .contains(Features::SUBGROUP)
            .then_some([info.subgroup_min_size, info.subgroup_max_size]),
        cooperative_matrix: tiles.map(|tile| tile.m_size).max().filter(|_| has_tiles),
        timestamps: features.contains(Features::TIMESTAMP_QUERY),
        max_tensor_bytes: max_tensor_bytes(&limits),
        max_bindings: limits.max_storage_buffers_per_shader_stage,
        workgroup_bytes: limits.max_compute_workgroup_storage_size,
        name: info.name,
        raw,
    }
}

/// Kernels count bytes in 32 bits, and buffers come in multiples of 256.
pub(crate) fn max_tensor_bytes(limits: &wgpu::Limits) -> u64 {
    limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(u32::MAX.into()) / 256
        * 256
}
