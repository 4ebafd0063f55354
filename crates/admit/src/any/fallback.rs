//! [`AnyGate::or_if_unavailable`].

use std::{
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use super::{AnyGate, permit::Parts, request::Ask};
use crate::scope::Error;

/// How long to wait between attempts to reach a gate that is in an outage.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Fallback {
    primary: Arc<Primary>,
    fallback: AnyGate,
}

struct Primary {
    gate: AnyGate,
    /// True for as long as an [`Outage`] exists. Relaxed throughout: it guards no other data.
    is_down: AtomicBool,
}

impl Fallback {
    pub(super) fn new(primary: AnyGate, fallback: AnyGate) -> Self {
        Self { primary: Arc::new(Primary { gate: primary, is_down: false.into() }), fallback }
    }

    pub(super) fn gates(&self) -> [&AnyGate; 2] {
        [&self.primary.gate, &self.fallback]
    }

    /// The gate to which a request would go now.
    #[cfg(feature = "metrics")]
    pub(super) fn current(&self) -> &AnyGate {
        if self.primary.is_down.load(Relaxed) { &self.fallback } else { &self.primary.gate }
    }

    pub(super) async fn acquire(&self, mut ask: Ask) -> Result<Parts, Error> {
        if !self.primary.is_down.load(Relaxed) {
            let start = ask.clock().now();
            match ask.clone().to(&self.primary.gate).await {
                Err(error) if error.is_outage() => Outage::begin(&self.primary),
                answer => return Ok(Parts::of([answer?]).tolerating_outages()),
            }
            ask.spend_since(start);
        }
        #[cfg(feature = "metrics")]
        ask.meters.iter().for_each(|meters| meters.count_fallback());
        Ok(Parts::of([ask.to(&self.fallback).await?]))
    }
}

impl fmt::Debug for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OrIfUnavailable").field(&self.primary.gate).field(&self.fallback).finish()
    }
}

/// Keeps requests away from the primary until it is dropped. So if its thread cannot start, or the
/// store panics there, requests go back to finding out for themselves.
struct Outage(Weak<Primary>);

impl Outage {
    /// The retries have a thread of their own, since a request that made one could wait for seconds.
    fn begin(primary: &Arc<Primary>) {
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
            let request = primary.gate.acquire().label("a check after an outage").no_wait();
            request.blocking().is_err_and(|error| error.is_outage())
        })
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        if let Some(primary) = self.0.upgrade() {
            primary.is_down.store(false, Relaxed);
        }
    }
}
