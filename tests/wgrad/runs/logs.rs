//! Metrics and charts.

use wgrad::prelude::*;
use wgrad::train::{Chart, Metrics, MetricsLog};

use crate::common::*;

#[test]
fn a_log_forgets_only_what_came_after_its_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("metrics.jsonl");
    let line = |step: usize, loss: f32| Metrics::at("step", step).with("a \"loss\"", loss);
    let mut log = MetricsLog::open(folder.path()).unwrap();
    log.record(&line(1, 0.1)).unwrap();
    let state = log.state_dict();
    log.record(&line(2, 0.2)).unwrap();
    assert_mentions(MetricsLog::open(folder.path()).err().unwrap(), &["another run"]);
    drop(log);

    // As a kill would leave it.
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap() + "{\"step\":3,").unwrap();
    MetricsLog::open(folder.path()).unwrap().record(&line(3, f32::NAN)).unwrap();
    let lines = [
        r#"{"step":1,"a \"loss\"":0.1}"#,
        r#"{"step":2,"a \"loss\"":0.2}"#,
        r#"{"step":3,"a \"loss\"":null}"#,
    ];
    assert_eq!(std::fs::read_to_string(&path).unwrap(), lines.join("\n") + "\n");

    let mut log = MetricsLog::open(folder.path()).unwrap();
    log.load_state_dict(&state).unwrap();
    log.record(&line(2, 0.2)).unwrap();
    assert_eq!(std::fs::read_to_string(&path).unwrap(), lines[..2].join("\n") + "\n");
}

#[test]
fn a_chart_keeps_text_as_text_and_survives_any_numbers() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let odd = [f32::NAN, f32::INFINITY, f32::MAX, f32::MIN, 0.0, -1.0, 1e-45];
    for points in [&odd[..], &odd[..2], &odd[2..3], &[1.0, 1.0 + f32::EPSILON], &[]] {
        let chart =
            Chart::new("<script>&\0", "x", "y").line("</text>", points.iter().map(|&x| (x, x)));
        for chart in [chart.clone(), chart.log_x().log_y()] {
            chart.save(file.path()).unwrap();
            let svg = std::fs::read_to_string(file.path()).unwrap();
            assert_mentions(&svg, &["&lt;script&gt;&amp; ", "&lt;/text&gt;"]);
        }
    }
}
