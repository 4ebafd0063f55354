//! The future of a request.

use std::{
    fmt,
    mem::ManuallyDrop,
    pin::Pin,
    task::{Context, Poll},
};

use super::{AnyPermit, AnyRequest, request::Options, route::Route, routed::Routed};
use crate::scope::Error;

/// The future of an awaited [`AnyRequest`](crate::AnyRequest), on any executor. It arrives at the
/// gate when it is first polled.
///
/// # Cancel safety
///
/// Dropping it gives up its place in the queue, and any permit that it has not yet returned.
///
/// ```
/// # smol::block_on(async {
/// let gate = admit::AnyGate::from(admit::Gate::new(1));
/// let acquire: admit::AnyAcquire = gate.acquire().into_future();
/// assert!(acquire.await.is_ok());
/// # });
/// ```
#[must_use = "a future takes no permit and no place in the queue until it is polled"]
pub struct AnyAcquire(
    /// Its drop looks first, which keeps the drop glue off the uncontended path.
    ManuallyDrop<State>,
);

enum State {
    /// It is routed where it is pinned, since moving a routed request costs more than admitting it.
    /// The route is taken by itself for the same reason.
    New(Option<Route>, Options),
    Routed(Routed),
    Over,
}

impl AnyAcquire {
    #[inline(never)]
    fn poll_routed(&mut self, cx: &mut Context<'_>) -> Poll<Result<AnyPermit, Error>> {
        if matches!(*self.0, State::New(..))
            && let State::New(Some(route), options) = std::mem::replace(&mut *self.0, State::Over)
        {
            *self.0 = State::Routed(options.start(route));
        }
        match &mut *self.0 {
            State::Routed(routed) => Pin::new(routed).poll(cx),
            _ => panic!("`AnyAcquire` was polled after it completed"),
        }
    }

    #[inline(never)]
    fn end(&mut self) {
        *self.0 = State::Over;
    }
}

impl IntoFuture for AnyRequest {
    type Output = Result<AnyPermit, Error>;
    type IntoFuture = AnyAcquire;

    #[inline(always)]
    fn into_future(self) -> AnyAcquire {
        AnyAcquire(ManuallyDrop::new(State::New(Some(self.route), self.options)))
    }
}

impl Future for AnyAcquire {
    type Output = Result<AnyPermit, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if let State::New(route, options) = &mut *this.0
            && let Some(gate) = route.as_ref().and_then(|route| options.plain_gate(route))
            && let Poll::Ready(turn) = gate.engine.config.clock.poll_turn(cx)
            && let Some(claim) = options.take_from_fast_path(gate)
        {
            turn.spend();
            let permit = route.take().expect("it was just seen").into_permit(claim);
            // The options of a plain request own nothing.
            this.0 = ManuallyDrop::new(State::Over);
            return Poll::Ready(Ok(permit));
        }
        this.poll_routed(cx)
    }
}

impl Drop for AnyAcquire {
    #[inline(always)]
    fn drop(&mut self) {
        if !matches!(*self.0, State::Over) {
            self.end();
        }
    }
}

impl fmt::Debug for AnyAcquire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyAcquire").finish_non_exhaustive()
    }
}
