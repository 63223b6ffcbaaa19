//! Shapes that change from step to step: the number of shaders levels off, and no bit depends on
//! the shapes that came before.

use std::any::Any;
use std::collections::HashSet;
use std::sync::Arc;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wgrad::nn::{AttentionOptions, scaled_dot_product_attention};
use wgrad::prelude::*;
use wgrad_core::backend::{Backend, Compiled, Counters, Fault, Kind, Launch, Memory, open};
use wgrad_core::plan::{Limits, Plan};
use wgrad_wgpu::{AdapterKind, Gpu, Options};

use crate::common::*;

const SHAPES: usize = 40;
const MOST_SHADERS: u64 = 160;
/// Of those, how many the second half of the shapes may add.
const MOST_LATE_SHADERS: u64 = 10;

const VOCABULARY: usize = 1000;
const MAX_LENGTH: usize = 256;
const HEADS: usize = 4;

/// Writes a GPU's shaders and counts the different ones. It compiles and runs nothing, so full-size
/// models take no time, and every read gives zeros.
struct DryRun {
    gpu: Gpu,
    shaders: HashSet<Arc<str>>,
}

impl Backend for DryRun {
    fn name(&self) -> String {
        self.gpu.name()
    }

    fn description(&self) -> String {
        self.gpu.description()
    }

    fn limits(&self) -> Limits {
        self.gpu.limits()
    }

    fn allocate(&mut self, _: usize) -> wgrad::Result<Box<Memory>> {
        Ok(Box::new(()))
    }

    fn write(&mut self, _: &Memory, _: Kind, _: &[u8]) -> wgrad::Result<()> {
        Ok(())
    }

    fn read(&mut self, _: &Memory, _: Kind, count: usize) -> wgrad::Result<Vec<u32>> {
        Ok(vec![0; count])
    }

    fn compile(&mut self, plan: &Arc<Plan>) -> wgrad::Result<Compiled> {
        let shaders = self.gpu.shaders(plan);
        let dispatches = shaders.len();
        self.shaders.extend(shaders);
        Ok(Compiled { program: Box::new(()), scratch_bytes: 0, dispatches })
    }

    fn run(&mut self, _: &mut dyn Any, _: &Launch) -> wgrad::Result<Vec<f64>> {
        Ok(Vec::new())
    }

    fn take_faults(&mut self) -> wgrad::Result<Vec<Fault>> {
        Ok(Vec::new())
    }

    fn counters(&self) -> Counters {
        Counters { shaders_compiled: self.shaders.len() as u64, ..Counters::default() }
    }
}

fn dry_run(kind: AdapterKind) -> Option<Device> {
    let gpu = gpu_backend(Options { kind: Some(kind), ..Options::default() })?;
    Some(open(Box::new(DryRun { gpu, shaders: HashSet::new() })))
}

fn tokens(shape: [usize; 2], device: &Device) -> Tensor {
    let codes: Vec<_> = (0..shape[0] * shape[1]).map(|i| (i * 37 % VOCABULARY) as i32).collect();
    Tensor::from_slice(&codes, shape, device)
}

#[derive(Module)]
struct Transformer {
    tokens: Embedding,
    positions: Embedding,
    attention_norm: LayerNorm,
    attention: MultiheadAttention,
    mlp: Residual,
    head: Sequential,
}

impl Transformer {
    fn new(width: usize, device: &Device) -> Self {
        let mlp = Sequential::new()
            .append(LayerNorm::new([width], device))
            .append(Linear::new(width, 4 * width, device))
            .append(GELU)
            .append(Linear::new(4 * width, width, device));
        Self {
            tokens: Embedding::new(VOCABULARY, width, device),
            positions: Embedding::new(MAX_LENGTH, width, device),
            attention_norm: LayerNorm::new([width], device),
            attention: MultiheadAttention::new(width, HEADS, device).batch_first(true).causal(true),
            mlp: Residual::new(mlp),
            head: Sequential::new()
                .append(LayerNorm::new([width], device))
                .append(Linear::new(width, VOCABULARY, device)),
        }
    }

    /// The logits after one more token, whose key and value are added to `cache`.
    fn decode(&self, token: &Tensor, cache: &mut Option<[Tensor; 2]>) -> Tensor {
        let position = cache.as_ref().map_or(0, |[keys, _]| keys.size(2));
        let position = Tensor::from_slice(&[position as i32], [1], token.device());
        let x = self.tokens.forward(token) + self.positions.forward(&position);
        let projected =
            self.attention_norm.forward(&x).linear(&self.attention.in_proj_weight.value());
        let [query, mut keys, mut values] =
            projected.chunk(2).map(|part| part.reshape((x.size(0), HEADS, 1, -1)));
        if let Some([old_keys, old_values]) = cache.take() {
            keys = Tensor::cat(&[old_keys, keys], 2);
            values = Tensor::cat(&[old_values, values], 2);
        }
        let mixed =
            scaled_dot_product_attention(&query, &keys, &values, AttentionOptions::default());
        *cache = Some([keys, values]);
        let x = &x + self.attention.out_proj.forward(&mixed.reshape(x.shape()));
        self.head.forward(&self.mlp.forward(&x))
    }
}

impl Layer for Transformer {
    fn forward(&self, text: &Tensor) -> Tensor {
        let positions = self.positions.forward(&Tensor::arange(text.size(1), text.device()));
        let x = self.tokens.forward(text) + positions;
        let x = &x + self.attention.forward(&self.attention_norm.forward(&x));
        self.head.forward(&self.mlp.forward(&x))
    }
}

#[derive(Module)]
struct Recurrent {
    tokens: Embedding,
    lstm: LSTM,
    head: Linear,
}

impl Recurrent {
    fn new(width: usize, device: &Device) -> Self {
        Self {
            tokens: Embedding::new(VOCABULARY, width, device),
            lstm: LSTM::new(width, width, device).batch_first(true),
            head: Linear::new(width, VOCABULARY, device),
        }
    }
}

impl Layer for Recurrent {
    fn forward(&self, text: &Tensor) -> Tensor {
        self.head.forward(&self.lstm.run(&self.tokens.forward(text), None).0)
    }
}

/// Its last convolution has enough channels for Winograd's method on a card, at most image sizes.
fn convnet(device: &Device) -> Sequential {
    let block = |inputs: usize, outputs: usize, stride: usize| {
        Sequential::new()
            .append(Conv2d::new(inputs, outputs, 3, device).stride(stride).padding(1))
            .append(BatchNorm2d::new(outputs, device))
            .append(ReLU)
    };
    Sequential::new()
        .append(block(3, 64, 1))
        .append(MaxPool2d::new(2))
        .append(block(64, 512, 2))
        .append(block(512, 512, 1))
        .append(GlobalAvgPool2d)
        .append(Flatten)
        .append(Linear::new(512, 10, device))
}

fn text_loss(model: &impl Layer, shape: [usize; 2], device: &Device) -> Tensor {
    let logits = model.forward(&tokens(shape, device));
    cross_entropy(&logits.reshape((-1, VOCABULARY)), &tokens(shape, device).flatten(0))
}

fn image_loss(model: &impl Layer, [images, height, width]: [usize; 3], device: &Device) -> Tensor {
    let pixels: Vec<_> =
        (0..images * 3 * height * width).map(|i| (i % 251) as f32 / 251.0).collect();
    let x = Tensor::from_slice(&pixels, [images, 3, height, width], device);
    cross_entropy(&model.forward(&x), &labels(&vec![3; images], device))
}

/// The number of shaders after each of [`SHAPES`] steps.
fn shader_counts(device: &Device, mut step: impl FnMut()) -> Vec<u64> {
    let count = |_| {
        step();
        device.stats().shaders_compiled
    };
    (0..SHAPES).map(count).collect()
}

fn train_on_texts(model: &impl Layer, seed: u64, device: &Device) -> Vec<u64> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut adamw = AdamW::new(model, 1e-3);
    shader_counts(device, || {
        let shape = [random.random_range(1..=64), random.random_range(16..=MAX_LENGTH)];
        adamw.step(text_loss(model, shape, device).backward()).unwrap();
    })
}

fn train_on_images(model: &impl Layer, seed: u64, device: &Device) -> Vec<u64> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut adamw = AdamW::new(model, 1e-3);
    shader_counts(device, || {
        let shape = [16, random.random_range(32..=128), random.random_range(32..=128)];
        adamw.step(image_loss(model, shape, device).backward()).unwrap();
    })
}

fn decode_afresh(model: &Transformer, device: &Device) -> Vec<u64> {
    let mut length = 0;
    shader_counts(device, || {
        length += 1;
        let logits = no_grad(|| model.forward(&tokens([1, length], device)).select(1, -1));
        logits.argmax(-1).realize().unwrap();
    })
}

fn decode_with_cache(model: &Transformer, device: &Device) -> Vec<u64> {
    let mut cache = None;
    shader_counts(device, || {
        let logits = no_grad(|| model.decode(&tokens([1, 1], device), &mut cache));
        logits.argmax(-1).realize().unwrap();
    })
}

#[track_caller]
fn assert_levels_off(run: impl Fn(&Device) -> Vec<u64>) {
    for kind in [AdapterKind::Discrete, AdapterKind::Software] {
        let Some(device) = dry_run(kind) else { return };
        let counts = run(&device);
        let all = counts[SHAPES - 1];
        let late = all - counts[SHAPES / 2 - 1];
        assert!(all <= MOST_SHADERS && late <= MOST_LATE_SHADERS, "{kind:?}: {counts:?}");
    }
}

#[test]
fn shaders_level_off_for_a_transformer() {
    assert_levels_off(|device| train_on_texts(&Transformer::new(128, device), 0, device));
}

/// Each length of the last stretch has a few kernels of its own, so the tail is longer here.
#[test]
fn an_lstm_has_few_shaders() {
    let Some(device) = dry_run(AdapterKind::Discrete) else { return };
    let counts = train_on_texts(&Recurrent::new(128, &device), 0, &device);
    assert!(counts[SHAPES - 1] <= MOST_SHADERS, "{counts:?}");
}

#[test]
fn shaders_level_off_for_a_convnet() {
    assert_levels_off(|device| train_on_images(&convnet(device), 0, device));
}

#[test]
fn shaders_level_off_in_decoding() {
    assert_levels_off(|device| decode_afresh(&Transformer::new(128, device), device));
    assert_levels_off(|device| decode_with_cache(&Transformer::new(128, device), device));
}

#[test]
fn no_bit_depends_on_the_shapes_that_came_before() {
    let shapes = [[2, 9], [3, 21], [2, 12]];
    let gradients = |order: [usize; 3]| {
        let device = gpu()?;
        device.seed(1);
        let model = Transformer::new(16, &device);
        let mut by_shape = vec![Vec::new(); shapes.len()];
        for number in order {
            let loss = text_loss(&model, shapes[number], &device);
            by_shape[number] = bits(loss.backward().get(&model.tokens.weight).unwrap());
        }
        Some(by_shape)
    };
    assert!(gradients([0, 1, 2]) == gradients([2, 1, 0]));
}

#[test]
fn sizes_that_do_not_fit_the_immediates_still_reach_the_shader() {
    let minimal = Options { minimal: true, ..Default::default() };
    for device in gpu().into_iter().chain(gpu_with(minimal)) {
        let positions: Vec<_> = (0..4096).collect();
        let x = Tensor::from_slice(&positions, [2; 12], &device);
        let reversed = x.permute(Vec::from_iter((0..12).rev())).flatten(0) + x.flatten(0);
        let expected =
            positions.iter().map(|&n: &i32| n + ((n as u32).reverse_bits() >> 20) as i32);
        assert_eq!(reversed.to_vec::<i32>().unwrap(), expected.collect::<Vec<_>>());
        assert!(device.last_plan().unwrap().contains("2×1, 2×2, 2×4, 2×8"));
    }
}
