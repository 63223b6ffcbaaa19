//! `wgrad bench`. It times as the peers' harness does: windows of steps that each end in a wait.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;
use wgrad::{Device, Profile, Tensor};

use crate::workloads::{BATCHES, Selection, Step, Workload};
use crate::{Common, without_panic};

const WINDOWS: usize = 7;
const PROFILED_STEPS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// The rough time for each measurement
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// Also time each kernel, and print that on standard error
    #[arg(long)]
    profile: bool,
    /// Write those kernel times to this file, for Perfetto
    #[arg(long, requires = "profile")]
    trace: Option<PathBuf>,
    /// Print each workload's plan on standard error
    #[arg(long)]
    plan: bool,
}

#[derive(Serialize)]
struct Measurement {
    gflop: f64,
    median_ms: f64,
    min_ms: f64,
    first_ms: f64,
    loss: f32,
    steps: usize,
    dispatches: u64,
    bytes_moved: u64,
    peak_bytes: usize,
    host_us: f64,
}

struct Runner<'a> {
    device: &'a Device,
    step: Step,
    steps: usize,
    output: Option<Tensor>,
}

impl Runner<'_> {
    /// The seconds of one step, in all and on the host.
    fn window(&mut self, steps: usize) -> Result<[f64; 2]> {
        let before = self.device.stats().device_time;
        let start = Instant::now();
        for _ in 0..steps {
            self.output = None;
            self.output = Some((self.step)(self.steps % BATCHES)?);
            self.steps += 1;
        }
        self.device.synchronize()?;
        let elapsed = start.elapsed();
        Ok([elapsed, elapsed.saturating_sub(self.device.stats().device_time - before)]
            .map(|time| time.as_secs_f64() / steps as f64))
    }
}

fn measure(
    workload: Workload,
    device: &Device,
    args: &Args,
    profiles: &mut Vec<Profile>,
) -> Result<Measurement> {
    let mut runner = Runner {
        device,
        step: workload.prepare(device, args.selection.mixed_precision)?,
        steps: 0,
        output: None,
    };
    let [first, _] = runner.window(1)?;
    runner.window(2)?;
    let mut steps = 1;
    while runner.window(steps)?[0] * (steps as f64) < args.seconds / (2 * WINDOWS) as f64 {
        steps *= 2;
    }
    let windows = (0..WINDOWS).map(|_| runner.window(steps)).collect::<Result<Vec<_>>>()?;
    let [times, host_times] = [0, 1].map(|part| {
        let mut times: Vec<_> = windows.iter().map(|window| window[part]).collect();
        times.sort_by(f64::total_cmp);
        times
    });
    let before = device.stats();
    runner.window(1)?;
    let after = device.stats();
    let host_us = host_times[WINDOWS / 2] * 1e6;
    if args.plan {
        note!("{} on {device}: {}", workload.name(), device.last_plan().unwrap_or_default());
    }
    if args.profile {
        let (outcome, profile) = device.profile(|| runner.window(PROFILED_STEPS));
        outcome?;
        note!(
            "{} on {device:?}, {PROFILED_STEPS} steps\n{profile}\n{host_us:.1} µs a step on the host\n",
            workload.name()
        );
        profiles.push(profile);
    }
    let output = runner.output.context("no step was run")?;
    let loss = workload.loss(&output)?;
    ensure!(loss.is_finite(), "the loss is {loss} after {} steps", runner.steps);
    Ok(Measurement {
        gflop: workload.flops(&output)? / 1e9,
        median_ms: times[WINDOWS / 2] * 1e3,
        min_ms: times[0] * 1e3,
        first_ms: first * 1e3,
        loss,
        steps: runner.steps,
        dispatches: after.dispatches - before.dispatches,
        bytes_moved: after.bytes_moved - before.bytes_moved,
        peak_bytes: after.peak_bytes,
        host_us,
    })
}

/// Returns whether every workload ran.
pub fn run(common: &Common, args: &Args) -> Result<bool> {
    ensure!(
        (0.0..=3600.0).contains(&args.seconds),
        "--seconds is {}, but must be from 0 to 3600",
        args.seconds
    );
    let workloads = args.selection.load()?;
    let names = match common.device.as_deref() {
        None if wgrad::adapters().is_empty() => {
            note!("no GPU was found, so only the CPU is timed");
            vec!["cpu"]
        }
        None => vec!["cpu", "gpu"],
        Some(_) => vec![common.device_name()],
    };
    let mut header = format!("{:<22}", "workload");
    let mut columns = Vec::new();
    for name in names {
        let device = wgrad::device(name)?;
        note!("{device}: {}", device.description());
        header += &format!(" {:>12} {:>8} {:>10}", format!("{device} ms"), "GFLOP/s", "dispatches");
        columns.push((name, args.selection.for_device(&workloads, &device)));
    }
    common.print_text(header)?;

    let mut profiles = Vec::new();
    let mut all_ran = true;
    for workload in args.selection.chosen(&workloads) {
        let suits =
            |suited: &[Workload]| suited.iter().any(|other| other.name() == workload.name());
        let mut line = format!("{:<22}", workload.name());
        for (name, suited) in &columns {
            let device = wgrad::device(name)?;
            let mut cells = format!(" {:>12} {:>8} {:>10}", "-", "", "");
            if suits(suited) {
                let mut row = json!({"peer": "wgrad", "version": env!("CARGO_PKG_VERSION"), "mode": if args.selection.mixed_precision { "mixed" } else { "f32" }, "device": name, "workload": workload.name()});
                let fields = match without_panic(|| measure(workload, &device, args, &mut profiles))
                {
                    Ok(m) => {
                        cells = format!(
                            " {:>12.4} {:>8.0} {:>10}",
                            m.median_ms,
                            m.gflop / m.median_ms * 1e3,
                            m.dispatches
                        );
                        json!(m)
                    }
                    Err(error) => {
                        note!("error: {} on {device}: {error:#}", workload.name());
                        all_ran = false;
                        json!({"error": format!("{error:#}")})
                    }
                };
                if let Some(fields) = fields.as_object() {
                    for (key, value) in fields {
                        row[key] = value.clone();
                    }
                }
                if common.json {
                    common.print(&row, "")?;
                }
            }
            line += &cells;
        }
        if columns.iter().any(|(_, suited)| suits(suited)) {
            common.print_text(line.trim_end())?;
        }
    }
    if let Some(path) = &args.trace {
        std::fs::write(path, Profile::trace_json(&profiles))
            .with_context(|| path.display().to_string())?;
    }
    Ok(all_ran)
}
