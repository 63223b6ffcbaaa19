//! Runs that are killed, interrupted or out of disk space, and then go on.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;

const TRAIN: &str =
    "train --device cpu --json --epochs 60 --augment shift --patience 60 --resume --out";

/// Starts a run, and returns once it has printed `lines` more epochs.
pub fn start(folder: &Path, arguments: &str, lines: usize) -> Child {
    let mut command = command(folder, arguments);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let printed = BufReader::new(child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    printed.filter(|line| !is_summary(line)).take(lines).for_each(drop);
    child
}

pub fn send_signal(child: &Child, signal: &str) {
    let kill = format!("kill {signal} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

#[track_caller]
fn assert_same_run(folder: &Path, [a, b]: [&str; 2]) {
    let read = |run: &str, file: &str| std::fs::read(folder.join(run).join(file)).unwrap();
    for file in ["weights.safetensors", "checkpoint.safetensors", "confusion.csv", "curves.svg"] {
        assert!(read(a, file) == read(b, file), "{file} differs");
    }
    let [a_lines, b_lines] = [a, b].map(|run| {
        let text = String::from_utf8(read(run, "metrics.jsonl")).unwrap();
        text.lines()
            .map(|line| line.split("\"seconds").next().unwrap().to_owned())
            .collect::<Vec<_>>()
    });
    assert_eq!(a_lines, b_lines);
    let mut names = folder.join(b).read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    assert!(!names.any(|name| name.to_string_lossy().starts_with('.')), "a partial file is left");
}

#[test]
fn a_run_that_is_killed_twenty_times_ends_with_the_bits_of_an_unbroken_one() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Xoshiro256PlusPlus::seed_from_u64(0));
    assert_eq!(wgrad(folder.path(), &format!("{TRAIN} unbroken")).rows().len(), 61);
    for _ in 0..20 {
        let mut child = start(folder.path(), &format!("{TRAIN} killed"), rng.random_range(0..3));
        std::thread::sleep(Duration::from_micros(rng.random_range(0..30_000)));
        child.kill().unwrap();
        child.wait().unwrap();
    }
    // The run has kept its own settings.
    let last = wgrad(folder.path(), "train --device cpu --json --out killed --resume").rows();
    assert!(last.len() < 61, "no kill came after a checkpoint");
    assert_same_run(folder.path(), ["unbroken", "killed"]);
    let changed = wgrad(folder.path(), "train --device cpu --out killed --resume --lr 0.01");
    changed.assert_one_line_error(&["killed", "--lr 0.001", "0.01"]);
}

#[test]
fn ctrl_c_saves_first() {
    let folder = tempfile::tempdir().unwrap();
    let train = "train --device cpu --json --model mlp --batch-size 2 --epochs 4 --resume --out";
    assert!(wgrad(folder.path(), &format!("{train} unbroken")).succeeded);
    for signal in ["-INT", "-TERM"] {
        let child = start(folder.path(), &format!("{train} stopped"), 1);
        send_signal(&child, signal);
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(130));
        assert!(Outcome::from(output).stderr.contains("interrupted: the run is saved"));
    }
    let exported = wgrad(folder.path(), "export stopped early.onnx");
    assert!(exported.succeeded && exported.stderr.contains("has not ended"), "{}", exported.stderr);
    assert!(wgrad(folder.path(), &format!("{train} stopped")).succeeded);
    assert_same_run(folder.path(), ["unbroken", "stopped"]);
}

#[test]
fn resuming_never_costs_a_run_what_it_has() {
    let folder = tempfile::tempdir().unwrap();
    let (run, path) = (
        |flags: &str| wgrad(folder.path(), &format!("train --device cpu --out run {flags}")),
        |name: &str| folder.path().join(name),
    );
    let table = |labels: [&str; 2]| {
        String::from_iter((0..40).map(|row| format!("{row},{}\n", labels[row / 20])))
    };
    std::fs::write(path("a.csv"), table(["no", "yes"])).unwrap();
    std::fs::write(path("swapped.csv"), table(["yes", "no"])).unwrap();
    let refused = |flags: &str, words: &str| {
        let outcome = run(flags);
        assert!(!outcome.succeeded && outcome.stderr.contains(words), "{}", outcome.stderr);
    };
    // A run that fails at once leaves its folder free.
    refused("--data a.csv --lr 1e30", "lower learning rate");
    assert!(run("--data a.csv --epochs 3").succeeded);

    let files = || {
        ["model.json", "metrics.jsonl", "weights.safetensors"]
            .map(|name| std::fs::read(path("run").join(name)).unwrap())
    };
    let before = files();
    refused("--resume --epochs 2", "has reached epoch 3");
    refused("--resume --epochs 4 --data swapped.csv", "not what this run was trained on");
    assert!(run("--resume").succeeded);
    std::fs::rename(path("run/checkpoint.safetensors"), path("aside")).unwrap();
    refused("--resume --epochs 4", "no checkpoint.safetensors");
    assert!(files() == before);

    std::fs::rename(path("aside"), path("run/checkpoint.safetensors")).unwrap();
    let mut longer =
        start(folder.path(), "train --device cpu --out run --resume --epochs 9999999", 1);
    refused("--resume --epochs 4", "another run is writing");
    longer.kill().unwrap();
    longer.wait().unwrap();
    assert!(wgrad(folder.path(), "predict run a.csv").stderr.contains("has not ended"));
    assert!(std::fs::read_to_string(path("run/model.json")).unwrap().contains("9999999"));
}

#[test]
fn a_run_with_a_folder_outlives_the_readers_of_its_output() {
    let folder = tempfile::tempdir().unwrap();
    let mut child = start(folder.path(), "train --device cpu --epochs 3 --patience 9 --out run", 0);
    drop((child.stdout.take(), child.stderr.take()));
    assert_eq!(child.wait().unwrap().code(), Some(1));
    let metrics = std::fs::read_to_string(folder.path().join("run/metrics.jsonl")).unwrap();
    assert!(metrics.contains("test_accuracy"), "{metrics}");
}

#[test]
fn a_save_that_runs_out_of_room_leaves_the_last_checkpoint_whole() {
    let folder = tempfile::tempdir().unwrap();
    assert!(wgrad(folder.path(), "train --device cpu --epochs 1 --out run").succeeded);
    let checkpoint = || std::fs::read(folder.path().join("run/checkpoint.safetensors")).unwrap();
    let (before, more) = (checkpoint(), "train --device cpu --json --epochs 2 --out run --resume");
    // A limit on the size of files fails a write midway, as a full disk does, and needs no privilege.
    let script = format!("trap '' XFSZ; ulimit -f 100; exec \"$0\" {more}");
    let mut shell = Command::new("sh");
    shell.current_dir(folder.path()).args(["-c", &script, env!("CARGO_BIN_EXE_wgrad")]);
    let outcome = Outcome::from(shell.output().unwrap());
    assert!(
        !outcome.succeeded && outcome.stderr.contains("checkpoint.safetensors: "),
        "{}",
        outcome.stderr
    );
    assert!(checkpoint() == before);
    assert_eq!(wgrad(folder.path(), more).rows()[0]["epoch"], 2);
}

#[test]
#[cfg(target_os = "linux")]
fn running_out_of_the_hosts_memory_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    // Its weights fit the limit, but a second copy of the first layer's does not.
    let model = r#"[{"op": "linear", "out": 2000000}, {"op": "linear", "out": 10}]"#;
    std::fs::write(folder.path().join("wide.json"), model).unwrap();
    for out in ["--no-save", "--out run"] {
        let script =
            format!("ulimit -v 1000000; exec \"$0\" train --device cpu --model wide.json {out}");
        let mut shell = Command::new("sh");
        shell.current_dir(folder.path()).env("WGRAD_THREADS", "1");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_wgrad")]);
        let stderr = Outcome::from(shell.output().unwrap()).stderr;
        assert!(stderr.contains("error: out of memory"), "{stderr}");
    }
}
