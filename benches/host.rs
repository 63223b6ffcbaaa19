//! The host's share of a step: recording, differentiating, and finding the plan.
//!
//! Tensors are tiny, so that the arithmetic does not count. Run it with `cargo bench --bench host`.

use criterion::{Criterion, Throughput};
use wgrad::prelude::*;

const CHAIN: usize = 100;

fn chain(x: &Tensor) -> Tensor {
    (0..CHAIN).fold(x.clone(), |y, _| y * x)
}

fn nodes(criterion: &mut Criterion, device: &Device) {
    let x = Tensor::from_slice(&[1f32; 4], [4], device);
    let leaf = x.requires_grad();
    let mut group = criterion.benchmark_group("each operation");
    group.throughput(Throughput::Elements(CHAIN as u64));
    group.bench_function("record and drop", |bencher| bencher.iter(|| chain(&x)));
    group.bench_function("record, run and drop", |bencher| bencher.iter(|| chain(&x).realize()));
    group.bench_function("record and differentiate", |bencher| {
        bencher.iter(|| chain(&leaf).sum(..).backward())
    });
    group.finish();
}

fn step(criterion: &mut Criterion, device: &Device) {
    let hidden = |model: Sequential| {
        model.append(Linear::new(4, 4, device)).append(ReLU).append(Dropout::new(0.2))
    };
    let model = hidden(hidden(Sequential::new())).append(Linear::new(4, 4, device));
    let (x, y) =
        (Tensor::from_slice(&[1f32; 32], [8, 4], device), Tensor::from_slice(&[1; 8], [8], device));
    let mut adam = Adam::new(&model, 1e-3);
    criterion.bench_function("a step of three layers", |bencher| {
        bencher.iter(|| adam.step(cross_entropy(&model.forward(&x), &y).backward()));
    });
}

fn main() -> wgrad::Result<()> {
    let (mut criterion, device) =
        (Criterion::default().configure_from_args(), wgrad::device("cpu")?);
    nodes(&mut criterion, &device);
    step(&mut criterion, &device);
    criterion.final_summary();
    Ok(())
}
