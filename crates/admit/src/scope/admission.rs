//! Asking a store for a permit.
//!
//! A store answers `InUse` while it cannot take requests, because older clients still use the gate.
//! It has no queue for that time, so the request waits here, as it would at a full gate.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::{Error, FailureKind, Store, Terms, Time};
use crate::{Reason, Refusal, util::sync::Delay};

const INTERVAL: Duration = Duration::from_millis(100);

pub(super) async fn acquire<S: Store>(store: &S, mut terms: Terms) -> Result<S::Permit, Error> {
    terms.check()?;
    let end = terms.end_of_wait();
    loop {
        let pause = match store.acquire(terms.clone()).await {
            Err(error) => pause_after(error, &mut terms, end)?,
            permit => return permit,
        };
        Delay::new(pause).await;
    }
}

pub(super) fn acquire_blocking<S: Store>(store: &S, mut terms: Terms) -> Result<S::Permit, Error> {
    terms.check()?;
    let end = terms.end_of_wait();
    loop {
        match store.acquire_blocking(terms.clone()) {
            Err(error) => thread::sleep(pause_after(error, &mut terms, end)?),
            permit => return permit,
        }
    }
}

/// How long to wait before asking again with `terms`, or else the request's answer.
fn pause_after(error: Error, terms: &mut Terms, end: Option<Instant>) -> Result<Duration, Error> {
    if !matches!(&error, Error::Failed(failure) if failure.kind() == FailureKind::InUse) {
        return Err(error);
    }
    let now = Instant::now();
    let reason = match terms.time(end, now) {
        _ if terms.no_wait => Reason::Full,
        Time::WaitOver | Time::TooLate => Reason::TimedOut,
        Time::Left => {
            let pause = end.map_or(INTERVAL, |end| INTERVAL.min(end - now));
            terms.timeout = end.map(|end| end - now - pause);
            return Ok(pause);
        }
    };
    Err(Refusal::new(reason, false).into())
}
