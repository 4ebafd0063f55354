//! A request's options and finishers.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use admit::scope::{Terms, block_on};
use futures_channel::oneshot::{self, Receiver};

use crate::{
    ClusterGate, Error, Permit, Priority,
    call::Timeout,
    handle,
    permit::TicketGuard,
    protocol::Ending,
    session::{Asking, Grant, Ticket},
};

/// A request for a permit: options, then `.await`, [`blocking`](Self::blocking) or [`now`](Self::now).
///
/// When its wait ends it asks the server once more, and allows 250 ms or four round trips for that.
/// If the server cannot be used it fails, at the end of its wait or sooner: after the
/// [response timeout](crate::Builder::response_timeout) if it is new, and after a lease if it is in line.
///
/// ```
/// # let server = admit_testkit::Server::start();
/// # let url = server.url();
/// let gate = admit_redis::ClusterGate::builder("sync").limit(8).per_key(1).connect(&url).blocking()?;
/// let _first = gate.acquire_for("acme").label("nightly").blocking()?;
///
/// let error = gate.acquire_for("acme").now().blocking().unwrap_err();
/// assert_eq!(error.refusal().unwrap().reason(), admit_redis::Reason::KeyFull);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "a request takes no permit until it is awaited or another finisher is called"]
pub struct Request {
    pub(crate) gate: ClusterGate,
    pub(crate) terms: Terms,
}

impl Request {
    /// The units to take, whole or not at all. The default is 1, and 0 is taken as 1.
    pub fn weight(self, weight: usize) -> Self {
        self.with(|terms| terms.weight = weight.max(1))
    }

    /// The rank in line. A higher priority is served first, and is the last to be refused by a full line.
    ///
    /// Any but the normal one needs format 2, and moves the gate there unless an older admit has ever used
    /// it. In that case the request is served as normal, with a [warning](crate::ClusterGate::warning), until
    /// someone calls [`upgrade`](crate::ClusterGate::upgrade).
    pub fn priority(self, priority: Priority) -> Self {
        self.with(|terms| terms.priority = priority)
    }

    /// The longest wait. With zero, the request never joins the line.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|terms| terms.timeout = Some(timeout))
    }

    /// When the caller's budget ends, by the system's clock; see [`admit::Request::deadline`].
    pub fn deadline(self, deadline: impl Into<Instant>) -> Self {
        self.with(|terms| terms.deadline = Some(deadline.into()))
    }

    /// What must be left before the deadline for a permit to be of use.
    pub fn min_remaining(self, min_remaining: Duration) -> Self {
        self.with(|terms| terms.min_remaining = min_remaining)
    }

    /// Says what the permit is for: at most 200 bytes, with no control characters.
    pub fn label(self, label: impl fmt::Display) -> Self {
        self.with(|terms| terms.label = Some(label.to_string()))
    }

    fn with(mut self, set: impl FnOnce(&mut Terms)) -> Self {
        set(&mut self.terms);
        self
    }

    /// Takes a permit if there is room and no waiter is ahead. It never joins the line, but must ask
    /// the server, so `.await` it or use [`blocking`](Acquire::blocking).
    pub fn now(self) -> Acquire {
        self.with(|terms| terms.no_wait = true).into_future()
    }

    /// Blocks this thread until it gets a permit.
    ///
    /// # Errors
    ///
    /// A refusal, as from [`admit::Request::blocking`], or a failure.
    pub fn blocking(self) -> Result<Permit, Error> {
        self.into_future().blocking()
    }
}

impl IntoFuture for Request {
    type Output = Result<Permit, Error>;
    type IntoFuture = Acquire;

    fn into_future(self) -> Acquire {
        Acquire { request: Some(self), asked: None }
    }
}

/// The future of a [`Request`], on any executor. A background thread takes the permit when its turn comes.
///
/// # Cancel safety
///
/// Dropping it gives up its place in line, or a permit that it has not yet returned.
///
/// ```
/// # let server = admit_testkit::Server::start();
/// # let url = server.url();
/// let gate = admit_redis::ClusterGate::builder("vendor").limit(20).connect(&url).blocking()?;
/// let permit = pollster::block_on(async { gate.try_acquire().await })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a future takes no permit and no place in line until it is polled"]
pub struct Acquire {
    request: Option<Request>,
    asked: Option<(Receiver<Result<Grant, Error>>, TicketGuard)>,
}

impl Acquire {
    /// Blocks this thread until it is answered.
    ///
    /// # Errors
    ///
    /// A refusal or a failure.
    pub fn blocking(self) -> Result<Permit, Error> {
        block_on(self)
    }
}

impl Future for Acquire {
    type Output = Result<Permit, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(Request { gate, terms }) = self.request.take() {
            terms.check()?;
            let ((caller, answer), end, weight) =
                (oneshot::channel(), terms.end_of_wait(), terms.weight);
            let asking = Asking::new(terms, end, &gate.handle.config, caller);
            let serial = gate.handle.open(Ticket::Asking(asking), Timeout::Usual)?;
            self.asked = Some((
                answer,
                TicketGuard { gate, serial, weight, ending: Some(Ending::Cancelled) },
            ));
        }
        let (answer, guard) = self.asked.as_mut().expect("`Acquire` was polled after it completed");
        let Poll::Ready(answer) = Pin::new(answer).poll(cx) else {
            return guard
                .gate
                .handle
                .check_process()
                .map_or_else(|failure| Poll::Ready(Err(failure.into())), |()| Poll::Pending);
        };
        let answer = answer.unwrap_or_else(|_| Err(handle::gone().into()));
        let (_, mut guard) = self.asked.take().expect("it was just polled");
        // The driver has seen to a request that it ended itself.
        guard.ending = None;
        let permit = Permit::new(guard, answer?);
        // A future that was left unpolled may have lost its lease since.
        Poll::Ready(permit.lost_cause().map_or(Ok(permit), |cause| Err(cause.into())))
    }
}

impl fmt::Debug for Acquire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquire").field("asked", &self.asked.is_some()).finish_non_exhaustive()
    }
}
