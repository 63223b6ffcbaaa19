//! The `cpu` device: fused programs over SIMD blocks, one product microkernel, and threads.

mod block;
mod elementwise;
mod faults;
mod fold;
mod loads;
mod loops;
mod math;
mod memcheck;
mod memory;
mod merge;
mod opaque;
mod product;
mod routine;
mod simd;
mod sort;
mod steps;
mod stream;
mod subnormal;
mod tasks;
mod threads;
mod walker;
mod workspace;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use faults::Faults;
use fearless_simd::Level;
use memory::{Buffer, Pointer};
use simd::Registers;
use threads::Threads;
use wgrad_core::backend::{Backend, Compiled, Counters, Fault, Kind, Launch, Memory};
use wgrad_core::internal::try_vec_with_room;
use wgrad_core::plan::{Code, FastKernels, Kernel, Limits, Opaque, Plan, WinogradFrom, Work};
use wgrad_core::{Error, Result};
use workspace::{Room, Workspaces};

use crate::{LIMITS, require_twins};

/// What a kernel runs with. All threads read it, so it keeps clear of what the caller writes.
#[repr(align(64))]
struct Context<'a> {
    level: Level,
    threads: &'static Threads,
    workspaces: &'a Workspaces,
    /// The plan's slots, and then scratch memory.
    buffers: &'a [Pointer],
    scalars: &'a [u32],
    faults: &'a Faults,
    /// Differs for every kernel of every launch, so that a thread knows when its workspace is stale.
    launch: u64,
}

impl Context<'_> {
    fn scratch(&self) -> *mut f32 {
        self.buffers[self.buffers.len() - 1].0
    }
}

/// A kernel, ready to run.
trait Runnable: Send {
    fn scratch_bytes(&self) -> usize {
        0
    }

    /// What it needs in each thread's workspace.
    fn room(&self) -> Room {
        Room::default()
    }

    /// # Safety
    /// The context's buffers must be those of this kernel's plan, and no other thread may use the
    /// ones that it writes, or the workspaces.
    unsafe fn run(&self, context: &Context);
}

/// `kernel` as it runs while there is no fault, when its writes need not load the old values.
fn prepare_unfaulted(plan: &Plan, kernel: &Kernel, level: Level) -> Box<dyn Runnable> {
    if !kernel.reads_fault() {
        return prepare(plan, kernel, level);
    }
    let mut usual = kernel.clone();
    for store in &mut usual.stores {
        if let Code::Select(condition, _, new) = kernel.program[store.register].code
            && kernel.program[condition].code == Code::Faulted
        {
            store.register = new;
        }
    }
    prepare(plan, &usual, level)
}

fn prepare(plan: &Plan, kernel: &Kernel, level: Level) -> Box<dyn Runnable> {
    match &kernel.work {
        Work::Map(count) => Box::new(loops::Map::new(plan, kernel, *count)),
        Work::Reduce(rows) => loops::reduction(plan, kernel, *rows),
        Work::Product(matrices) => product::prepare(plan, kernel, matrices, Registers::of(level)),
        Work::Opaque(Opaque::Sort(rows), inputs) => Box::new(sort::Sort {
            rows: *rows,
            keys: plan.slot_of[inputs[0]],
            positions: plan.slot_of[kernel.stores[0].value],
        }),
        Work::Opaque(work, inputs) => {
            Box::new(opaque::Plain::new(plan, work, inputs, kernel.stores[0].value))
        }
    }
}

/// Ways to open the CPU other than the usual one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The number of threads. Default: `WGRAD_THREADS`, or else one for each core.
    pub threads: Option<usize>,
    /// Uses AVX2 even where there is AVX-512.
    pub avx2: bool,
}

/// The fast CPU backend.
pub struct Cpu {
    level: Level,
    threads: &'static Threads,
    workspaces: Workspaces,
    is_memchecked: bool,
    faults: Faults,
    time: Duration,
}

impl Cpu {
    /// The widest SIMD that this processor has.
    pub fn open(options: Options) -> Result<Self> {
        let given = std::env::var("WGRAD_THREADS").ok().map(|text| {
            let count = text.parse().ok().filter(|count| (1..=1024).contains(count));
            count.ok_or_else(|| {
                Error::invalid(format!(
                    "WGRAD_THREADS is {text:?}, but must be a number from 1 to 1024"
                ))
            })
        });
        let threads = options
            .threads
            .or(given.transpose()?)
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        let level = Level::new();
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        let level = level.as_avx2().filter(|_| options.avx2).map_or(level, Level::Avx2);
        Ok(Self {
            level,
            threads: Threads::shared(threads),
            workspaces: Workspaces::new(threads),
            is_memchecked: memcheck::is_running(),
            faults: Faults::new(),
            time: Duration::ZERO,
        })
    }

    /// Has memcheck hold kernel `number` to the sizes of its own values, scratch memory and
    /// workspaces. Returns the slots that it fenced.
    #[cold]
    fn fence(&mut self, launch: &Launch, number: usize, runnable: &dyn Runnable) -> Vec<usize> {
        for (arena, length) in self.workspaces.arenas(runnable.room()) {
            if let Some(buffer) = arena.buffer() {
                buffer.fence(4 * length);
            }
        }
        let plan = launch.plan;
        let kernel = &plan.kernels[number];
        let values = kernel.sources().into_iter().chain(kernel.stores.iter().map(|x| x.value));
        let mut sizes: Vec<_> =
            values.map(|id| (plan.values[id].bytes(), plan.slot_of[id])).collect();
        if launch.buffers.len() > plan.slots.len() {
            sizes.push((runnable.scratch_bytes(), plan.slots.len()));
        }
        // Where values share a buffer, the largest comes last, and stands.
        sizes.sort_unstable();
        for &(bytes, slot) in &sizes {
            buffer(launch.buffers[slot]).fence(bytes);
        }
        sizes.into_iter().map(|(_, slot)| slot).collect()
    }

    /// The form of a kernel whose writes give their fallbacks. Faults are rare, so it is not kept.
    fn prepare_faulted(
        &mut self,
        plan: &Plan,
        number: usize,
        usual: &dyn Runnable,
    ) -> Box<dyn Runnable> {
        let faulted = prepare(plan, &plan.kernels[number], self.level);
        assert!(faulted.scratch_bytes() <= usual.scratch_bytes());
        // A run cannot stop halfway. This is a few kilobytes more, like the allocations above.
        self.workspaces.reserve(faulted.room()).expect("no memory for a workspace");
        faulted
    }
}

fn buffer(memory: &Memory) -> &Buffer {
    memory.downcast_ref().expect("a device only meets its own buffers")
}

fn pointer(memory: &Memory) -> Pointer {
    buffer(memory).pointer()
}

impl Backend for Cpu {
    fn name(&self) -> String {
        "cpu".into()
    }

    fn description(&self) -> String {
        let simd = format!("{:?}", self.level).to_uppercase();
        format!("{}, {} threads", simd.split('(').next().unwrap_or_default(), self.threads.count())
    }

    fn limits(&self) -> Limits {
        let winograd = Some(WinogradFrom { channels: 7, products: 1 << 22, fused: true });
        Limits {
            winograd,
            lanes: Registers::of(self.level).lanes,
            fast_kernels: FastKernels::WhereTheyFit,
            ..LIMITS
        }
    }

    fn allocate(&mut self, bytes: usize) -> Result<Box<Memory>> {
        Ok(Box::new(Buffer::new(bytes / 4)?))
    }

    fn write(&mut self, memory: &Memory, _: Kind, bytes: &[u8]) -> Result<()> {
        let start = buffer(memory).first_bytes(bytes.len());
        // SAFETY: the buffer holds these bytes, and no tensor refers to it yet.
        unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    fn read(&mut self, memory: &Memory, kind: Kind, count: usize) -> Result<Vec<u32>> {
        let start = buffer(memory).first_bytes(count * kind.size());
        // SAFETY: the buffer holds `count` elements, and `&mut self` means that no kernel is running.
        let bytes = unsafe { std::slice::from_raw_parts(start, count * kind.size()) };
        let mut words = try_vec_with_room(count)?;
        match kind {
            Kind::Byte => words.extend(bytes.iter().map(|&byte| u32::from(byte))),
            _ => words.extend_from_slice(bytemuck::cast_slice(bytes)),
        }
        Ok(words)
    }

    fn compile(&mut self, plan: &Arc<Plan>) -> Result<Compiled> {
        require_twins(plan)?;
        let kernels: Vec<_> =
            plan.kernels.iter().map(|kernel| prepare_unfaulted(plan, kernel, self.level)).collect();
        let room = kernels.iter().fold(Room::default(), |room, kernel| room.max(kernel.room()));
        self.workspaces.reserve(room)?;
        let scratch_bytes = kernels.iter().map(|kernel| kernel.scratch_bytes()).max().unwrap_or(0);
        Ok(Compiled { dispatches: kernels.len(), program: Box::new(kernels), scratch_bytes })
    }

    fn run(&mut self, program: &mut dyn Any, launch: &Launch) -> Result<Vec<f64>> {
        static LAUNCHES: AtomicU64 = AtomicU64::new(1);
        let kernels: &Vec<Box<dyn Runnable>> =
            program.downcast_ref().expect("a device only meets its own programs");
        let buffers: smallvec::SmallVec<[_; 64]> =
            launch.buffers.iter().map(|&memory| pointer(memory)).collect();
        let start = Instant::now();
        let first = LAUNCHES.fetch_add(kernels.len() as u64, Relaxed);
        let mut seconds = Vec::new();
        for number in launch.kernels.clone() {
            let faulted = (self.faults.is_raised() && launch.plan.kernels[number].reads_fault())
                .then(|| self.prepare_faulted(launch.plan, number, &*kernels[number]));
            let kernel = faulted.as_ref().unwrap_or(&kernels[number]);
            let fenced = self.is_memchecked.then(|| self.fence(launch, number, &**kernel));
            let context = Context {
                level: self.level,
                threads: self.threads,
                workspaces: &self.workspaces,
                buffers: &buffers,
                scalars: launch.scalars,
                faults: &self.faults,
                launch: first + number as u64,
            };
            let began = launch.timed.then(Instant::now);
            // SAFETY: the engine gives a plan buffers of its slots' sizes, and lets it write only
            // those that no other tensor refers to.
            unsafe { kernel.run(&context) };
            seconds.extend(began.map(|began| began.elapsed().as_secs_f64()));
            for slot in fenced.into_iter().flatten() {
                buffer(launch.buffers[slot]).fence(usize::MAX);
            }
        }
        self.time += start.elapsed();
        Ok(seconds)
    }

    fn take_faults(&mut self) -> Result<Vec<Fault>> {
        Ok(self.faults.take())
    }

    fn counters(&self) -> Counters {
        Counters { device_time: self.time, ..Counters::default() }
    }
}
