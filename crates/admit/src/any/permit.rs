//! The right to run, from a gate of any scope.

use std::{
    fmt,
    future::poll_fn,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::{Mutex, PoisonError},
    task::{Context, Poll},
};

use super::{BoxFuture, GateId};
use crate::{
    Attached, Outcome, Permit,
    scope::{AnyStore, Failure, Store, StorePermit},
};

/// Units of an [`AnyGate`](crate::AnyGate), which go back when this is dropped.
///
/// A cluster gate's permit is a lease, and can be [lost](Self::lost). Code that watches for that
/// works in every scope, because other permits are never lost.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), admit::scope::Error> {
/// # async fn call_vendor() {}
/// # let gate = admit::AnyGate::from(admit::Gate::new(1));
/// let permit = gate.acquire().await?;
/// tokio::select! {
///     () = call_vendor() => {}
///     () = permit.lost() => eprintln!("the lease is lost, so the call was stopped"),
/// }
/// # Ok(()) }
/// ```
#[must_use = "dropping a permit releases it at once, so the work runs with no bound"]
pub struct AnyPermit(Kind);

enum Kind {
    InProcess(Permit<'static>),
    Node(Box<NodePermit>),
}

struct NodePermit {
    gate: GateId,
    weight: usize,
    parts: Parts,
}

/// What the permit of a [`Node`](super::node::Node) is made of.
#[derive(Default)]
pub(super) struct Parts {
    own: Option<StorePermit>,
    /// The permits of inner gates, the last one taken first. They are released in that order, so
    /// that whoever gets the first gate's units finds the second's free too.
    inner: Vec<AnyPermit>,
    /// Whether the work goes on if a lease is lost to an outage.
    tolerates_outages: bool,
    /// The wait for the loss of `own`. The mutex is never locked, and only makes the permit `Sync`.
    loss: Option<Mutex<BoxFuture<'static, ()>>>,
    #[cfg(feature = "metrics")]
    pub(super) hold: Option<super::meters::Hold>,
}

impl Parts {
    pub(super) fn of<const N: usize>(last_first: [AnyPermit; N]) -> Self {
        Self {
            own: None,
            inner: last_first.into(),
            tolerates_outages: false,
            loss: None,
            #[cfg(feature = "metrics")]
            hold: None,
        }
    }

    pub(super) fn tolerating_outages(mut self) -> Self {
        self.tolerates_outages = true;
        self
    }

    fn poll_stop(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        if let Some(own) = &self.own {
            let loss = self.loss.get_or_insert_with(|| Mutex::new(own.lost()));
            let loss = loss.get_mut().unwrap_or_else(PoisonError::into_inner);
            if own.is_lost() || loss.as_mut().poll(cx).is_ready() {
                return Poll::Ready(own.lost_cause().unwrap_or_else(Failure::lost_lease));
            }
        }
        for inner in &mut self.inner {
            match inner.poll_stop(cx) {
                Poll::Ready(cause) if self.tolerates_outages && cause.is_outage() => {}
                Poll::Ready(cause) => return Poll::Ready(cause),
                Poll::Pending => {}
            }
        }
        Poll::Pending
    }
}

#[cfg(feature = "metrics")]
impl Drop for Parts {
    fn drop(&mut self) {
        if let Some(hold) = self.hold.take() {
            hold.end(self.inner.iter().any(AnyPermit::is_lost));
        }
    }
}

impl AnyPermit {
    pub(super) fn of_node(gate: GateId, weight: usize, parts: Parts) -> Self {
        Self(Kind::Node(Box::new(NodePermit { gate, weight, parts })))
    }

    /// Ties this permit to `value`, such as a future or a stream, for as long as that runs.
    pub fn attach<T>(self, value: T) -> Attached<T, Self> {
        Attached::new(value, self)
    }

    /// The units held.
    #[inline]
    pub fn weight(&self) -> usize {
        match &self.0 {
            Kind::InProcess(permit) => permit.weight(),
            Kind::Node(node) => node.weight,
        }
    }

    /// Whether the request had to wait, at any of its gates.
    pub fn queued(&self) -> bool {
        match &self.0 {
            Kind::InProcess(permit) => permit.queued(),
            Kind::Node(_) => {
                self.own().is_some_and(StorePermit::queued) || self.inner().iter().any(Self::queued)
            }
        }
    }

    /// Tells each adaptive gate behind this permit how the work went; see [`Permit::record`].
    #[inline]
    pub fn record(&mut self, outcome: Outcome) {
        match &mut self.0 {
            Kind::InProcess(permit) => permit.record(outcome),
            Kind::Node(node) => {
                if let Some(own) = &mut node.parts.own {
                    AnyStore::record(own, outcome);
                }
                for inner in &mut node.parts.inner {
                    inner.record(outcome);
                }
            }
        }
    }

    /// Replaces the estimated cost under the name `unit`, at each gate that charged it; see
    /// [`Permit::settle`]. It never waits.
    pub fn settle(&self, unit: impl AsRef<str>, cost: u64) {
        let unit = unit.as_ref();
        self.visit(&mut |permit| match (&permit.0, permit.own()) {
            (Kind::InProcess(permit), _) => permit.settle(unit, cost),
            (_, Some(own)) => own.settle(unit, cost),
            (_, None) => {}
        });
    }

    /// The names of its units, if a host or cluster gate has a list of slots. If several gates gave
    /// names, these are the last gate's.
    pub fn slots(&self) -> &[String] {
        let mut all = self
            .own()
            .map(StorePermit::slots)
            .into_iter()
            .chain(self.inner().iter().map(Self::slots));
        all.find(|slots| !slots.is_empty()).unwrap_or_default()
    }

    /// A cluster gate's fencing token, which rises with each admission. If several gates gave one,
    /// it is the last gate's.
    pub fn token(&self) -> Option<u64> {
        let own = self.own().and_then(StorePermit::token);
        own.or_else(|| self.inner().iter().find_map(Self::token))
    }

    /// Whether a lease behind this permit has been lost, so that the work must stop.
    pub fn is_lost(&self) -> bool {
        self.own().is_some_and(StorePermit::is_lost) || self.inner().iter().any(Self::is_lost)
    }

    /// Why a lease behind this permit was lost, or `None` while none is.
    pub fn lost_cause(&self) -> Option<Failure> {
        let own = self.own().and_then(StorePermit::lost_cause);
        own.or_else(|| self.inner().iter().find_map(Self::lost_cause))
    }

    /// Returns the cause once the work should be stopped, and otherwise has `cx` woken at that
    /// time.
    ///
    /// That is when a lease is [lost](Self::lost), with one exception. Behind
    /// [`or_if_unavailable`](crate::AnyGate::or_if_unavailable), a lease that is lost to an outage
    /// stops nothing, since that gate has chosen to keep working through outages.
    #[inline]
    pub fn poll_stop(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        match &mut self.0 {
            Kind::InProcess(_) => Poll::Pending,
            Kind::Node(node) => node.parts.poll_stop(cx),
        }
    }

    /// Whether it may be a lease. If not, it is never lost.
    #[inline]
    pub fn may_be_lost(&self) -> bool {
        matches!(self.0, Kind::Node(_))
    }

    /// Completes when a lease behind this permit is lost or released. Without a lease it never
    /// does.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing, and any number may wait.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + Sync + Unpin + use<> {
        let mut leases = Vec::new();
        self.visit(&mut |permit| leases.extend(permit.own().map(StorePermit::lost)));
        // The mutex is never locked. It only makes the future `Sync`.
        let mut leases = Mutex::new(leases);
        poll_fn(move |cx| {
            let leases = leases.get_mut().unwrap_or_else(PoisonError::into_inner);
            let is_lost = leases.iter_mut().any(|lost| lost.as_mut().poll(cx).is_ready());
            if is_lost { Poll::Ready(()) } else { Poll::Pending }
        })
    }

    /// Adds the gates at which this permit counts to `gates`.
    pub fn list_gates(&self, gates: &mut Vec<GateId>) {
        self.visit(&mut |permit| match &permit.0 {
            Kind::InProcess(permit) => gates.extend(permit.gate().map(GateId::at)),
            Kind::Node(node) => gates.push(node.gate),
        });
    }

    /// Whether [`record`](Self::record) may have an effect.
    #[inline]
    pub fn wants_outcome(&self) -> bool {
        match &self.0 {
            Kind::InProcess(permit) => {
                permit.gate().is_some_and(|gate| gate.config.wanted.adaptive)
            }
            Kind::Node(_) => true,
        }
    }

    fn own(&self) -> Option<&StorePermit> {
        let Kind::Node(node) = &self.0 else { return None };
        node.parts.own.as_ref()
    }

    fn inner(&self) -> &[Self] {
        let Kind::Node(node) = &self.0 else { return &[] };
        &node.parts.inner
    }

    fn visit(&self, each: &mut dyn FnMut(&Self)) {
        each(self);
        for inner in self.inner().iter() {
            inner.visit(each);
        }
    }
}

impl From<Permit<'static>> for AnyPermit {
    #[inline(always)]
    fn from(permit: Permit<'static>) -> Self {
        Self(Kind::InProcess(permit))
    }
}

// All that a permit must do after a panic is to be dropped.
impl UnwindSafe for AnyPermit {}
impl RefUnwindSafe for AnyPermit {}

impl fmt::Debug for AnyPermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyPermit")
            .field("weight", &self.weight())
            .field("queued", &self.queued())
            .field("token", &self.token())
            .finish_non_exhaustive()
    }
}

impl From<StorePermit> for Parts {
    fn from(permit: StorePermit) -> Self {
        let mut parts = Parts::of([]);
        parts.own = Some(permit);
        parts
    }
}
