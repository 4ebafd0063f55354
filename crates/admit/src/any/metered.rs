//! [`AnyGate::metrics`](crate::AnyGate::metrics).

use std::{pin::Pin, sync::Arc};

use super::{
    ask::{Ask, Part},
    meters::{Hold, Meters},
    permit::Parts,
};
use crate::{
    scope::Error,
    watch::series::{Level, Series, Source, Timing, Total},
};

pub(super) struct Metered<G> {
    gate: G,
    series: Arc<Series>,
}

impl<G: Part> Metered<G> {
    pub(super) fn new(gate: G, name: &str) -> Self {
        let series =
            Series::new(name, Source::AnyGate { knows_limit: gate.last_limit().is_some() });
        series.report(|report| report.limit(true, || gate.last_limit()));
        Self { gate, series: Arc::new(series) }
    }

    pub(super) fn gate(&self) -> &G {
        &self.gate
    }

    pub(super) async fn acquire(&self, mut ask: Ask) -> Result<Parts, Error> {
        let (clock, series) = (ask.clock(), &self.series);
        ask.meters =
            Some(Arc::new(Meters { series: Arc::clone(series), outer: ask.meters.take() }));
        let (start, mut acquire, mut waiting) = (clock.now(), self.gate.acquire(ask), None);
        let answer = std::future::poll_fn(|cx| {
            let poll = Pin::new(&mut acquire).poll(cx);
            if poll.is_pending() {
                waiting.get_or_insert_with(|| Waiting::begin(series));
            }
            poll
        });
        let (answer, since) = (answer.await, clock.now());
        if let Some(waiting) = waiting {
            waiting.answered();
        }

        series.report(|report| {
            report.limit(true, || self.gate.last_limit());
            let (total, queued) = match &answer {
                Ok(permit) => (Total::Admitted, permit.queued()),
                Err(Error::Refused(refusal)) => {
                    (Total::Refused(refusal.reason()), refusal.queued())
                }
                Err(Error::Failed(failure)) => (Total::Failures(failure.kind()), false),
            };
            report.shift(Level::InUse, 0, answer.as_ref().map_or(0, |permit| permit.weight()));
            report.count(total, 1);
            report.count(Total::Queued, queued.into());
            if queued || answer.is_ok() {
                report.time(Timing::Wait, since.saturating_duration_since(start));
            }
        });
        let (permit, series) = (answer?, Arc::clone(series));
        let hold = Hold { series, weight: permit.weight(), since, clock };
        let mut parts = Parts::of([permit]);
        parts.hold = Some(hold);
        Ok(parts)
    }
}

/// A request that counts as waiting. If it is dropped with no answer, it was cancelled.
struct Waiting<'a> {
    series: &'a Series,
    is_answered: bool,
}

impl<'a> Waiting<'a> {
    fn begin(series: &'a Series) -> Self {
        series.report(|report| report.shift(Level::Waiting, 0, 1));
        Self { series, is_answered: false }
    }

    fn answered(mut self) {
        self.is_answered = true;
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.series.report(|report| {
            report.shift(Level::Waiting, 1, 0);
            report.count(Total::Cancelled, (!self.is_answered).into());
        });
    }
}
