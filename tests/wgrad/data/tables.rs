//! Fitting a table's columns, and preparing new rows.

use serde_json::{Value, json};

use super::dialects::birds;
use super::*;

pub fn table(header: &str, rows: usize, row: impl Fn(usize) -> String) -> String {
    (0..rows).fold(format!("{header}\n"), |text, at| text + &row(at) + "\n")
}

#[test]
fn everything_is_fitted_on_the_training_rows_alone() {
    let files = folder(&[
        ("train.csv", "size,colour,price\n1,red,10.5\n3,blue,30.5\n,,20.5\n5,red,NA\n"),
        ("valid.csv", "price,size,colour\n20.5,102,green\n"),
        ("test.csv", "Colour;Size;Price\nRED;;40,5\nblue;0;0,5\n"),
    ]);
    for device in backends() {
        let data = datasets::load(files.path(), LoadOptions::default(), &device).unwrap();
        let names = ["size", "size is missing", "colour=blue", "colour=red", "colour is missing"];
        assert_eq!(data.preparation.feature_names(), names);
        let train = [[-1., 0., 0., 1., 0.], [1., 0., 1., 0., 0.], [0., 1., 0., 0., 1.]];
        assert_eq!(values(&whole(&data.train).0), train.concat());
        assert_eq!(values(&whole(&data.validation).0), [100., 0., 0., 0., 0.]);
        let (x, y) = whole(&data.test);
        assert_eq!(values(&x), [[0., 1., 0., 1., 0.], [-2., 0., 1., 0., 0.]].concat());
        assert_eq!((y.shape(), data.preparation.target_name()), (&[2, 1][..], "price"));
        assert_close(&y, &[6f32.sqrt(), -6f32.sqrt()], 1e-6);
        assert_close(&data.preparation.unscale(&y), &[40.5, 0.5], 1e-5);
        assert_mentions(data.notes.join("\n"), &["last column", "no value in column \"price\""]);
    }
}

#[test]
fn a_seed_gives_one_split_and_preparation_on_every_device() {
    let files = folder(&[("birds.csv", birds())]);
    let load = |device: &Device, seed| {
        device.seed(seed);
        datasets::load(files.path().join("birds.csv"), LoadOptions::default(), device).unwrap()
    };
    let expected = load(&cpu(), 1);
    for device in backends() {
        let data = load(&device, 1);
        assert!(data.preparation == expected.preparation && contents(&data) == contents(&expected));
    }
    assert_ne!(load(&cpu(), 2).preparation, expected.preparation);
    let sets = [&expected.train, &expected.validation, &expected.test];
    let mut masses: Vec<_> =
        sets.iter().flat_map(|set| bits(&whole(set).0.select(1, -1))).collect();
    masses.sort();
    masses.dedup();
    assert_eq!(masses.len(), 30);
}

#[test]
fn the_targets_values_or_an_option_decide_the_task() {
    let classes = |target: fn(usize) -> String, options| {
        let text = table("x,y", 200, |at| format!("{at},{}", target(at)));
        load_text(text, options).map(|data| data.preparation.classes().map(|names| names.join(" ")))
    };
    let plain = LoadOptions::default;
    let guessed = |target| classes(target, plain()).unwrap();
    assert_eq!(guessed(|at| ["10", "-1", "2.0000"][at % 3].into()).unwrap(), "-1 2 10");
    assert_eq!(guessed(|at| ["b", "A", "a", "m²"][at % 4].into()).unwrap(), "A a b m²");
    assert_eq!(
        guessed(|at| if at == 9 { "NO." } else { ["yes", "no"][at % 2] }.into()).unwrap(),
        "no yes"
    );
    assert_eq!(guessed(|at| (at % 26).to_string()).unwrap().split(' ').count(), 26);
    assert_eq!(guessed(|at| (at % 26 + 10).to_string()), None);
    assert_eq!(guessed(|at| if at < 30 { at } else { at % 4 }.to_string()), None);
    assert_eq!(guessed(|at| format!("{}.5", at % 2)), None);

    let forced = classes(|at| format!("{}.1", at % 2), plain().task(Task::Classification));
    assert_eq!(forced.unwrap().unwrap(), "0.1 1.1");
    let regression = || plain().task(Task::Regression);
    assert_eq!(classes(|at| (at % 2).to_string(), regression()).unwrap(), None);
    assert_refused(
        classes(|at| ["a", "b"][at % 2].into(), regression()),
        &["line 2", "needs numbers"],
    );
    assert_refused(classes(|at| format!("car {at}"), plain()), &["200 different texts"]);
    assert_refused(classes(|at| ((1 << 53) + at % 2).to_string(), plain()), &["16 digits"]);
}

#[test]
fn a_target_is_chosen_by_name_or_number() {
    let text = table("", 20, |at| format!("{}.0000 0.5 -{at}.25 ", at % 2));
    let data = load_text(&text, LoadOptions::default().target("1")).unwrap();
    assert_eq!(data.preparation.classes().unwrap(), ["0", "1"]);
    assert_eq!(
        bits(&prepare_text(&data, "0.5 -3").unwrap()),
        bits(&prepare_text(&data, "1 0.5 -3").unwrap())
    );
    assert_refused(prepare_text(&data, "1 2 3 4"), &["4 columns", "the 3"]);
    assert_mentions(
        load_text(&text, Default::default()).unwrap().notes.join("\n"),
        &["column 1 looks like labels"],
    );
    assert_refused(load_text(&text, LoadOptions::default().target("4")), &["\"4\"", "1 to 3"]);

    let target = |name| load_text(birds(), LoadOptions::default().target(name));
    assert_eq!(target("Bill Length").unwrap().preparation.target_name(), "bill_length");
    assert_eq!(target("1").unwrap().preparation.target_name(), "island");
    assert_refused(target("kind"), &["\"kind\"", "\"island\", \"bill_length\""]);
}

#[test]
fn text_columns_take_an_input_for_each_value() {
    let text = table("name,town,doors,zip,y", 1000, |at| {
        let doors = ["2", "4.0", "4", "5more"][at % 4];
        format!("car {at},town {},{doors},{},{}", at % 200, 90 + at % 2, at % 2)
    });
    let data = load_text(&text, LoadOptions::default().categorical("zip")).unwrap();
    let names = data.preparation.feature_names();
    assert_eq!(names[200..], ["doors=2", "doors=4", "doors=5more", "zip=90", "zip=91"]);
    assert_mentions(data.notes.join("\n"), &["\"name\" is left out"]);
    let fewer = load_text(&text, LoadOptions::default().ignore("town").ignore("doors")).unwrap();
    assert_eq!(fewer.preparation.feature_names(), ["zip"]);

    let unknowns =
        table("x,y", 100, |at| if at % 3 == 0 { "unknown,0".into() } else { format!("{at},1") });
    assert_refused(load_text(&unknowns, LoadOptions::default()), &["line 2", "\"unknown\""]);
}

#[test]
fn new_rows_are_matched_by_name() {
    let data = load_text(birds(), LoadOptions::default()).unwrap();
    let inputs = |text| prepare_text(&data, text).map(|x| (x.shape().to_vec(), bits(&x)));
    let expected = inputs("island,bill_length,mass\nBiscoe,40,3500\nAtlantis,,3000\n").unwrap();
    assert_eq!(expected.0, [2, 6]);
    let reordered =
        "note,MASS,species,bill length,island\n\"a,\nb\",3500,Dodo,40,biscoe\n1.5,3000,,NA,Mu\n";
    assert_eq!(inputs(reordered).unwrap(), expected);
    assert_eq!(inputs("Biscoe,40,3500\nAtlantis,,3000\n").unwrap(), expected);
    assert_eq!(inputs("Biscoe,40,3500").unwrap().1, expected.1[..6]);
    assert_refused(inputs("island,mass\nBiscoe,3500\n"), &["no column \"bill_length\""]);
    assert_refused(inputs("island,bill_length,mass\nBiscoe,long,3500\n"), &["line 2", "\"long\""]);
    assert_refused(data.preparation.inputs(fixture("keras.npz"), &cpu()), &["takes a table"]);

    let single =
        load_text(table("x,y", 9, |at| format!("{at},{at}.5")), Default::default()).unwrap();
    for text in ["x\n1.5\n2\n", "1.5\n2\n", "x\n1,5\n2,0\n"] {
        let restored = single.preparation.unscale(&prepare_text(&single, text).unwrap());
        assert_close(&restored, &[2.0, 2.5], 1e-5);
    }
}

#[test]
fn a_preparation_survives_json_and_a_damaged_one_is_refused() {
    let table = load_text(birds(), LoadOptions::default().target("mass")).unwrap().preparation;
    let array = loaded(fixture("keras.npz"), LoadOptions::default()).preparation;
    for preparation in [&table, &array] {
        let text = serde_json::to_string(preparation).unwrap();
        assert_eq!(&serde_json::from_str::<Preparation>(&text).unwrap(), preparation);
    }
    let damage: [(&Preparation, &str, Value); 8] = [
        (&table, "/outputs/scale/std/0", json!(0)),
        (&table, "/inputs/table/features", json!([])),
        (&table, "/inputs/table/features/0/column", json!(9)),
        (&table, "/inputs/table/features/1/kind/number/mean", json!([])),
        (&array, "/outputs/classes", json!([])),
        (&array, "/inputs/array/shape", json!([])),
        (&array, "/inputs/array/shape/0", json!(2)),
        (&array, "/inputs/array/shape/1", json!(u64::MAX)),
    ];
    for (preparation, place, value) in damage {
        let mut saved = serde_json::to_value(preparation).unwrap();
        *saved.pointer_mut(place).unwrap() = value;
        assert_mentions(serde_json::from_value::<Preparation>(saved).unwrap_err(), &["damaged"]);
    }
}

/// A gzipped file is read in one pass, and a large plain one in a part for each core.
#[test]
fn a_large_table_gives_the_same_in_parts() {
    const ROWS: usize = 40_000;
    let load = |bytes: &[u8]| load_text(bytes, LoadOptions::default().target("y"));
    let text = |end: &str, size: &dyn Fn(usize) -> String, note: &dyn Fn(usize) -> String| {
        let row = |at| format!("{};{};{};{}", size(at), note(at), at % 101, at % 3);
        table("My table\n\nsize;note;count;y", ROWS, row).replace('\n', end)
    };
    let colour = |at: usize| ["red", "", "blue", "green"][at % (2 + 3 * at / ROWS)].to_owned();
    // Only the last row shows that the points stand between thousands.
    let grouped = |at| if at + 1 < ROWS { format!("1.{:03}", at % 1000) } else { "0,5".into() };
    let rows_in_a_cell = |at| match at == ROWS / 2 {
        true => format!("\"{}\"", "1;red;1;1\n".repeat(20_000)),
        false => colour(at),
    };
    for text in [
        text("\n", &grouped, &colour),
        text("\r\n", &grouped, &colour),
        text("\r", &grouped, &colour),
        text("\n", &grouped, &rows_in_a_cell),
    ] {
        let [parts, whole] = [text.as_bytes(), &gzip(text.as_bytes())].map(|x| load(x).unwrap());
        assert_eq!(sizes(&parts).iter().sum::<usize>(), ROWS);
        assert!(parts.preparation == whole.preparation && contents(&parts) == contents(&whole));
    }
    for (odd, cause) in [("2,5", "decimal comma"), ("big", "among numbers"), ("1;2", "5 cells")] {
        let size = |at| if at == 39_000 { odd.into() } else { format!("{at}.5") };
        assert_refused(load(text("\r\n", &size, &colour).as_bytes()), &["line 39004", cause]);
    }
}

#[test]
fn long_codes_stay_apart_or_are_refused() {
    let codes = |first: u64| {
        table("c,y", 60, |n| format!("{},{}", first + n as u64 % 3, first + n as u64 % 2))
    };
    let options = || LoadOptions::default().categorical("c");
    let data = load_text(codes(1 << 30), options()).unwrap();
    assert_eq!(data.preparation.feature_names(), ["c=1073741824", "c=1073741825", "c=1073741826"]);
    assert_eq!(data.preparation.classes().unwrap(), ["1073741824", "1073741825"]);
    assert_eq!(values(&prepare_text(&data, "c\n1073741825\n").unwrap()), [0.0, 1.0, 0.0]);
    let long = table("c,y", 60, |n| format!("{},k{}", (1u64 << 53) + n as u64 % 3, n % 2));
    assert_refused(load_text(long, options()), &["\"c\"", "16 digits"]);
}

#[test]
fn classes_keep_their_zeros_and_differ_by_case_only_as_codes() {
    let classes = |labels: &[&str]| {
        let text = table("x,y", 60, |n| format!("{}.5,{}", n % 7, labels[n % labels.len()]));
        load_text(text, LoadOptions::default()).unwrap().preparation.classes().unwrap().to_vec()
    };
    assert_eq!(classes(&["007", "010"]), ["007", "010"]);
    assert_eq!(classes(&["Adelie", "Adelie", "adelie", "ADELIE", "Gentoo"]), ["Adelie", "Gentoo"]);
    assert_eq!(classes(&["no", "no", "No", "yes"]), ["no", "yes"]);
    assert_eq!(classes(&["$5", "€5", "free"]), ["$5", "free", "€5"]);
    assert_eq!(classes(&["5%", "10%"]), ["10%", "5%"]);
    assert_eq!(classes(&["AB12", "K9", "1E20"]).len(), 3);
    assert_eq!(classes(&["a", "A"]), ["A", "a"]);
    assert_eq!(classes(&["AABB", "AaBb", "aabb"]), ["AABB", "AaBb", "aabb"]);
}

#[test]
fn percentages_and_prices_are_numbers() {
    let load =
        |row: fn(usize) -> String| load_text(table("a;b;y", 40, row), LoadOptions::default());
    let plain = load(|n| format!("{n}.5;-1{n:03}.5;k{}", n % 2)).unwrap();
    let shown = load(|n| format!("{n}.5%;-$1,{n:03}.50;k{}", n % 2)).unwrap();
    let local = load(|n| format!("{n},5 %;-1.{n:03},50 €;k{}", n % 2)).unwrap();
    assert!(contents(&shown) == contents(&plain) && contents(&local) == contents(&plain));
    let mixed = load(|n| format!("1;{}{n};k{}", ["$", "€"][n / 39], n % 2));
    assert_refused(mixed, &["line 41", "one unit"]);
    assert_refused(
        load(|n| format!("1;{}{};k{}", n + 1, ["%", ""][n / 39], n % 2)),
        &["\"40\"", "one unit"],
    );

    let new = |row: &str| prepare_text(&shown, &format!("a;b\n{row}\n"));
    assert_eq!(
        bits(&new("7%;-1005").unwrap()),
        bits(&prepare_text(&plain, "a;b\n7;-1005\n").unwrap())
    );
    assert_refused(new("0.07;$5"), &["\"a\"", "plain numbers", "amounts in %"]);
    assert_refused(new("7%;€5"), &["\"b\"", "amounts in €"]);

    assert_eq!(bits(&new("7%;-$1,005").unwrap()), bits(&new("7%;-1005").unwrap()));

    // A header may be amounts, and their thousands may be grouped.
    let text = table("5%,x,y", 40, |n| format!("{n}.5,\"1,{n:03}.0%\",k{}", n % 2));
    assert_eq!(
        load_text(text, LoadOptions::default()).unwrap().preparation.feature_names(),
        ["5%", "x"]
    );
}

#[test]
fn a_column_that_numbers_the_rows_is_left_out() {
    let kept = |name: &str, first: fn(usize) -> usize, class: fn(usize) -> usize| {
        let text = table(&format!("{name},x,y"), 60, |n| {
            format!("{},{}.5,k{}", first(n), n % 7, class(n))
        });
        let data = load_text(text, LoadOptions::default().target("y")).unwrap();
        let is_kept = data.preparation.feature_names()[0] == name;
        assert_eq!(data.notes.concat().contains("only numbers the rows"), !is_kept);
        is_kept
    };
    for name in ["id", "PassengerId", "patient_id", "Unnamed: 0"] {
        assert!(!kept(name, |n| n * 37 % 101, |n| n % 2), "{name}");
    }
    assert!(!kept("case", |n| n + 1, |n| n / 30));
    assert!(kept("year", |n| n + 1950, |n| n / 30));
    let doses = table("dose,x,y", 60, |n| format!("{n},0.5,k{}", n / 30));
    assert_eq!(
        load_text(doses, LoadOptions::default().numeric("dose")).unwrap().preparation.input_shape(),
        [2]
    );
    assert!(kept("day", |n| n + 1, |n| n % 2));
    assert!(kept("shop_id", |n| n % 9, |n| n % 2));
    assert!(kept("acid", |n| n * 37 % 101, |n| n / 30));
}

#[test]
fn new_rows_are_all_read_and_what_is_unknown_is_said() {
    let text =
        table("colour,x,y", 40, |n| format!("{},{}.5,k{}", ["#f00", "blue"][n % 2], n % 7, n % 2));
    let data = load_text(text, LoadOptions::default()).unwrap();
    let read = |text: &str| {
        let files = folder(&[("new.csv", text)]);
        let new = data.preparation.inputs(files.path().join("new.csv"), &cpu()).unwrap();
        (new.inputs.size(0), new.notes.concat())
    };
    let gap = "these columns have empty cells, though training had none: \"colour\"";
    assert_eq!(read("#N/A,1.5\n#f00,2.5\nblue,3.5\n"), (3, gap.into()));
    let (rows, notes) = read("#version,2\nmauve,1.5\nblue,2.5\nteal,3.5\n");
    assert_eq!(rows, 3);
    assert_mentions(notes, &["down to line 1", "\"colour\"", "\"mauve\"", "categories: 2"]);
}

#[test]
fn a_setting_for_other_data_is_refused() {
    let text = table("x,y", 40, |n| format!("{n}.5,k{}", n % 2));
    assert_refused(
        load_text(text, LoadOptions::default().image_size(8, 8)),
        &["table", "image size"],
    );
    let arrays = datasets::load(fixture("keras.npz"), LoadOptions::default().ignore("3"), &cpu());
    assert_refused(arrays, &["arrays", "ignore"]);
}
