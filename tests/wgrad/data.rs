//! Data sets, loaders and readers. `data/fixtures/write.py` wrote the files that they read.

mod arrays;
mod assumptions;
mod damage;
mod dates;
mod dialects;
mod idx;
mod images;
mod loader;
mod tables;

use std::io::Write;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use wgrad::datasets::{LoadOptions, Loaded, Preparation, Task};
use wgrad::prelude::*;

use crate::common::*;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/wgrad/data/fixtures").join(name)
}

fn fixture_bytes(name: &str) -> Vec<u8> {
    std::fs::read(fixture(name)).unwrap()
}

/// A temporary folder with these files, whose names may have subfolders.
fn folder(files: &[(impl AsRef<Path>, impl AsRef<[u8]>)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    folder
}

#[track_caller]
fn loaded(path: impl AsRef<Path>, options: LoadOptions) -> Loaded {
    datasets::load(path, options, &cpu()).unwrap()
}

fn load_text(text: impl AsRef<[u8]>, options: LoadOptions) -> wgrad::Result<Loaded> {
    datasets::load(folder(&[("table.csv", text)]).path().join("table.csv"), options, &cpu())
}

#[track_caller]
fn prepared(data: &Loaded, path: impl AsRef<Path>) -> Tensor {
    data.preparation.inputs(path, &cpu()).unwrap().inputs
}

fn prepare_text(data: &Loaded, text: &str) -> wgrad::Result<Tensor> {
    let files = folder(&[("new.csv", text)]);
    Ok(data.preparation.inputs(files.path().join("new.csv"), &cpu())?.inputs)
}

/// The notes on new input.
#[track_caller]
fn notes_on(data: &Loaded, text: &str) -> String {
    let files = folder(&[("new.csv", text)]);
    data.preparation.inputs(files.path().join("new.csv"), &cpu()).unwrap().notes.join("\n")
}

fn sizes(data: &Loaded) -> [usize; 3] {
    [&data.train, &data.validation, &data.test].map(TensorDataset::len)
}

/// All of `set` as one batch.
fn whole(set: &TensorDataset) -> (Tensor, Tensor) {
    set.batches(set.len()).next().unwrap()
}

/// The bits of every input and target.
fn contents(data: &Loaded) -> [[Vec<u32>; 2]; 3] {
    [&data.train, &data.validation, &data.test].map(whole).map(|(x, y)| [bits(&x), bits(&y)])
}

#[track_caller]
fn assert_refused<T>(result: wgrad::Result<T>, words: &[&str]) {
    let message = result.err().expect("it should be refused").to_string();
    assert!(!message.contains('\n'), "{message:?} is not one line");
    assert_mentions(message, words);
}

#[test]
fn an_epoch_has_each_item_once_and_one_short_batch() {
    for device in backends() {
        let numbers = Tensor::arange(22, &device);
        let data = TensorDataset::new(&(&numbers * 10).unsqueeze(1), &numbers);
        let epoch = || -> Vec<_> {
            let check = |(x, y): (Tensor, Tensor)| {
                (values(&(x / 10)) == values(&y)).then(|| y.to_vec::<i32>().unwrap()).unwrap()
            };
            data.shuffled_batches(5).map(check).collect()
        };
        let (first, second) = (epoch(), epoch());
        assert_eq!(first.iter().map(Vec::len).collect::<Vec<_>>(), [5, 5, 5, 5, 2]);
        assert_ne!(first, second);
        let (rest, held_out) = data.random_split(7);
        let split = [rest, held_out]
            .map(|part| part.batches(99).next().unwrap().1.to_vec::<i32>().unwrap());
        for mut items in [first.concat(), split.concat()] {
            items.sort();
            assert!(items.into_iter().eq(0..22));
        }
    }
}

#[test]
fn standardising_uses_the_chosen_rows_and_spares_constant_features() {
    for device in backends() {
        let data = TensorDataset::new(
            &Tensor::from_slice(&[1.0f32, 0.1, 3.0, 0.1, 100.0, 5.0], [3, 2], &device),
            &labels(&[0, 1, 2], &device),
        );
        let statistics = data.subset(&labels(&[0, 1], &device)).standardization().unwrap();
        assert_close(
            &data.standardized(&statistics).batches(3).next().unwrap().0,
            &[-1.0, 0.0, 1.0, 0.0, 98.0, 4.9],
            1e-5,
        );
    }
}

#[test]
fn the_digits_are_split_and_standardised() {
    let (train, test) = datasets::digits(&cpu()).unwrap();
    assert_eq!(
        (train.len(), test.len(), train.input_shape(), test.classes().unwrap()),
        (1348, 449, &[1, 8, 8][..], 10)
    );
    let (x, _) = train.batches(2000).next().unwrap();
    assert_close(&Tensor::stack(&[x.mean(..), x.std(..)], 0), &[0.0, 1.0], 1e-4);
    assert_eq!(values(&test.batches(2).next().unwrap().1), [3.0, 7.0]);
}

#[test]
fn the_loaded_digits_take_rows_of_pixels_with_or_without_a_label() {
    let data = datasets::load_digits(&cpu()).unwrap();
    assert_eq!((sizes(&data), data.preparation.input_shape()), ([1214, 134, 449], vec![1, 8, 8]));
    let embedded = Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/data/digits/digits.csv.gz");
    let every_fourth = prepared(&data, embedded).slice_step(0, 3.., 4);
    assert_eq!(bits(&every_fourth), bits(&whole(&data.test).0));

    let white = prepare_text(&data, &["16"; 64].join(",")).unwrap();
    let black = prepare_text(&data, &["0"; 64].join(",")).unwrap();
    assert_eq!(white.shape(), [1, 1, 8, 8]);
    let (black, white) = (values(&black)[0], values(&white)[0]);
    let grey = [black + (white - black) * 200.0 / 255.0; 64];
    assert_close(&prepared(&data, fixture("images/grey.png")), &grey, 1e-5);
    assert_refused(prepare_text(&data, "1,2,3"), &["3 columns", "64"]);
}

#[test]
fn integer_inputs_stay_integers_for_embeddings() {
    let tokens = Tensor::arange(4, &cpu());
    let data = TensorDataset::new(&tokens, &tokens);
    assert_eq!(whole(&data).0.to_vec::<i32>().unwrap(), [0, 1, 2, 3]);
}
