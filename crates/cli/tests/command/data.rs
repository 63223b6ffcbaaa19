//! From a user's table to predictions and an exported model.

use std::fmt::Write;

use super::*;

const COLOURS: [&str; 3] = ["red", "green", "blue"];
/// A spreadsheet would take the first for a formula.
const KINDS: [&str; 2] = ["=small", "big, round"];

/// 240 rows whose `price` is `10 · size`, and 50 more if red. Their `kind` follows from the size.
fn table() -> String {
    let mut text = String::from("size,kind,colour,price\n");
    for row in 0..240 {
        let (size, colour) = (row * 7 % 20, COLOURS[row % 3]);
        let price = 10 * size + if colour == "red" { 50 } else { 0 };
        writeln!(text, "{size},\"{}\",{colour},{price}", KINDS[size / 10]).unwrap();
    }
    text
}

fn folder_with_tables() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("train.csv"), table()).unwrap();
    let new = "Colour;note;kind;SIZE\r\nred;a;=small;2,5\r\n\r\nblue;b;big, round;17\r\nmauve;c;=small;1\r\n";
    std::fs::write(folder.path().join("new.csv"), new).unwrap();
    folder
}

#[test]
fn a_text_target_gives_classes_and_predictions_that_stay_text() {
    let folder = folder_with_tables();
    let run = |arguments: &str| wgrad_with(folder.path(), arguments, &[("WGRAD_DEVICE", "cpu")]);
    let trained = run("train --data train.csv --target kind --ignore price --out run");
    assert!(trained.stdout.contains("actual \\ predicted"), "{}{}", trained.stdout, trained.stderr);
    assert!(trained.stdout.ends_with("test accuracy 1.0000\n"), "{}", trained.stdout);
    let confusion = std::fs::read_to_string(folder.path().join("run/confusion.csv")).unwrap();
    assert!(confusion.starts_with("actual,predicted,count\n'=small,'=small,"), "{confusion}");

    let predicted = run("predict run new.csv").stdout;
    let kinds: Vec<_> = predicted.lines().map(|line| line.rsplit_once(',').unwrap().0).collect();
    assert_eq!(kinds, ["kind", "'=small", "\"big, round\"", "'=small"]);
    let rows = run("predict run new.csv --json --probabilities").rows();
    assert_eq!(keys(&rows[1]), ["kind", "kind_probability", "kind==small", "kind=big, round"]);
    assert!(rows[0]["kind"] == KINDS[0] && rows[0]["kind_probability"] == rows[0]["kind==small"]);

    let exported = run("export run model.onnx --json").rows();
    assert_eq!(
        exported[0]["features"],
        json!(["size", "colour=blue", "colour=green", "colour=red"])
    );
    assert!(folder.path().join("model.onnx").exists());
    run("export run train.csv").assert_one_line_error(&["train.csv", ".onnx"]);
    run("predict . new.csv").assert_one_line_error(&["not the folder of a run"]);
    std::fs::write(folder.path().join("new.csv"), "size,weight\n1,2\n").unwrap();
    run("predict run new.csv").assert_one_line_error(&["new.csv", "colour"]);
}

#[test]
fn spare_outputs_of_a_model_file_are_no_classes() {
    let folder = folder_with_tables();
    std::fs::write(folder.path().join("wide.json"), r#"[{"op": "linear", "out": 60}]"#).unwrap();
    let train = "train --device cpu --json --data train.csv --target kind --ignore price --model wide.json --epochs 1 --out run";
    let loss = wgrad(folder.path(), train).rows()[1]["test_loss"].as_f64().unwrap();
    assert!(loss < 2.0, "{loss} is the loss of more than two classes");
    let row = &wgrad(folder.path(), "predict run new.csv --device cpu --json").rows()[0];
    assert!(row["kind_probability"].as_f64().unwrap() >= 0.5, "{row}");
}

#[test]
fn a_numeric_target_gives_regression_in_its_own_units() {
    let folder = folder_with_tables();
    for device in backends() {
        let run = |arguments: &str| {
            wgrad(folder.path(), &format!("{arguments} --json --device {device}"))
        };
        let rows =
            run(&format!("train --data train.csv --epochs 60 --patience 30 --out {device}")).rows();
        assert_eq!(keys(&rows[0]), ["epoch", "train_loss", "valid_loss", "valid_rmse", "seconds"]);
        let rmse = rows.last().unwrap()["test_rmse"].as_f64().unwrap();
        assert!((0.2..6.0).contains(&rmse), "the error is {rmse} on {device}");
        let prices = run(&format!("predict {device} new.csv")).rows();
        for (row, expected) in prices.iter().zip([75.0, 170.0]) {
            assert!((row["price"].as_f64().unwrap() - expected).abs() < 10.0, "{row} on {device}");
        }
    }
    let rows = wgrad(
        folder.path(),
        "train --json --device cpu --data train.csv --task classification --epochs 1",
    )
    .rows();
    assert_eq!(keys(&rows[1]), ["test_loss", "test_accuracy"]);
}

/// The fixture is a run on [`table`] in format 1, which every release must open.
#[test]
fn a_stored_run_predicts_and_resumes() {
    let folder = folder_with_tables();
    let run = |arguments: &str| wgrad(folder.path(), &format!("{arguments} --json --device cpu"));
    for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/run-v1").read_dir().unwrap() {
        let file = file.unwrap();
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let metrics = std::fs::read_to_string(folder.path().join("metrics.jsonl")).unwrap();
    let recorded: Value = serde_json::from_str(metrics.lines().last().unwrap()).unwrap();
    let prices = run("predict . new.csv").rows();
    assert!((prices[1]["price"].as_f64().unwrap() - 170.0).abs() < 5.0, "{prices:?}");
    let again = run("train --out . --resume --data train.csv").rows();
    let [recorded, again] = [&recorded, &again[0]].map(|row| row["test_rmse"].as_f64().unwrap());
    assert!((again - recorded).abs() < 1e-3, "{again} is not {recorded}");
    assert_eq!(run("train --out . --resume --epochs 9").rows()[0]["epoch"], 9);
}
