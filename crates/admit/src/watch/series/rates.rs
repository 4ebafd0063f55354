//! The gauges of a gate's rates. Rates come and go, so no handle to one is kept.

use metrics::{Key, Label, with_recorder};

use super::{METADATA, Series, address_of};
use crate::{RateUsage, util::contain};

const AMOUNT: (&str, &str) = ("admit_rate_amount", "How much of a rate may start in its period.");
const USED: (&str, &str) = ("admit_rate_used", "What counted against a rate at the last event.");

impl Series {
    /// Reports the rates `new` in place of `old`. A rate that has gone shows as having no bound.
    pub(crate) fn report_rates(&self, old: &[RateUsage], new: &[RateUsage]) {
        let is_in = |all: &[RateUsage], one: &RateUsage| {
            all.iter().any(|other| other.rate().replaces(&one.rate()))
        };
        contain(|| {
            for rate in old.iter().filter(|rate| !is_in(new, rate)) {
                self.set_rate(rate, f64::INFINITY, rate.used.map(|_| 0), false);
            }
            for rate in new {
                self.set_rate(rate, rate.amount as f64, rate.used, !is_in(old, rate));
            }
        });
    }

    fn set_rate(&self, rate: &RateUsage, amount: f64, used: Option<u64>, is_new: bool) {
        let labels = vec![
            Label::new("gate", self.gate.clone()),
            Label::new("unit", rate.unit.clone().unwrap_or_default()),
            Label::new("period_seconds", rate.period.as_secs_f64().to_string()),
            Label::new("per_key", if rate.per_key { "true" } else { "false" }),
        ];
        let values = [(AMOUNT, Some(amount)), (USED, used.map(|used| used as f64))];
        for ((name, text), value) in values {
            let (Some(value), key) = (value, Key::from_parts(name, labels.clone())) else {
                continue;
            };
            let gauge = with_recorder(|recorder| {
                (address_of(recorder) == self.recorder).then(|| {
                    if is_new {
                        recorder.describe_gauge(name.into(), None, text.into());
                    }
                    recorder.register_gauge(&key, &METADATA)
                })
            });
            if let Some(gauge) = gauge {
                gauge.set(value);
            }
        }
    }
}
