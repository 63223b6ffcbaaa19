//! What changing shapes cost: 120 batches of lengths 16 to 256, with new plans and then with warm ones.
//!
//! Run it with `cargo bench --bench shapes -- transformer`, or `lstm`. `shapes.py` is PyTorch's side.

use std::time::Instant;

use wgrad::prelude::*;

const WORDS: usize = 1000;
const WIDTH: usize = 128;
const BATCH: usize = 16;

fn transformer(device: &Device) -> Sequential {
    let norm = || Sequential::new().append(LayerNorm::new([WIDTH], device));
    let block = |model: Sequential| {
        let attention = MultiheadAttention::new(WIDTH, 4, device).batch_first(true).causal(true);
        let mlp = norm()
            .append(Linear::new(WIDTH, 4 * WIDTH, device))
            .append(GELU)
            .append(Linear::new(4 * WIDTH, WIDTH, device));
        model.append(Residual::new(norm().append(attention))).append(Residual::new(mlp))
    };
    block(block(Sequential::new()))
}

/// The most memory that the process has had, in MB. Only Linux says.
fn peak_memory() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find(|line| line.starts_with("VmHWM"))?;
    Some(line.split_whitespace().nth(1)?.parse::<usize>().ok()? >> 10)
}

fn main() -> wgrad::Result<()> {
    let device = wgrad::device("auto")?;
    let body = if std::env::args().any(|argument| argument == "lstm") {
        Sequential::new().append(LSTM::new(WIDTH, WIDTH, &device).batch_first(true))
    } else {
        transformer(&device)
    };
    let model = Sequential::new()
        .append(Embedding::new(WORDS, WIDTH, &device))
        .append(body)
        .append(Linear::new(WIDTH, WORDS, &device));
    let mut adamw = AdamW::new(&model, 1e-3);
    let memory_before = peak_memory();
    for pass in ["first", "second", "third"] {
        let before = device.stats();
        let start = Instant::now();
        for batch in 0..120 {
            // No two are equal.
            let length = 16 + batch * 149 % 241;
            let words: Vec<_> = (0..BATCH * length).map(|at| (at * 7 % WORDS) as i32).collect();
            let x = Tensor::from_slice(&words, [BATCH, length], &device);
            let loss = cross_entropy(&model.forward(&x).reshape([-1, WORDS as i64]), &x.flatten(0));
            adamw.step(loss.backward())?;
        }
        device.synchronize()?;
        let stats = device.stats();
        println!(
            "{pass} pass: {:.2} s, {:.2} s of it on the device; {} plans built, {} MB in buffers",
            start.elapsed().as_secs_f64(),
            (stats.device_time - before.device_time).as_secs_f64(),
            stats.plans_built - before.plans_built,
            (stats.live_bytes + stats.cached_bytes) >> 20
        );
    }
    if let Some((before, peak)) = memory_before.zip(peak_memory()) {
        println!("peak memory: {peak} MB, {} MB of it for training", peak - before);
    }
    Ok(())
}
