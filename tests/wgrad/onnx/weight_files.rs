//! Weight files: what they hold, and what is refused.

use std::path::Path;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wgrad::train::read_weights;

use super::*;

/// A file of this header and data, whether or not they agree.
fn write_raw(path: &Path, header: &str, data: &[u8]) {
    let length = (header.len() as u64).to_le_bytes();
    std::fs::write(path, [&length, header.as_bytes(), data].concat()).unwrap();
}

fn named(entries: &[(&str, Tensor)]) -> Named {
    Named(entries.iter().map(|(name, x)| (name.to_string(), Buffer::new(x))).collect())
}

#[test]
fn a_view_is_saved_as_it_reads() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("views");
    for device in devices() {
        let row = vector(&[5.0, 6.0, 7.0], &device);
        let matrix = Tensor::from_slice(&[1f32, 2.0, 3.0, 4.0], [2, 2], &device);
        let views = [
            ("broadcast", row.expand([2, 3]), &[5.0, 6.0, 7.0, 5.0, 6.0, 7.0][..]),
            ("element", row.select(0, 2), &[7.0]),
            ("transposed", matrix.t(), &[1.0, 3.0, 2.0, 4.0]),
            ("flipped", row.flip(0).cast(DType::I32), &[7.0, 6.0, 5.0]),
            ("flags", matrix.t().gt(2), &[0.0, 1.0, 0.0, 1.0]),
            ("empty", row.narrow(0, 3, 0), &[]),
        ];
        save_weights(&named(&views.clone().map(|(name, x, _)| (name, x))), &path).unwrap();
        let state = read_weights(&path, &cpu()).unwrap();
        for (name, view, expected) in views {
            let read = state.tensor(name).unwrap();
            assert_eq!((read.shape(), read.dtype()), (view.shape(), view.dtype()));
            assert_eq!(values(read), expected, "{name} on {device}");
        }
    }
}

#[test]
fn the_same_contents_give_the_same_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("w");
    let mut files = Vec::new();
    for device in backends() {
        let mut entries = [("b", vector(&[1.5], &device)), ("a", labels(&[2, 3], &device))];
        for _ in 0..2 {
            save_weights(&named(&entries), &path).unwrap();
            files.push(std::fs::read(&path).unwrap());
            entries.reverse();
        }
    }
    assert!(files.iter().all(|file| *file == files[0]));
}

#[test]
fn a_tied_weight_loads_from_one_name_but_not_from_two_values() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tied");
    for device in backends() {
        let pair = vec![Param::new(&vector(&[7.0], &device)); 2];
        let entries = [("0", vector(&[2.0], &device)), ("1", vector(&[1.0], &device))];
        save_weights(&named(&entries), &path).unwrap();
        assert_mentions(load_weights(&pair, &path).unwrap_err(), &["0 and 1 differ", "ties"]);
        assert_eq!(values(&pair[0].value()), [7.0]);

        save_weights(&named(&entries[1..]), &path).unwrap();
        load_weights(&pair, &path).unwrap();
        SGD::new(&pair, 0.1).step((pair[0].value() * 2 + pair[1].value() * 3).backward()).unwrap();
        pair.iter().for_each(|weight| assert_close(&weight.value(), &[0.5], 1e-6));
    }
}

#[test]
fn one_error_lists_every_kind_of_mismatch() {
    let folder = tempfile::tempdir().unwrap();
    let (path, device) = (folder.path().join("w"), cpu());
    let zeros = |count| Tensor::zeros([count], &device);
    let saved = [("fits", zeros(1) + 1), ("long", zeros(3)), ("x", zeros(1)), ("y", zeros(1))];
    save_weights(&named(&saved), &path).unwrap();
    let model = named(&[("fits", zeros(1)), ("long", zeros(2)), ("a", zeros(1)), ("b", zeros(1))]);
    let error = load_weights(&model, &path).unwrap_err();
    assert_mentions(error, &["/w:", "missing: a, b", "extra: x, y", "long is [3]", "[2]"]);
    assert_eq!(values(&model.0[0].1.value()), [0.0]);
}

#[test]
fn a_failed_save_keeps_the_earlier_file() {
    let folder = tempfile::tempdir().unwrap();
    let (path, device) = (folder.path().join("w"), cpu());
    std::fs::write(&path, "earlier").unwrap();
    let one = vector(&[1.0], &device);
    let twice = named(&[("a", one.clone()), ("a", one.clone())]);
    assert_mentions(panic_of(|| save_weights(&twice, &path)), &["two", "called a"]);
    let faulty = named(&[("a", one.index_select(0, &labels(&[1], &device)))]);
    assert!(matches!(save_weights(&faulty, &path), Err(wgrad::Error::IndexOutOfRange { .. })));
    assert_eq!(std::fs::read(&path).unwrap(), b"earlier");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_lying_header_is_refused_before_anything_is_allocated() {
    let folder = tempfile::tempdir().unwrap();
    let (path, device) = (folder.path().join("w"), cpu());
    let refusal = || read_weights(&path, &device).unwrap_err();
    std::fs::write(&path, 90_000_000u64.to_le_bytes()).unwrap();
    assert_mentions(refusal(), &["header claims 90000000 of 0 bytes"]);
    let entry = |name: u64, shape: &str, start: u64, end: u64| {
        format!(r#""{name}":{{"dtype":"U8","shape":[{shape}],"data_offsets":[{start},{end}]}}"#)
    };
    // So large that allocating one would end the process, and that their sum all but overflows.
    let huge = u64::MAX / 8;
    let all: Vec<_> =
        (0..8).map(|n| entry(n, &huge.to_string(), n * huge, (n + 1) * huge)).collect();
    write_raw(&path, &format!("{{{}}}", all.join(",")), &[0; 4]);
    assert_mentions(refusal(), &["tensors take", "but it has 4"]);
    for shape in [format!("0,{huge},{huge}"), ["0"; 33].join(",")] {
        write_raw(&path, &format!("{{{}}}", entry(7, &shape, 0, 0)), &[]);
        assert_mentions(refusal(), &["tensor 7", "at most"]);
    }
    assert_eq!(device.stats().buffers_created, 0);
}

#[test]
fn a_cut_off_or_altered_file_is_an_error_or_loads_whole() {
    let folder = tempfile::tempdir().unwrap();
    let (path, device) = (folder.path().join("w"), cpu());
    let model = small_cnn(&device);
    save_weights(&model, &path).unwrap();
    let whole = std::fs::read(&path).unwrap();
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut loads = 0;
    for _ in 0..2000 {
        let mut bytes = whole.clone();
        let at = random.random_range(0..bytes.len());
        match random.random_range(0..5) {
            0 => bytes.truncate(at),
            1 => bytes[at] = random.random(),
            2 => bytes[at] = random.random_range(b'0'..=b'9'),
            3 => bytes.insert(at, random.random_range(b'0'..=b'9')),
            _ => bytes.swap(at, random.random_range(0..whole.len())),
        }
        std::fs::write(&path, &bytes).unwrap();
        let before = weight_bits(&model);
        let read = read_weights(&path, &device);
        match load_weights(&model, &path) {
            // Some of the changes happen to change nothing.
            Ok(()) => {
                assert!(bytes == whole);
                let expected = bits(read.unwrap().tensor("4.weight").unwrap());
                assert!(weight_bits(&model).contains(&expected));
                loads += 1;
            }
            Err(error) => {
                assert!(matches!(error, wgrad::Error::File { .. }), "{error}");
                assert_eq!(weight_bits(&model), before);
            }
        }
    }
    assert!((1..1000).contains(&loads), "{loads} loaded");
}
