//! Times the variants of the product kernel on an adapter, and keeps the winners in a table.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use wgrad_core::backend::{Kind, failure};
use wgrad_core::plan::{Code, Instruction, Kernel, Level, Operand, Product, Store, Work};
use wgrad_core::{Error, Result};

use crate::adapters::Adapter;
use crate::choice::{Choice, Tiling};
use crate::cost::cycles;
use crate::kernels::operand::Reading;
use crate::kernels::{Hardware, Placement, product};
use crate::queue::Queue;
use crate::shader::Target;
use crate::step::Step;

/// Variants that the model expects to be this many times slower than the best are not timed.
const HOPELESS: f64 = 1.8;
const WARM_UP: Duration = Duration::from_millis(250);
const ROUNDS: usize = 3;
/// A short launch is repeated until each compute unit has this much work, or this many times.
const TIMED_FLOPS: f64 = 3e7;
const MAX_REPEATS: f64 = 16.0;
/// How many elements of each variant's result are checked.
const SAMPLES: usize = 64;

/// Products that share a winner: their sizes round to the same powers of two.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Class {
    log_sizes: [u32; 4],
    readings: [Reading; 2],
    convolution: bool,
    mixed_precision: bool,
}

impl Class {
    fn of(product: &Product) -> Self {
        Self {
            log_sizes: product.sizes().map(|size| size.next_power_of_two().ilog2()),
            readings: Reading::of_both(product),
            convolution: product.left.patches.or(product.right.patches).is_some(),
            mixed_precision: product.mixed_precision,
        }
    }
}

/// The winners on one adapter.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Table(Vec<(Class, Choice)>);

impl Table {
    /// Another driver or another release has other kernels, and so another file.
    fn path(adapter: &Adapter) -> Option<PathBuf> {
        let folder = std::env::var_os("WGRAD_TUNING_DIR")
            .map(PathBuf::from)
            .or_else(|| Some(dirs::cache_dir()?.join("wgrad")))?;
        let name = format!(
            "{} {} {} {}",
            env!("CARGO_PKG_VERSION"),
            adapter.name,
            adapter.api,
            adapter.driver
        );
        Some(folder.join(name.replace(|c: char| !c.is_ascii_alphanumeric(), "-") + ".json"))
    }

    pub fn load(adapter: &Adapter) -> Result<Self> {
        let Some(path) = Self::path(adapter).filter(|path| path.exists()) else {
            return Ok(Self::default());
        };
        let bytes = std::fs::read(&path).map_err(|error| Error::file(&path, error))?;
        serde_json::from_slice(&bytes).map_err(|error| {
            Error::file(
                &path,
                format!("{error}: delete this tuning table, or run `wgrad tune` again"),
            )
        })
    }

    pub fn get(&self, product: &Product) -> Option<Choice> {
        let class = Class::of(product);
        self.0.iter().find(|(known, _)| *known == class).map(|(_, choice)| *choice)
    }
}

/// One variant's time on one product.
#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    choice: Choice,
    /// The time of a launch.
    pub seconds: f64,
    /// Whether its results agreed with sums in f64.
    pub correct: bool,
}

/// What tuning found for one product.
#[derive(Clone, Debug, Serialize)]
pub struct Tuned {
    /// The product's kind and size.
    pub name: String,
    /// Its batches, rows, columns and depth.
    pub sizes: [usize; 4],
    /// The time of the variant that is used without tuning.
    pub default_seconds: f64,
    /// Every variant that was timed: the right ones first, and of those the fastest.
    pub trials: Vec<Trial>,
    class: Class,
}

/// Collects the results of a GPU that was opened with it.
#[derive(Clone, Default)]
pub struct Tuner(Arc<Mutex<Vec<Tuned>>>);

impl Tuner {
    /// The results so far.
    pub fn results(&self) -> Vec<Tuned> {
        self.0.lock().clone()
    }

    /// Adds the winners to `adapter`'s table, and returns its path.
    pub fn save(&self, adapter: &Adapter) -> Result<PathBuf> {
        let path = Table::path(adapter)
            .ok_or_else(|| Error::invalid("there is no cache folder: set WGRAD_TUNING_DIR"))?;
        let mut table = Table::load(adapter).unwrap_or_default();
        for tuned in self.0.lock().iter() {
            table.0.retain(|(class, _)| *class != tuned.class);
            table.0.push((tuned.class.clone(), tuned.trials[0].choice));
        }
        let write = || -> std::io::Result<()> {
            // Renaming keeps a program that starts meanwhile from reading half a table.
            let partial = path.with_extension(std::process::id().to_string());
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            std::fs::write(&partial, serde_json::to_vec(&table)?)?;
            std::fs::rename(partial, &path)
        };
        write().map_err(|error| Error::file(&path, error))?;
        Ok(path)
    }

    /// `counts` are the sizes of the values that the operands read.
    pub(crate) fn tune(
        &self,
        product: &Product,
        counts: [usize; 2],
        queue: &mut Queue,
        hardware: &Hardware,
        tiling: &mut Tiling,
    ) -> Result<()> {
        if tiling.table.get(product).is_some() {
            return Ok(());
        }
        let default = tiling.choose(product, hardware);
        let mut choices = Choice::candidates(product, hardware);
        choices.retain(|choice| {
            cycles(*choice, product, hardware) <= HOPELESS * cycles(default, product, hardware)
        });
        if !choices.contains(&default) {
            choices.push(default);
        }
        let mut trials = run_trials(product, counts, &choices, queue, hardware)?;
        trials.sort_by(|a, b| b.correct.cmp(&a.correct).then(a.seconds.total_cmp(&b.seconds)));
        let name = Work::Product(product.clone().into()).to_string();
        if !trials[0].correct {
            return Err(failure(format!("no variant computes {name} rightly on this adapter")));
        }
        let default_seconds = trials
            .iter()
            .find(|trial| trial.choice == default)
            .map_or(f64::NAN, |trial| trial.seconds);
        tiling.table.0.push((Class::of(product), trials[0].choice));
        self.0.lock().push(Tuned {
            name,
            sizes: product.sizes(),
            default_seconds,
            trials,
            class: Class::of(product),
        });
        Ok(())
    }
}

/// Spreads consecutive numbers evenly over `0..2³²`.
fn scatter(number: usize) -> u32 {
    ((number as u64 + 1).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

fn run_trials(
    product: &Product,
    counts: [usize; 2],
    choices: &[Choice],
    queue: &mut Queue,
    hardware: &Hardware,
) -> Result<Vec<Trial>> {
    // Slots 0 and 1 are the operands, 2 the result, and 3 scratch memory. Every slice starts at 0.
    let mut product = product.clone();
    product.left.source = 0;
    product.right.source = 1;
    let program =
        vec![Instruction { code: Code::Product, kind: Kind::Float, level: Level::Element }];
    let kernel = Kernel {
        work: Work::Product(product.clone().into()),
        program,
        stores: vec![Store { value: 2, register: 0 }],
    };
    let scalars = vec![0; kernel.scalars().last().map_or(0, |last| last + 1)];
    let placement = Placement { slot_of: &[0, 1, 2], kinds: &[Kind::Float; 3], scratch: 3 };
    let lowered: Vec<_> = choices
        .iter()
        .flat_map(|&choice| product::lower(&kernel, &product, None, &placement, hardware, choice))
        .collect();
    let count = kernel.count(Level::Element);
    let scratch_bytes = lowered.iter().map(|variant| variant.scratch_bytes).max().unwrap_or(0);
    let sizes = [4 * counts[0], 4 * counts[1], 4 * count, scratch_bytes, 4 * SAMPLES];
    let buffers = sizes
        .iter()
        .map(|bytes| Queue::storage(queue.context, bytes.max(&1).next_multiple_of(256)))
        .collect::<Result<Vec<_>>>()?;
    let inputs = [0, 1].map(|side| {
        (0..counts[side])
            .map(|i| scatter(2 * i + side).cast_signed() as f32 / 2f32.powi(31))
            .collect::<Vec<_>>()
    });
    for (buffer, input) in buffers.iter().zip(&inputs) {
        queue.write(buffer, bytemuck::cast_slice(input))?;
    }
    let samples: Vec<_> =
        (1..SAMPLES).map(|i| scatter(i) as usize % count).chain([count - 1]).collect();
    let expected: Vec<_> = samples.iter().map(|&index| exact(&product, &inputs, index)).collect();

    let (variants, _) = Step::compile(queue.context, lowered)?;
    let bind = |step: &Step| {
        let slots = step.targets.iter().filter_map(|target| {
            if let Target::Slot(slot) = target { Some(&buffers[*slot]) } else { None }
        });
        step.bind(queue.context, slots)
    };
    let bind_groups: Vec<Vec<_>> =
        variants.iter().map(|steps| steps.iter().map(bind).collect()).collect();
    let encode = |variant: usize, pass: &mut wgpu::ComputePass| {
        for (step, group) in variants[variant].iter().zip(&bind_groups[variant]) {
            step.encode(pass, group, &scalars);
        }
    };
    let mut correct = Vec::new();
    for variant in 0..variants.len() {
        let mut encoder = queue.encoder();
        encoder.clear_buffer(&buffers[2], 0, None);
        encode(variant, &mut encoder.begin_compute_pass(&Default::default()));
        for (place, &index) in (0..).zip(&samples) {
            encoder.copy_buffer_to_buffer(&buffers[2], 4 * index as u64, &buffers[4], 4 * place, 4);
        }
        queue.submit(encoder)?;
        let close = |(bits, (sum, allowed)): (u32, &(f64, f64))| {
            (f64::from(f32::from_bits(bits)) - sum).abs() <= *allowed
        };
        correct.push(queue.read(&buffers[4], SAMPLES)?.into_iter().zip(&expected).all(close));
    }

    // Short launches are timed in a row, as a step runs them.
    let repeats =
        (TIMED_FLOPS * hardware.units as f64 / kernel.flops()).clamp(1.0, MAX_REPEATS) as usize;
    // A GPU's clock climbs after it has idled through the compilation. Variants alternate, and
    // each counts with its best of the last rounds.
    let mut rounds = Vec::new();
    let start = Instant::now();
    while rounds.len() < ROUNDS || start.elapsed() < WARM_UP {
        rounds.push(queue.time(variants.len(), |variant, pass| {
            for _ in 0..repeats {
                encode(variant, pass);
            }
        })?);
    }
    let best = |variant: usize| {
        rounds[rounds.len() - ROUNDS..]
            .iter()
            .map(|round| round[variant])
            .fold(f64::INFINITY, f64::min)
    };
    let trial = |(variant, (&choice, correct))| Trial {
        choice,
        seconds: best(variant) / repeats as f64,
        correct,
    };
    Ok(choices.iter().zip(correct).enumerate().map(trial).collect())
}

/// One element of the product in f64, and how far rounding may take a kernel from it.
fn exact(product: &Product, inputs: &[Vec<f32>; 2], index: usize) -> (f64, f64) {
    let [_, rows, columns, depth] = product.sizes();
    let factors = |operand: &Operand, outer: usize| {
        let addresses = operand.addresses(index / (rows * columns), outer, operand.batch.offset);
        addresses
            .map(|address| address.map_or(0.0, |at| f64::from(inputs[operand.source][at])))
            .collect::<Vec<_>>()
    };
    let left = factors(&product.left, index / columns % rows);
    let right = factors(&product.right, index % columns);
    let rounding = if product.mixed_precision { 2e-3 } else { 1e-4 };
    (left.iter().zip(&right).map(|(a, b)| a * b).sum(), rounding * (depth as f64).sqrt())
}
