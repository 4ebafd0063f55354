//! Waiting for a closed gate to empty.

use std::{
    error::Error,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::{Duration, Instant},
};

use super::engine::Engine;
use crate::{
    Clock, Holder,
    machine::DrainId,
    time::{Alarm, after, block_until},
    util::contain,
    vocabulary::still_held,
};

/// A wait for a gate to be closed and empty, from [`Gate::drained`](crate::Gate::drained).
///
/// `.await` it or call [`blocking`](Self::blocking). Any number of callers may, early or late.
///
/// ```
/// use std::time::Duration;
///
/// let gate = admit::Gate::new(4);
/// let permit = gate.acquire().weight(3).now()?;
/// gate.close();
///
/// let error = gate.drained().timeout(Duration::from_millis(10)).blocking().unwrap_err();
/// assert_eq!(error.in_use(), 3);
///
/// drop(permit);
/// gate.drained().blocking()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "nothing waits for the drain until this is awaited or `blocking` is called"]
pub struct Drain {
    engine: Arc<Engine>,
    timeout: Option<Duration>,
}

impl Drain {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine, timeout: None }
    }

    /// The longest wait. Without one, the wait cannot fail.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Parks this thread until the gate has drained.
    ///
    /// # Errors
    ///
    /// If the timeout passes first.
    pub fn blocking(self) -> Result<(), DrainError> {
        let end = self.end(Clock::System);
        let mut drained = self.into_future();
        block_until(end, |waker| drained.look(Clock::System, end, waker))
    }

    fn end(&self, clock: Clock) -> Option<Instant> {
        self.timeout.and_then(|timeout| after(clock.now(), timeout))
    }
}

impl IntoFuture for Drain {
    type Output = Result<(), DrainError>;
    type IntoFuture = Drained;

    fn into_future(self) -> Drained {
        Drained { drain: self, id: None, alarm: None }
    }
}

impl fmt::Debug for Drain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Drain").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

/// The future of an awaited [`Drain`].
///
/// # Cancel safety
///
/// Dropping it changes nothing in the gate.
///
/// ```
/// # smol::block_on(async {
/// let gate = admit::Gate::new(4);
/// let drained: admit::Drained = gate.drained().into_future();
/// gate.close();
/// assert!(drained.await.is_ok());
/// # });
/// ```
#[must_use = "a future waits for nothing until it is polled"]
pub struct Drained {
    drain: Drain,
    id: Option<DrainId>,
    /// Set at the first poll, if the wait has an end.
    alarm: Option<Alarm>,
}

impl Drained {
    fn look(
        &mut self,
        clock: Clock,
        end: Option<Instant>,
        waker: &Waker,
    ) -> Poll<Result<(), DrainError>> {
        let expired = end.is_some_and(|end| clock.now() >= end);
        let mut waker = Some(waker.clone());
        let engine = &self.drain.engine;
        let poll = engine.with(|state| {
            let machine = &mut state.machine;
            if machine.is_drained() {
                Poll::Ready(Ok(()))
            } else if expired {
                let (in_use, closed) = (machine.stats().in_use, machine.is_closed());
                Poll::Ready(Err(DrainError { in_use, closed, holders: Vec::new() }))
            } else {
                machine.watch_drain(&mut self.id, &mut waker);
                Poll::Pending
            }
        });
        poll.map_err(|error| DrainError { holders: engine.holders(), ..error })
    }
}

impl Future for Drained {
    type Output = Result<(), DrainError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let clock = this.drain.engine.config.clock;
        if this.id.is_none() {
            this.alarm = this.drain.end(clock).map(Alarm::new);
        }
        let end = this.alarm.as_ref().map(|alarm| alarm.end);
        loop {
            if let Poll::Ready(result) = this.look(clock, end, cx.waker()) {
                return Poll::Ready(result);
            }
            let Some(alarm) = &mut this.alarm else { return Poll::Pending };
            ready!(alarm.poll(cx, clock));
        }
    }
}

impl Drop for Drained {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let waker = self.drain.engine.with(|state| state.machine.unwatch_drain(id));
            contain(|| drop(waker));
        }
    }
}

impl fmt::Debug for Drained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Drained").field(&self.drain).finish()
    }
}

/// A [`Drain`] timed out. It says what was still held.
///
/// ```
/// let gate = admit::Gate::new(4);
/// let error = gate.drained().timeout(std::time::Duration::ZERO).blocking().unwrap_err();
/// assert!(error.to_string().contains("call `close` first"));
/// ```
#[derive(Clone, Debug)]
pub struct DrainError {
    in_use: usize,
    closed: bool,
    holders: Vec<Holder>,
}

impl DrainError {
    /// The units that were still in use.
    pub fn in_use(&self) -> usize {
        self.in_use
    }

    /// Who held them, oldest first, if the gate [tracks holders](crate::Builder::track_holders).
    pub fn holders(&self) -> &[Holder] {
        &self.holders
    }
}

impl fmt::Display for DrainError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&still_held(self.in_use, self.closed, &self.holders))
    }
}

impl Error for DrainError {}
