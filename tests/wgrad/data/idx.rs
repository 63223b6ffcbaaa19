//! The IDX reader.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;

pub fn idx(shape: &[u32]) -> Vec<u8> {
    let header = [0, 0, 8, shape.len() as u8]
        .into_iter()
        .chain(shape.iter().flat_map(|extent| extent.to_be_bytes()));
    header.chain((0..shape.iter().product::<u32>()).map(|value| value as u8)).collect()
}

fn read(files: &[(&str, Vec<u8>)]) -> wgrad::Result<(TensorDataset, Option<TensorDataset>)> {
    datasets::idx_folder(folder(files).path(), &cpu())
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
        &["[2, 2]", "[3, 3]"],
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

#[test]
fn every_idx_element_type_is_read_big_endian() {
    let elements: [(u8, &[u8]); 5] = [
        (0x09, &(-2i8).to_be_bytes()),
        (0x0b, &(-2i16).to_be_bytes()),
        (0x0c, &(-2i32).to_be_bytes()),
        (0x0d, &(-2f32).to_be_bytes()),
        (0x0e, &(-2f64).to_be_bytes()),
    ];
    for (code, bytes) in elements {
        let files = folder(&[("one", [&[0, 0, code, 1, 0, 0, 0, 1], bytes].concat())]);
        let array = datasets::read_array(files.path().join("one"), &cpu()).unwrap();
        assert_eq!(values(&array), [-2.0]);
    }
}

#[test]
fn an_idx_folder_loads_and_its_images_are_prepared_alike() {
    let files = folder(&[
        (IMAGES, gzip(&idx(&[10, 2, 3]))),
        (LABELS, idx(&[10])),
        ("t10k-images.idx3-ubyte", idx(&[2, 2, 3])),
        ("t10k-labels.idx1-ubyte", idx(&[2])),
    ]);
    let data = loaded(files.path(), LoadOptions::default());
    assert_eq!((sizes(&data), data.preparation.outputs()), ([9, 1, 2], 10));
    let new = prepared(&data, files.path().join("t10k-images.idx3-ubyte"));
    assert_eq!((new.shape(), bits(&new)), (&[2, 1, 2, 3][..], bits(&whole(&data.test).0)));
}
