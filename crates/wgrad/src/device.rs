//! Choosing a device by name.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Once;

use wgrad_core::backend::{Backend, open};
use wgrad_core::{Device, Error, Result};
use wgrad_cpu::{Checked, Cpu, Reference};
use wgrad_train::Launch;
use wgrad_wgpu::{Adapter, AdapterKind, Gpu, Options, Tuned, Tuner, adapters};

/// Opens a device.
///
/// | Name | Device |
/// |---|---|
/// | `auto` | what `WGRAD_DEVICE` names; without it, the best real GPU, or else `cpu` |
/// | `cpu` | SIMD on all cores, or on `WGRAD_THREADS` of them |
/// | `gpu` | the best adapter, even a software one |
/// | `gpu:N` | that one of [`adapters`] |
/// | `reference` | plain f64 loops: slow, and right |
/// | `checked:DEVICE` | that device, with every kernel compared with the reference |
///
/// Under `mpirun`, `auto` and `gpu` take the GPU of the local rank, and `cpu` its part of the cores.
///
/// Falling back to the CPU or to a software adapter is noted once on standard error.
///
/// ```
/// # use wgrad::prelude::*;
/// let device = wgrad::device("auto")?;
/// device.seed(0);
/// println!("{device}: {}", device.description());
/// assert!(wgrad::device("tpu").is_err());
/// # Ok::<(), wgrad::Error>(())
/// ```
pub fn device(name: &str) -> Result<Device> {
    Ok(open(backend(&resolved(name))?))
}

/// Prints `text` once for each machine.
fn note(once: &Once, text: &str) {
    if Launch::detect().is_none_or(|launch| launch.local_rank == 0) {
        once.call_once(|| drop(writeln!(std::io::stderr(), "wgrad: {text}")));
    }
}

fn resolved(name: &str) -> String {
    let chosen = std::env::var("WGRAD_DEVICE")
        .ok()
        .filter(|chosen| name.trim().eq_ignore_ascii_case("auto") && !chosen.trim().is_empty());
    chosen.as_deref().unwrap_or(name).trim().to_lowercase()
}

fn backend(name: &str) -> Result<Box<dyn Backend>> {
    static FELL_BACK: Once = Once::new();
    let has_real_gpu = || adapters().first().is_some_and(|best| best.kind != AdapterKind::Software);
    Ok(match name.strip_prefix("checked:") {
        Some(inner) if !inner.starts_with("checked") && inner != "reference" => {
            Box::new(Checked::new(backend(inner)?))
        }
        None if name == "reference" => Box::new(Reference::default()),
        None if name == "cpu" => {
            let launch = Launch::detect().filter(|_| std::env::var_os("WGRAD_THREADS").is_none());
            Box::new(Cpu::open(wgrad_cpu::Options {
                threads: launch.map(Launch::threads),
                ..Default::default()
            })?)
        }
        None if name == "auto" && !has_real_gpu() => {
            note(&FELL_BACK, "no GPU was found, so this runs on the CPU");
            backend("cpu")?
        }
        _ => Box::new(Gpu::open(adapter(name)?, Options::default())?),
    })
}

fn adapter(name: &str) -> Result<&'static Adapter> {
    static IS_SOFTWARE: Once = Once::new();
    let index = if matches!(name, "auto" | "gpu") {
        // A built-in GPU beside the cards would hold the others back.
        let is_alike =
            |other: &&Adapter| (other.kind, &other.api) == (adapters()[0].kind, &adapters()[0].api);
        let alike: Vec<_> =
            adapters().iter().filter(is_alike).map(|adapter| adapter.index).collect();
        let turn = Launch::detect().map_or(0, |launch| launch.local_rank);
        Some(alike.iter().copied().cycle().nth(turn).unwrap_or(0))
    } else {
        name.strip_prefix("gpu:").and_then(|index| index.parse().ok())
    };
    let index: usize = index.ok_or_else(|| Error::UnknownDevice { name: name.to_owned() })?;
    let adapter = adapters().get(index).ok_or_else(|| Error::NoAdapter {
        reason: match adapters().len() {
            0 => "no Vulkan, Metal or DirectX 12 adapter was found: install a driver, or use the device `cpu`".into(),
            count => format!("there is no {name}: the last adapter is gpu:{}", count - 1),
        },
    })?;
    if adapter.kind == AdapterKind::Software {
        note(
            &IS_SOFTWARE,
            &format!(
                "{} is a software adapter: it emulates a GPU, and is much slower than `cpu`",
                adapter.name
            ),
        );
    }
    Ok(adapter)
}

/// Finds the fastest kernel variants for the products in `work`, on the GPU called `name`.
///
/// Each variant is timed and checked. The winners are saved for the adapter, in `WGRAD_TUNING_DIR`
/// or else the user's cache folder, and every later [`device`] uses them. Returns the measurements
/// and that file's path. Another variant adds in another order, so results may change in the last bits.
pub fn tune(name: &str, work: impl FnOnce(&Device) -> Result<()>) -> Result<(Vec<Tuned>, PathBuf)> {
    let name = resolved(name);
    if matches!(name.as_str(), "cpu" | "reference") || name.starts_with("checked:") {
        return Err(Error::invalid(format!("only a GPU has variants to tune, not {name}")));
    }
    let adapter = adapter(&name)?;
    let tuner = Tuner::default();
    work(&open(Box::new(Gpu::open(
        adapter,
        Options { tuner: Some(tuner.clone()), ..Options::default() },
    )?)))?;
    Ok((tuner.results(), tuner.save(adapter)?))
}
