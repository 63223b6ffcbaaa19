//! A run's folder: who may write there, and which weights it gives.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};

use super::resume::{send_signal, start};
use super::*;

const LINEAR: &str = r#"[{"op": "linear", "out": 10}]"#;

fn folder_with_inputs() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    // Labels that have nothing to do with the inputs, so that validation soon gets worse.
    let mut table = String::from("a,b,c,label\n");
    for row in 0..120usize {
        let label = ["cat", "dog"][row * row * 31 % 101 % 2];
        table += &format!("{},{},{},{label}\n", row * 7 % 13, row * 11 % 17, row * 5 % 19);
    }
    std::fs::write(folder.path().join("noise.csv"), table).unwrap();
    std::fs::write(folder.path().join("linear.json"), LINEAR).unwrap();
    folder
}

fn on_cpu(folder: &Path, arguments: &str) -> Outcome {
    wgrad(folder, &format!("{arguments} --device cpu --json"))
}

fn files(run: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let entries = run.read_dir().unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), std::fs::read(entry.path()).unwrap())).collect()
}

fn epoch_rows(run: &Path) -> Vec<Value> {
    let log = std::fs::read_to_string(run.join("metrics.jsonl")).unwrap();
    let rows = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    rows.filter(|row| row.get("valid_loss").is_some()).collect()
}

fn best_epoch(run: &Path) -> u64 {
    let loss = |row: &Value| row["valid_loss"].as_f64().unwrap();
    let best = epoch_rows(run).into_iter().min_by(|a, b| loss(a).total_cmp(&loss(b)));
    best.unwrap()["epoch"].as_u64().unwrap()
}

fn interrupt(child: Child) -> String {
    send_signal(&child, "-TERM");
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    Outcome::from(output).stderr
}

#[test]
fn a_second_run_is_refused_while_the_first_still_reads_its_input() {
    let folder = folder_with_inputs();
    let path = folder.path();
    assert!(Command::new("mkfifo").arg(path.join("slow.json")).status().unwrap().success());
    let train = "train --device cpu --data noise.csv --model slow.json --epochs 2 --out run";
    let first = start(path, train, 0);
    // Opening a pipe waits for its reader.
    let mut model = std::fs::File::options().write(true).open(path.join("slow.json")).unwrap();
    let before = files(&path.join("run"));
    for resume in ["", " --resume"] {
        let second = on_cpu(path, &format!("train --epochs 1 --out run{resume}"));
        second.assert_one_line_error(&["run: another run is writing"]);
        assert!(files(&path.join("run")) == before);
    }
    model.write_all(LINEAR.as_bytes()).unwrap();
    drop(model);
    assert!(first.wait_with_output().unwrap().status.success());
    let label = &on_cpu(path, "predict run noise.csv").rows()[0]["label"];
    assert!(label == "cat" || label == "dog", "{label}");

    let finished = files(&path.join("run"));
    for flags in ["", " --resume --seed 1", " --resume --epochs 1", " --resume --data absent"] {
        assert!(!on_cpu(path, &format!("train --out run{flags}")).succeeded);
        assert!(files(&path.join("run")) == finished, "{flags} changed the run");
    }
}

#[test]
fn of_runs_that_race_for_a_folder_one_wins_and_with_none_each_gets_its_own() {
    let folder = folder_with_inputs();
    let path = folder.path();
    let race = |out: &str| -> Vec<Outcome> {
        let train = "train --device cpu --data noise.csv --epochs 2 --seed";
        let children: Vec<_> =
            (0..4).map(|seed| start(path, &format!("{train} {seed}{out}"), 0)).collect();
        children.into_iter().map(|child| child.wait_with_output().unwrap().into()).collect()
    };
    let seed_of = |run: &str| {
        let description = std::fs::read(path.join(run).join("model.json")).unwrap();
        serde_json::from_slice::<Value>(&description).unwrap()["settings"]["seed"].clone()
    };
    let weights_of = |run: &str| std::fs::read(path.join(run).join("weights.safetensors")).unwrap();

    let mut own_folders = Vec::new();
    for (seed, outcome) in race("").iter().enumerate() {
        let last_line = outcome.stderr.lines().last().unwrap();
        let run = last_line.strip_prefix("the run is saved in ").expect(last_line);
        assert!(run.starts_with("runs/noise-") && seed_of(run) == seed, "{run}");
        own_folders.push(run.to_owned());
    }
    let outcomes = race(" --out shared");
    let winners: Vec<_> = (0..4).filter(|&seed| outcomes[seed].succeeded).collect();
    assert_eq!(winners.len(), 1);
    assert_eq!(seed_of("shared"), winners[0]);
    assert!(weights_of("shared") == weights_of(&own_folders[winners[0]]));
}

#[test]
fn a_run_that_keeps_nothing_leaves_no_folder() {
    let folder = folder_with_inputs();
    let path = folder.path();
    assert!(on_cpu(path, "train --data noise.csv --epochs 1 --no-save").succeeded);
    for flags in ["--data absent", "--data absent --out a/b", "--data noise.csv --lr 1e30"] {
        assert!(!on_cpu(path, &format!("train {flags}")).succeeded);
    }
    assert_eq!(path.read_dir().unwrap().count(), 2);
}

#[test]
fn a_run_ends_with_its_best_epoch_and_a_stopped_one_predicts_and_exports_with_it() {
    let folder = folder_with_inputs();
    let path = folder.path();
    let train = "train --device cpu --json --data noise.csv --lr 0.01";
    let stderr = interrupt(start(path, &format!("{train} --epochs 9999999"), 60));
    assert!(stderr.contains("--out runs/noise-1 --resume"), "{stderr}");
    let best = best_epoch(&path.join("runs/noise-1"));
    assert!(best < 20, "the data does not overfit");

    // The rate only falls in a run's last 30%, so these runs have the same best epoch.
    assert!(wgrad(path, &format!("{train} --epochs 40 --out best")).succeeded);
    assert!(wgrad(path, &format!("{train} --epochs 40 --out last --keep last")).succeeded);
    assert_eq!(best_epoch(&path.join("last")), best);
    let scores = |run: &str| -> Value {
        serde_json::from_slice(&std::fs::read(path.join(run).join("test_scores.json")).unwrap())
            .unwrap()
    };
    assert!(scores("best")["epoch"] == best && scores("last")["epoch"] == 40);
    let test_loss = |run: &str| scores(run)["test_loss"].as_f64().unwrap();
    assert!(test_loss("best") < test_loss("last"));

    let predictions = |run: &str| on_cpu(path, &format!("predict {run} noise.csv")).rows();
    assert_eq!(predictions("runs/noise-1"), predictions("best"));
    assert_ne!(predictions("last"), predictions("best"));
    let exported = |run: &str| {
        assert!(on_cpu(path, &format!("export {run} model.onnx")).succeeded);
        std::fs::read(path.join("model.onnx")).unwrap()
    };
    assert!(exported("runs/noise-1") == exported("best"));
}

#[test]
fn finished_results_stay_until_new_ones_replace_them() {
    let folder = folder_with_inputs();
    let path = folder.path();
    assert!(on_cpu(path, "train --data noise.csv --epochs 2 --keep last --out run").succeeded);
    let results = || {
        ["weights.safetensors", "confusion.csv", "test_scores.json"]
            .map(|name| std::fs::read(path.join("run").join(name)).unwrap())
    };
    let finished = results();
    let predictions = on_cpu(path, "predict run noise.csv").rows();
    let longer = "train --device cpu --json --out run --resume --epochs 9999999";
    interrupt(start(path, longer, 3));
    let mut killed = start(path, longer, 3);
    killed.kill().unwrap();
    killed.wait().unwrap();
    assert!(results() == finished);
    let predicted = on_cpu(path, "predict run noise.csv");
    assert!(predicted.rows() == predictions && predicted.stderr.contains("last ended with"));

    let epochs = epoch_rows(&path.join("run")).len() + 1;
    assert!(on_cpu(path, &format!("train --out run --resume --epochs {epochs}")).succeeded);
    assert!(results()[0] != finished[0]);
    assert!(!on_cpu(path, "predict run noise.csv").stderr.contains("has not ended"));
}

#[test]
fn a_signal_in_the_final_test_loses_nothing_and_is_not_swallowed() {
    let folder = folder_with_inputs();
    let run = folder.path().join("run");
    assert!(on_cpu(folder.path(), "train --data noise.csv --epochs 2 --out run").succeeded);
    let finished = files(&run);
    std::fs::remove_file(run.join("weights.safetensors")).unwrap();

    // Its output is full, so the run cannot end before that is read.
    let (mut output, mut reader) = UnixStream::pair().unwrap();
    output.set_nonblocking(true).unwrap();
    while output.write(b" ").is_ok() {}
    output.set_nonblocking(false).unwrap();
    let mut child = command(folder.path(), "train --device cpu --out run --resume")
        .stdout(OwnedFd::from(output))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while !run.join("weights.safetensors").exists() {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    send_signal(&child, "-INT");
    reader.read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(files(&run) == finished);
}

#[test]
fn a_damaged_run_is_refused_and_replaces_nothing() {
    let folder = folder_with_inputs();
    let path = folder.path();
    assert!(on_cpu(path, "train --data noise.csv --epochs 2 --out run").succeeded);
    assert!(on_cpu(path, "export run model.onnx").succeeded);
    let exported = std::fs::read(path.join("model.onnx")).unwrap();
    for name in ["run/checkpoint.safetensors", "run/weights.safetensors"] {
        let mut bytes = std::fs::read(path.join(name)).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        std::fs::write(path.join(name), bytes).unwrap();
    }
    let before = files(&path.join("run"));
    let resumed = on_cpu(path, "train --out run --resume --epochs 3");
    assert!(!resumed.succeeded && resumed.stderr.contains("checkpoint.safetensors: it is damaged"));
    on_cpu(path, "export run model.onnx")
        .assert_one_line_error(&["weights.safetensors", "damaged"]);
    assert!(files(&path.join("run")) == before);
    assert!(std::fs::read(path.join("model.onnx")).unwrap() == exported);
}

/// The fixture is a run of wgrad 0.1.0 without `--patience`, stopped within its second epoch. The
/// expected numbers are those of that release's unbroken run.
#[test]
fn a_stored_run_that_was_stopped_ends_as_it_would_have() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/run-v1-stopped");
    for (name, bytes) in files(&fixture) {
        std::fs::write(path.join(name), bytes).unwrap();
    }
    let exported = on_cpu(path, "export . early.onnx");
    assert!(exported.succeeded && exported.stderr.contains("steps"), "{}", exported.stderr);
    let rows = on_cpu(path, "train --out . --resume").rows();
    let train_loss = epoch_rows(path)[1]["train_loss"].as_f64().unwrap();
    let test_loss = rows.last().unwrap()["test_loss"].as_f64().unwrap();
    assert!((train_loss - 0.28355253).abs() < 1e-3, "{train_loss}");
    assert!((test_loss - 0.15467575).abs() < 1e-3, "{test_loss}");
    assert!(on_cpu(path, "train --out . --resume --epochs 4 --keep last").succeeded);
}
