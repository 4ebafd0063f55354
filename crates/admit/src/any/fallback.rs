//! [`AnyGate::or_if_unavailable`](crate::AnyGate::or_if_unavailable).

use std::{
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use super::{
    ask::{Ask, Part},
    permit::Parts,
};
use crate::scope::{Error, Terms};

/// How long to wait between attempts to reach a gate that is in an outage.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Fallback<G> {
    primary: Arc<Primary<G>>,
    fallback: G,
}

struct Primary<G> {
    gate: G,
    /// True for as long as an [`Outage`] exists. Relaxed throughout: it guards no other data.
    is_down: AtomicBool,
}

impl<G: Part> Fallback<G> {
    pub(super) fn new(primary: G, fallback: G) -> Self {
        Self { primary: Arc::new(Primary { gate: primary, is_down: false.into() }), fallback }
    }

    pub(super) fn gates(&self) -> [&G; 2] {
        [&self.primary.gate, &self.fallback]
    }

    /// The gate to which a request would go now.
    #[cfg(feature = "metrics")]
    pub(super) fn current(&self) -> &G {
        if self.primary.is_down.load(Relaxed) { &self.fallback } else { &self.primary.gate }
    }

    pub(super) async fn acquire(&self, mut ask: Ask) -> Result<Parts, Error> {
        if !self.primary.is_down.load(Relaxed) {
            let start = ask.clock().now();
            match self.primary.gate.acquire(ask.clone()).await {
                Err(error) if error.is_outage() => Outage::begin(&self.primary),
                answer => return Ok(Parts::of([answer?]).tolerating_outages()),
            }
            ask.spend_since(start);
        }
        #[cfg(feature = "metrics")]
        if let Some(meters) = &ask.meters {
            meters.count_fallback();
        }
        Ok(Parts::of([self.fallback.acquire(ask).await?]))
    }
}

impl<G: Part> fmt::Debug for Fallback<G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OrIfUnavailable").field(&self.primary.gate).field(&self.fallback).finish()
    }
}

/// Keeps requests away from the primary until it is dropped. So if its thread cannot start, or the
/// store panics there, requests go back to finding out for themselves.
struct Outage<G: Part>(Weak<Primary<G>>);

impl<G: Part> Outage<G> {
    /// The retries have a thread of their own, since a request that made one could wait for
    /// seconds.
    fn begin(primary: &Arc<Primary<G>>) {
        if primary.is_down.swap(true, Relaxed) {
            return;
        }
        let outage = Self(Arc::downgrade(primary));
        #[cfg(feature = "tokio")]
        let runtime = tokio::runtime::Handle::try_current().ok();
        let _ = thread::Builder::new().name("admit-retry".into()).spawn(move || {
            // A store's futures may need the runtime in which its requests are made.
            #[cfg(feature = "tokio")]
            let _inside = runtime.as_ref().map(tokio::runtime::Handle::enter);
            thread::sleep(RETRY_INTERVAL);
            while outage.goes_on() {
                thread::sleep(RETRY_INTERVAL);
            }
        });
    }

    /// It asks for a permit, since a store that can be read may still be unable to admit.
    fn goes_on(&self) -> bool {
        self.0.upgrade().is_some_and(|primary| {
            let label = Some("a check after an outage".into());
            let ask = Ask::new(Terms { label, no_wait: true, ..Terms::default() });
            primary.gate.acquire_blocking(ask).is_err_and(|error| error.is_outage())
        })
    }
}

impl<G: Part> Drop for Outage<G> {
    fn drop(&mut self) {
        if let Some(primary) = self.0.upgrade() {
            primary.is_down.store(false, Relaxed);
        }
    }
}
