//! NumPy, safetensors and CIFAR files.

use wgrad::datasets::{read_array, read_arrays};

use super::*;

const SIX: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

/// A .npy file with this header and data.
pub fn npy_of(dtype: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({shape}), }}\n");
    let length = (header.len() as u16).to_le_bytes();
    [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), data].concat()
}

fn npy(shape: &[usize], values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    let extents: String = shape.iter().map(|extent| format!("{extent},")).collect();
    npy_of("<f4", &extents, &values.into_iter().flat_map(f32::to_le_bytes).collect::<Vec<_>>())
}

fn counting(shape: &[usize]) -> Vec<u8> {
    npy(shape, (0..shape.iter().product()).map(|value: usize| value as f32))
}

fn load_pair(inputs: Vec<u8>, targets: Vec<u8>, options: LoadOptions) -> wgrad::Result<Loaded> {
    datasets::load(folder(&[("x.npy", inputs), ("y.npy", targets)]).path(), options, &cpu())
}

#[test]
fn fortran_order_is_honoured() {
    for device in backends() {
        let array = read_array(fixture("fortran.npy"), &device).unwrap();
        assert_eq!((array.shape(), values(&array)), (&[2, 3][..], vec![1., 3., 5., 2., 4., 6.]));
    }
    let arrays = read_arrays(fixture("shapes.npz"), &cpu()).unwrap();
    assert_eq!(arrays["fortran"].shape(), [2, 3, 4]);
    assert!(arrays["fortran"].to_vec::<i32>().unwrap().into_iter().eq(0..24));
    assert_eq!((arrays["scalar"].ndim(), arrays["scalar"].item().unwrap()), (0, 2.5));
    assert_eq!(arrays["empty"].shape(), [0, 3]);
    assert_eq!(arrays["mask"].to_vec::<bool>().unwrap(), [true, false]);
}

#[test]
fn every_usual_dtype_is_converted() {
    for (file, count) in [("dtypes.npz", 22), ("dtypes.safetensors", 12)] {
        let arrays = read_arrays(fixture(file), &cpu()).unwrap();
        assert_eq!(arrays.len(), count);
        for (name, array) in arrays {
            let dtype = match &name {
                name if name.contains('f') => DType::F32,
                name if name.starts_with("u1") || name.ends_with("uint8") => DType::U8,
                _ => DType::I32,
            };
            assert_eq!((array.dtype(), array.shape()), (dtype, &[2, 3][..]), "{name}");
            assert_eq!(values(&array), SIX, "{name}");
        }
    }
    let packed = folder(&[("a.npy.gz", gzip(&fixture_bytes("version2.npy")))]);
    assert_eq!(values(&read_array(packed.path().join("a.npy.gz"), &cpu()).unwrap()), SIX);
    assert_refused(read_array(fixture("objects.npy"), &cpu()), &["'|O'", "only numbers"]);
    assert_refused(read_array(fixture("fields.npy"), &cpu()), &["named fields"]);
    assert_refused(read_array(fixture("wide.npy"), &cpu()), &["2147483648", "i32"]);
}

#[test]
fn keras_images_become_channels_first_with_named_labels() {
    let data = loaded(fixture("keras.npz"), LoadOptions::default());
    assert_eq!((sizes(&data), data.preparation.input_shape()), ([9, 1, 2], vec![3, 5, 6]));
    assert_eq!(data.preparation.classes().unwrap(), ["10", "20"]);
    let (x, y) = whole(&data.test);
    assert_eq!(y.to_vec::<i32>().unwrap(), [0, 1]);
    // The channels differ by constants, so standardising each makes them equal.
    assert_close(&x.var([1, 2, 3]), &[0.0, 0.0], 1e-9);
    assert_close(&whole(&data.train).0.mean([0, 2, 3]), &[0.0; 3], 1e-5);

    let first = (0..90).map(|at| (10 + at / 30) as f32);
    let last = (0..90).map(|at| (10 + at % 3) as f32);
    let forms = [
        npy(&[1, 5, 6, 3], last.clone()),
        npy(&[5, 6, 3], last.clone()),
        npy(&[1, 90], last),
        npy(&[1, 3, 5, 6], first),
    ];
    for form in forms {
        let new = prepared(&data, folder(&[("new.npy", form)]).path().join("new.npy"));
        assert_eq!((new.shape(), bits(&new)), (&[1, 3, 5, 6][..], bits(&x.narrow(0, 0, 1))));
    }
    let inputs = |name| data.preparation.inputs(fixture(name), &cpu());
    assert_refused(inputs("fortran.npy"), &["[2, 3]", "[3, 5, 6]"]);
    assert_refused(inputs("keras.npz"), &["x_train", "x_test"]);
}

#[test]
fn regression_targets_are_standardised_and_can_be_restored() {
    let data = loaded(fixture("regression.safetensors"), LoadOptions::default());
    assert_eq!((sizes(&data), data.preparation.task()), ([15, 1, 4], Task::Regression));
    let (x, y) = whole(&data.train);
    assert_close(&y, &values(&x), 1e-5);
    assert_close(&y.mean(0), &[0.0, 0.0], 1e-5);
    let all = data.preparation.unscale(&prepared(&data, fixture("regression.safetensors")));
    assert_close(&all, &(0..40).map(|at| 100.0 + at as f32 / 2.0).collect::<Vec<_>>(), 1e-4);
}

#[test]
fn the_shape_or_an_option_decides_the_layout() {
    let shape_of = |shape: &[usize], options| {
        load_pair(counting(shape), counting(&[8]), options).unwrap().preparation.input_shape()
    };
    let plain = LoadOptions::default;
    assert_eq!(shape_of(&[8], plain()), [1]);
    assert_eq!(shape_of(&[8, 5, 6], plain()), [1, 5, 6]);
    assert_eq!(shape_of(&[8, 3, 6, 4], plain()), [3, 6, 4]);
    assert_eq!(shape_of(&[8, 3, 6, 4], plain().channels_last(true)), [4, 3, 6]);
    assert_eq!(shape_of(&[8, 5, 6, 1], plain().channels_last(false)), [5, 6, 1]);
    assert_eq!(shape_of(&[8, 5, 6], plain().channels_last(true)), [6, 5]);
}

#[test]
fn arrays_are_found_by_their_usual_names() {
    let (x, y) = (counting(&[10, 2]), npy(&[10, 2], [1.0, 0.0, 0.0, 1.0].repeat(5)));
    let load = |names: &[&str], options| {
        let file = |(at, name)| (format!("{name}.npy"), if at % 2 == 0 { &x } else { &y });
        let files: Vec<_> = names.iter().enumerate().map(file).collect();
        datasets::load(folder(&files).path(), options, &cpu())
    };
    let found = |names: &[&str]| sizes(&load(names, LoadOptions::default()).unwrap());
    assert_eq!(found(&["X", "Y"]), [7, 1, 2]);
    assert_eq!(found(&["arr_0", "arr_1"]), [7, 1, 2]);
    assert_eq!(found(&["trainX", "trainY", "Xtest", "ytest"]), [9, 1, 10]);
    assert_eq!(
        found(&["my-train-images", "my-train-labels", "val_data", "val_labels"]),
        [9, 1, 10]
    );
    assert_eq!(found(&["x_train", "y_train", "x_val", "y_val", "x_test", "y_test"]), [10; 3]);

    let named = load(&["x", "kind"], LoadOptions::default().target("kind")).unwrap().preparation;
    assert_eq!((named.target_name(), named.classes().unwrap().len()), ("kind", 2));
    assert_refused(load(&["x", "kind"], LoadOptions::default()), &["\"kind\"", "x and y"]);
    assert_refused(load(&["x", "y", "images"], LoadOptions::default()), &["\"images\", \"x\""]);
}

#[test]
fn arrays_that_cannot_be_trained_on_are_refused() {
    let refused =
        |x, y, words: &[&str]| assert_refused(load_pair(x, y, LoadOptions::default()), words);
    refused(counting(&[8, 2]), counting(&[7]), &["[8, 2]", "[7]"]);
    refused(counting(&[3, 2]), counting(&[3]), &["only 3 examples"]);
    refused(counting(&[8, 0]), counting(&[8]), &["none empty"]);
    refused(counting(&[8]), counting(&[8, 2, 2]), &["[8, 2, 2]"]);
    refused(counting(&[8]), npy(&[8], [5.0; 8]), &["same class", "\"5\""]);
    refused(npy(&[4], [0.0, 1.0, f32::NAN, 3.0]), counting(&[4]), &["NaN", "index 2"]);
    let lone = datasets::load(fixture("fortran.npy"), LoadOptions::default(), &cpu());
    assert_refused(lone, &["give the folder"]);
}

/// Records with these labels, whose red, green and blue are 0, 1 and 2 above the last of them.
pub fn cifar(labels: &[&[u8]]) -> Vec<u8> {
    let record = |labels: &&[u8]| {
        let pixels = (0..3072).map(|at| labels[labels.len() - 1] + (at / 1024) as u8);
        labels.iter().copied().chain(pixels).collect::<Vec<_>>()
    };
    labels.iter().flat_map(record).collect()
}

#[test]
fn cifar_10_and_100_are_read_with_their_class_names() {
    let ten = folder(&[
        ("data_batch_1.bin", cifar(&[&[0], &[1]])),
        ("data_batch_2.bin", cifar(&[&[2], &[1]])),
        ("test_batch.bin", cifar(&[&[2], &[0]])),
        ("batches.meta.txt", b"airplane\nautomobile\nbird\n\n".to_vec()),
    ]);
    let data = loaded(ten.path(), LoadOptions::default());
    assert_eq!((sizes(&data), data.preparation.input_shape()), ([3, 1, 2], vec![3, 32, 32]));
    assert_eq!(data.preparation.classes().unwrap(), ["airplane", "automobile", "bird"]);
    let (x, y) = whole(&data.test);
    assert_eq!(values(&y), [2.0, 0.0]);
    assert_close(&x.var([1, 2, 3]), &[0.0, 0.0], 1e-9);

    let hundred = folder(&[("train.bin", cifar(&[&[1, 99], &[2, 40], &[1, 99], &[2, 40]]))]);
    let data = loaded(hundred.path(), LoadOptions::default());
    assert_eq!(data.preparation.classes().unwrap(), ["40", "99"]);

    let load =
        |bytes| datasets::load(folder(&[("a.bin", bytes)]).path(), Default::default(), &cpu());
    assert_refused(load(cifar(&[&[0], &[10]])), &["record 2", "label 10"]);
    assert_refused(load(vec![0; 5000]), &["cut off", "5000"]);
}
