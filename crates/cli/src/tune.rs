//! `wgrad tune`.

use anyhow::Result;
use serde_json::json;

use crate::Common;
use crate::workloads::Selection;

/// Returns whether every variant gave right results.
pub fn run(common: &Common, selection: &Selection) -> Result<bool> {
    let workloads = selection.load()?;
    let name = if common.device_name() == "auto" { "gpu" } else { common.device_name() };
    let (results, path) = wgrad::tune(name, |device| {
        for workload in selection.for_device(&workloads, device) {
            note!("tuning the products of {}", workload.name());
            workload.prepare(device, selection.mixed_precision)?(0)?;
        }
        device.synchronize()
    })?;
    common.print_text(format_args!(
        "{:<30} {:>8} {:>11} {:>9} {:>6}",
        "product", "variants", "default µs", "best µs", "wrong"
    ))?;
    let wrong = |tuned: &wgrad::Tuned| tuned.trials.iter().filter(|trial| !trial.correct).count();
    for tuned in &results {
        let default = tuned.default_seconds * 1e6;
        let best = tuned.trials[0].seconds * 1e6;
        common.print(
            json!(tuned),
            format_args!(
                "{:<30} {:>8} {default:>11.1} {best:>9.1} {:>6}",
                tuned.name,
                tuned.trials.len(),
                wrong(tuned)
            ),
        )?;
    }
    note!("saved the winners in {}", path.display());
    Ok(results.iter().all(|tuned| wrong(tuned) == 0))
}
