//! A gate's series in the `metrics` facade, written in a way that suits every exporter.
//!
//! - Gauges are set, never incremented, because statsd exporters ignore an increment. Counters are
//!   incremented, never set, for the opposite reason.
//! - A handle is kept for a few milliseconds only; see [`handles`].

mod handles;
mod levels;
mod names;
mod rates;

use std::{
    panic::{RefUnwindSafe, UnwindSafe},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use metrics::{Key, Metadata, Recorder, with_recorder};

pub(crate) use self::names::{Level, Source, Timing, Total};
use self::{
    handles::{Handles, SeriesId},
    levels::Levels,
};
use crate::{UNLIMITED, util::contain};

static METADATA: Metadata<'static> = Metadata::new("admit", metrics::Level::INFO, Some("admit"));

pub(crate) struct Series {
    gate: String,
    /// The address of the recorder that was installed when the gate was built.
    recorder: usize,
    /// The handles from then. They serve on a thread where that recorder is not the current one.
    original: Handles,
    id: SeriesId,
    levels: Arc<Levels>,
}

// Every call into a handle is contained, and the gate reads nothing back.
impl UnwindSafe for Series {}
impl RefUnwindSafe for Series {}

fn address_of(recorder: &dyn Recorder) -> usize {
    std::ptr::from_ref(recorder).addr()
}

impl Series {
    /// Registers every series of `source`, so that each shows from the start.
    pub(crate) fn new(gate: &str, source: Source) -> Self {
        with_recorder(|recorder| {
            source.describe(recorder);
            let original = Handles::default();
            for total in source.totals() {
                let counter = recorder.register_counter(&total.key(gate), &METADATA);
                let _ = original.counters[total.index()].set(counter);
            }
            // A gate that does not know its limit yet must not show 0, which is a pause.
            for level in Level::ALL {
                let _ = original.gauges[level as usize].set(match (level, source) {
                    (Level::Limit, Source::AnyGate { knows_limit: false }) => continue,
                    _ => recorder.register_gauge(&level.key(gate), &METADATA),
                });
            }
            for timing in Timing::ALL {
                let histogram = recorder.register_histogram(&timing.key(gate), &METADATA);
                let _ = original.histograms[timing as usize].set(histogram);
            }
            let recorder = address_of(recorder);
            let levels = Levels::of(recorder, gate);
            Self { gate: gate.into(), recorder, original, id: SeriesId::new(), levels }
        })
    }

    /// Writes one report. Any number of threads may do so at once.
    pub(crate) fn report(&self, write: impl FnOnce(&Report<'_>)) {
        self.report_at(Instant::now(), write);
    }

    /// For a caller that has just read a clock.
    #[inline(always)]
    pub(crate) fn report_at(&self, now: Instant, write: impl FnOnce(&Report<'_>)) {
        contain(|| {
            let (handles, is_first) = Handles::of_this_thread(self.id, now);
            let report = Report { series: self, handles: &handles, is_first };
            write(&report);
            if is_first {
                report.set_level(Level::InUse);
                report.set_level(Level::Waiting);
            }
        });
    }

    /// Registers a handle again, if the gate's recorder can be reached from this thread.
    #[cold]
    fn register<H: Clone>(
        &self,
        original: &OnceLock<H>,
        key: &Key,
        register: fn(&dyn Recorder, &Key, &Metadata<'_>) -> H,
    ) -> H {
        with_recorder(|recorder| match original.get() {
            Some(original) if address_of(recorder) != self.recorder => original.clone(),
            _ => register(recorder, key, &METADATA),
        })
    }
}

pub(crate) struct Report<'a> {
    series: &'a Series,
    handles: &'a Handles,
    /// The first report on new handles sets every gauge, so that none expires while the gate is
    /// busy.
    is_first: bool,
}

impl Report<'_> {
    #[inline(always)]
    pub(crate) fn count(&self, total: Total, more: u64) {
        if more > 0 {
            self.add(total, more);
        }
    }

    fn add(&self, total: Total, more: u64) {
        let (series, index) = (self.series, total.index());
        let register = || {
            let (original, key) = (&series.original.counters[index], total.key(&series.gate));
            series.register(original, &key, |to, key, about| to.register_counter(key, about))
        };
        self.handles.counters[index].get_or_init(register).increment(more);
    }

    #[inline]
    pub(crate) fn time(&self, timing: Timing, length: Duration) {
        let (series, index) = (self.series, timing as usize);
        let register = || {
            let (original, key) = (&series.original.histograms[index], timing.key(&series.gate));
            series.register(original, &key, |to, key, about| to.register_histogram(key, about))
        };
        self.handles.histograms[index].get_or_init(register).record(length);
    }

    /// Reports that the caller's part of a level has gone from `old` to `new`.
    #[inline]
    pub(crate) fn shift(&self, level: Level, old: usize, new: usize) {
        if old != new {
            let levels = &self.series.levels;
            self.set(level, Some(levels.shift(level, old, new)), || Some(levels.read(level)));
        }
    }

    /// Reports the limit, which `read` gives if it is known.
    #[inline]
    pub(crate) fn limit(&self, has_changed: bool, read: impl Fn() -> Option<usize>) {
        let as_gauge = |limit| if limit == UNLIMITED { f64::INFINITY } else { limit as f64 };
        if has_changed || self.is_first {
            self.set(Level::Limit, None, || read().map(as_gauge));
        }
    }

    fn set_level(&self, level: Level) {
        self.set(level, None, || Some(self.series.levels.read(level)));
    }

    /// Threads get here in any order, so each repeats until the value that it set is still current.
    #[inline]
    fn set(&self, level: Level, mut known: Option<f64>, read: impl Fn() -> Option<f64>) {
        let (series, index) = (self.series, level as usize);
        let register = || {
            let (original, key) = (&series.original.gauges[index], level.key(&series.gate));
            series.register(original, &key, |to, key, about| to.register_gauge(key, about))
        };
        let mut written = None;
        while let Some(value) = known.take().or_else(&read).filter(|&value| Some(value) != written)
        {
            self.handles.gauges[index].get_or_init(register).set(value);
            written = Some(value);
        }
    }
}
