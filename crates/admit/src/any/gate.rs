//! The handle that users hold.

use std::{
    fmt,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

use super::{
    AnyRequest, GateId,
    fallback::Fallback,
    node::{Kind, Node},
    route::Route,
};
use crate::{
    Gate,
    scope::{AnyStore, Store},
};

/// A gate of any scope: in a process, on a host or across a cluster. Clones share one gate.
///
/// Make one with `from` or `into`, out of a [`Gate`], a `Gate<String>`, a `HostGate`, a
/// `ClusterGate` or any other [`Store`]. Code that takes an `AnyGate` moves from one process to a
/// fleet with no change.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), admit::scope::Error> {
/// use std::time::Duration;
/// use admit::{AnyGate, Gate, scope::Error};
///
/// async fn sync_account(gate: &AnyGate, account: &str) -> Result<(), Error> {
///     let permit = gate.acquire_for(account).timeout(Duration::from_secs(5)).await?;
///     // ... the work ...
///     Ok(())
/// }
///
/// sync_account(&Gate::new(8).into(), "acme").await?;
/// # Ok(()) }
/// ```
///
/// An `AnyGate` only admits. To change the limit, read the status or close the gate, keep a clone
/// of the gate that it was made from.
#[derive(Clone)]
pub struct AnyGate(Route);

impl AnyGate {
    fn node(kind: Kind<Route>) -> Self {
        Self(Route::Node(Arc::new(Node { id: GateId::unique(), kind })))
    }

    /// Starts a request for one unit, with no key.
    ///
    /// A `Gate<String>` counts it under the empty key. A host or cluster gate gives it no cap.
    #[inline(always)]
    #[track_caller]
    pub fn acquire(&self) -> AnyRequest {
        AnyRequest::new(self.0.clone(), None)
    }

    /// Starts a request for one unit on behalf of `key`. A gate without keys ignores the key.
    ///
    /// A host or cluster gate stores keys of up to 100 bytes with no control characters. It fails
    /// any other request with [`Invalid`](crate::scope::FailureKind::Invalid).
    #[inline]
    #[track_caller]
    pub fn acquire_for(&self, key: impl Into<String>) -> AnyRequest {
        AnyRequest::new(self.0.clone(), Some(key.into()))
    }

    /// Makes a gate whose permit is a permit of this gate and then one of `second`.
    ///
    /// Both gates get the same key, weight and priority, and one timeout covers both waits. The
    /// request keeps its first permit while it waits for the second, and gives it back if it is
    /// refused, fails or is cancelled. It fails if the first permit's lease is lost meanwhile.
    ///
    /// Both are told its costs, and the first charges its rates when it admits the request. If the
    /// request then never passes the second, those costs are [settled](crate::AnyPermit::settle) to
    /// zero. A rate of admissions at the first gate still counts it. So give the rates to the
    /// second gate where you can, which also charges them when the work starts.
    ///
    /// The two permits are not taken in one atomic step. All callers must therefore take the gates
    /// in the same order, or two requests can each hold what the other waits for. Put the narrower
    /// scope first, so that no permit of a whole fleet is held by a request that waits in one
    /// process.
    ///
    /// ```
    /// use admit::{AnyGate, Gate};
    ///
    /// let tenants: Gate<String> = Gate::builder(100).per_key(4).build()?;
    /// let vendor = Gate::new(20);
    /// let gate = AnyGate::from(tenants.clone()).and(vendor.clone());
    ///
    /// let _permit = gate.acquire_for("acme").blocking()?;
    /// assert_eq!((tenants.stats().in_use, vendor.stats().in_use), (1, 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn and(self, second: impl Into<AnyGate>) -> Self {
        Self::node(Kind::Both(self.0, second.into().0))
    }

    /// Makes a gate that uses `fallback` during an [outage](crate::scope::Error::is_outage) of this
    /// one. Without it, an outage admits nobody.
    ///
    /// The request that finds the outage goes on to `fallback` with what is left of its wait. Later
    /// requests go there at once. Meanwhile a thread asks this gate for one unit about once a
    /// second, and requests return to it as soon as it answers, also those that wait for the
    /// fallback. The thread's request counts against a rate of admissions. A refusal, and a failure
    /// that needs a person, such as a wrong password, never cause a fallback.
    ///
    /// **The fleet can then pass its limit.** Each process admits up to its own fallback's limit,
    /// on top of the permits that this gate has given out. With 10 replicas, a limit of 20 and
    /// fallbacks of 2, up to 40 permits can be out just after an outage begins or ends, or for as
    /// long as only some replicas are cut off. During an outage nobody sees that this gate is
    /// paused or closed.
    ///
    /// ```
    /// # let cluster = admit::Gate::new(20);
    /// use admit::{AnyGate, Gate};
    ///
    /// // Each of ten replicas falls back to a tenth of the fleet's limit.
    /// let gate = AnyGate::from(cluster).or_if_unavailable(Gate::new(2));
    /// ```
    #[must_use]
    pub fn or_if_unavailable(self, fallback: impl Into<AnyGate>) -> Self {
        Self::node(Kind::Fallback(Fallback::new(self.0, fallback.into().0)))
    }

    /// Makes a gate that reports this process's requests to the `metrics` recorder that is
    /// installed now, with `name` as the label `gate`.
    ///
    /// It has the series of [`Builder::metrics`](crate::Builder::metrics). They count only what
    /// goes through the gate that this returns, so add up the replicas for the fleet's figures. A
    /// request counts as waiting until it is answered, which includes the round trip to a server.
    /// `admit_limit` is the limit that was last seen, and for [`and`](Self::and) the lower of the
    /// two. There are three more counters:
    ///
    /// | series | counts |
    /// |---|---|
    /// | `admit_failures_total` | failed requests, with a label `kind` such as `unavailable` |
    /// | `admit_fallbacks_total` | requests that went to a [fallback](Self::or_if_unavailable) |
    /// | `admit_lost_leases_total` | permits whose lease had been lost when they were dropped |
    #[cfg(feature = "metrics")]
    #[must_use]
    pub fn metrics(self, name: impl Into<String>) -> Self {
        Self::node(Kind::Metered(super::metered::Metered::new(self.0, &name.into())))
    }

    /// This gate, and then the gates that it is made of.
    pub fn list_gates(&self) -> Vec<GateId> {
        self.0.list_gates()
    }
}

impl From<Gate> for AnyGate {
    fn from(gate: Gate) -> Self {
        Self(Route::Plain(gate))
    }
}

impl From<Gate<String>> for AnyGate {
    fn from(gate: Gate<String>) -> Self {
        Self(Route::Keyed(gate))
    }
}

impl<S: Store> From<S> for AnyGate {
    fn from(store: S) -> Self {
        let id = store.id().map_or_else(GateId::unique, |name| GateId::named(&name));
        Self(Route::Node(Arc::new(Node { id, kind: Kind::Store(AnyStore::new(store)) })))
    }
}

// A store must survive a request that is dropped at any point, and a panic is one such drop.
impl UnwindSafe for AnyGate {}
impl RefUnwindSafe for AnyGate {}

impl fmt::Debug for AnyGate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
