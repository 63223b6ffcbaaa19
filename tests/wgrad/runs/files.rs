//! Weight files and checkpoints that are damaged, of another kind, or not fit to be written.

use std::path::Path;

use wgrad::train::{export_onnx, load_checkpoint, read_checkpoint, read_weights, save_checkpoint};

use super::*;
use crate::common::*;

/// Each way to write a model, with the prefix that it gives the model's tensors.
type Writer = (fn(&Masked, &Path) -> wgrad::Result<()>, &'static str);
const WRITERS: [Writer; 3] = [
    (|model, path| save_weights(model, path), ""),
    (|model, path| save_checkpoint(path, &model.device(), &[("model", model)]), "model."),
    (|model, path| export_onnx(model, &Tensor::zeros([1, 2], &model.device()), path), ""),
];

#[derive(Module)]
struct Masked {
    head: Linear,
    mask: Buffer,
}

impl Masked {
    fn new(device: &Device) -> Self {
        let mask = Buffer::new(&vector(&[0.0, f32::NEG_INFINITY], device));
        Self { head: Linear::new(2, 2, device), mask }
    }

    fn device(&self) -> Device {
        self.mask.value().device().clone()
    }
}

impl Layer for Masked {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.head.forward(x) + self.mask.value()
    }
}

#[test]
fn weights_that_are_not_finite_never_replace_a_file_but_a_mask_may_be_infinite() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("good");
    for device in backends() {
        for (write, prefix) in WRITERS {
            let model = Masked::new(&device);
            write(&model, &path).unwrap();
            let good = std::fs::read(&path).unwrap();
            let weight = model.head.weight.value();
            let name = format!("since {prefix}head.weight holds");
            for (bad, word) in [(f32::NAN, "NaN"), (f32::INFINITY, "inf"), (-f32::INFINITY, "inf")]
            {
                model.head.weight.set(&vector(&[1.0, 1.0, 1.0, bad], &device).reshape([2, 2]));
                assert_mentions(write(&model, &path).unwrap_err(), &["good: ", &name, word]);
            }
            model.head.weight.set(&weight);
            model.mask.set(&vector(&[0.0, f32::NAN], &device));
            assert_mentions(write(&model, &path).unwrap_err(), &["mask holds a NaN"]);
            assert!(std::fs::read(&path).unwrap() == good);
            assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        }
    }
}

#[test]
fn every_flipped_bit_is_refused() {
    let device = cpu();
    let file = tempfile::NamedTempFile::new().unwrap();
    let readers = [read_weights, read_checkpoint];
    for ((write, _), read) in WRITERS.into_iter().zip(readers) {
        write(&Masked::new(&device), file.path()).unwrap();
        let good = std::fs::read(file.path()).unwrap();
        assert!(read(file.path(), &device).is_ok());
        for bit in 0..8 * good.len() {
            let mut flipped = good.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            // In place, since cutting a file short makes some file systems flush it.
            let mut in_place = std::fs::File::options().write(true).open(file.path()).unwrap();
            std::io::Write::write_all(&mut in_place, &flipped).unwrap();
            let error = read(file.path(), &device).expect_err(&format!("bit {bit} passed"));
            assert_mentions(error, &["damaged"]);
        }
    }
}

#[test]
fn a_file_whose_checksum_is_taken_out_opens() {
    let device = cpu();
    let file = tempfile::NamedTempFile::new().unwrap();
    let model = Masked::new(&device);
    save_weights(&model, file.path()).unwrap();
    let mut bytes = std::fs::read(file.path()).unwrap();
    let entry = br#","wgrad_checksum":"crc32:"#;
    let start = bytes.windows(entry.len()).position(|window| window == entry).unwrap();
    bytes[start..][..entry.len() + 9].fill(b' ');
    std::fs::write(file.path(), bytes).unwrap();
    let other = Masked::new(&device);
    load_weights(&other, file.path()).unwrap();
    assert_eq!(state_bits(&other), state_bits(&model));
}

#[test]
fn a_file_of_another_kind_is_named_with_what_to_do() {
    let device = cpu();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("given");
    let mut model = Masked::new(&device);
    let zip = |first: &str| [&b"PK\x03\x04\0\0\x08\x08"[..], &[0; 22], first.as_bytes()].concat();
    WRITERS[2].0(&model, &path).unwrap();
    let onnx = std::fs::read(&path).unwrap();
    let index = br#"{ "metadata": {"total_size": 8}, "weight_map": {"a": "model-1.safetensors"}}"#;
    let kinds: [(&[u8], [&str; 2]); 16] = [
        (&zip("model/data.pkl"), ["PyTorch", "safetensors.torch.save_file"]),
        (&zip("arr_0.npy"), ["NumPy", "safetensors.numpy"]),
        (&zip("model.safetensors"), ["zip archive", "unpack"]),
        (b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19.", ["pickle", "save_file"]),
        (b"\x80\x04\x95\x0a\0\0\0\0\0\0\0}\x94", ["pickle", "save_file"]),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d\n", ["LFS", "git lfs pull"]),
        (index, ["shards", "read_weights"]),
        (br#"{"model_type": "bert"}"#, ["JSON", ".safetensors"]),
        (b"GGUF\x03\0\0\0\x23\x01\0\0\0\0\0\0", ["GGUF", "safetensors weights"]),
        (b"\x89HDF\r\n\x1a\n\0\0\0\0", ["HDF5", "save_file"]),
        (b"\x93NUMPY\x01\0v\0{'descr'", ["NumPy", "save_file"]),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\x03", ["compressed", "unpack"]),
        (&onnx, ["ONNX", "exported from"]),
        (b"\n<!DOCTYPE html>\n<html>", ["HTML", "download"]),
        (b"Entry not found", ["text", "download"]),
        (b"", ["empty", "again"]),
    ];
    for (contents, [kind, advice]) in kinds {
        std::fs::write(&path, contents).unwrap();
        let as_weights = load_weights(&model, &path);
        let as_checkpoint = load_checkpoint(&path, &device, &mut [("model", &mut model)]);
        for outcome in [as_weights, as_checkpoint] {
            assert_mentions(outcome.unwrap_err(), &["given: ", kind, advice]);
        }
    }
    assert_mentions(load_weights(&model, folder.path()).unwrap_err(), &["is a folder"]);
    WRITERS[1].0(&model, &path).unwrap();
    assert_mentions(
        load_weights(&model, &path).unwrap_err(),
        &["is a checkpoint", "load_checkpoint"],
    );
    // The length of this cut-off file's header begins as a pickle does.
    std::fs::write(&path, b"\x80\x02\x01\0\0\0\0\0{\"a\"").unwrap();
    assert_mentions(load_weights(&model, &path).unwrap_err(), &["cut off"]);
}

#[test]
fn a_tensor_that_is_too_large_to_save_is_named_with_its_file() {
    let folder = tempfile::tempdir().unwrap();
    for device in backends() {
        let mut model = Masked::new(&device);
        model.mask = Buffer::new(&Tensor::zeros([1], &device).expand([1 << 20, 1 << 20]));
        let error = save_weights(&model, folder.path().join("big")).unwrap_err().to_string();
        assert_mentions(&error, &["saving mask to", "big"]);
        assert!(!error.contains(".rs"), "{error}");
    }
}

#[test]
fn a_tensor_that_is_too_large_to_load_is_named_with_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("big");
    let mut model = Masked::new(&cpu());
    model.mask = Buffer::new(&Tensor::zeros([100_000], &model.device()));
    save_weights(&model, &path).unwrap();
    for device in backends() {
        device.set_memory_budget(Some(100_000));
        let error = read_weights(&path, &device).unwrap_err().to_string();
        assert_mentions(&error, &["big: tensor mask: out of memory"]);
        assert!(!error.contains(".rs"), "{error}");
    }
}
