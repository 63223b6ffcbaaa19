//! The handle that tensors share: a backend, its memory, its plans and its generator.

use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use crate::error::Result;
use crate::generator::Generator;
use crate::plan::Limits;
use crate::runtime::Profile;
use crate::runtime::engine::Engine;
use crate::runtime::pending::Watchlist;
use crate::storage::Stats;
use crate::storage::backend::Backend;

struct Shared {
    name: String,
    description: String,
    limits: Limits,
    clock: AtomicU64,
    direct_convolutions: AtomicBool,
    generator: Mutex<Generator>,
    watchlist: Mutex<Watchlist>,
    engine: Mutex<Engine>,
}

/// Where tensors live and run. Clones are the same device.
///
/// Each handle that `wgrad::device` returns has its own generator, memory and fault state, so two
/// do not disturb each other, and their tensors meet only through [`Tensor::to`](crate::Tensor::to).
#[derive(Clone)]
pub struct Device(Arc<Shared>);

/// A device that runs on `backend`.
pub fn open(backend: Box<dyn Backend>) -> Device {
    Device(Arc::new(Shared {
        name: backend.name(),
        description: backend.description(),
        limits: backend.limits(),
        clock: AtomicU64::new(0),
        direct_convolutions: AtomicBool::new(false),
        generator: Mutex::new(Generator::new(0)),
        watchlist: Mutex::default(),
        engine: Mutex::new(Engine::new(backend)),
    }))
}

impl Device {
    /// The hardware and driver, in a line for a log or a bug report.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// Restarts this device's random numbers. A new device has seed 0.
    pub fn seed(&self, seed: u64) {
        self.set_generator(Generator::new(seed));
    }

    /// A copy of the generator as it stands.
    pub fn generator(&self) -> Generator {
        *self.0.generator.lock()
    }

    /// Replaces the generator.
    pub fn set_generator(&self, generator: Generator) {
        *self.0.generator.lock() = generator;
    }

    /// A generator that is independent of this device's, which advances by a draw.
    pub fn split_generator(&self) -> Generator {
        self.0.generator.lock().split()
    }

    /// Runs `f` with mixed precision on this thread: its matrix products and convolutions, and
    /// their gradients, may round their inputs to f16. Sums, weights and all else stay f32.
    ///
    /// Small gradients vanish in f16, so train with a `GradScaler`. A device without f16 matrices
    /// computes in f32, and says so once on standard error.
    pub fn autocast<T>(&self, f: impl FnOnce() -> T) -> T {
        static FELL_BACK: std::sync::Once = std::sync::Once::new();
        if !self.0.limits.mixed_precision {
            FELL_BACK.call_once(|| {
                let note = "has no f16 matrices, so mixed precision computes in f32";
                let _ = writeln!(std::io::stderr(), "wgrad: {self:?} {note}");
            });
        }
        let _scope = crate::context::enter(|context| context.mixed_precision = true);
        f()
    }

    /// Waits for all started work, and reports any error in this thread's that it has not heard of.
    pub fn synchronize(&self) -> Result<()> {
        self.engine().synchronize()
    }

    /// Caps this handle's memory. Work that needs more fails with `Error::OutOfMemory`.
    pub fn set_memory_budget(&self, bytes: Option<usize>) {
        self.engine().pool.set_budget(bytes);
    }

    /// Makes the first NaN of any operation an error that names its line. Kernels stay fused.
    pub fn set_stop_at_nan(&self, stop: bool) {
        self.engine().trap_nan = stop;
    }

    /// Makes every convolution from now on [direct](crate::ConvOptions::direct), with its gradients.
    pub fn set_direct_convolutions(&self, direct: bool) {
        self.0.direct_convolutions.store(direct, Relaxed);
    }

    pub(crate) fn direct_convolutions(&self) -> bool {
        self.0.direct_convolutions.load(Relaxed)
    }

    /// Counters of work and memory.
    pub fn stats(&self) -> Stats {
        let mut stats = self.engine().stats();
        stats.handles = Arc::strong_count(&self.0);
        stats
    }

    /// A listing of the kernels of the last run.
    pub fn last_plan(&self) -> Option<String> {
        self.engine().last_plan.as_ref().map(ToString::to_string)
    }

    /// Runs `f`, and times each kernel that runs meanwhile. Every run then waits for the device.
    ///
    /// ```
    /// # use wgrad::prelude::*;
    /// # let device = wgrad::device("cpu")?;
    /// let x = Tensor::randn([64, 64], &device);
    /// let (total, profile) = device.profile(|| x.matmul(&x).sum(..).item());
    /// println!("{}\n{profile}", total?);
    /// # Ok::<(), wgrad::Error>(())
    /// ```
    pub fn profile<T>(&self, f: impl FnOnce() -> T) -> (T, Profile) {
        self.engine().profile = Some(Profile::start());
        let result = f();
        (result, self.engine().profile.take().unwrap_or_else(Profile::start))
    }

    pub(crate) fn engine(&self) -> MutexGuard<'_, Engine> {
        self.0.engine.lock()
    }

    pub(crate) fn watchlist(&self) -> MutexGuard<'_, Watchlist> {
        self.0.watchlist.lock()
    }

    /// The clock that measures pending work, in recorded nodes.
    pub(crate) fn clock(&self) -> u64 {
        self.0.clock.load(Relaxed)
    }

    /// Returns the clock's earlier reading.
    pub(crate) fn advance_clock(&self, nodes: u64) -> u64 {
        self.0.clock.fetch_add(nodes, Relaxed)
    }

    pub(crate) fn next_key(&self) -> u64 {
        self.0.generator.lock().next_u64()
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

/// The name that opens such a device, such as `cpu` or `gpu:0`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0.name)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self} ({})", self.description())
    }
}
