//! The permit, as a handler sees it.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use admit::{AnyPermit, GateId, Outcome, scope::Failure};

/// A request's permit, found in its extensions. It is released when the response's body has ended
/// and every clone is gone.
///
/// Take one along into work that outlives the response, such as a WebSocket or a spawned task. It
/// stands for the permits of all the layers that the request passed. A request that bypassed them
/// all has none.
///
/// ```
/// use admit_tower::SharedPermit;
/// use axum::{Extension, http::StatusCode};
///
/// # async fn export() {}
/// async fn start_export(Extension(permit): Extension<SharedPermit>) -> StatusCode {
///     tokio::spawn(async move {
///         tokio::select! {
///             () = export() => {}
///             () = permit.lost() => eprintln!("the lease is lost, so the export was stopped"),
///         }
///     });
///     StatusCode::ACCEPTED
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use = "the work is counted only while a clone of this is kept"]
pub struct SharedPermit(Arc<Held>);

#[derive(Debug)]
struct Held {
    /// `None` if outer layers had all the permits that this layer needs.
    own: Mutex<Option<AnyPermit>>,
    outer: Option<Box<Outer>>,
    /// Whether the layer ends the request when it loses a lease of `own`.
    stops_request: bool,
    /// Whether a [`Loan`] of it is out. Relaxed throughout: it guards no data.
    is_lent: AtomicBool,
}

/// The permits that a request had before it came to a layer.
#[derive(Debug, Default)]
pub(crate) struct Outer {
    pub(crate) in_extensions: Option<SharedPermit>,
    pub(crate) loans: Vec<Loan>,
}

/// An outer layer's permit, in use by one call of an inner layer.
#[derive(Debug)]
pub(crate) struct Loan(SharedPermit);

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.0.is_lent.store(false, Relaxed);
    }
}

impl SharedPermit {
    /// Completes when a lease behind this permit is lost, as a cluster gate's can be. With other
    /// gates it never does.
    ///
    /// The layer ends a request whose lease is lost, but cannot reach work that outlives the
    /// request. Such work selects on this future, as in the example above.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing, and any number may wait.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + Sync + Unpin + use<> {
        let mut leases = Vec::new();
        self.visit(&mut |permit| leases.push(permit.lost()));
        poll_fn(move |cx| {
            let is_lost = leases.iter_mut().any(|lost| Pin::new(lost).poll(cx).is_ready());
            if is_lost { Poll::Ready(()) } else { Poll::Pending }
        })
    }

    /// Whether a lease behind this permit has been [lost](Self::lost).
    pub fn is_lost(&self) -> bool {
        let mut is_lost = false;
        self.visit(&mut |permit| is_lost |= permit.is_lost());
        is_lost
    }

    /// Replaces the request's estimated cost under the name `unit` with what it really cost, at
    /// each gate that charged it. The last call stands.
    pub fn settle(&self, unit: impl AsRef<str>, cost: u64) {
        self.visit(&mut |permit| permit.settle(unit.as_ref(), cost));
    }

    /// The names of this request's units, if its gate has a list of slots. If it has passed several
    /// such gates, these are the last one's.
    pub fn slots(&self) -> Vec<String> {
        let mut slots = Vec::new();
        self.visit(&mut |permit| {
            if slots.is_empty() {
                slots = permit.slots().to_vec();
            }
        });
        slots
    }

    #[inline]
    pub(crate) fn new(own: Option<AnyPermit>, outer: Option<Box<Outer>>, stops: bool) -> Self {
        let stops_request = stops && own.as_ref().is_some_and(AnyPermit::may_be_lost);
        let (own, is_lent) = (Mutex::new(own), AtomicBool::new(false));
        Self(Arc::new(Held { own, outer, stops_request, is_lent }))
    }

    /// The cause, if the layer must end the request now. If not, `cx` is woken when it must.
    #[inline]
    pub(crate) fn poll_stop(&self, cx: &mut Context<'_>) -> Option<Failure> {
        match self.0.stops_request.then(|| self.own())?.as_mut()?.poll_stop(cx) {
            Poll::Ready(cause) => Some(cause),
            Poll::Pending => None,
        }
    }

    pub(crate) fn record(&self, outcome: Outcome) {
        if let Some(permit) = &mut *self.own() {
            permit.record(outcome);
        }
    }

    /// The gates at which it counts.
    pub(crate) fn gates(&self) -> Vec<GateId> {
        let mut gates = Vec::new();
        self.visit(&mut |permit| permit.list_gates(&mut gates));
        gates
    }

    pub(crate) fn lend(&self) -> Option<Loan> {
        (!self.0.is_lent.swap(true, Relaxed)).then(|| Loan(self.clone()))
    }

    fn own(&self) -> MutexGuard<'_, Option<AnyPermit>> {
        self.0.own.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn visit(&self, each: &mut dyn FnMut(&AnyPermit)) {
        if let Some(permit) = &*self.own() {
            each(permit);
        }
        if let Some(outer) = &self.0.outer {
            let loans = outer.loans.iter().map(|loan| &loan.0);
            for outer in outer.in_extensions.iter().chain(loans) {
                outer.visit(each);
            }
        }
    }
}
