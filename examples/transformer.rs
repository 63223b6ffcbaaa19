//! A character-level transformer, which learns a text and then writes more of it.
//!
//! `cargo run --release --example transformer -- [STEPS] [TEXT_FILE] [CHARACTERS]`

use std::collections::BTreeSet;
use std::time::Instant;

use wgrad::prelude::*;

const CONTEXT: usize = 64;
const WIDTH: usize = 128;
const HEADS: usize = 4;
const BLOCKS: usize = 3;
const BATCH_SIZE: usize = 16;

fn block(device: &Device) -> Sequential {
    let attention = Sequential::new()
        .append(LayerNorm::new([WIDTH], device))
        .append(MultiheadAttention::new(WIDTH, HEADS, device).batch_first(true).causal(true));
    let mixer = Sequential::new()
        .append(LayerNorm::new([WIDTH], device))
        .append(Linear::new(WIDTH, 4 * WIDTH, device))
        .append(GELU)
        .append(Linear::new(4 * WIDTH, WIDTH, device));
    Sequential::new().append(Residual::new(attention)).append(Residual::new(mixer))
}

#[derive(Module)]
struct Transformer {
    characters: Embedding,
    positions: Embedding,
    blocks: Vec<Sequential>,
    norm: LayerNorm,
    head: Linear,
}

impl Layer for Transformer {
    /// From `[texts, length]` characters to the logits of each one's successor.
    fn forward(&self, text: &Tensor) -> Tensor {
        let positions = self.positions.forward(&Tensor::arange(text.size(1), text.device()));
        let embedded = self.characters.forward(text) + positions;
        let x = self.blocks.iter().fold(embedded, |x, block| block.forward(&x));
        self.head.forward(&self.norm.forward(&x))
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let steps: u32 = std::env::args().nth(1).map_or(Ok(1000), |steps| steps.parse())?;
    let text = match std::env::args().nth(2) {
        Some(path) => std::fs::read_to_string(path)?,
        None => include_str!("../LICENSE-APACHE").split_whitespace().collect::<Vec<_>>().join(" "),
    };
    let sampled: u32 = std::env::args().nth(3).map_or(Ok(400), |count| count.parse())?;
    let alphabet = Vec::from_iter(BTreeSet::from_iter(text.chars()));
    let mut codes: Vec<_> =
        text.chars().map(|c| alphabet.partition_point(|&other| other < c) as i32).collect();

    let device = wgrad::device("auto")?;
    let corpus = Tensor::from_slice(&codes, [codes.len()], &device);
    let windows = corpus.unfold(0, CONTEXT + 1, 1);
    let model = Transformer {
        characters: Embedding::new(alphabet.len(), WIDTH, &device),
        positions: Embedding::new(CONTEXT, WIDTH, &device),
        blocks: (0..BLOCKS).map(|_| block(&device)).collect(),
        norm: LayerNorm::new([WIDTH], &device),
        head: Linear::new(WIDTH, alphabet.len(), &device),
    };
    let mut adamw = AdamW::new(&model, 2e-3);

    let start = Instant::now();
    for step in 1..=steps {
        let starts = Tensor::randint([BATCH_SIZE], 0, windows.size(0) as i32, &device);
        let batch = windows.index_select(0, &starts);
        let logits = model.forward(&batch.slice(1, ..-1));
        let loss =
            cross_entropy(&logits.reshape((-1, alphabet.len())), &batch.slice(1, 1..).flatten(0));
        adamw.step(loss.backward().clip_norm(&model.parameters(), 1.0))?;
        if step % 100 == 0 || step == steps {
            println!(
                "step {step}: loss {:.3}, {:.2?} a step",
                loss.item()?,
                start.elapsed() / step
            );
        }
    }

    let start = Instant::now();
    codes.truncate(1);
    for _ in 0..sampled {
        let recent = &codes[codes.len().saturating_sub(CONTEXT)..];
        let recent = Tensor::from_slice(recent, [1, recent.len()], &device);
        let logits = no_grad(|| model.forward(&recent).select(1, -1));
        codes.extend(Tensor::categorical(&(logits / 0.7), &device).to_vec::<i32>()?);
    }
    println!("{}", String::from_iter(codes.iter().map(|&code| alphabet[code as usize])));
    println!("{:.2?} a character", start.elapsed() / sampled);
    Ok(())
}
