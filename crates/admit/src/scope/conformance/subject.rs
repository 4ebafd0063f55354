//! The gate under test, and the ways to wait for it.

use std::{
    future::poll_fn,
    ops::Deref,
    pin::{Pin, pin},
    task::{Context, Waker},
    thread,
    time::{Duration, Instant},
};

use crate::{
    Reason, Refusal, Stats,
    scope::{self, Acquire, AnyStore, Call, Deferred, Error, SharedGate, StorePermit},
    time::block_on,
    util::sync::Delay,
};

pub(super) const SHORT: Duration = Duration::from_millis(30);
pub(super) const LONG: Duration = Duration::from_secs(600);
/// How long a store may take to show a change.
const PATIENCE: Duration = Duration::from_secs(4);

pub(super) type Scenario = (&'static str, fn(&Subject));
type Request = scope::Request<AnyStore, Deferred>;
type Answer = Result<StorePermit, Error>;

macro_rules! scenarios {
    ($($name:ident,)*) => { &[$((stringify!($name), $name)),*] };
}
pub(super) use scenarios;

pub(super) struct Subject(pub(super) SharedGate);

impl Subject {
    pub(super) fn weight(&self, weight: usize) -> Request {
        self.acquire().weight(weight)
    }

    pub(super) fn key(&self, key: &str, weight: usize) -> Request {
        self.acquire_for(key).weight(weight)
    }

    /// Polls a request until the gate has it in the queue.
    #[track_caller]
    pub(super) fn queue(&self, request: Request) -> Acquire<StorePermit> {
        let (queued, mut waiter) = (ok(self.stats()).queued, request.into_future());
        self.until(|stats| {
            assert!(is_pending(&mut waiter), "the request did not wait");
            stats.queued == queued + 1
        });
        waiter
    }

    /// Waits for `in_use` and `waiting`, since a permit may be released in the background.
    #[track_caller]
    pub(super) fn expect(&self, in_use: usize, waiting: usize) {
        self.until(|stats| (stats.in_use, stats.waiting) == (in_use, waiting));
    }

    #[track_caller]
    fn until(&self, mut condition: impl FnMut(Stats) -> bool) {
        let start = Instant::now();
        while !condition(ok(self.stats())) {
            assert!(start.elapsed() < PATIENCE, "the gate stays at {}", ok(self.stats()));
            thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Deref for Subject {
    type Target = SharedGate;

    fn deref(&self) -> &SharedGate {
        &self.0
    }
}

/// Polls `future` only when it is woken, so a lost wake-up fails the scenario.
pub(super) fn wait<F: IntoFuture>(future: F) -> F::Output {
    let (mut future, mut end) = (pin!(future.into_future()), Delay::new(5 * PATIENCE));
    block_on(poll_fn(|cx| {
        assert!(Pin::new(&mut end).poll(cx).is_pending(), "no answer came");
        future.as_mut().poll(cx)
    }))
}

#[track_caller]
pub(super) fn ok<T>(call: Call<T>) -> T {
    call.blocking().unwrap()
}

pub(super) fn now(request: Request) -> Answer {
    request.no_wait().blocking()
}

#[track_caller]
pub(super) fn refusal(answer: Answer) -> Refusal {
    answer.unwrap_err().refusal().expect("a refusal, and not a failure")
}

#[track_caller]
pub(super) fn refused(answer: Answer) -> (Reason, bool) {
    let refusal = refusal(answer);
    (refusal.reason(), refusal.queued())
}

pub(super) fn is_pending(waiter: &mut Acquire<StorePermit>) -> bool {
    Pin::new(waiter).poll(&mut Context::from_waker(Waker::noop())).is_pending()
}
