//! The command, run as a user runs it.

mod data;
#[cfg(unix)]
mod folders;
mod readers;
#[cfg(unix)]
mod resume;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

struct Outcome {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

impl Outcome {
    /// The objects that were printed, without the summary that `train` starts with.
    fn rows(&self) -> Vec<Value> {
        assert!(self.succeeded, "{}{}", self.stdout, self.stderr);
        let lines = self.stdout.lines().filter(|line| !is_summary(line));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn assert_one_line_error(&self, words: &[&str]) {
        let lines: Vec<_> = self.stderr.lines().collect();
        assert!(
            !self.succeeded && self.stdout.is_empty() && lines.len() == 1,
            "{}{}",
            self.stdout,
            self.stderr
        );
        assert!(
            lines[0].starts_with("error: ") && words.iter().all(|word| lines[0].contains(word)),
            "{lines:?} lacks one of {words:?}"
        );
    }
}

fn is_summary(line: &str) -> bool {
    line.starts_with("{\"task\":")
}

/// `wgrad` in `folder`, which also holds its tuning tables.
fn command(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wgrad"));
    command.current_dir(folder).args(arguments.split(' '));
    command.env_remove("WGRAD_DEVICE").env("WGRAD_TUNING_DIR", folder);
    command
}

impl From<std::process::Output> for Outcome {
    fn from(output: std::process::Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { succeeded: output.status.success(), stdout, stderr }
    }
}

fn wgrad_with(folder: &Path, arguments: &str, variables: &[(&str, &str)]) -> Outcome {
    command(folder, arguments).envs(variables.iter().copied()).output().unwrap().into()
}

fn wgrad(folder: &Path, arguments: &str) -> Outcome {
    wgrad_with(folder, arguments, &[])
}

fn has_gpu() -> bool {
    let found = !wgrad::adapters().is_empty();
    assert!(found || std::env::var_os("CI").is_none(), "CI is set, but there is no GPU adapter");
    found
}

fn backends() -> &'static [&'static str] {
    if has_gpu() { &["cpu", "gpu"] } else { &["cpu"] }
}

fn keys(row: &Value) -> Vec<&str> {
    row.as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn train_reaches_97_percent_on_the_digits() {
    let folder = tempfile::tempdir().unwrap();
    for device in backends() {
        let rows = wgrad(folder.path(), &format!("train --json --device {device}")).rows();
        assert_eq!(
            (rows.len(), keys(&rows[0])),
            (33, vec!["epoch", "train_loss", "valid_loss", "valid_accuracy", "seconds"])
        );
        assert_eq!(keys(&rows[32]), ["test_loss", "test_accuracy"]);
        assert!(rows[32]["test_accuracy"].as_f64().unwrap() >= 0.97, "{} on {device}", rows[32]);
    }
}

#[test]
fn without_an_adapter_auto_uses_the_cpu_and_says_so() {
    let (folder, no_backend) = (tempfile::tempdir().unwrap(), [("WGPU_BACKEND", "noop")]);
    let outcome = wgrad_with(folder.path(), "train --epochs 1 --json", &no_backend);
    assert!(
        outcome.rows().len() == 2 && outcome.stderr.contains("runs on the CPU"),
        "{}",
        outcome.stderr
    );
    wgrad_with(folder.path(), "train --device gpu", &no_backend).assert_one_line_error(&["no GPU"]);
    let devices = wgrad_with(folder.path(), "devices --json", &no_backend).rows();
    assert_eq!((&devices[0]["device"], &devices[0]["auto"]), (&json!("cpu"), &json!(true)));
}

#[test]
#[cfg(not(feature = "mpi"))]
fn a_build_without_mpi_refuses_to_be_one_of_several_ranks() {
    let folder = tempfile::tempdir().unwrap();
    let train = |size| {
        let launch = [("OMPI_COMM_WORLD_RANK", "0"), ("OMPI_COMM_WORLD_SIZE", size)];
        wgrad_with(folder.path(), "train --device cpu --epochs 1", &launch)
    };
    train("2").assert_one_line_error(&["no MPI", "--features mpi"]);
    assert!(train("1").succeeded);
}

#[test]
fn a_run_is_saved_repeats_by_its_seed_and_is_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let train = |extra: &str| {
        wgrad(folder.path(), &format!("train --device cpu --epochs 2 --json {extra}"))
    };
    let read = |path: &str| std::fs::read(folder.path().join(path)).unwrap();
    for model in ["mlp", "lenet", "convnet", "net1", "net5"] {
        let rate = if model.starts_with("net") { " --lr 0.01" } else { "" };
        let outcome = train(&format!("--model {model} --out runs/{model}{rate}"));
        let losses = [0, 1].map(|epoch| outcome.rows()[epoch]["valid_loss"].as_f64().unwrap());
        assert!(losses[1] < 0.9 * losses[0], "{model}: {}", outcome.stdout);
        let (_summary, metrics) = outcome.stdout.split_once('\n').unwrap();
        assert_eq!(read(&format!("runs/{model}/metrics.jsonl")), metrics.as_bytes());
    }
    let weights = read("runs/mlp/weights.safetensors");
    train("--model lenet --out runs/mlp").assert_one_line_error(&["runs/mlp", "earlier run"]);
    assert!(
        train("--model mlp --out same").succeeded
            && train("--model mlp --out other --seed 1").succeeded
    );
    assert!(
        read("runs/mlp/weights.safetensors") == weights
            && read("same/weights.safetensors") == weights
    );
    assert!(read("other/weights.safetensors") != weights);
}

#[test]
fn bad_input_is_a_one_line_error() {
    let folder = tempfile::tempdir().unwrap();
    let write =
        |name: &str, contents: &[u8]| std::fs::write(folder.path().join(name), contents).unwrap();
    let refused = |arguments: &str, words: &[&str]| {
        wgrad_with(folder.path(), arguments, &[("WGRAD_DEVICE", "cpu")])
            .assert_one_line_error(words)
    };
    refused("train --device tpu", &["unknown device", "tpu"]);
    refused("train --model resnet", &["unknown model", "resnet"]);
    refused("train --lr -1", &["--lr"]);
    refused("train --data absent", &["absent"]);
    write("train-images-idx3-ubyte", &[0, 0, 8, 3, 0, 0, 0, 9, 0, 0, 0, 1, 0, 0, 0, 1, 7]);
    refused("train --data .", &["train-images-idx3-ubyte", "labels is missing"]);
    write("train-labels-idx1-ubyte", &[0, 0, 8, 1, 0, 0, 0, 1, 0]);
    refused("train --data .", &["train-images-idx3-ubyte", "cut off"]);
    for (layers, words) in [
        (r#"[{"op": "conv", "out": 4, "kernel": 9}]"#, ["layer 1 (Conv)", "[1, 8, 8]"]),
        (
            r#"[{"op": "conv", "out": 4, "kernel": 3}, {"op": "linear", "out": 10}]"#,
            ["layer 2 (Linear)", "flatten"],
        ),
        (r#"[{"op": "linear", "out": 5}]"#, ["[5]", "10 classes"]),
        (
            r#"[{"op": "residual", "layers": [{"op": "max_pool", "k": 2}]}]"#,
            ["[1, 4, 4]", "must keep"],
        ),
        (r#"[{"op": "relu", "slope": 2}]"#, ["model.json", "slope"]),
        (r#"[{"op": "lstm"}]"#, ["lstm", "line 1"]),
        (
            r#"[{"op": "linear", "out": 16000000}, {"op": "linear", "out": 16000000}]"#,
            ["bytes", "at most"],
        ),
    ] {
        write("model.json", layers.as_bytes());
        refused("train --model model.json --out run", &words);
    }
    assert!(!folder.path().join("run").exists());
    refused("bench --only nothing", &["unknown workload", "mlp-tiny"]);
    refused("check --cases absent", &["cases.jsonl"]);
    refused("tune", &["only a GPU"]);
    let diverged = wgrad(folder.path(), "train --device cpu --model mlp --lr 1e30");
    assert!(
        !diverged.succeeded && diverged.stderr.contains("lower learning rate"),
        "{}",
        diverged.stderr
    );
}

#[test]
fn data_without_a_test_set_trains_from_a_model_file() {
    let folder = tempfile::tempdir().unwrap();
    let write =
        |name: &str, contents: &[u8]| std::fs::write(folder.path().join(name), contents).unwrap();
    // 101 images leave 73 to train on, and so a last batch of one.
    let classes = || (0..101u8).map(|i| i % 3);
    write(
        "train-labels",
        &[0, 0, 8, 1, 0, 0, 0, 101].into_iter().chain(classes()).collect::<Vec<_>>(),
    );
    let pixels = classes().flat_map(|class| [0, 1, 2, 3].map(|i| if i == class { 200 } else { 0 }));
    write(
        "train-images",
        &[0, 0, 8, 3, 0, 0, 0, 101, 0, 0, 0, 2, 0, 0, 0, 2]
            .into_iter()
            .chain(pixels)
            .collect::<Vec<_>>(),
    );
    write("model.json", "\u{feff}[{\"op\": \"linear\", \"out\": 8}, {\"op\": \"batch_norm\"},\r\n {\"op\": \"linear\", \"out\": 3}]".as_bytes());
    let rows = wgrad(
        folder.path(),
        "train --device cpu --json --data . --model model.json --batch-size 8 --lr 0.05 --epochs 5",
    )
    .rows();
    assert_eq!((rows.len(), &rows[5]["test_accuracy"]), (6, &json!(1.0)));
}

#[test]
fn the_built_in_cases_pass_on_every_device() {
    let (folder, cases) =
        (tempfile::tempdir().unwrap(), include_str!("../../cases/cases.jsonl").lines().count());
    for device in backends().iter().chain(&["reference"]) {
        let outcome = wgrad(folder.path(), &format!("check --device {device}"));
        assert!(
            outcome.succeeded && outcome.stdout.ends_with(&format!("\n{cases} passed, 0 failed\n")),
            "{}",
            outcome.stdout
        );
    }
}

#[test]
fn check_reports_each_failure_and_exits_with_1() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("tensors.safetensors"),
        include_bytes!("../../cases/tensors.safetensors"),
    )
    .unwrap();
    let case = include_str!("../../cases/cases.jsonl")
        .lines()
        .find(|line| line.contains("\"special/round\""))
        .unwrap();
    let cases = [
        case.to_owned(),
        case.replace("\"op\":\"round\"", "\"op\":\"floor\""),
        case.replace("\"op\":\"round\"", "\"op\":\"sinh\""),
        case.replace("\"attrs\":{}", "\"attrs\":{\"decimals\":1}"),
        case.replace("\"refused\":false", "\"refused\":true"),
    ];
    std::fs::write(folder.path().join("cases.jsonl"), cases.join("\r\n\r\n")).unwrap();
    let outcome = wgrad(folder.path(), "check --device cpu --cases .");
    for expected in [
        "special/round: t0 (read together): index [0] is -3.0, expected -2.0",
        "sinh",
        "decimals",
        "not refused",
        "1 passed, 4 failed\n",
    ] {
        assert!(
            !outcome.succeeded && outcome.stdout.contains(expected),
            "{expected:?} is not in {}",
            outcome.stdout
        );
    }
}

#[test]
fn bench_prints_the_peers_fields_and_tune_saves_a_table_that_is_used() {
    let folder = tempfile::tempdir().unwrap();
    let kernel = |name: &str, devices: Value| json!({"name": name, "devices": devices, "op": "matmul", "inputs": [[9, 8], [8, 7]]});
    let workloads = json!({"kernels": [kernel("small", json!(["cpu", "gpu"])), kernel("large", json!(["gpu"]))]});
    std::fs::write(folder.path().join("w.json"), workloads.to_string()).unwrap();
    let rows = wgrad(
        folder.path(),
        "bench --json --device cpu --only mlp-tiny --seconds 0.01 --profile --trace t.json",
    )
    .rows();
    let fields = "peer version mode device workload gflop median_ms min_ms first_ms loss steps dispatches bytes_moved peak_bytes host_us";
    assert_eq!(
        (keys(&rows[0]).join(" ").as_str(), &rows[0]["gflop"]),
        (fields, &json!(0.000416256))
    );
    assert!(folder.path().join("t.json").exists());
    if !has_gpu() {
        return;
    }
    let both = wgrad(folder.path(), "bench --workloads w.json --seconds 0.01");
    assert!(
        both.succeeded && both.stdout.contains("cpu ms") && both.stdout.contains("gpu:0 ms"),
        "{}",
        both.stdout
    );
    assert_eq!(
        both.stderr.contains("skipping large"),
        wgrad::adapters()[0].kind == wgrad::AdapterKind::Software
    );

    let tuned = wgrad(folder.path(), "tune --json --workloads w.json --only small").rows();
    assert!(tuned[0]["trials"].as_array().unwrap().iter().all(|trial| trial["correct"] == true));
    assert!(
        wgrad(folder.path(), "bench --device gpu --workloads w.json --only small --seconds 0.01")
            .succeeded
    );
    let is_table = |path: &std::path::PathBuf| path.file_name().unwrap().len() > 10;
    let table = folder
        .path()
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .find(is_table)
        .unwrap();
    std::fs::write(table, "{").unwrap();
    assert!(
        wgrad(folder.path(), "bench --device gpu --only mlp-tiny")
            .stderr
            .contains("delete this tuning table")
    );
}
