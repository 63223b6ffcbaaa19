//! Where the time of a stretch of work went.

use std::fmt::{self, Display, Formatter};
use std::time::Instant;

use super::backend::Launch;
use crate::error::Origin;
use crate::plan::Primitive;

/// One launch of one kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelTime {
    /// Its kind and size, such as `matmul 64×(784)×256`. The summed extent is in brackets.
    pub name: String,
    /// The main operation in it.
    pub origin: Origin,
    /// Seconds from the start of the profile to its run's start, plus that run's earlier kernels.
    pub start: f64,
    /// Its time on the device.
    pub seconds: f64,
    /// The arithmetic of its matrix product.
    pub flops: f64,
    /// Its least memory traffic.
    pub bytes: usize,
    /// Its position in its plan.
    position: usize,
}

/// What [`Device::profile`](crate::Device::profile) saw. It prints as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// Every kernel launch, in order.
    pub kernels: Vec<KernelTime>,
    /// The start and length, in seconds, of each read and `synchronize`.
    pub waits: Vec<(f64, f64)>,
    /// Why each new plan was not in the cache.
    pub misses: Vec<String>,
    origin: Instant,
}

impl Profile {
    pub(crate) fn start() -> Self {
        Self { kernels: Vec::new(), waits: Vec::new(), misses: Vec::new(), origin: Instant::now() }
    }

    pub(super) fn add_wait(&mut self, start: Instant) {
        self.waits.push(((start - self.origin).as_secs_f64(), start.elapsed().as_secs_f64()));
    }

    pub(super) fn add_run(&mut self, start: Instant, launch: &Launch, seconds: &[f64]) {
        let (plan, mut start) = (launch.plan, (start - self.origin).as_secs_f64());
        for (position, (kernel, &seconds)) in plan.kernels.iter().zip(seconds).enumerate() {
            let is_main = |&id: &usize| {
                matches!(plan.values[id].primitive, Primitive::Product(_) | Primitive::Reduce(..))
            };
            let main =
                plan.members(kernel).into_iter().find(is_main).unwrap_or(kernel.stores[0].value);
            let (name, origin) =
                (kernel.work.to_string(), (launch.origin)(plan.values[main].origin));
            let (flops, bytes) = (kernel.flops(), plan.bytes_moved(kernel));
            self.kernels.push(KernelTime { name, origin, start, seconds, flops, bytes, position });
            start += seconds;
        }
    }

    /// The profiles in the Trace Event format, which Perfetto opens. Each is shown as a process.
    pub fn trace_json(profiles: &[Self]) -> String {
        let mut events = Vec::new();
        for (process, profile) in (1..).zip(profiles) {
            let kernels = profile
                .kernels
                .iter()
                .map(|k| (k.name.as_str(), 1, k.start, k.seconds, k.origin.to_string()));
            let waits = profile
                .waits
                .iter()
                .map(|&(start, seconds)| ("wait", 2, start, seconds, String::new()));
            events.extend(kernels.chain(waits).map(|(name, track, start, seconds, source)| {
                let (ts, dur) = (start * 1e6, seconds * 1e6);
                serde_json::json!({"name": name, "ph": "X", "pid": process, "tid": track, "ts": ts, "dur": dur, "args": {"source": source}})
            }));
        }
        serde_json::json!({"traceEvents": events}).to_string()
    }
}

impl Display for Profile {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let mut rows: Vec<(&KernelTime, Vec<f64>)> = Vec::new();
        for kernel in &self.kernels {
            let same = |other: &KernelTime| {
                (other.position, &other.name, other.origin)
                    == (kernel.position, &kernel.name, kernel.origin)
            };
            match rows.iter_mut().find(|(other, _)| same(other)) {
                Some((_, times)) => times.push(kernel.seconds),
                None => rows.push((kernel, vec![kernel.seconds])),
            }
        }
        let total: f64 = self.kernels.iter().map(|kernel| kernel.seconds).sum();
        writeln!(
            f,
            "{:<30} {:>5} {:>10} {:>6} {:>8} {:>7}  source",
            "kernel", "runs", "median µs", "share", "GFLOP/s", "GB/s"
        )?;
        for (kernel, mut times) in rows {
            times.sort_by(f64::total_cmp);
            let (runs, median, share) =
                (times.len(), times[times.len() / 2], times.iter().sum::<f64>() / total);
            let [flops, bytes] =
                [kernel.flops, kernel.bytes as f64].map(|work| work / median / 1e9);
            let KernelTime { name, origin, .. } = kernel;
            writeln!(
                f,
                "{name:<30} {runs:>5} {:>10.1} {:>5.1}% {flops:>8.0} {bytes:>7.0}  {origin}",
                median * 1e6,
                share * 100.0
            )?;
        }
        let waited = self.waits.iter().fold(0.0, |sum, (_, seconds)| sum + seconds);
        write!(
            f,
            "{:.3} ms in kernels; {} waits of {:.3} ms in all",
            total * 1e3,
            self.waits.len(),
            waited * 1e3
        )?;
        self.misses.iter().try_for_each(|miss| write!(f, "\nnew plan: {miss}"))
    }
}
