//! What the readers keep, and what they say of all that they merge, assume or leave out.

use super::arrays::npy_of;
use super::dialects::birds;
use super::tables::table;
use super::*;

const UNIX: i64 = 1_700_000_000;

fn load_files(files: &[(&str, impl AsRef<[u8]>)]) -> wgrad::Result<Loaded> {
    datasets::load(folder(files).path(), LoadOptions::default(), &cpu())
}

fn integers(shape: &str, values: impl Iterator<Item = i64>) -> Vec<u8> {
    npy_of("<i8", shape, &values.flat_map(i64::to_le_bytes).collect::<Vec<_>>())
}

fn doubles(shape: &str, values: impl Iterator<Item = i64>) -> Vec<u8> {
    npy_of("<f8", shape, &values.flat_map(|x| (x as f64).to_le_bytes()).collect::<Vec<_>>())
}

#[track_caller]
fn assert_same_examples(data: &Loaded, expected: &Loaded) {
    let [(x, y), (expected_x, expected_y)] = [data, expected].map(|data| whole(&data.test));
    assert_close(&x, &values(&expected_x), 1e-5);
    assert_close(&y, &values(&expected_y), 1e-5);
}

#[test]
fn held_out_labels_are_matched_to_the_training_classes() {
    let part =
        |labels: &[&str]| table("a,y", 40, |n| format!("{n}.5,{}", labels[n % labels.len()]));
    let load =
        |labels| load_files(&[("train.csv", part(&["<=50K", ">50K"])), ("test.csv", part(labels))]);
    let clean = load(&["<=50K", ">50K"]).unwrap();
    for labels in [&["<=50K.", ">50K."], &["<=50k", ">50k"]] {
        let data = load(labels).unwrap();
        assert!(data.preparation == clean.preparation && contents(&data) == contents(&clean));
        assert_mentions(data.notes.concat(), &[&format!("{:?} as \">50K\"", labels[1])]);
    }
    let more = load(&["<=50K", "none"]).unwrap();
    assert_mentions(more.notes.concat(), &["training lacks the test classes \"none\"", ": 20"]);
    assert_refused(load(&["low", "high"]), &["none of the test classes", "\"high\", \"low\""]);

    let joined = load_text(part(&["<=50K", ">50K", "<=50K.", ">50K."]), Default::default());
    assert_eq!(joined.unwrap().preparation.classes().unwrap(), ["<=50K", ">50K"]);
    let morse = load_text(part(&[".-", ".-."]), Default::default());
    assert_eq!(morse.unwrap().preparation.outputs(), 2);
}

#[test]
fn a_held_out_class_that_training_lacks_is_named_in_arrays_too() {
    let (x, y) =
        (integers("12,", 0..12), |classes: i64| integers("12,", (0..12).map(|n| n % classes)));
    let files =
        [("x_train.npy", &x), ("y_train.npy", &y(2)), ("x_val.npy", &x), ("y_val.npy", &y(3))];
    let more = [("x_test.npy", &x), ("y_test.npy", &y(2)), ("weights.npy", &x)];
    let notes = load_files(&[&files[..], &more].concat()).unwrap().notes.concat();
    assert_mentions(notes, &["lacks the validation classes \"2\"", "left out: \"weights\""]);
}

#[test]
fn thousands_of_categories_each_have_an_input() {
    let text = table("x,store,y", 30_000, |n| format!("1,s{:04},{}.5", n % 3000, n % 3000));
    let files = folder(&[("stores.csv", &text)]);
    for device in backends() {
        let path = files.path().join("stores.csv");
        let data = datasets::load(path, LoadOptions::default(), &device).unwrap();
        assert_eq!(data.train.input_shape(), [3001]);
        let (x, y) = data.test.batches(50).next().unwrap();
        assert_eq!(values(&x.sum(1)), [1.0; 50]);
        assert_close(&data.preparation.unscale(&y), &values(&(x.argmax(1).float() - 0.5)), 1e-3);
        let few = data.train.subset(&labels(&[0, 1], &device)).standardization().unwrap();
        assert_eq!(few.mean.iter().sum::<f32>(), 1.0);
    }
    let text = table("user,y", 50_000, |n| format!("u{n},{}", n % 2));
    let kept = load_text(&text, LoadOptions::default().categorical("user"));
    assert_refused(kept, &["36000 categories", "30000", "\"user\""]);
}

#[test]
fn numbers_far_from_zero_give_what_they_do_counted_from_zero() {
    let load = |start: i64| {
        let row = |n| format!("{},{}", start + n as i64, start as f64 + 2.25 * n as f64);
        load_text(table("time,end", 100, row), LoadOptions::default()).unwrap()
    };
    for start in [UNIX, 1000 * UNIX, -UNIX] {
        let (far, near) = (load(start), load(0));
        assert_same_examples(&far, &near);
        let new = |data, start| prepare_text(data, &format!("time\n{}\n", start + 7)).unwrap();
        assert_close(&new(&far, start), &values(&new(&near, 0)), 1e-5);
        let mean = f64::from(near.preparation.target_scale().unwrap().mean[0]);
        assert!((far.preparation.target_origins()[0] - start as f64 - mean).abs() < 1e-3);

        let name = &far.preparation.feature_names()[0];
        let origin: i64 = name.strip_prefix("time minus ").unwrap().parse().unwrap();
        let raw = Tensor::from_slice(&[(start + 7 - origin) as f32], [1, 1], &cpu());
        assert_close(&far.preparation.standardize(&raw), &values(&new(&near, 0)), 1e-5);
    }
    let years = table("year,y", 40, |n| format!("{},{n}.5", 2007 + n % 3));
    assert_eq!(load_text(years, Default::default()).unwrap().preparation.feature_names(), ["year"]);
}

#[test]
fn arrays_far_from_zero_give_what_they_do_counted_from_zero() {
    let inputs = |start: i64| (0..50).flat_map(move |n| [n % 3, start + n]);
    let targets = |start: i64| (0..50).map(move |n| start + 7 * n);
    let near = [("x.npy", doubles("50,2", inputs(0))), ("y.npy", doubles("50,", targets(0)))];
    let near_data = load_files(&near).unwrap();
    let near_inputs = prepared(&near_data, folder(&near).path().join("x.npy"));
    for start in [UNIX, 1000 * UNIX] {
        for (x, y) in [
            (doubles("50,2", inputs(start)), doubles("50,", targets(start))),
            (integers("50,2", inputs(start)), integers("50,", targets(start))),
        ] {
            let files = [("x.npy", x), ("y.npy", y)];
            let data = load_files(&files).unwrap();
            assert_same_examples(&data, &near_data);
            assert_eq!(data.preparation.input_origins()[0], 0.0);
            let new = data.preparation.inputs(folder(&files).path().join("x.npy"), &cpu()).unwrap();
            assert_close(&new.inputs, &values(&near_inputs), 1e-5);
            assert_eq!(new.notes, [""; 0]);
            let notes = notes_on(&near_data, &format!("1,{start}\n"));
            assert_mentions(notes, &["column 2", "far outside"]);
        }
    }
    let labelled = |first: i64| {
        let y = integers("50,", (0..50).map(|n| first + n % 2));
        load_files(&[("x.npy", &near[0].1), ("y.npy", &y)])
    };
    assert_eq!(labelled(1 << 40).unwrap().preparation.outputs(), 2);
    assert_refused(labelled(1 << 60), &["16 digits"]);
}

#[test]
fn origins_survive_json_to_the_last_bit() {
    for seed in 1..40 {
        let time = |n: usize| UNIX as f64 + (n + seed) as f64 / 7.0;
        let text = table("time,end", 20, |n| format!("{},{}", time(n), time(3 * n)));
        let preparation = load_text(text, LoadOptions::default()).unwrap().preparation;
        let saved = serde_json::to_string(&preparation).unwrap();
        assert_eq!(serde_json::from_str::<Preparation>(&saved).unwrap(), preparation);
    }
}

#[test]
fn merged_spellings_and_columns_that_are_left_out_are_named() {
    let text = table("colour,rowid,code,name,size,y", 60, |n| {
        let (colour, code) = (["red", "red", "Red"][n % 3], ["1.1", "1.10", "2"][n % 3]);
        format!("{colour},{n},{code},car {n},5,{}", ["7", "07", "8"][n % 3])
    });
    let data = load_text(text, LoadOptions::default().categorical("code").ignore("size")).unwrap();
    assert_eq!(data.left_out, ["rowid", "name", "size"]);
    assert_eq!(data.preparation.has_header(), Some(true));
    let merges = ["\"Red\" as \"red\"", "such as 1.1, as one", "such as 7, as one"];
    assert_mentions(data.notes.concat(), &merges);
    assert_mentions(notes_on(&data, "colour,code\nRED,2\n"), &["\"RED\" as \"red\""]);

    let files = [("train.csv", birds()), ("more.csv", birds())];
    assert_mentions(load_files(&files).unwrap().notes.concat(), &["left out: \"more.csv\""]);
}

#[test]
fn row_numbers_that_give_the_class_away_are_left_out_under_any_name() {
    let text = table("x,serial,y", 60, |n| format!("{}.5,{n},k{}", n % 7, n / 30));
    assert_eq!(load_text(text, LoadOptions::default()).unwrap().left_out, ["serial"]);
}

#[test]
fn classes_within_a_part_may_have_the_same_subfolders() {
    let mut files = Vec::new();
    for class in ["train/cat", "train/dog", "test/cat", "test/dog"] {
        for place in ["indoor", "outdoor"] {
            files.push((format!("{class}/{place}/1.pgm"), b"P5 1 1 255 a"));
        }
    }
    let data = loaded(folder(&files).path(), LoadOptions::default());
    assert_eq!(data.preparation.classes().unwrap(), ["cat", "dog"]);
}

#[test]
fn a_blank_row_between_others_keeps_its_place() {
    let two = table("a,b,y", 40, |n| format!("{n},{},{n}.5", n % 5));
    let two = load_text(two, LoadOptions::default()).unwrap();
    let inputs = |data, text: &str| bits(&prepare_text(data, text).unwrap());
    let expected = inputs(&two, "a,b\nNA,NA\n1,2\nNA,NA\nNA,NA\n3,4\n");
    for text in ["a,b\n,\n1,2\n,\n\"\", \n\n3,4\n,\n", "\t\r\n1\t2\r\n\t\r\n\t\r\n3\t4"] {
        assert_eq!(inputs(&two, text), expected, "{text:?}");
    }
    let notes = notes_on(&two, "a,b\n1,2\n,\n3,4\n,\n,\n");
    assert_mentions(notes, &["missing cells: 1", "at the end are left out: 2"]);

    let one = table("town,y", 40, |n| format!("{},{n}.5", ["New York", "Rome"][n % 2]));
    let one = load_text(one, LoadOptions::default()).unwrap();
    let expected = inputs(&one, "town\nNA\nNew York\nNA\nNA\nNew York\n");
    assert_eq!(expected.len(), 10);
    for end in ["\n", "\r\n"] {
        let text = "town\n\nNew York\n\"\"\n\nNew York\n\n".replace('\n', end);
        assert_eq!(inputs(&one, &text), expected);
    }

    // These are large enough to be read in parts, which may end in blank rows.
    for (data, header, row, blank) in [(&two, "a,b", "1.5,2", ","), (&one, "town", "Rome", "")] {
        let text = table(header, 400_000, |n| if n % 4 == 3 { row } else { blank }.into());
        let x = prepare_text(data, &text).unwrap();
        assert_eq!(x.size(0), 400_000);
        assert_eq!(values(&x.abs().sum(1).gt(0)), [0.0, 0.0, 0.0, 1.0].repeat(100_000));
    }
}

#[test]
fn new_columns_that_are_empty_or_far_out_are_named() {
    let text = table("weight,year,y", 60, |n| format!("{},{},{n}.5", 2000 + 9 * n, 70 + n % 13));
    let data = load_text(text, LoadOptions::default()).unwrap();
    assert_eq!(notes_on(&data, "weight,year\n2100,84\n"), "");
    assert_mentions(notes_on(&data, "weight,year\n,70\n,71\n"), &["wholly empty", "\"weight\""]);
    assert_mentions(notes_on(&data, "weight,year\n2100,\n2200,71\n"), &["empty cells", "\"year\""]);
    let far = notes_on(&data, "weight,year\n2100,1970\n");
    assert_mentions(far, &["\"year\"", "70 to 82", "1970"]);
    assert_mentions(notes_on(&data, "weight,year\n2.1,70\n"), &["\"weight\"", "far outside"]);
}

#[test]
fn utf_16_is_read_by_its_byte_order_mark() {
    // Large enough that a plain file would be read in parts.
    let large =
        table("île,x,y", 30_000, |n| format!("{},{n}.5,{}", ["près", "loin"][n % 2], n % 3));
    for text in [birds(), large] {
        let clean = load_text(&text, LoadOptions::default()).unwrap();
        let units = format!("\u{feff}{}", text.replace(',', "\t").replace('\n', "\r\n"));
        let little: Vec<_> = units.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = units.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [&little, &big, &gzip(&big)] {
            let data = load_text(bytes, LoadOptions::default()).unwrap();
            assert!(data.preparation == clean.preparation && contents(&data) == contents(&clean));
        }
        assert_refused(load_text(&little[2..], LoadOptions::default()), &["byte order mark"]);
    }
}

#[test]
fn a_file_that_is_no_table_is_called_what_it_is() {
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n";
    let lines = "{\"a\": 1, \"y\": \"no\"}\n{\"a\": 2, \"y\": \"yes\"}\n".repeat(20);
    let cases: [(&[u8], &[&str]); 12] = [
        (b"PK\x03\x04\0\0project/data/train.csv", &["zip archive", "unpack"]),
        (b"\x89HDF\r\n\x1a\n\0\0\0\0", &["HDF5", "CSV"]),
        (b"/annex/objects/SHA256E-s12--4d7a.csv\n", &["git annex get"]),
        (lines.as_bytes(), &["JSON Lines", "CSV"]),
        (&gzip(lines.as_bytes()), &["JSON Lines"]),
        (b"[\n  {\"a\": 1, \"y\": 2},\n", &["JSON"]),
        (b"[1, 2, 0]\n[3, 4, 1]\n", &["JSON"]),
        (b"<!DOCTYPE html>\n<html>", &["HTML"]),
        (b"PAR1\x15\x04\x15\x10\x00\x00PAR1", &["Parquet", "CSV"]),
        (&fixture_bytes("sheet.xlsx"), &["workbook", "CSV"]),
        (&fixture_bytes("keras.npz"), &["zip"]),
        (pointer, &["Git LFS", "git lfs pull"]),
    ];
    let data = load_text(birds(), LoadOptions::default()).unwrap();
    for (bytes, words) in cases {
        assert_refused(load_files(&[("train.data", bytes)]), words);
        for name in ["data", "data.csv"] {
            let files = folder(&[(name, bytes)]);
            let path = files.path().join(name);
            assert_refused(datasets::load(&path, LoadOptions::default(), &cpu()), words);
            assert_refused(data.preparation.inputs(&path, &cpu()), words);
        }
    }
    for names in
        [["x.npy", "y.npy"], ["a/1.png", "b/1.png"], ["train-images-ubyte", "train-labels-ubyte"]]
    {
        assert_refused(load_files(&names.map(|name| (name, pointer))), &["Git LFS"]);
    }
    let pickle = b"PK\x03\x04\0\0model/data.pkl";
    assert_refused(load_files(&[("train.safetensors", pickle)]), &["PyTorch", ".npz"]);
    let bracketed = table("[mm],BMI,[kg]", 20, |n| format!("{n},1,{n}.5"));
    assert!(load_text(bracketed, LoadOptions::default()).is_ok());
}

#[test]
fn a_npy_file_from_python_2_is_read() {
    for (shape, expected) in [("2L, 3L", &[2, 3][..]), ("6L,", &[6])] {
        let files = folder(&[("a.npy", integers(shape, 0..6))]);
        let array = datasets::read_array(files.path().join("a.npy"), &cpu()).unwrap();
        assert_eq!((array.shape(), values(&array)), (expected, vec![0., 1., 2., 3., 4., 5.]));
    }
}

#[test]
fn reloading_gives_the_same_sets_and_refuses_other_data() {
    let text = table("day,time,kind,y", 60, |n| {
        let (kind, y) = (["red", "Red", "blue"][n % 3], ["no", "yes", "Yes."][n % 3]);
        format!("{}/2/2011,{},{kind},{y}", n % 28 + 1, UNIX + n as i64)
    });
    let reload = |data: &Loaded, name: &str, bytes: &[u8]| {
        let saved = serde_json::to_string(&data.preparation).unwrap();
        let preparation: Preparation = serde_json::from_str(&saved).unwrap();
        assert_eq!(preparation, data.preparation);
        preparation.reload(folder(&[(name, bytes)]).path().join(name), Default::default(), &cpu())
    };
    let data = load_text(&text, LoadOptions::default()).unwrap();
    assert!(contents(&reload(&data, "a.csv", text.as_bytes()).unwrap()) == contents(&data));
    for (old, new) in [("/2/", "/3/"), ("blue", "green"), ("no", "maybe"), ("time", "date")] {
        let other = reload(&data, "a.csv", text.replace(old, new).as_bytes());
        assert_refused(other, &["not what this run was trained on"]);
    }
    let arrays = loaded(fixture("keras.npz"), LoadOptions::default());
    let same = reload(&arrays, "a.npz", &fixture_bytes("keras.npz")).unwrap();
    assert!(contents(&same) == contents(&arrays));
    assert_refused(reload(&arrays, "a.csv", text.as_bytes()), &["not what this run"]);
}
