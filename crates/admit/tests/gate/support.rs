//! Futures that are polled by hand.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use admit::{Permit, Reason, Refusal};

#[derive(Default)]
struct Counter(AtomicUsize);

impl Wake for Counter {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

pub(crate) struct Task<F> {
    future: F,
    wakes: Arc<Counter>,
}

/// Polls once, and expects to wait.
#[track_caller]
pub(crate) fn queue<F: IntoFuture<IntoFuture: Unpin>>(future: F) -> Task<F::IntoFuture> {
    let mut task = Task { future: future.into_future(), wakes: Arc::default() };
    assert!(task.poll().is_pending(), "it did not wait");
    task
}

impl<F: Future + Unpin> Task<F> {
    pub(crate) fn poll(&mut self) -> Poll<F::Output> {
        self.wakes.0.store(0, SeqCst);
        poll_with(&mut self.future, &Waker::from(self.wakes.clone()))
    }

    pub(crate) fn is_woken(&self) -> bool {
        self.wakes.0.load(SeqCst) > 0
    }

    /// Expects to have been woken, and to be ready.
    #[track_caller]
    pub(crate) fn finish(mut self) -> F::Output {
        assert!(self.is_woken(), "it was not woken");
        let Poll::Ready(output) = self.poll() else { panic!("it is still waiting") };
        output
    }
}

pub(crate) fn poll_with<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(waker))
}

/// Polls once, and expects an answer.
#[track_caller]
pub(crate) fn at_once<F: IntoFuture<IntoFuture: Unpin>>(future: F) -> F::Output {
    let Poll::Ready(output) = poll_with(&mut future.into_future(), Waker::noop()) else {
        panic!("it waited");
    };
    output
}

#[track_caller]
pub(crate) fn reason(result: Result<Permit<'_>, Refusal>) -> Reason {
    result.unwrap_err().reason()
}

#[track_caller]
pub(crate) fn wait_for(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(30), "the condition never came true");
        std::thread::yield_now();
    }
}
