//! The handles through which a thread reports.
//!
//! With `idle_timeout`, the Prometheus exporter deletes a series that has not changed, and an old
//! handle to it then reports to nobody. So handles are registered again every few milliseconds.
//! Each thread has its own, which spares every report a lock.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    rc::Rc,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use metrics::{Counter, Gauge, Histogram};

use super::{Level, Timing, Total};

/// How long handles are used. No exporter's idle timeout is anywhere near as short.
const LIFETIME: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SeriesId(u64);

impl SeriesId {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        // Relaxed: it need only be unique.
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// Each is registered when it is first used.
#[derive(Default)]
pub(super) struct Handles {
    pub(super) counters: [OnceLock<Counter>; Total::COUNT],
    pub(super) gauges: [OnceLock<Gauge>; Level::ALL.len()],
    pub(super) histograms: [OnceLock<Histogram>; Timing::ALL.len()],
}

/// The handles that a thread has used lately. They all expire together.
struct Recent {
    /// It has a start too, since a gate may follow tokio's paused clock.
    valid: std::ops::Range<Instant>,
    handles: BTreeMap<SeriesId, Rc<Handles>>,
}

thread_local! {
    static RECENT: RefCell<Option<Recent>> = const { RefCell::new(None) };
}

impl Handles {
    /// Also says whether they are new. It may drop older handles, which runs the recorder's code.
    #[inline]
    pub(super) fn of_this_thread(id: SeriesId, now: Instant) -> (Rc<Self>, bool) {
        let known = RECENT.try_with(|recent| {
            let recent = recent.borrow();
            recent.as_ref().filter(|recent| recent.valid.contains(&now))?.handles.get(&id).cloned()
        });
        known.ok().flatten().map_or_else(|| (Self::renew(id, now), true), |known| (known, false))
    }

    #[cold]
    fn renew(id: SeriesId, now: Instant) -> Rc<Self> {
        let handles = Rc::<Self>::default();
        // The recorder's code may use a gate, so the expired handles go after the borrow has ended.
        let _expired = RECENT.try_with(|recent| {
            let mut recent = recent.borrow_mut();
            let expired = recent.take_if(|recent| !recent.valid.contains(&now));
            let start = now.checked_sub(LIFETIME).unwrap_or(now);
            let new = || Recent { valid: start..now + LIFETIME, handles: BTreeMap::new() };
            recent.get_or_insert_with(new).handles.insert(id, Rc::clone(&handles));
            expired
        });
        handles
    }
}
