//! [`AnyGate::or_if_unavailable`](crate::AnyGate::or_if_unavailable).

use std::{
    fmt,
    future::pending,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use super::{
    Answer,
    ask::{Ask, Part},
    permit::Parts,
    routed::Routed,
};
use crate::{
    Gate,
    rate::Costs,
    scope::{Error, Terms},
    util::sync::{Mutex, lock},
};

/// How long to wait between attempts to reach a gate that is in an outage.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Fallback<G> {
    primary: Arc<Primary<G>>,
    fallback: G,
}

struct Primary<G> {
    gate: G,
    /// Set for as long as an [`Outage`] exists. That gate admits nobody, and closing it wakes all
    /// who wait for the outage to end.
    outage: Mutex<Option<Gate>>,
}

impl<G: Part> Fallback<G> {
    pub(super) fn new(primary: G, fallback: G) -> Self {
        Self { primary: Arc::new(Primary { gate: primary, outage: Mutex::new(None) }), fallback }
    }

    pub(super) fn gates(&self) -> [&G; 2] {
        [&self.primary.gate, &self.fallback]
    }

    /// The gate to which a request would go now.
    #[cfg(feature = "metrics")]
    pub(super) fn current(&self) -> &G {
        if lock(&self.primary.outage).is_some() { &self.fallback } else { &self.primary.gate }
    }

    pub(super) async fn acquire(&self, mut ask: Ask) -> Result<Parts, Error> {
        loop {
            let mut outage = lock(&self.primary.outage).clone();
            if outage.is_none() {
                let start = ask.clock().now();
                outage = match self.primary.gate.acquire(ask.clone()).await {
                    Err(error) if error.is_outage() => Outage::begin(&self.primary, &ask),
                    answer => return Ok(Parts::of([answer?]).tolerating_outages()),
                };
                ask.spend_since(start);
            }
            let start = ask.clock().now();
            match self.fall_back(ask.clone(), outage).await {
                Some(answer) => return Ok(Parts::of([answer?])),
                None => ask.spend_since(start),
            }
        }
    }

    /// Returns `None` if the outage ends first. A queue that stayed here would go on being admitted
    /// beside the primary's requests.
    async fn fall_back(&self, ask: Ask, outage: Option<Gate>) -> Option<Answer> {
        #[cfg(feature = "metrics")]
        if let Some(meters) = &ask.meters {
            meters.count_fallback();
        }
        let is_blocking = ask.is_blocking;
        let ended = async move {
            let Some(gate) = outage else { return pending().await };
            let request = Ask::new(Terms::default()).in_process(gate, ());
            let _closed = Routed::plain(request, is_blocking, false).await;
        };
        self.fallback.acquire(ask).unless(ended).await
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
    /// Returns the gate that is closed when the outage ends, unless nobody can watch for that.
    ///
    /// The retries have a thread of their own, since a request that made one could wait for
    /// seconds.
    fn begin(primary: &Arc<Primary<G>>, ask: &Ask) -> Option<Gate> {
        let gate = match &mut *lock(&primary.outage) {
            Some(gate) => return Some(gate.clone()),
            none => none.insert(Gate::new(0)).clone(),
        };
        let outage = Self(Arc::downgrade(primary));
        // Without these, a gate that has rates would refuse the retries for a missing cost.
        let costs = Costs::from_iter(ask.terms.costs.iter().map(|(unit, _)| (unit, 0)));
        #[cfg(feature = "tokio")]
        let runtime = tokio::runtime::Handle::try_current().ok();
        let retries = thread::Builder::new().name("admit-retry".into()).spawn(move || {
            // A store's futures may need the runtime in which its requests are made.
            #[cfg(feature = "tokio")]
            let _inside = runtime.as_ref().map(tokio::runtime::Handle::enter);
            thread::sleep(RETRY_INTERVAL);
            while outage.goes_on(costs.clone()) {
                thread::sleep(RETRY_INTERVAL);
            }
        });
        retries.is_ok().then_some(gate)
    }

    /// It asks for a permit, since a store that can be read may still be unable to admit.
    fn goes_on(&self, costs: Costs) -> bool {
        self.0.upgrade().is_some_and(|primary| {
            let label = Some("a check after an outage".into());
            let ask = Ask::new(Terms { label, costs, no_wait: true, ..Terms::default() });
            primary.gate.acquire_blocking(ask).is_err_and(|error| error.is_outage())
        })
    }
}

impl<G: Part> Drop for Outage<G> {
    fn drop(&mut self) {
        if let Some(gate) = self.0.upgrade().and_then(|primary| lock(&primary.outage).take()) {
            gate.close();
        }
    }
}
