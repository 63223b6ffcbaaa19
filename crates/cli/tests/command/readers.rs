//! Files that are easy to misread, and what the command says that it made of them.

use std::fmt::Write;

use super::*;

const UNIX: usize = 1_700_000_000;

fn table(header: &str, rows: usize, row: impl Fn(usize) -> String) -> String {
    let mut text = format!("{header}\n");
    for at in 0..rows {
        writeln!(text, "{}", row(at)).unwrap();
    }
    text
}

fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn on_cpu(folder: &Path, arguments: &str) -> Outcome {
    wgrad(folder, &format!("{arguments} --device cpu --json"))
}

fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let copy = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &copy);
        } else {
            std::fs::copy(entry.path(), copy).unwrap();
        }
    }
}

#[test]
fn train_starts_with_what_it_took_the_data_to_be() {
    let row = |n| format!("{n}.5,{n},{}/2/2011,{},{}", n % 28 + 1, ["a", "b"][n % 2], n % 3);
    let folder = folder_with(&[("a.csv", &table("x,rowid,day,shop,kind", 50, row))]);
    let train = "train --device cpu --data a.csv --epochs 1 --no-save";
    let outcome = wgrad(folder.path(), &format!("{train} --json"));
    let mut summary: Value = serde_json::from_str(outcome.stdout.lines().next().unwrap()).unwrap();
    assert!(summary["notes"].take().to_string().contains("only numbers the rows"));
    let expected = json!({
        "task": "classification",
        "target": "kind",
        "header": true,
        "classes": ["0", "1", "2"],
        "inputs": [
            {"name": "x", "kind": "numbers"},
            {"name": "day", "kind": "dates, day first"},
            {"name": "shop", "kind": "2 categories"},
        ],
        "input_shape": [4],
        "left_out": ["rowid"],
        "examples": {"train": 36, "validation": 4, "test": 10},
        "notes": null,
    });
    assert_eq!(summary, expected);
    let lines = [
        r#"task:     classification of "kind""#,
        r#"header:   the first row names the columns"#,
        r#"classes:  3 ("0", "1", "2")"#,
        r#"inputs:   "x" (numbers), "day" (dates, day first), "shop" (2 categories)"#,
        r#"left out: "rowid""#,
    ];
    assert_eq!(Vec::from_iter(wgrad(folder.path(), train).stderr.lines().take(5)), lines);

    // Uneven classes below a header of years: both guesses are wrong, and both are told.
    let uneven = table("2019,2020,2021", 200, |n| format!("{n},1,{}", if n < 30 { n } else { 0 }));
    std::fs::write(folder.path().join("a.csv"), uneven).unwrap();
    let said = wgrad(folder.path(), train).stderr;
    assert!(said.contains("task:     regression") && said.contains("header:   none"), "{said}");
}

#[test]
fn many_categories_dates_and_unix_times_are_learnt() {
    let stores = table("store,y", 20_000, |n| format!("s{},{}.5", n % 300, n % 300 * 7 % 35));
    let dates = table("day,y", 3000, |n| {
        let (month, day) = (n * 5 % 12, n % 28);
        format!("2011-{:02}-{:02},{}", month + 1, day + 1, (30 * month + day) as f32 / 10.0)
    });
    let seconds = table("time,y", 2000, |n| format!("{},{}", UNIX + n, n as f32 / 100.0));
    let months = table("month,y", 1500, |n| {
        format!("{}-{:02},{}.5", 2015 + n % 48 / 12, n % 12 + 1, 10 * usize::from(n % 6 == 0))
    });
    for (text, most) in [(stores, 1.0), (months, 0.5), (dates, 1.0), (seconds, 0.5)] {
        let folder = folder_with(&[("a.csv", &text)]);
        let rows = on_cpu(folder.path(), "train --data a.csv --no-save").rows();
        let rmse = rows.last().unwrap()["test_rmse"].as_f64().unwrap();
        assert!(rmse < most, "the error is {rmse} for {}", &text[..5]);
    }
}

#[test]
fn a_target_far_from_zero_is_predicted_in_full_and_its_run_resumes() {
    let text = table("start,end", 400, |n| format!("{},{}", UNIX + n / 4, UNIX + n / 4 + 30));
    let new = format!("start\n{}\n\n{}\n", UNIX + 10, UNIX + 70);
    let folder = folder_with(&[("a.csv", &text), ("new.csv", &new)]);
    for device in backends() {
        let run = |arguments: String| {
            wgrad(folder.path(), &format!("{arguments} --json --device {device}")).rows()
        };
        run(format!("train --data a.csv --epochs 20 --out {device}"));
        assert_eq!(run(format!("train --resume --epochs 40 --out {device}"))[0]["epoch"], 21);
        let rows = run(format!("predict {device} new.csv"));
        assert_eq!(rows.len(), 3);
        for (row, expected) in rows.iter().zip([40.0, 80.0, 100.0]) {
            let end = row["end"].as_f64().unwrap() - UNIX as f64;
            assert!((end - expected).abs() < 5.0, "{row} on {device}");
        }
    }
    let exported = &on_cpu(folder.path(), "export cpu a.onnx").rows()[0];
    assert_eq!(exported["features"], json!([format!("start minus {UNIX}")]));
    assert!((exported["target_origins"][0].as_f64().unwrap() - UNIX as f64 - 80.0).abs() < 5.0);
}

#[test]
fn predict_gives_a_line_for_each_row_and_names_odd_columns() {
    let text = table("a,year,kind", 200, |n| format!("{},{},k{}", n % 2, 70 + n % 13, n % 2));
    let gaps = "a,year\n0,75\n,\n1,75\n0,71\n";
    let folder =
        folder_with(&[("a.csv", &text), ("gaps.csv", gaps), ("odd.csv", "a,year\n,1970\n")]);
    assert!(on_cpu(folder.path(), "train --data a.csv --epochs 20 --out run").succeeded);
    let rows = on_cpu(folder.path(), "predict run gaps.csv").rows();
    assert_eq!([0, 2, 3].map(|row| &rows[row]["kind"]), ["k0", "k1", "k0"]);
    let notes = on_cpu(folder.path(), "predict run odd.csv").stderr;
    assert!(notes.contains("wholly empty") && notes.contains("\"a\""), "{notes}");
    assert!(notes.contains("\"year\" is far outside the training range of 70 to 82"), "{notes}");
}

/// `readers-v1/write.py` says what each fixture holds.
#[test]
fn runs_of_format_1_keep_the_preparation_that_they_stored() {
    let assert_same = |row: &Value, expected: &Value| {
        for (key, expected) in expected.as_object().unwrap() {
            let is_same = match (row[key].as_f64(), expected.as_f64()) {
                (Some(x), Some(expected)) if expected > 1e9 => x == expected,
                (Some(x), Some(expected)) => (x - expected).abs() <= 1e-5 * expected.abs(),
                _ => key == "file" || row[key] == *expected,
            };
            assert!(is_same, "{key} is {}, not {expected}", row[key]);
        }
    };
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/readers-v1");
    let runs = [
        ("table", "new.csv"),
        ("income", "data/test.csv"),
        ("images", "data"),
        ("arrays", "data.npz"),
    ];
    for (name, new) in runs {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        copy_folder(&fixtures.join(name), path);
        let read = |file: &str| std::fs::read_to_string(path.join(file)).unwrap();
        let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        let expected: Vec<_> = read("predictions.jsonl").lines().map(parse).collect();
        let scores = parse(read("run/metrics.jsonl").lines().last().unwrap());
        let predictions = on_cpu(path, &format!("predict run {new}")).rows();
        assert_eq!(predictions.len(), expected.len());
        for (row, expected) in predictions.iter().zip(&expected) {
            assert_same(row, expected);
        }
        assert!(on_cpu(path, "export run model.onnx").succeeded);
        assert_same(&on_cpu(path, "train --out run --resume").rows()[0], &scores);

        // The first resume writes format 2, and the second reads it.
        for epoch in [3, 4] {
            let rows = on_cpu(path, &format!("train --out run --resume --epochs {epoch}")).rows();
            assert_eq!(rows[0]["epoch"], epoch);
            assert_eq!(parse(&read("run/model.json"))["format"], 2);
        }
        let later = read("run/model.json").replace("\"format\": 2", "\"format\": 3");
        std::fs::write(path.join("run/model.json"), later).unwrap();
        on_cpu(path, "export run model.onnx").assert_one_line_error(&["format 3"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_table_that_outgrows_a_cap_on_memory_is_an_error() {
    let numbers = format!("x,y\n{}", "1.5,0\n2.5,1\n".repeat(2_500_000));
    let names = table("name,y", 1_000_000, |n| format!("name {n},{}", n % 2));
    let folder = folder_with(&[("numbers.csv", &numbers), ("names.csv", &names)]);
    for file in ["numbers.csv", "names.csv"] {
        for megabytes in [120, 180, 240, 300] {
            let train = format!("train --device cpu --no-save --data {file}");
            let script = format!("ulimit -v {megabytes}000; exec \"$0\" {train}");
            let mut shell = Command::new("sh");
            shell.current_dir(folder.path()).env("WGRAD_THREADS", "1");
            shell.args(["-c", &script, env!("CARGO_BIN_EXE_wgrad")]);
            Outcome::from(shell.output().unwrap()).assert_one_line_error(&[file, "out of memory"]);
        }
    }
}
