//! A pool whose threads spin briefly between kernels, and then sleep.
//!
//! A step is dozens of kernels of a few microseconds each, which waking a thread would outlast.

use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::*};
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::memory::Padded;
use super::subnormal::flushing;

const SPIN: Duration = Duration::from_micros(300);
/// Work of less than about this many cycles is done by the caller alone.
const LEAST_CYCLES: usize = 12_000;

struct Job<'a> {
    tasks: usize,
    run: &'a (dyn Fn(usize, usize) + Sync),
}

pub(super) struct Threads {
    /// The next task of each thread's share. Keeping to a share keeps its data in that core's cache.
    cursors: Vec<Padded<AtomicUsize>>,
    asleep: Vec<AtomicBool>,
    /// The open job, or null.
    job: AtomicPtr<Job<'static>>,
    jobs_posted: Padded<AtomicUsize>,
    /// Helpers that may be looking at the job.
    busy: Padded<AtomicUsize>,
    /// Held by whoever has posted a job. The helpers start with the first.
    helpers: Mutex<Vec<Thread>>,
}

impl Threads {
    /// The process's pool of `count` threads, the caller included.
    pub fn shared(count: usize) -> &'static Self {
        static POOLS: Mutex<Vec<&Threads>> = Mutex::new(Vec::new());
        let mut pools = POOLS.lock();
        if let Some(pool) = pools.iter().find(|pool| pool.count() == count) {
            return pool;
        }
        let pool = Box::leak(Box::new(Self {
            cursors: (0..count).map(|_| Padded::default()).collect(),
            asleep: (0..count).map(|_| AtomicBool::new(false)).collect(),
            job: AtomicPtr::default(),
            jobs_posted: Padded::default(),
            busy: Padded::default(),
            helpers: Mutex::default(),
        }));
        pools.push(pool);
        pool
    }

    pub fn count(&self) -> usize {
        self.cursors.len()
    }

    /// Calls `run(thread, task)` once for each task. Together they take roughly `cycles`.
    ///
    /// Threads are numbered below [`Self::count`], and the caller is 0.
    pub fn each(&'static self, tasks: usize, cycles: usize, run: &(dyn Fn(usize, usize) + Sync)) {
        let worth_sharing = tasks > 1 && self.count() > 1 && cycles >= LEAST_CYCLES;
        // If another device has the pool, the cores are busy anyway.
        let Some(mut helpers) = worth_sharing.then(|| self.helpers.try_lock()).flatten() else {
            return flushing(&|| (0..tasks).for_each(|task| run(0, task)));
        };
        if helpers.is_empty() {
            let spawn = |number| {
                std::thread::Builder::new()
                    .name(format!("wgrad {number}/{}", self.count()))
                    .spawn(move || self.help(number))
                    .ok()
            };
            helpers
                .extend((1..self.count()).map_while(spawn).map(|handle| handle.thread().clone()));
        }
        for (number, cursor) in self.cursors.iter().enumerate() {
            cursor.0.store(tasks * number / self.count(), Relaxed);
        }
        let job = Job { tasks, run };
        let _closing = Closing(self);
        self.job.store(std::ptr::from_ref(&job).cast_mut().cast(), SeqCst);
        self.jobs_posted.0.fetch_add(1, SeqCst);
        for (helper, asleep) in helpers.iter().zip(&self.asleep[1..]).take(tasks - 1) {
            if asleep.load(SeqCst) {
                helper.unpark();
            }
        }
        flushing(&|| self.work(&job, 0));
    }

    /// Does its own share, and then what is left of the others'.
    fn work(&self, job: &Job, own: usize) {
        for share in (own..self.count()).chain(0..own) {
            let cursor = &self.cursors[share].0;
            let end = job.tasks * (share + 1) / self.count();
            while cursor.load(Relaxed) < end
                && let task = cursor.fetch_add(1, Relaxed)
                && task < end
            {
                (job.run)(own, task);
            }
        }
    }

    fn help(&self, number: usize) {
        let mut seen = 0;
        loop {
            let idle_since = Instant::now();
            let has_news = || self.jobs_posted.0.load(SeqCst) != seen;
            while !spin_until(has_news) {
                if idle_since.elapsed() > SPIN {
                    self.asleep[number].store(true, SeqCst);
                    if !has_news() {
                        std::thread::park();
                    }
                    self.asleep[number].store(false, SeqCst);
                }
            }
            seen = self.jobs_posted.0.load(SeqCst);
            self.busy.0.fetch_add(1, SeqCst);
            // SAFETY: the poster withdraws the job and waits for `busy` to reach 0 before the job
            // goes out of scope, so one that is seen after counting oneself in is alive.
            if let Some(job) = unsafe { self.job.load(SeqCst).as_ref() } {
                let work = std::panic::AssertUnwindSafe(|| flushing(&|| self.work(job, number)));
                // A kernel that died half done would leave wrong numbers, with nobody to tell.
                std::panic::catch_unwind(work).unwrap_or_else(|_| std::process::abort());
            }
            self.busy.0.fetch_sub(1, SeqCst);
        }
    }
}

/// Spins for a moment. If `done` still fails, it lets another thread have the core.
fn spin_until(done: impl Fn() -> bool) -> bool {
    let seen = (0..512).any(|_| {
        std::hint::spin_loop();
        done()
    });
    if !seen {
        std::thread::yield_now();
    }
    seen
}

/// Withdraws the job, and waits for those that took part.
struct Closing<'a>(&'a Threads);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.job.store(std::ptr::null_mut(), SeqCst);
        while !spin_until(|| self.0.busy.0.load(SeqCst) == 0) {}
    }
}
