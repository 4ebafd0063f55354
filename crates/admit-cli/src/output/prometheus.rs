//! The status of gates, in the text format of Prometheus.

use std::{collections::BTreeMap, time::Duration};

use admit::{
    RateUsage, Reason, UNLIMITED,
    scope::{Entry, Status},
};

use super::render::{Usage, usage_by};

/// A sample's labels beside `gate`, each after a comma, and its value.
type Sample = (String, f64);

struct Family {
    /// A name that ends in `_total` is a counter's, and any other a gauge's.
    name: &'static str,
    help: &'static str,
    samples: fn(&Status) -> Vec<Sample>,
}

/// The first seven have the names and the meanings of a library gate's series.
const FAMILIES: &[Family] = &[
    Family {
        name: "admit_limit",
        help: "The limit in force.",
        samples: |s| one(bound(s.stats.limit)),
    },
    Family {
        name: "admit_in_use",
        help: "Units held by permits and uncollected grants.",
        samples: |s| one(s.stats.in_use as f64),
    },
    Family {
        name: "admit_waiting",
        help: "Requests in the queue.",
        samples: |s| one(s.stats.waiting as f64),
    },
    Family {
        name: "admit_admitted_total",
        help: "Permits handed out.",
        samples: |s| one(s.stats.admitted as f64),
    },
    Family {
        name: "admit_queued_total",
        help: "Requests that had to wait.",
        samples: |s| one(s.stats.queued as f64),
    },
    Family {
        name: "admit_cancelled_total",
        help: "Requests dropped before their answer.",
        samples: |s| one(s.stats.cancelled as f64),
    },
    Family {
        name: "admit_refused_total",
        help: "Refusals, by reason.",
        samples: |s| {
            by("reason", Reason::ALL.iter().map(|&r| (r.as_str(), s.stats.refused(r) as f64)))
        },
    },
    Family {
        name: "admit_closed",
        help: "1 if the gate is closed.",
        samples: |s| one(f64::from(s.closed)),
    },
    Family {
        name: "admit_paused",
        help: "1 if the gate is paused.",
        samples: |s| one(f64::from(s.paused)),
    },
    Family {
        name: "admit_paused_for_seconds",
        help: "What is left of the gate's pause, which is infinite if that has no end.",
        samples: |s| one(time_left(s.paused, s.paused_for)),
    },
    Family {
        name: "admit_rate_amount",
        help: "How much each rate allows in one period.",
        samples: |s| by_rate(s, |rate| Some(rate.amount)),
    },
    Family {
        name: "admit_rate_used",
        help: "What counts against each rate now, unless it is a rate for each key.",
        samples: |s| by_rate(s, |rate| rate.used),
    },
    Family {
        name: "admit_unapplied",
        help: "1 for each setting whose value in force is not the declared one.",
        samples: |s| by("setting", s.unapplied.iter().map(|one| (&*one.setting, 1.0))),
    },
    Family {
        name: "admit_longest_wait_seconds",
        help: "How long the oldest waiter has waited.",
        samples: |s| {
            one(s.waiters.iter().map(|waiter| waiter.age).max().unwrap_or_default().as_secs_f64())
        },
    },
    Family {
        name: "admit_key_in_use",
        help: "Units held, by key.",
        samples: |s| sums("key", s, |entry| &entry.key, |usage| usage.units),
    },
    Family {
        name: "admit_key_waiting",
        help: "Requests in the queue, by key.",
        samples: |s| sums("key", s, |entry| &entry.key, |usage| usage.waiters),
    },
    Family {
        name: "admit_key_limit",
        help: "The cap of each key that has its own.",
        samples: |s| {
            by("key", s.key_settings.iter().filter_map(|own| Some((&*own.key, bound(own.limit?)))))
        },
    },
    Family {
        name: "admit_key_share",
        help: "The share of each key that has settings of its own.",
        samples: |s| by("key", s.key_settings.iter().map(|own| (&*own.key, f64::from(own.share)))),
    },
    Family {
        name: "admit_key_paused",
        help: "1 if the key is paused, for each key that has settings of its own.",
        samples: |s| by("key", s.key_settings.iter().map(|own| (&*own.key, f64::from(own.paused)))),
    },
    Family {
        name: "admit_label_in_use",
        help: "Units held, by label.",
        samples: |s| sums("label", s, |entry| &entry.label, |usage| usage.units),
    },
];

fn one(value: f64) -> Vec<Sample> {
    vec![(String::new(), value)]
}

fn by<'a>(label: &'static str, values: impl Iterator<Item = (&'a str, f64)>) -> Vec<Sample> {
    let sorted = BTreeMap::from_iter(values);
    sorted.into_iter().map(|(text, value)| (format!(",{label}={}", quoted(text)), value)).collect()
}

/// The unit of a rate of admissions is empty.
fn by_rate(status: &Status, pick: fn(&RateUsage) -> Option<u64>) -> Vec<Sample> {
    let sample = |rate: &RateUsage| {
        let labels = format!(
            ",unit={},period_seconds=\"{}\",per_key=\"{}\"",
            quoted(rate.unit.as_deref().unwrap_or_default()),
            rate.period.as_secs_f64(),
            rate.per_key
        );
        Some((labels, pick(rate)? as f64))
    };
    status.rates.iter().filter_map(sample).collect()
}

fn sums(
    label: &'static str,
    status: &Status,
    text: fn(&Entry) -> &Option<String>,
    pick: fn(Usage) -> usize,
) -> Vec<Sample> {
    by(label, usage_by(status, text).into_iter().map(|(text, usage)| (text, pick(usage) as f64)))
}

fn bound(units: usize) -> f64 {
    if units == UNLIMITED { f64::INFINITY } else { units as f64 }
}

fn time_left(is_paused: bool, left: Option<Duration>) -> f64 {
    if is_paused { left.map_or(f64::INFINITY, |left| left.as_secs_f64()) } else { 0.0 }
}

/// A status has no control characters, so only a quote and a backslash need an escape.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// Among the `unreadable` gates, the empty name stands for all of them.
pub(crate) fn to_prometheus(gates: &[(String, Status)], unreadable: &[String]) -> String {
    let mut text = String::from(
        "# HELP admit_readable 1 if the gate could be read.\n# TYPE admit_readable gauge\n",
    );
    let readable = gates.iter().map(|(gate, _)| (gate, 1));
    for (gate, value) in readable.chain(unreadable.iter().map(|gate| (gate, 0))) {
        text += &format!("admit_readable{{gate={}}} {value}\n", quoted(gate));
    }
    for Family { name, help, samples } in FAMILIES {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        for (gate, status) in gates {
            for (labels, value) in samples(status) {
                let value = if value.is_infinite() { "+Inf".into() } else { value.to_string() };
                text += &format!("{name}{{gate={}{labels}}} {value}\n", quoted(gate));
            }
        }
    }
    text
}
