//! The queries of the page of metrics, on what the Prometheus exporter really writes.

use std::{fs, process::Command};

use admit::{AnyGate, Gate};
use admit_testkit::manual::blocks;
use metrics_exporter_prometheus::PrometheusBuilder;

const PAGE: &str = include_str!("../../../reference/metrics.md");

/// What the exporter writes for a gate that has admitted one request and refused another.
fn scrape(exporter: PrometheusBuilder) -> String {
    let recorder = exporter.build_recorder();
    metrics::with_local_recorder(&recorder, || {
        futures::executor::block_on(async {
            let gate = AnyGate::from(Gate::new(1)).metrics("g");
            let _permit = gate.acquire().await.unwrap();
            gate.acquire().no_wait().await.unwrap_err();
        });
    });
    recorder.handle().render()
}

/// Whether Prometheus finds a series for `query`, if each value in `scrape` grows at a steady rate.
fn has_result(query: &str, scrape: &str) -> bool {
    let mut test = String::from("tests:\n  - interval: 1m\n    input_series:\n");
    for line in scrape.lines().filter(|line| line.starts_with("admit_")) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        test += &format!("      - {{ series: '{series}', values: 0+{value}x10 }}\n");
    }
    test += &format!(
        "    promql_expr_test:\n      - {{ expr: 'count(({query}) >= 0)', eval_time: 10m, \
         exp_samples: [value: 1] }}\n"
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, test).unwrap();
    let output = Command::new("promtool").args(["test", "rules"]).arg(file.path()).output();
    output.unwrap().status.success()
}

#[test]
fn each_query_has_a_result_with_the_exporter_that_it_is_given_for() {
    let summaries = scrape(PrometheusBuilder::new());
    let histograms = scrape(PrometheusBuilder::new().set_buckets(&[0.1, 60.0]).unwrap());
    let results = blocks(PAGE, "promql")
        .into_iter()
        .map(|query| [&summaries, &histograms].map(|scrape| has_result(query.trim(), scrape)));
    assert_eq!(Vec::from_iter(results), [[true, true], [true, false], [false, true]]);
}

#[test]
fn the_alerts_use_only_series_that_the_default_exporter_or_the_command_writes() {
    let scrape = scrape(PrometheusBuilder::new());
    let rules = blocks(PAGE, "yaml").concat();
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in words.filter(|word| word.starts_with("admit_")) {
        let is_the_commands = PAGE
            .lines()
            .any(|row| row.starts_with(&format!("| `{name}`")) && row.ends_with("| the command |"));
        assert!(is_the_commands || scrape.contains(&format!("\n{name}{{")), "{name}");
    }
}
