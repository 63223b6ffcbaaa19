//! Data sets and the IDX reader.

use std::io::Write;
use std::path::Path;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wgrad::prelude::*;

use crate::common::*;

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

fn idx(shape: &[u32]) -> Vec<u8> {
    let header = [0, 0, 8, shape.len() as u8]
        .into_iter()
        .chain(shape.iter().flat_map(|extent| extent.to_be_bytes()));
    header.chain((0..shape.iter().product::<u32>()).map(|value| value as u8)).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn read(files: &[(&str, Vec<u8>)]) -> wgrad::Result<(TensorDataset, Option<TensorDataset>)> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    datasets::idx_folder(folder.path(), &cpu())
}

const IMAGES: &str = "train-images-idx3-ubyte.gz";
const LABELS: &str = "train-labels-idx1-ubyte.gz";

#[test]
fn idx_files_read_alike_however_they_were_saved() {
    let (images, labels) = (idx(&[2, 1, 3]), idx(&[2]));
    let folders = [
        vec![(IMAGES, gzip(&images)), (LABELS, gzip(&labels))],
        vec![
            (IMAGES, images.clone()),
            (LABELS, labels.clone()),
            ("._train-images-idx3-ubyte.gz", vec![1]),
        ],
        vec![
            ("TRAIN-IMAGES.IDX3-UBYTE", images.clone()),
            ("emnist-train-labels-idx1-ubyte", labels.clone()),
        ],
        vec![
            (IMAGES, gzip(&images)),
            ("train-images-idx3-ubyte", images.clone()),
            (LABELS, [gzip(&labels[..5]), gzip(&labels[5..])].concat()),
        ],
    ];
    for files in folders {
        let (train, test) = read(&files).unwrap();
        let (x, y) = train.batches(9).next().unwrap();
        assert_eq!(
            (x.shape(), values(&x), values(&y)),
            (&[2, 1, 1, 3][..], vec![0.0, 1.0, 2.0, 3.0, 4.0, 5.0], vec![0.0, 1.0])
        );
        assert!(test.is_none());
    }
}

#[test]
fn a_wrong_idx_folder_is_an_error_that_names_the_cause() {
    let refused = |files: &[(&str, Vec<u8>)], words: &[&str]| {
        assert_mentions(read(files).err().unwrap(), words)
    };
    let [images, labels] = [(IMAGES, idx(&[2, 2, 2])), (LABELS, idx(&[2]))];
    refused(&[], &["train-images"]);
    refused(std::slice::from_ref(&images), &[IMAGES, "labels is missing"]);
    refused(&[images.clone(), (LABELS, idx(&[3]))], &[LABELS, "[3]", "2 images"]);
    refused(&[(IMAGES, idx(&[2])), labels.clone()], &[IMAGES, "axes"]);
    refused(&[(IMAGES, b"<html>".to_vec()), labels.clone()], &["not an IDX file"]);
    refused(&[(IMAGES, [&idx(&[2, 2, 2])[..], &[0]].concat()), labels.clone()], &["holds more"]);
    refused(&[(IMAGES, [&[0, 0, 8, 3][..], &[255; 12]].concat()), labels.clone()], &["4294967295"]);
    refused(&[images.clone(), labels.clone(), ("a-train-images", vec![])], &["both", "keep one"]);
    refused(
        &[images, labels, ("t10k-images", idx(&[1, 3, 3])), ("t10k-labels", idx(&[1]))],
        &["[1, 2, 2]", "[1, 3, 3]"],
    );
    assert_mentions(
        datasets::idx_folder(Path::new("no such folder"), &cpu()).err().unwrap(),
        &["no such folder"],
    );
}

#[test]
fn a_cut_off_or_damaged_idx_file_never_reads_as_other_data() {
    let (plain, mut rng) = (idx(&[3, 4, 5]), Xoshiro256PlusPlus::seed_from_u64(0));
    let pixels = |bytes: Vec<u8>| {
        read(&[(IMAGES, bytes), (LABELS, idx(&[3]))])
            .map(|(train, _)| values(&train.batches(3).next().unwrap().0))
    };
    for whole in [plain.clone(), gzip(&plain)] {
        for length in 0..whole.len() {
            assert!(pixels(whole[..length].to_vec()).is_err(), "cut to {length} bytes");
        }
    }
    for _ in 0..200 {
        let mut damaged = gzip(&plain);
        let at = rng.random_range(0..damaged.len());
        damaged[at] ^= rng.random_range(1..=255u8);
        assert!(pixels(damaged).ok().is_none_or(|read| read == pixels(plain.clone()).unwrap()));
    }
}
