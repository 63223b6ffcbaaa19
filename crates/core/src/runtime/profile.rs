//! Where the time of a stretch of work went.

use std::fmt::{self, Display, Formatter};
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::walk::Walk;
use crate::origin::Origin;
use crate::plan::Primitive;
use crate::storage::backend::Launch;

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
    /// The module that it works for, once [`Profile::by_module`] has named them.
    pub module: Option<String>,
    /// Its position in its plan.
    position: usize,
    /// The id of a parameter of that module.
    pub(crate) parameter: Option<u64>,
}

/// What [`Device::profile`](crate::Device::profile) saw. It prints as a table, slowest first.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// Every kernel launch, in order.
    pub kernels: Vec<KernelTime>,
    /// The start and length, in seconds, of each read and `synchronize`.
    pub waits: Vec<(f64, f64)>,
    /// Why each new plan was not in the cache.
    pub misses: Vec<String>,
    /// Each operation whose result was stored only because it was held, and its most bytes.
    pub held: Vec<(Origin, usize)>,
    origin: Instant,
}

impl Profile {
    pub(crate) fn start() -> Self {
        Self {
            kernels: Vec::new(),
            waits: Vec::new(),
            misses: Vec::new(),
            held: Vec::new(),
            origin: Instant::now(),
        }
    }

    pub(super) fn add_wait(&mut self, start: Instant) {
        self.waits.push(((start - self.origin).as_secs_f64(), start.elapsed().as_secs_f64()));
    }

    pub(super) fn add_run(
        &mut self,
        start: Instant,
        walk: &Walk,
        launch: &Launch,
        seconds: &[f64],
    ) {
        self.add_held(walk);
        let parameters = nearest_parameters(walk);
        let plan = launch.plan;
        let mut start = (start - self.origin).as_secs_f64();
        for (position, (kernel, &seconds)) in plan.kernels.iter().zip(seconds).enumerate() {
            let is_main = |&id: &usize| {
                matches!(plan.values[id].primitive, Primitive::Product(_) | Primitive::Reduce(..))
            };
            let main =
                plan.members(kernel).into_iter().find(is_main).unwrap_or(kernel.stores[0].value);
            let name = kernel.work.to_string();
            let origin = (launch.origin)(plan.values[main].origin);
            let flops = kernel.flops();
            let bytes = plan.bytes_moved(kernel);
            let parameter = parameters[plan.values[main].origin];
            self.kernels.push(KernelTime {
                name,
                origin,
                start,
                seconds,
                flops,
                bytes,
                module: None,
                position,
                parameter,
            });
            start += seconds;
        }
    }

    fn add_held(&mut self, walk: &Walk) {
        for entry in walk.entries.iter().filter(|entry| entry.is_only_held) {
            let origin = entry.tensor.origin();
            let bytes = 4 * entry.tensor.numel();
            match self.held.iter_mut().find(|(known, _)| *known == origin) {
                Some((_, most)) => *most = bytes.max(*most),
                None => self.held.push((origin, bytes)),
            }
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
                let ts = start * 1e6;
                let dur = seconds * 1e6;
                serde_json::json!({"name": name, "ph": "X", "pid": process, "tid": track, "ts": ts, "dur": dur, "args": {"source": source}})
            }));
        }
        serde_json::json!({"traceEvents": events}).to_string()
    }
}

/// For each node of a run, the id of the parameter that it is closest to.
fn nearest_parameters(walk: &Walk) -> Vec<Option<u64>> {
    let entries = &walk.entries;
    let mut own: Vec<_> = entries.iter().map(|x| x.tensor.leaf().map(|leaf| leaf.0)).collect();
    // A gradient keeps its parameter's size on the way to the update.
    for (number, entry) in entries.iter().enumerate().rev() {
        if entry.tensor.origin().backward && !entry.tensor.operation().is_view {
            continue;
        }
        for &input in walk.inputs(entry) {
            let from = &entries[input];
            if own[input].is_none() && !from.is_input && from.tensor.numel() == entry.tensor.numel()
            {
                own[input] = own[number];
            }
        }
    }
    let mut nearest = own.clone();
    for (number, entry) in entries.iter().enumerate() {
        let inputs = walk.inputs(entry);
        let is_weight = |&&input: &&usize| {
            let mut source = input;
            while let [viewed] = *walk.inputs(&entries[source])
                && entries[source].tensor.operation().is_view
            {
                source = viewed;
            }
            entries[source].tensor.leaf().is_some()
        };
        let latest = || inputs.iter().max_by_key(|&&input| entries[input].tensor.recorded_at());
        let read = inputs.iter().find(is_weight).and_then(|&input| nearest[input]);
        nearest[number] = read.or(own[number]).or_else(|| nearest[*latest()?]);
    }
    nearest
}

/// All launches of one kernel.
struct Row<'a> {
    kernel: &'a KernelTime,
    times: Vec<f64>,
}

impl Row<'_> {
    fn seconds(&self) -> f64 {
        self.times.iter().sum()
    }

    fn write(&self, f: &mut Formatter, total: f64) -> fmt::Result {
        let KernelTime { name, origin, flops, bytes, .. } = self.kernel;
        let runs = self.times.len();
        let median = self.times[runs / 2];
        let [flops, bytes] = [*flops, *bytes as f64].map(|work| work / median / 1e9);
        writeln!(
            f,
            "{name:<30} {runs:>5} {:>10.1} {:>5.1}% {flops:>8.0} {bytes:>7.0}  {origin}",
            median * 1e6,
            self.seconds() / total * 100.0
        )
    }
}

impl Profile {
    /// The rows of each module. The slowest module and row come first.
    fn modules(&self) -> Vec<Vec<Row<'_>>> {
        let mut rows: FxHashMap<_, Row> = FxHashMap::default();
        for kernel in &self.kernels {
            let key = (kernel.position, &kernel.name, kernel.origin, &kernel.module);
            rows.entry(key).or_insert(Row { kernel, times: Vec::new() }).times.push(kernel.seconds);
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by(|a, b| b.seconds().total_cmp(&a.seconds()));
        let mut modules: FxHashMap<_, Vec<Row>> = FxHashMap::default();
        for mut row in rows {
            row.times.sort_by(f64::total_cmp);
            modules.entry(&row.kernel.module).or_default().push(row);
        }
        let mut modules: Vec<_> = modules.into_values().collect();
        modules.sort_by(|a, b| seconds_of(b).total_cmp(&seconds_of(a)));
        modules
    }
}

fn seconds_of(rows: &[Row]) -> f64 {
    rows.iter().map(Row::seconds).sum()
}

impl Display for Profile {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let total: f64 = self.kernels.iter().map(|kernel| kernel.seconds).sum();
        writeln!(
            f,
            "{:<30} {:>5} {:>10} {:>6} {:>8} {:>7}  source",
            "kernel", "runs", "median µs", "share", "GFLOP/s", "GB/s"
        )?;
        let has_names = self.kernels.iter().any(|kernel| kernel.module.is_some());
        for rows in self.modules() {
            if has_names {
                let name = rows[0].kernel.module.as_ref();
                let title = name.map_or("in no module".into(), |name| format!("module {name}"));
                writeln!(f, "{title}: {:.1}%", seconds_of(&rows) / total * 100.0)?;
            }
            rows.iter().try_for_each(|row| row.write(f, total))?;
        }
        let waited = self.waits.iter().fold(0.0, |sum, (_, seconds)| sum + seconds);
        write!(
            f,
            "{:.3} ms in kernels; {} waits of {:.3} ms in all",
            total * 1e3,
            self.waits.len(),
            waited * 1e3
        )?;
        for (origin, bytes) in &self.held {
            write!(f, "\nstored because it is held: {origin}, {bytes} bytes")?;
        }
        self.misses.iter().try_for_each(|miss| write!(f, "\nnew plan: {miss}"))
    }
}
