//! The series of an in-process gate, under each kind of exporter.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use admit::{Gate, UNLIMITED};
use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, Key, KeyName, Metadata, Recorder, SharedString,
    Unit,
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::support::queue;

fn recorded<T>(build: impl FnOnce() -> T) -> (T, PrometheusHandle) {
    let recorder = PrometheusBuilder::new().build_recorder();
    (metrics::with_local_recorder(&recorder, build), recorder.handle())
}

#[track_caller]
fn value(scrape: &PrometheusHandle, series: &str) -> f64 {
    value_in(&scrape.render(), series)
}

#[track_caller]
fn value_in(text: &str, series: &str) -> f64 {
    let line = text.lines().find_map(|line| line.strip_prefix(series)).expect(text);
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn series_follow_the_gate_and_never_name_a_key() {
    let (gate, scrape) =
        recorded(|| Gate::builder(1).name("db").metrics().per_key(9).build().unwrap());
    let held = gate.acquire_for("secret").now().unwrap();
    assert!(gate.acquire_for("secret").now().is_err());
    let [first, _second, third] = [(); 3].map(|()| queue(gate.acquire_for("secret")));
    drop((third, held));
    let _held = first.finish().unwrap();
    for (series, expected) in [
        ("admit_limit{gate=\"db\"}", 1.0),
        ("admit_in_use", 1.0),
        ("admit_waiting", 1.0),
        ("admit_admitted_total", 2.0),
        ("admit_queued_total", 3.0),
        ("admit_cancelled_total", 1.0),
        ("admit_refused_total{gate=\"db\",reason=\"full\"}", 1.0),
        ("admit_refused_total{gate=\"db\",reason=\"closed\"}", 0.0),
        ("admit_wait_seconds_count", 2.0),
        ("admit_hold_seconds_count", 1.0),
    ] {
        assert_eq!(value(&scrape, series), expected, "{series}");
    }
    assert!(!scrape.render().contains("secret"));
    for (limit, expected) in [(UNLIMITED, f64::INFINITY), (8, 8.0)] {
        gate.set_limit(limit);
        assert_eq!(value(&scrape, "admit_limit"), expected);
        drop(gate.acquire_for("huge").weight(UNLIMITED / 8).force());
        assert_eq!(value(&scrape, "admit_in_use"), 2.0);
    }
}

#[test]
fn gauges_are_right_after_threads_have_raced() {
    let (gate, scrape) = recorded(|| Gate::builder(2).name("db").metrics().build().unwrap());
    std::thread::scope(|scope| {
        for limit in 1..5 {
            let gate = &gate;
            scope.spawn(move || {
                for _ in 0..3000 {
                    let _permit = gate.acquire().blocking().unwrap();
                    gate.set_limit(limit);
                }
            });
        }
    });
    let series = ["admit_in_use", "admit_waiting", "admit_hold_seconds_count", "admit_limit"];
    assert_eq!(series.map(|s| value(&scrape, s)), [0.0, 0.0, 12_000.0, gate.limit() as f64]);
}

#[test]
fn a_gate_reports_only_if_it_asks_and_has_a_name() {
    let (_, scrape) = recorded(|| drop(Gate::builder(1).name("db").build().unwrap().try_acquire()));
    assert_eq!(scrape.render().trim(), "");
    assert!(Gate::builder(1).metrics().build().unwrap_err().to_string().contains("call `name`"));
}

#[test]
fn series_that_the_exporter_dropped_as_idle_come_back_with_the_right_values() {
    let (all, idle) = (metrics_util::MetricKindMask::ALL, Duration::from_millis(50));
    let recorder = PrometheusBuilder::new().idle_timeout(all, Some(idle)).build_recorder();
    let (_installed, scrape) = (metrics::set_default_local_recorder(&recorder), recorder.handle());
    let gate = Gate::builder(9).name("db").metrics().build().unwrap();
    let _long = gate.acquire().weight(5).now().unwrap();
    for _ in 0..2 {
        while scrape.render().contains("admit_") {
            std::thread::sleep(idle / 4);
        }
        let _brief = gate.try_acquire().unwrap();
        let series = [
            "admit_limit",
            "admit_in_use",
            "admit_waiting",
            "admit_admitted_total",
            "admit_wait_seconds_count",
        ];
        let text = scrape.render();
        assert_eq!(series.map(|series| value_in(&text, series)), [9.0, 6.0, 0.0, 1.0, 1.0]);
    }
}

#[test]
fn gates_that_share_a_name_add_up() {
    let (gates, scrape) =
        recorded(|| [(); 2].map(|()| Gate::builder(9).name("twice").metrics().build().unwrap()));
    let _held = [gates[0].acquire().weight(2).now(), gates[1].acquire().weight(3).now()];
    assert_eq!(value(&scrape, "admit_in_use"), 5.0);
}

/// Keeps what `metrics-exporter-statsd` 0.9 would send: it ignores a gauge's increments and a
/// counter's absolute values. That crate is built on an older `metrics`, so it cannot be used here.
#[derive(Clone, Default)]
struct Statsd(String, Arc<Mutex<Vec<String>>>);

impl GaugeFn for Statsd {
    fn increment(&self, _: f64) {}
    fn decrement(&self, _: f64) {}
    fn set(&self, value: f64) {
        self.1.lock().unwrap().push(format!("{}:{value}|g", self.0));
    }
}

impl CounterFn for Statsd {
    fn absolute(&self, _: u64) {}
    fn increment(&self, value: u64) {
        self.1.lock().unwrap().push(format!("{}:{value}|c", self.0));
    }
}

impl Recorder for Statsd {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(Arc::new(Self(key.name().into(), self.1.clone())))
    }
    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(Arc::new(Self(key.name().into(), self.1.clone())))
    }
    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn statsd_is_sent_the_values_of_gauges_and_the_increments_of_counters() {
    let statsd = Statsd::default();
    let _installed = metrics::set_default_local_recorder(&statsd);
    let gate = Gate::builder(3).name("statsd").metrics().build().unwrap();
    let _held = [gate.try_acquire(), gate.acquire().weight(2).now()];
    let _waiter = queue(gate.acquire());
    let sent = statsd.1.lock().unwrap().clone();
    let last = |name| sent.iter().rev().find_map(|line| line.strip_prefix(name)).unwrap();
    let names = ["admit_limit:", "admit_in_use:", "admit_waiting:", "admit_admitted_total:"];
    assert_eq!(names.map(last), ["3|g", "3|g", "1|g", "1|c"]);
}

#[test]
fn series_show_each_rate_with_its_use() {
    let (_, scrape) = recorded(|| {
        let rates = ["tokens=100/min", "9/h"].map(|text| text.parse().unwrap());
        let gate = Gate::builder(9).name("api").metrics().build().unwrap();
        gate.set_rates(rates.clone()).unwrap();
        gate.acquire().cost("tokens", 90).now().unwrap().settle("tokens", 70);
        assert!(gate.acquire().cost("tokens", 50).now().is_err() && gate.try_acquire().is_err());
        gate.set_rates(rates.into_iter().take(1)).unwrap();
    });
    for (series, expected) in [
        (
            r#"admit_rate_amount{gate="api",unit="tokens",period_seconds="60",per_key="false"}"#,
            100.0,
        ),
        (r#"admit_rate_used{gate="api",unit="tokens""#, 70.0),
        (r#"admit_rate_amount{gate="api",unit="""#, f64::INFINITY),
        (r#"admit_refused_total{gate="api",reason="rate_limited"}"#, 1.0),
        (r#"admit_refused_total{gate="api",reason="cost_missing"}"#, 1.0),
    ] {
        assert_eq!(value(&scrape, series), expected, "{series}");
    }
}
