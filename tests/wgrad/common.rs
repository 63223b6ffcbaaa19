//! Devices and assertions.

use std::io::Write;
use std::sync::Once;

use wgrad::prelude::*;
use wgrad_core::backend::open;
use wgrad_wgpu::{Gpu, Options};

/// The GPU backend, if there is an adapter. In CI there must be one.
pub fn gpu_backend(options: Options) -> Option<Gpu> {
    static NOTE: Once = Once::new();
    let adapter = wgrad::adapters().first();
    if adapter.is_none() {
        assert!(std::env::var_os("CI").is_none(), "CI is set, but there is no GPU adapter");
        // Past the test harness, which would hide `eprintln!`.
        NOTE.call_once(|| {
            drop(writeln!(
                std::io::stderr(),
                "no GPU adapter was found, so the tests use the CPU alone"
            ))
        });
    }
    adapter.map(|adapter| Gpu::open(adapter, options).unwrap())
}

pub fn gpu_with(options: Options) -> Option<Device> {
    gpu_backend(options).map(|gpu| open(Box::new(gpu)))
}

pub fn gpu() -> Option<Device> {
    gpu_with(Options::default())
}

pub fn cpu() -> Device {
    wgrad::device("cpu").unwrap()
}

pub fn cpu_with(threads: usize, avx2: bool) -> Device {
    open(Box::new(
        wgrad_cpu::Cpu::open(wgrad_cpu::Options { threads: Some(threads), avx2 }).unwrap(),
    ))
}

pub fn reference() -> Device {
    wgrad::device("reference").unwrap()
}

/// Fresh handles to the CPU and the GPU.
pub fn backends() -> Vec<Device> {
    [cpu()].into_iter().chain(gpu()).collect()
}

/// Those, and the reference.
pub fn devices() -> Vec<Device> {
    [reference()].into_iter().chain(backends()).collect()
}

pub fn vector(values: &[f32], device: &Device) -> Tensor {
    Tensor::from_slice(values, [values.len()], device)
}

pub fn labels(values: &[i32], device: &Device) -> Tensor {
    Tensor::from_slice(values, [values.len()], device)
}

#[track_caller]
pub fn values(x: &Tensor) -> Vec<f32> {
    x.float().to_vec().unwrap()
}

pub fn bits(x: &Tensor) -> Vec<u32> {
    values(x).into_iter().map(f32::to_bits).collect()
}

pub fn weight_bits(module: &impl Module) -> Vec<Vec<u32>> {
    module.parameters().iter().map(|param| bits(&param.value())).collect()
}

#[track_caller]
pub fn assert_close(actual: &Tensor, expected: &[f32], tolerance: f32) {
    let (device, actual) = (actual.device(), values(actual));
    assert_eq!(actual.len(), expected.len(), "on {device}");
    for (i, (a, e)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (a - e).abs() <= tolerance,
            "on {device}, element {i} is {a}, not {e} ± {tolerance}"
        );
    }
}

#[track_caller]
pub fn assert_near(actual: &Tensor, expected: &Tensor, tolerance: f32) {
    assert_eq!(actual.shape(), expected.shape());
    assert_close(actual, &values(expected), tolerance);
}

/// Once warm, each `step` is one run of a cached plan.
#[track_caller]
pub fn assert_one_cached_run(device: &Device, mut step: impl FnMut()) {
    (0..4).for_each(|_| step());
    let warm = device.stats();
    (0..4).for_each(|_| step());
    let now = device.stats();
    assert_eq!((now.runs - warm.runs, now.plans_built), (4, warm.plans_built), "on {device}");
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}

/// The `file:line:` of the caller, less `lines_up`.
#[track_caller]
pub fn here(lines_up: u32) -> String {
    let location = std::panic::Location::caller();
    format!("{}:{}:", location.file(), location.line() - lines_up)
}

/// The message of the panic in `f`, followed by its place.
pub fn panic_of<T>(f: impl FnOnce() -> T) -> String {
    thread_local!(static LAST: std::cell::RefCell<String> = Default::default());
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            LAST.set(format!(
                "{} @ {}",
                info.payload_as_str().unwrap_or_default(),
                info.location().unwrap()
            ));
            earlier(info);
        }));
    });
    assert!(
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(f)).is_err(),
        "there was no panic"
    );
    LAST.take()
}

/// The layers and the input shape of a benchmark workload.
pub fn workload(name: &str) -> (ModelSpec, Vec<usize>) {
    let file: serde_json::Value =
        serde_json::from_str(include_str!("../../crates/cli/workloads.json")).unwrap();
    let found = file["training"]
        .as_array()
        .unwrap()
        .iter()
        .find(|workload| workload["name"] == name)
        .unwrap();
    (
        serde_json::from_value(found["layers"].clone()).unwrap(),
        serde_json::from_value(found["input"].clone()).unwrap(),
    )
}

/// A workload's model with its optimizer, and eight batches of noise.
pub struct Run {
    pub model: Sequential,
    pub optimizer: Box<dyn Optimizer>,
    data: (Tensor, Tensor),
    steps: usize,
}

impl Run {
    pub fn new(name: &str, batch: usize, device: &Device) -> Self {
        let (spec, input) = workload(name);
        device.seed(1);
        let model = spec.build(&input, device).unwrap();
        let data = (
            Tensor::uniform([&[8, batch], &input[..]].concat(), -1.7, 1.7, device),
            Tensor::randint([8, batch], 0, 10, device),
        );
        wgrad::realize(&[&data.0, &data.1]).unwrap();
        let optimizer: Box<dyn Optimizer> = match name {
            "mlp-small" | "lenet" | "convnet" => Box::new(Adam::new(&model, 1e-3)),
            _ => Box::new(SGD::new(&model, 0.01).momentum(0.9)),
        };
        Self { model, optimizer, data, steps: 0 }
    }

    /// Returns the loss.
    pub fn step(&mut self) -> wgrad::Result<Tensor> {
        self.steps += 1;
        let loss = cross_entropy(
            &self.model.forward(&self.data.0.select(0, self.steps % 8)),
            &self.data.1.select(0, self.steps % 8),
        );
        self.optimizer.step(loss.backward()).map(|()| loss)
    }
}

/// Whether `.ci/full` asks for the slow checks too.
pub fn is_full() -> bool {
    std::env::var_os("WGRAD_FULL_TESTS").is_some()
}
