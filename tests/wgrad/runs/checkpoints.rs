//! Checkpoints in a hand-written loop.

use std::path::Path;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wgrad::prelude::*;
use wgrad::train::{Progress, load_checkpoint, read_checkpoint, save_checkpoint};

use super::*;
use crate::common::*;

/// Steps 1 to 15: three epochs of five batches.
const STEPS: usize = 15;

struct Loop {
    data: TensorDataset,
    model: Sequential,
    adam: Adam,
    scheduler: Scheduler,
    scaler: GradScaler,
    progress: Progress,
}

impl Loop {
    /// The data is always the same. All else depends on the seed.
    fn new(device: &Device, seed: u64) -> Self {
        device.seed(0);
        let data = images(device);
        device.seed(seed);
        let model = model(device);
        let mut adam = Adam::new(&model, 0.05);
        let scheduler = Scheduler::new(OneCycleLR::new(STEPS), &mut adam);
        let (scaler, progress) =
            (GradScaler::new(device).growth_interval(4), Progress::new(&data, 5));
        Self { data, model, adam, scheduler, scaler, progress }
    }

    fn run_until(&mut self, steps: usize) {
        while self.progress.steps() < steps {
            let Some(batch) = self.progress.batches(&self.data).next() else {
                self.progress.end_epoch();
                continue;
            };
            let (x, y) = batch.unwrap();
            let loss = cross_entropy(&self.model.forward(&x), &y);
            self.adam.step(self.scaler.backward(&loss)).unwrap();
            self.scheduler.step(&mut self.adam);
            self.progress.step();
        }
    }

    fn parts(&mut self) -> [(&str, &mut dyn Stateful); 5] {
        [
            ("model", &mut self.model),
            ("optimizer", &mut self.adam),
            ("scheduler", &mut self.scheduler),
            ("scaler", &mut self.scaler),
            ("progress", &mut self.progress),
        ]
    }

    fn save(&mut self, path: &Path) -> wgrad::Result<()> {
        let device = self.data.device().clone();
        save_checkpoint(path, &device, &self.parts().map(|(name, part)| (name, &*part)))
    }

    fn load(&mut self, path: &Path) -> wgrad::Result<()> {
        load_checkpoint(path, &self.data.device().clone(), &mut self.parts())
    }

    /// The bytes of its checkpoint.
    fn saved(&mut self) -> Vec<u8> {
        let file = tempfile::NamedTempFile::new().unwrap();
        self.save(file.path()).unwrap();
        std::fs::read(file.path()).unwrap()
    }

    fn weights(&self) -> Tensor {
        let flat: Vec<_> = self.model.parameters().iter().map(|x| x.value().flatten(0)).collect();
        // Batch norm leaves the convolution's bias a gradient of rounding errors, which Adam follows.
        Tensor::cat(&[&flat[..1], &flat[2..]].concat(), 0)
    }
}

#[test]
fn a_loop_that_resumes_anywhere_ends_with_the_same_bits() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("checkpoint");
    for (device, fresh) in backends().iter().zip(backends()) {
        let mut unbroken = Loop::new(device, 1);
        unbroken.run_until(STEPS);
        let expected = unbroken.saved();
        for stop in [0, 3, 5, 11] {
            let mut first = Loop::new(device, 1);
            first.run_until(stop);
            first.save(&path).unwrap();
            let mut second = Loop::new(&fresh, 2);
            second.load(&path).unwrap();
            second.run_until(STEPS);
            assert!(second.saved() == expected, "a stop after step {stop} shows on {device}");
        }
    }
}

#[test]
fn a_checkpoint_resumes_on_another_kind_of_device() {
    let (Some(gpu), file) = (gpu(), tempfile::NamedTempFile::new().unwrap()) else { return };
    let (mut first, mut second) = (Loop::new(&gpu, 1), Loop::new(&cpu(), 2));
    first.run_until(7);
    first.save(file.path()).unwrap();
    second.load(file.path()).unwrap();
    assert!(second.saved() == first.saved());
    first.run_until(STEPS);
    second.run_until(STEPS);
    assert_close(&second.weights(), &values(&first.weights()), 1e-4);
}

/// The fixture is `Loop::new(&cpu(), 1)` after 7 steps, in format 1, which every release must open.
#[test]
fn a_checkpoint_of_format_1_resumes() {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/wgrad/runs/checkpoint-v1.safetensors");
    let (mut unbroken, mut resumed) = (Loop::new(&cpu(), 1), Loop::new(&cpu(), 2));
    resumed.load(&path).unwrap();
    assert_eq!((resumed.progress.epochs(), resumed.progress.steps()), (1, 7));
    assert_close(&resumed.scaler.scale(), &[131_072.0], 0.0);
    unbroken.run_until(STEPS);
    resumed.run_until(STEPS);
    assert_close(&resumed.weights(), &values(&unbroken.weights()), 1e-4);
}

#[test]
fn a_checkpoint_that_does_not_fit_changes_nothing() {
    let (device, folder) = (cpu(), tempfile::tempdir().unwrap());
    let path = folder.path().join("checkpoint");
    let mut first = Loop::new(&device, 1);
    first.run_until(3);
    first.save(&path).unwrap();

    let mut second = Loop::new(&device, 2);
    second.progress = Progress::new(&second.data, 4);
    let before = second.saved();
    assert_mentions(second.load(&path).unwrap_err(), &["progress", "batches of 5", "batches of 4"]);
    let forgetful = load_checkpoint(&path, &device, &mut second.parts()[..1]);
    assert_mentions(forgetful.unwrap_err(), &["\"optimizer\"", "not asked for"]);
    save_weights(&first.model, &path).unwrap();
    assert_mentions(second.load(&path).unwrap_err(), &["no checkpoint", "load_weights"]);
    assert!(second.saved() == before);

    let message = panic_of(|| save_checkpoint(&path, &device, &[("step", &3usize)]));
    assert_mentions(message, &["\"step\" has no state", &here(1)]);
}

#[test]
fn a_state_with_a_nan_does_not_replace_a_good_checkpoint() {
    let (device, file) = (cpu(), tempfile::NamedTempFile::new().unwrap());
    let mut run = Loop::new(&device, 1);
    run.save(file.path()).unwrap();
    let good = std::fs::read(file.path()).unwrap();
    let weight = &run.model.parameters()[0];
    weight.set(&(weight.value() * f32::NAN));
    assert_mentions(run.save(file.path()).unwrap_err(), &["model.0.weight", "NaN"]);
    assert!(std::fs::read(file.path()).unwrap() == good);
}

#[test]
fn a_damaged_or_newer_checkpoint_is_an_error_and_never_a_panic() {
    let (device, file) = (cpu(), tempfile::NamedTempFile::new().unwrap());
    let mut run = Loop::new(&device, 1);
    run.run_until(3);
    let (good, mut rng) = (run.saved(), Xoshiro256PlusPlus::seed_from_u64(0));
    let header = 8 + u64::from_le_bytes(good[..8].try_into().unwrap()) as usize;
    for _ in 0..300 {
        std::fs::write(file.path(), &good[..rng.random_range(0..good.len())]).unwrap();
        assert!(run.load(file.path()).is_err());
        let mut altered = good.clone();
        altered[rng.random_range(0..header)] = b"0189-e.,:\"x"[rng.random_range(0..11)];
        std::fs::write(file.path(), &altered).unwrap();
        assert_eq!(run.load(file.path()).is_ok(), altered == good);
    }

    let (key, mut newer) = (b"\"wgrad_checkpoint\":\"", good);
    let version = newer.windows(key.len()).position(|window| window == key).unwrap() + key.len();
    newer[version] = b'2';
    std::fs::write(file.path(), newer).unwrap();
    assert_mentions(
        read_checkpoint(file.path(), &device).unwrap_err(),
        &["format \"2\"", "upgrade"],
    );
}
