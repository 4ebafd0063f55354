//! [`AnyGate::and`](crate::AnyGate::and).

use std::{future::poll_fn, pin::Pin, task::Poll};

use super::{
    ask::{Ask, Part},
    permit::Parts,
};
use crate::{
    Refusal,
    scope::{Error, Failure},
};

pub(super) async fn acquire<G: Part>(first: &G, second: &G, mut ask: Ask) -> Result<Parts, Error> {
    let start = ask.clock().now();
    let first = first.acquire(ask.clone()).await?;
    ask.spend_since(start);

    let (mut lost, mut second) = (first.lost(), second.acquire(ask));
    let second = poll_fn(|cx| match Pin::new(&mut second).poll(cx) {
        Poll::Ready(answer) => Poll::Ready(Some(answer)),
        Poll::Pending => Pin::new(&mut lost).poll(cx).map(|()| None),
    });
    match second.await {
        Some(Ok(second)) if !first.is_lost() => Ok(Parts::of([second, first])),
        Some(Err(Error::Refused(refusal))) => {
            let queued = refusal.queued() || first.queued();
            Err(Refusal::new(refusal.reason(), queued)
                .with_key_limited(refusal.key_limited())
                .with_retry_after(refusal.retry_after())
                .into())
        }
        Some(Err(failure)) => Err(failure),
        Some(Ok(_)) | None => {
            // The cause decides whether a fallback may admit the request.
            let cause = first.lost_cause().unwrap_or_else(Failure::lost_lease);
            let message =
                format!("the first gate's lease was lost during the wait for the second: {cause}");
            Err(Failure::new(cause.kind(), message).with_outage(cause.is_outage()).into())
        }
    }
}
