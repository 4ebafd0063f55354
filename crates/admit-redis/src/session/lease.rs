//! How long a holder may go on, by its own clock.
//!
//! That is the boot clock, which counts the time for which the machine is suspended. `Instant` and
//! the timers that follow it leave that time out.

use std::{
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::{Duration, Instant},
};

use admit::scope::contain;
use boot_time::Instant as BootTime;
use event_listener::Event;

use crate::Failure;

/// The holder's side of a lease. Once it is over, nothing revives it.
#[derive(Debug)]
pub(crate) struct Lease {
    until: Mutex<Option<BootTime>>,
    over: Event,
    /// Why it was lost, unless its renewals were just too slow.
    pub(crate) cause: OnceLock<Failure>,
}

/// The driver's hold on a lease, which ends with it: a driver that dies leaves nobody running.
pub(crate) struct Keeper {
    pub(crate) lease: Arc<Lease>,
    pub(crate) until: Instant,
}

/// Notices that the machine has been suspended, by comparing the two clocks.
pub(crate) struct SuspendDetector(Instant, BootTime);

impl SuspendDetector {
    pub(crate) fn new() -> Self {
        Self(Instant::now(), BootTime::now())
    }

    /// Whether it has been since the last call. A pause between the two readings looks the same.
    pub(crate) fn has_resumed(&mut self) -> bool {
        let Self(awake, total) = std::mem::replace(self, Self::new());
        self.1 - total > self.0 - awake + Duration::from_millis(10)
    }
}

impl Lease {
    fn until(&self) -> MutexGuard<'_, Option<BootTime>> {
        self.until.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It reads the clock itself, so it is right at once in a process that was stopped.
    pub(crate) fn remaining(&self) -> Duration {
        let (mut until, now) = (self.until(), BootTime::now());
        *until = until.filter(|&until| now < until);
        until.map_or(Duration::ZERO, |until| until - now)
    }

    pub(crate) async fn over(self: Arc<Self>) {
        let listener = self.over.listen();
        if !self.remaining().is_zero() {
            listener.await;
        }
    }
}

impl Keeper {
    /// It takes the lease's end by both clocks.
    pub(crate) fn new((until, by_boot_clock): (Instant, BootTime)) -> Self {
        Self {
            lease: Arc::new(Lease {
                until: Mutex::new(Some(by_boot_clock)),
                over: Event::new(),
                cause: OnceLock::new(),
            }),
            until,
        }
    }

    pub(crate) fn lose(self, cause: Failure) {
        let _ = self.lease.cause.set(cause);
    }

    /// Returns whether it came in time.
    pub(crate) fn extend(&mut self, to: (Instant, BootTime), now: Instant) -> bool {
        let mut until = self.lease.until();
        let is_in_time = |until: &BootTime| now < self.until && BootTime::now() < *until;
        *until = until.filter(is_in_time).map(|until| until.max(to.1));
        self.until = self.until.max(to.0);
        until.is_some()
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        *self.lease.until() = None;
        // A waker is someone else's code, and must not take the other leases down.
        contain(|| _ = self.lease.over.notify(usize::MAX));
    }
}
